"""Polars, pandas and Arrow frames that a caller holds in memory."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import polars as pl
import pyarrow as pa

from poc_core.errors import InputError
from poc_core.records.readers.table import BATCH_ROWS, Lacking, Share, SourceTable, numbered
from poc_core.runner import cores
from poc_core.study.spec import Source


@dataclass(frozen=True, eq=False)
class FramePart:
    frame: Any
    before: int = 0
    """The rows of the whole frame above this slice."""
    name = "the frame"

    def open(self, source: Source, lacking: Lacking) -> SourceTable:
        header, frame = tuple(_header(self.frame)), self.frame
        return SourceTable(header, lambda c: numbered(_batches(frame, [*c])), lambda: self.before)


def frame_parts(given: Any) -> list[FramePart]:
    frame = _understood(given)
    if isinstance(frame, pl.LazyFrame):
        return [FramePart(frame)]
    count = cores() if len(frame) > BATCH_ROWS else 1
    spans = (Share(index, count).of(len(frame)) for index in range(count))
    rows = frame.iloc if _is_pandas(frame) else frame
    return [FramePart(rows[span.start : span.stop], span.start) for span in spans]


def _understood(frame: Any) -> Any:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame
    if _is_pandas(frame):
        indexed = [name for name in frame.index.names if name is not None and name not in frame]
        return frame.reset_index(indexed) if indexed else frame
    if hasattr(frame, "__arrow_c_stream__"):
        with suppress(pa.ArrowInvalid):  # a single column has that method too
            return pa.table(frame)
    raise InputError(f"give a Polars, pandas or Arrow frame, not a {type(frame).__name__}.")


def _is_pandas(frame: Any) -> bool:
    return "pandas" in sys.modules and isinstance(frame, sys.modules["pandas"].DataFrame)


def _header(frame: Any) -> list[str]:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.collect_schema().names()
    return list(map(str, frame.columns if _is_pandas(frame) else frame.column_names))


def _batches(frame: Any, names: list[str]) -> Iterator[pa.RecordBatch]:
    if isinstance(frame, pl.LazyFrame):
        lazy = frame.select(pl.selectors.by_name(names))
        for piece in lazy.collect_batches(chunk_size=BATCH_ROWS):
            yield from _batches(piece.rechunk(), names)
        return
    if isinstance(frame, pl.DataFrame):
        chosen = pl.DataFrame([frame.get_column(name) for name in names])
        if odd := chosen.select(pl.selectors.object() | pl.selectors.nested()).columns:
            raise InputError(f"column {odd[0]!r} holds lists or objects. Flatten it first.")
        chosen = chosen.cast({pl.Int128: pl.String, pl.UInt128: pl.String})  # which Arrow lacks
        table = chosen.to_arrow(compat_level=pl.CompatLevel.newest())
    elif _is_pandas(frame):
        header = _header(frame)
        table = pa.table({name: _from_pandas(frame.iloc[:, header.index(name)]) for name in names})
    else:
        table = frame.select(names)
    # A frame that was put together from many small ones is cheaper to copy than to walk.
    batches = table.to_batches()
    yield from (
        table.combine_chunks().to_batches() if 10_000 * len(batches) > len(table) else batches
    )


def _from_pandas(column: Any) -> pa.Array:
    """Intervals, periods and objects of mixed types are taken as they print."""
    with suppress(pa.ArrowException, OverflowError):
        array = pa.array(column, from_pandas=True)
        if not isinstance(getattr(array.type, "value_type", array.type), pa.BaseExtensionType):
            return array
    if column.dtype == "category":  # whose categories alone are mapped
        return pa.array(column.map(str, na_action="ignore"), from_pandas=True)
    return pa.array(column.astype("string"), from_pandas=True)
