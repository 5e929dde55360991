"""Lines, tables and numbers for a terminal. Users' labels are text, never read as markup."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from poc_core.errors import printable

MOST_ROWS = 30


def say(line: str) -> None:
    _console().print(_text(line), soft_wrap=True)


def show_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in header:
        table.add_column(_text(name), overflow="fold")
    for row in rows:
        table.add_row(*map(_text, row))
    if table.row_count:
        _console().print(_text(title), table, "", sep="\n", style=None)


def digits_for(*ends: float) -> int:
    return 0 if any(1000 <= abs(end) < math.inf for end in ends) else 4


def span(low: float | None, high: float | None, digits: int | None = None) -> str:
    if low is None or high is None:
        return ""
    digits = digits_for(low, high) if digits is None else digits
    ends = (f"{end:,.{digits}f}".replace("inf", "infinity") for end in dict.fromkeys((low, high)))
    return " to ".join(ends)


def percent(share: float) -> str:
    return "Under 0.1%" if 0 < share < 0.001 else f"{share:.1%}"


def short(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _text(value: object) -> Text:
    return Text("" if value is None else printable(str(value)))


def _console() -> Console:
    console = Console()
    return console if console.is_terminal else Console(width=200)
