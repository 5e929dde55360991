"""What every reader gives: a header, and batches of the columns that are asked for."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import pyarrow as pa

from poc_core.model import Ints

T = TypeVar("T")

MOST_TITLE_ROWS = 100
BATCH_ROWS = 1 << 20

Columns = Mapping[str, bool]
"""The columns to read, at least one, each with whether its values are likely to repeat."""

Lacking = Callable[[tuple[str, ...]], int]
"""How many of the needed columns a row would lack, were it the header."""


@dataclass(frozen=True)
class Batch:
    columns: Mapping[str, pa.Array]
    numbers: range | Ints
    """Each row's number, for messages, less the table's `rows_before`."""
    doubts: Mapping[int, str] = field(default_factory=dict)
    """By position, rows that seem to be no records, and why."""

    @property
    def rows(self) -> int:
        return len(self.numbers)


@dataclass(frozen=True)
class Table:
    header: tuple[str, ...]
    read: Callable[[Columns], Iterator[Batch]]
    rows_before: Callable[[], int] = int
    """Rows of the file before this share of it. It may read them, so only messages ask."""
    separator: str | None = None
    """Of delimited text. It tells what a comma in a number is likely to mean."""
    sheet: str | None = None
    is_void: bool = False
    """It has no records, in a format where only records name the columns."""
    captions: Mapping[str, Mapping[Any, str]] = field(default_factory=dict)
    """By column and code, the value labels of a Stata or SPSS file."""


@dataclass(frozen=True)
class Share:
    """Piece `index` of something that is cut into `count` pieces."""

    index: int = 0
    count: int = 1

    def of(self, size: int) -> range:
        return range(size * self.index // self.count, size * (self.index + 1) // self.count)


def numbered(pieces: Iterable[pa.RecordBatch], first: int = 1) -> Iterator[Batch]:
    for piece in pieces:
        for start in range(0, piece.num_rows, BATCH_ROWS):
            rows = piece.slice(start, BATCH_ROWS)
            columns = dict(zip(rows.schema.names, rows.columns, strict=True))
            yield Batch(columns, range(first, first + rows.num_rows))
            first += rows.num_rows


def best_header(candidates: Iterable[tuple[Sequence[str], T]], lacking: Lacking) -> T | None:
    """Of rows and where they are: the first that names all needed columns, else the nearest."""
    best: tuple[tuple[int, int], T] | None = None
    for cells, where in candidates:
        if filled := sum(bool(cell.strip()) for cell in cells):
            score = (lacking(tuple(cells)), -filled)
            if score[0] == 0:
                return where
            if best is None or score < best[0]:
                best = (score, where)
    return best[1] if best else None
