"""How stages are run. The pipeline sees only `Runner`; Prefect's and Dask's are in `flows`."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from contextvars import ContextVar
from time import perf_counter
from typing import Protocol, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class Runner(Protocol):
    def call(self, stage: str, work: Callable[[], R]) -> R:
        """Run one step in this process."""

    def map(self, stage: str, work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        """Yield `work(item)` in order, a few ahead at most. All of it can be pickled."""


class Steps(Protocol):
    """Hears of the loops inside a stage that is not itself in parts."""

    def begin(self, total: int) -> None: ...

    def advance(self) -> None: ...


_steps: ContextVar[Steps | None] = ContextVar("steps", default=None)


@contextmanager
def reporting_to(steps: Steps) -> Iterator[None]:
    """Meanwhile, `Threads.map` tells `steps` how far it is."""
    token = _steps.set(steps)
    try:
        yield
    finally:
        _steps.reset(token)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Threads:
    """Runs stages on every core: Arrow, Polars, NumPy and our kernels all release the GIL."""

    def call(self, stage: str, work: Callable[[], R]) -> R:
        return work()

    def map(self, stage: str, work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        if len(items) < 2:
            yield from map(work, items)
            return
        if steps := _steps.get():
            steps.begin(len(items))
        with closing(self._ahead(work, items)) as results:
            for result in results:
                if steps:
                    steps.advance()
                yield result

    def _ahead(self, work: Callable[[T], R], items: Sequence[T]) -> Generator[R]:
        pool = ThreadPoolExecutor(cores())
        pending: deque[Future[R]] = deque()
        try:
            for item in items:
                pending.append(pool.submit(work, item))
                if len(pending) > cores():
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


def interruptible(work: Callable[[], R], cancel: Callable[[], object]) -> R:
    """Waits for a library that heeds no signal. If one arrives, `cancel` must end the work."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(work)
        try:
            while not wait([future], timeout=0.2).done:
                pass
        finally:
            while not future.done():  # again, since a cancel between two statements is lost
                cancel()
                wait([future], timeout=0.2)
        return future.result()


class Timed:
    """Notes how long each stage of another runner takes."""

    def __init__(self, inner: Runner) -> None:
        self.inner = inner
        self.seconds: dict[str, float] = {}

    def call(self, stage: str, work: Callable[[], R]) -> R:
        with self._clock(stage):
            return self.inner.call(stage, work)

    def map(self, stage: str, work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        with self._clock(stage):
            yield from self.inner.map(stage, work, items)

    @contextmanager
    def _clock(self, stage: str) -> Iterator[None]:
        start = perf_counter()
        try:
            yield
        finally:
            self.seconds[stage] = round(self.seconds.get(stage, 0) + perf_counter() - start, 4)
