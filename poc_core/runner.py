"""How stages are run. The pipeline sees only `Runner`; Prefect's and Dask's are in `flows`."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class Runner(Protocol):
    def call(self, stage: str, work: Callable[[], R]) -> R:
        """Run one step in this process."""

    def map(self, stage: str, work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        """Yield `work(item)` in order, a few ahead at most. All of it can be pickled."""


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
