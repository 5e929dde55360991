"""Lines, tables and numbers for a terminal. Users' labels are text, never read as markup."""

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


def percent(share: float) -> str:
    return "Under 0.1%" if 0 < share < 0.001 else f"{share:.1%}"


def short(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _text(value: object) -> Text:
    return Text("" if value is None else printable(str(value)))


def _console() -> Console:
    console = Console()
    return console if console.is_terminal else Console(width=200)
