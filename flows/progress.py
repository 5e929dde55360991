"""How far each stage is, and how long is left: as a bar at a terminal, and else as lines."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import TypeVar

from rich.console import Console

from poc_core.runner import Runner, cores, reporting_to

T = TypeVar("T")
R = TypeVar("R")

QUIET = 10.0
"""Seconds for which a stage adds no line to a log. Later lines are at least as far apart."""

_LONGEST_SILENCE = 300


class Stage:
    """One that is under way. A stage of one piece may have steps, which count their own parts."""

    def __init__(self, name: str, total: int, clock: Callable[[], float] = monotonic) -> None:
        self.name, self.clock, self.steps = name, clock, 0
        self.total, self.done = total, 0
        self.began = self.step_began = self.last_done = clock()

    def begin(self, total: int) -> None:
        self.step_began = self.clock()
        self.total, self.done, self.steps = total, 0, self.steps + 1

    def advance(self) -> None:
        self.last_done = self.clock()
        self.done += 1

    def seconds_left(self) -> float | None:
        """At the pace so far. None until a part is done, and when the last ones are overdue."""
        if not (done := self.done):
            return None
        spent = self.clock() - self.step_began
        begun = done + cores()  # if these are slower than the pace, the pace falls with them
        left = max((self.last_done - self.step_began) / done, spent / begun) * self.total - spent
        return left if left > 0 and done < self.total else None

    def __str__(self) -> str:
        name = f"{self.name}, step {self.steps}" if self.steps > 1 else self.name
        spent = duration(self.clock() - self.began)
        if self.total < 2 or self.done == self.total:
            return f"{self.name}: {spent} so far"
        left = self.seconds_left()
        ending = f", about {duration(left)} left" if left else ""
        return f"{name}: {self.done:,} of {self.total:,} parts in {spent}{ending}"


def with_progress(runner: Runner, log: Callable[[str], object] | None = None) -> Runner:
    """Shown on standard error, unless there is a `log` to take the lines."""
    console = Console(stderr=True)
    if not log and console.is_terminal and not console.is_dumb_terminal:
        return _WithProgress(runner, partial(_as_bar, console))
    return _WithProgress(runner, partial(_as_lines, log or _to_stderr))


@dataclass(frozen=True)
class _WithProgress:
    inner: Runner
    shown: Callable[[Stage], AbstractContextManager[object]]

    def call(self, stage: str, work: Callable[[], R]) -> R:
        return self._in_one_piece(stage, partial(self.inner.call, stage, work))

    def map(self, stage: str, work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        if len(items) < 2:
            yield from self._in_one_piece(stage, lambda: list(self.inner.map(stage, work, items)))
            return
        with self.shown(state := Stage(stage, len(items))):
            for result in self.inner.map(stage, work, items):
                state.advance()
                yield result

    def _in_one_piece(self, stage: str, work: Callable[[], R]) -> R:
        with self.shown(state := Stage(stage, 1)), reporting_to(state):
            return work()


def _as_bar(console: Console, stage: Stage) -> AbstractContextManager[object]:
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    def line() -> Table:
        grid = Table.grid(padding=(0, 1))
        bar = ProgressBar(stage.total if stage.total > 1 else None, stage.done, width=20)
        grid.add_row(bar, Text(str(stage)))
        return grid

    return Live(get_renderable=line, console=console, transient=True, redirect_stdout=False)


@contextmanager
def _as_lines(log: Callable[[str], object], stage: Stage) -> Iterator[None]:
    is_over = threading.Event()

    def tell() -> None:
        while not is_over.wait(min(max(QUIET, (monotonic() - stage.began) / 4), _LONGEST_SILENCE)):
            log(str(stage))

    threading.Thread(target=copy_context().run, args=[tell], daemon=True).start()
    try:
        yield
    finally:
        is_over.set()


def _to_stderr(line: str) -> None:
    with suppress(OSError, ValueError):  # a log that is full or closed must not stop the run
        print(line, file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours:,} h {minutes} min" if hours else f"{minutes} min"
