"""A progress bar for each stage, on standard error, where someone is watching."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from rich.console import Console

from poc_core.runner import Runner

T = TypeVar("T")
R = TypeVar("R")


def with_progress(runner: Runner) -> Runner:
    console = Console(stderr=True)
    return _WithProgress(runner, console) if console.is_terminal else runner


@dataclass(frozen=True)
class _WithProgress:
    inner: Runner
    console: Console

    def call(self, stage: str, work: Callable[[], R]) -> R:
        with self._bar(stage, None):
            return self.inner.call(stage, work)

    def map(self, stage: str, work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        with self._bar(stage, len(items)) as advance:
            for result in self.inner.map(stage, work, items):
                advance()
                yield result

    @contextmanager
    def _bar(self, stage: str, total: int | None) -> Iterator[Callable[[], None]]:
        from rich.progress import Progress

        with Progress(console=self.console, transient=True, redirect_stdout=False) as progress:
            task = progress.add_task(stage, total=total)
            yield lambda: progress.advance(task)
