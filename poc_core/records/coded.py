"""Columns as codes into their distinct values, so that most work is done once for each value."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from poc_core.records.cleaning.values import is_text

Indices = NDArray[np.integer[Any]]

COMPILED_FROM = 50_000
"""With fewer rows than this, a compiled loop would not repay the time to load it."""

_SAMPLE = 4096


@dataclass(frozen=True)
class Coded:
    """Row `i` holds `values[codes[i]]`. A value may be null, repeated, or held by no row."""

    codes: Indices | None
    """None where each row has a value of its own."""
    values: pa.Array

    def __len__(self) -> int:
        return len(self.values if self.codes is None else self.codes)

    @property
    def indices(self) -> Indices:
        return np.arange(len(self.values)) if self.codes is None else self.codes

    @property
    def series(self) -> pl.Series:
        return pl.Series(self.values)

    def holding(self, values: pl.Series) -> "Coded":
        """The same rows, with each value replaced."""
        return Coded(self.codes, values.to_arrow())

    def per_row(self, per_value: NDArray[Any]) -> NDArray[Any]:
        return per_value if self.codes is None else per_value.take(self.codes)

    def units(self, weights: NDArray[Any] | None) -> NDArray[Any]:
        """For each value, the sum of its rows' weights."""
        if self.codes is None:
            return np.broadcast_to(1, len(self)) if weights is None else weights
        return np.bincount(self.codes, weights, len(self.values))

    def expanded(self) -> pa.Array:
        return self.values if self.codes is None else self.values.take(self.codes)

    def distinct(self) -> "Coded":
        """The same rows, with few values if there are few to be had."""
        return encode(self.values) if self.codes is None else self


def encode(array: pa.Array) -> Coded:
    if pa.types.is_dictionary(array.type):
        return _coded(array.indices, array.dictionary)
    if pa.types.is_null(array.type):
        return encode(constant(None, len(array)))
    if pa.types.is_boolean(array.type):
        return _coded(array.cast(pa.int32()), pa.array([False, True]))
    return _close_integers(array) or _short_texts(array) or encode(pc.dictionary_encode(array))


def encode_if_repetitive(array: pa.Array) -> Coded:
    """Hashing a continuous column would cost more than computing on every row of it."""
    if pa.types.is_dictionary(array.type) or pa.types.is_null(array.type):
        return encode(array)
    varied = len(array) > _SAMPLE and len(pc.unique(array[:_SAMPLE])) > _SAMPLE // 2
    return Coded(None, array) if varied else encode(array)


def is_nearly_unique(array: pa.Array) -> bool:
    """Whether a batch has so many values that finding its distinct ones would spare nothing."""
    if (
        len(array) < COMPILED_FROM
        or pa.types.is_dictionary(array.type)
        or array.null_count == len(array)
    ):
        return False
    return len(pc.unique(array[:_SAMPLE])) > 0.995 * _SAMPLE


def constant(text: str | None, rows: int) -> pa.Array:
    values = pa.array([text], pa.large_string())
    return pa.DictionaryArray.from_arrays(np.zeros(rows, dtype=np.int32), values, safe=False)


def _coded(codes: pa.Array, values: pa.Array) -> Coded:
    if values.type == pa.string_view():  # which few of Arrow's functions take
        values = values.cast(pa.large_string())
    if codes.null_count:
        codes = codes.cast(pa.int32()).fill_null(len(values))
        values = pa.concat_arrays([values, pa.nulls(1, values.type)])
    return Coded(codes.to_numpy(), values)


def _close_integers(array: pa.Array) -> Coded | None:
    """Integers that lie close together need no hashing."""
    if not pa.types.is_integer(array.type) or len(array) - array.null_count < COMPILED_FROM:
        return None
    whole = array.fill_null(array.drop_null()[0]) if array.null_count else array
    numbers = whole.to_numpy()
    low, high = int(numbers.min()), int(numbers.max())
    if high - low > 8 * len(array) or high >= 2**63:
        return None
    from poc_core.records.counting.kernels import number_integers

    codes, firsts = number_integers(numbers, low, high - low)
    return _with_nulls_of(array, codes, pa.array(numbers[firsts]))


def _short_texts(array: pa.Array) -> Coded | None:
    """A view of up to 12 bytes holds the whole text, so it can be hashed as two words."""
    if not is_text(array.type) or len(array) < COMPILED_FROM:
        return None
    array = array.cast(pa.string_view())
    words = np.frombuffer(array.buffers()[1], np.uint64, 2 * len(array), 16 * array.offset)
    if words.view(np.uint32)[::4].max() > 12:
        return None
    from poc_core.records.counting.kernels import number_pairs

    codes, firsts = number_pairs(words, 1 << 18)
    views = pa.py_buffer(words.reshape(-1, 2)[firsts])
    values = pa.Array.from_buffers(array.type, len(firsts), [None, views])
    return _with_nulls_of(array, codes, values) if len(codes) else None


def _with_nulls_of(array: pa.Array, codes: Indices, values: pa.Array) -> Coded:
    blank = np.asarray(array.is_null()) if array.null_count else None
    return _coded(pa.array(codes, mask=blank), values)
