"""Rows of a sheet or a text file that are no records: blank rows, totals and footnotes."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from poc_core.model import Flags, Ints
from poc_core.records.readers.table import Batch

TOTAL = r"(?i)^((grand|sub)[ -]?)?(totals?|totaal|totale|gesamt|summe|sum|mean|average)\b"

_FOOTER_ROWS = 10
_NONE = pa.scalar(0, pa.int32())


def sift(
    columns: Mapping[str, pa.Array],
    numbers: range | Ints,
    whole_rows: Callable[[], Sequence[pa.Array]],
    *,
    is_last: bool,
) -> Batch:
    """Drop blank rows and point out doubtful ones. Whole rows are read only where one may be."""
    blanks = [_blank(column) for column in columns.values()]
    suspect = _suspects(blanks, len(numbers), is_last=is_last)
    if not suspect.any():
        return Batch(columns, numbers)
    at = np.flatnonzero(suspect)
    rows = _outline(column.take(at) for column in whole_rows())
    kept = np.ones(len(numbers), dtype=np.bool_)
    kept[at[(rows["filled"] == 0).to_numpy()]] = False
    doubts = _doubts(rows, at, kept, is_last=is_last)
    if kept.all():
        return Batch(columns, numbers, doubts)
    place = np.cumsum(kept) - 1
    return Batch(
        {name: column.filter(kept) for name, column in columns.items()},
        np.asarray(numbers)[kept],
        {int(place[row]): cause for row, cause in doubts.items()},
    )


def _blank(column: pa.Array) -> Flags | None:
    """Which rows are blank; None if none is."""
    coded = pa.types.is_dictionary(column.type)
    texts = column.dictionary if coded else column
    blank = pc.equal(pc.binary_length(pc.utf8_trim_whitespace(texts)), _NONE)
    if not blank.true_count:
        return None
    flags: Flags = blank.to_numpy(zero_copy_only=False)
    return flags.take(column.indices.to_numpy()) if coded else flags


def _suspects(blanks: Sequence[Flags | None], rows: int, *, is_last: bool) -> Flags:
    """Rows whose needed columns are all blank; at the foot of the file, rows with any blank."""
    found = [blank for blank in blanks if blank is not None]
    suspect = np.full(rows, len(found) == len(blanks))
    for blank in found:
        suspect &= blank
    if is_last and found:
        foot = np.flatnonzero(~suspect)[-_FOOTER_ROWS:]
        suspect[foot] = np.any([blank[foot] for blank in found], axis=0)
    return suspect


def _outline(columns: Iterable[pa.Array]) -> pl.DataFrame:
    cells = pl.DataFrame({str(place): column for place, column in enumerate(columns)})
    text = pl.all().cast(pl.String).str.strip_chars().replace("", None)
    return cells.select(text).select(
        filled=pl.sum_horizontal(pl.all().is_not_null()),
        opening=pl.coalesce(pl.all()),
        alone=pl.first().is_not_null() & (cells.width > 2),
    )


def _doubts(rows: pl.DataFrame, at: Ints, kept: Flags, *, is_last: bool) -> dict[int, str]:
    opening = pl.col("opening")
    in_footer = np.cumsum(kept[::-1])[::-1][at] <= (_FOOTER_ROWS if is_last else -1)
    after_gap = ~kept[np.maximum(at - 1, 0)]
    # A patient whose first column says "Total knee" is a record, so the word must stand alone.
    total = opening.str.contains(TOTAL + r"\W*(n\W*)?\d*\W*$")
    prose = opening.str.contains(r":|\S\s+\S+\s+\S") | pl.lit(pl.Series(after_gap))
    note = (pl.col("filled") == 1) & pl.col("alone") & prose & pl.lit(pl.Series(in_footer))
    cause = (
        pl.when(total)
        .then(pl.lit("looks like a totals row"))
        .when(note)
        .then(pl.lit("looks like a footnote, with only its first cell filled"))
    )
    doubts = rows.select(row=pl.Series(at), cause=cause).drop_nulls()
    return dict(doubts.iter_rows())
