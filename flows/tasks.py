"""Shows each stage as one Prefect task, and tries it again after a fault that may pass."""

import logging
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any, TypeVar

from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State, TaskRun

from poc_core.errors import ConflictError, InputError, ServiceError
from poc_core.flows.failures import discreetly
from poc_core.runner import Runner

T = TypeVar("T")
R = TypeVar("R")


@dataclass
class Tasks:
    """Wraps the runner that does the work.

    A stage is one task however many items it has, so its cost in Prefect is fixed. Arguments and
    results travel in closures, where Prefect cannot hash, search or store them.
    """

    inner: Runner
    retry_delays: Sequence[float]
    has_records: bool = False
    """Whether any have been read. They are read only in stages that map."""
    has_failed: bool = False

    def call(self, stage: str, work: Callable[[], R]) -> R:
        results: list[R] = []

        def body() -> None:
            with self._attempt():
                results.append(self.inner.call(stage, work))

        self._task(stage, body)()
        return results.pop()

    def map(self, stage: str, work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        ready: deque[R] = deque()
        done, self.has_records = 0, True

        def remaining() -> Iterator[None]:
            """A new try starts at the item that failed."""
            nonlocal done
            with self._attempt():
                for result in self.inner.map(stage, work, items[done:]):
                    ready.append(result)
                    done += 1
                    if done < len(items):  # the task ends before the last, where a caller may stop
                        yield

        with closing(_in_own_context(self._task(stage, remaining)())) as steps:
            for _ in steps:
                yield ready.popleft()
        yield from ready

    @contextmanager
    def between_stages(self) -> Iterator[None]:
        """Around the pipeline. What fails outside any stage is shown as a failed task too.

        Bad records are such a failure: they are refused together, once every part is counted.
        """
        try:
            yield
        except Exception as error:
            if not self.has_failed:
                self._show(error)
            with discreetly(has_records=self.has_records):
                raise

    def _show(self, error: Exception) -> None:
        def fail() -> None:
            raise error

        stage = "validate" if isinstance(error, InputError | ConflictError) else "coordinate"
        with suppress(Exception):
            Tasks(self.inner, (), self.has_records).call(stage, fail)

    @contextmanager
    def _attempt(self) -> Iterator[None]:
        self.has_failed = False
        try:
            with discreetly(has_records=self.has_records):
                yield
        except Exception:
            self.has_failed = True
            raise

    def _task(self, stage: str, body: Callable[[], R]) -> Task[[], R]:
        return Task(
            body,
            name=stage,
            task_run_name=stage,
            description=f"The {stage} stage of a study.",
            cache_policy=NO_CACHE,
            persist_result=False,
            retries=len(self.retry_delays),
            retry_delay_seconds=list(self.retry_delays),
            retry_condition_fn=_is_transient,
        )


def _is_transient(task: Task[..., Any], task_run: TaskRun, state: State[Any]) -> bool:
    if not isinstance(state.data, ServiceError):
        return False
    if task_run.run_count <= task.retries:
        headline = str(state.data).partition("\n")[0]
        logging.getLogger(__name__).warning("%s Trying again.", headline)
    return True


def _in_own_context(steps: Any) -> Generator[None]:
    """Run a generator task in its own context, or our caller would be inside it between steps."""
    context = copy_context()
    try:
        while context.run(next, steps, "finished") is None:
            yield
    finally:
        context.run(steps.close)
