"""What every reader gives: a header, and batches of the columns that are asked for."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from poc_core.model import Flags, Ints
from poc_core.records.sources.files import File
from poc_core.study.spec import Source

T = TypeVar("T")

_MOST_TITLE_ROWS = 100
BATCH_ROWS = 1 << 20
UNCALCULATED = "(a formula)"
"""What a workbook's cell holds if its formula was never calculated."""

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
    skipped: int = 0
    """Wholly blank rows, which are not among its rows."""

    @property
    def rows(self) -> int:
        return len(self.numbers)

    def keeping(self, kept: Flags) -> "Batch":
        columns = {name: column.filter(kept) for name, column in self.columns.items()}
        return replace(self, columns=columns, numbers=np.asarray(self.numbers)[kept])


@dataclass(frozen=True)
class SourceTable:
    header: tuple[str, ...]
    read: Callable[[Columns], Iterator[Batch]]
    rows_before: Callable[[], int] = int
    """Rows of the file before this share of it. It may read them, so only messages ask."""
    separator: str | None = None
    """Tells what a number's mark is likely to mean. Empty where stored numbers come as text."""
    sheet: str | None = None
    is_void: bool = False
    """It has no records, in a format where only records name the columns."""
    captions: Mapping[str, Mapping[Any, str]] = field(default_factory=dict)
    """By column and code, the value labels of a Stata or SPSS file."""
    missing: Mapping[str, Sequence[Mapping[str, Any]]] = field(default_factory=dict)
    """By column, the codes from `lo` to `hi` that an SPSS file marks as missing."""


@dataclass(frozen=True)
class Share:
    """Piece `index` of something that is cut into `count` pieces."""

    index: int = 0
    count: int = 1

    def of(self, size: int) -> range:
        return range(size * self.index // self.count, size * (self.index + 1) // self.count)


@dataclass(frozen=True)
class Request:
    """What a reader of files is asked to open."""

    file: File
    share: Share
    source: Source
    lacking: Lacking

    def best_header(self, *readings: Iterable[tuple[Sequence[str], T]]) -> T | None:
        """Of rows and where they are: the first that names all needed columns, else the nearest."""
        scored: list[tuple[int, int, int, T]] = []
        for cells, where in (row for rows in readings for row in islice(rows, _MOST_TITLE_ROWS)):
            if filled := sum(bool(cell.strip()) for cell in cells):
                if not (missing := self.lacking(tuple(cells))):
                    return where
                scored.append((missing, -filled, len(scored), where))
        return min(scored)[-1] if scored else None


def numbered(pieces: Iterable[pa.RecordBatch]) -> Iterator[Batch]:
    first = 1
    for piece in pieces:
        for start in range(0, piece.num_rows, BATCH_ROWS):
            rows = piece.slice(start, BATCH_ROWS)
            columns = dict(zip(rows.schema.names, rows.columns, strict=True))
            yield Batch(columns, range(first, first + rows.num_rows))
            first += rows.num_rows
