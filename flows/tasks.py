"""Shows each stage as one Prefect task, and tries it again after a fault that may pass."""

import logging
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import Any, TypeVar

from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State, TaskRun

from poc_core.errors import ServiceError
from poc_core.runner import Runner

T = TypeVar("T")
R = TypeVar("R")

watcher: ContextVar[Callable[[Runner], Runner]] = ContextVar("watcher", default=lambda same: same)
"""Wraps the flow's runner to draw progress. No parameter, since Prefect stores those."""


def as_tasks(inner: Runner, retry_delays: Sequence[float]) -> Runner:
    # Read here and not in the flow, which `serve` pickles with every global that it names.
    return watcher.get()(Tasks(inner, retry_delays))


@dataclass(frozen=True)
class Tasks:
    """Wraps the runner that does the work.

    A stage is one task however many items it has, so its cost in Prefect is fixed. Arguments and
    results travel in closures, where Prefect cannot hash, search or store them.
    """

    inner: Runner
    retry_delays: Sequence[float]

    def call(self, stage: str, work: Callable[[], R]) -> R:
        results: list[R] = []
        self._task(stage, lambda: results.append(self.inner.call(stage, work)))()
        return results.pop()

    def map(self, stage: str, work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        ready: deque[R] = deque()
        done = 0

        def remaining() -> Iterator[None]:
            """A new try starts at the item that failed."""
            nonlocal done
            for result in self.inner.map(stage, work, items[done:]):
                ready.append(result)
                done += 1
                if done < len(items):  # the task ends before the last, which a caller may stop at
                    yield

        with closing(_in_own_context(self._task(stage, remaining)())) as steps:
            for _ in steps:
                yield ready.popleft()
        yield from ready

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
