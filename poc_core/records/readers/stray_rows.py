"""Rows of a sheet or a text file that are no records: blank rows, totals and footnotes."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from poc_core.model import Flags, Ints
from poc_core.records.readers.table import Batch

TOTAL = r"(?i)^((grand|sub)[ -]?)?(totals?|totaal|totale|gesamt|summe|sum)\b"

_FOOTER_ROWS = 10
_NONE = pa.scalar(0, pa.int32())


def sift(
    columns: Mapping[str, pa.Array],
    numbers: range | Ints,
    whole_rows: Callable[[], Sequence[pa.Array]],
    *,
    is_first: bool,
    is_last: bool,
) -> Batch:
    """Drop blank rows and point out doubtful ones. Whole rows are read only where one may be."""
    blanks = [blank for blank in map(_blank, columns.values()) if blank is not None]
    if not blanks or (len(blanks) < len(columns) and not is_last):
        return Batch(columns, numbers)
    void = np.all(blanks, axis=0) & (len(blanks) == len(columns))
    filled = np.flatnonzero(~void)
    in_foot = np.zeros(len(void), dtype=np.bool_)
    in_foot[filled[-_FOOTER_ROWS] if len(filled) > _FOOTER_ROWS else 0 :] = is_last
    sparse = np.sum(blanks, axis=0) >= (2 if len(columns) > 2 else 1)  # one blank is ordinary
    at = np.flatnonzero(void | (in_foot & sparse))
    if not len(at):
        return Batch(columns, numbers)
    rows = _outline(column.take(at) for column in whole_rows())
    kept = np.ones(len(void), dtype=np.bool_)
    # With one column, as in sex=F/arm=drug/, a blank row is how a blank value is written.
    kept[at] = ((rows["filled"] > 0) | (rows["width"] == 1)).to_numpy()
    rows = rows.with_columns(
        position=np.cumsum(kept)[at] - 1,
        in_foot=in_foot[at],
        after_gap=~kept[np.maximum(at - 1, 0)],
        under_header=void[at] & (at == 0) & is_first,
    )
    doubts = dict(rows.select("position", _cause()).drop_nulls().iter_rows())
    return Batch(columns, numbers, doubts, int(np.count_nonzero(~kept))).keeping(kept)


def _blank(column: pa.Array) -> Flags | None:
    """Which rows are blank; None if none is."""
    coded = pa.types.is_dictionary(column.type)
    texts = column.dictionary if coded else column
    blank = pc.equal(pc.binary_length(pc.utf8_trim_whitespace(texts)), _NONE)
    if not blank.true_count:
        return None
    flags: Flags = blank.to_numpy(zero_copy_only=False)
    return flags.take(column.indices.to_numpy()) if coded else flags


def _outline(columns: Iterable[pa.Array]) -> pl.DataFrame:
    cells = pl.DataFrame({str(place): column for place, column in enumerate(columns)})
    text = pl.all().cast(pl.String).str.strip_chars().replace("", None)
    return cells.select(text).select(
        filled=pl.sum_horizontal(pl.all().is_not_null()),
        opening=pl.coalesce(pl.all()),
        indented=pl.first().is_null(),
        digits=pl.any_horizontal(pl.all().str.contains(r"\d")).fill_null(False),
        width=cells.width,
    )


def _cause() -> pl.Expr:
    opening = pl.col("opening")
    # A patient whose first column says "Total knee" is a record, so the word must stand alone.
    total = opening.str.contains(rf"({TOTAL}|(?i)^mean|^average)\W*(n\W*)?\d*\W*$")
    alone = (pl.col("filled") == 1) & (pl.col("width") > 2) & ~pl.col("indented")
    prose = opening.str.contains(r": |\S\s+\S+\s+\S") | pl.col("after_gap")
    units = (opening.str.contains(r"^[-(\[]") | pl.col("indented")) & ~pl.col("digits")
    return (
        pl.when(total)
        .then(pl.lit("looks like a totals row"))
        .when(alone & prose & pl.col("in_foot"))
        .then(pl.lit("looks like a footnote, with only its first cell filled"))
        .when(units & pl.col("under_header") & (pl.col("filled") > 0))
        .then(pl.lit("looks like a second row of the header, such as one of units"))
    )
