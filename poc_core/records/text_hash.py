"""A stable hash of text. Stored ids and selected units depend on it, so it never changes."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from poc_core.hashing import Hashes, mix
from poc_core.jit import inlined, kernel
from poc_core.model import Ints

_mix: Callable[[Any], Any] = inlined(mix)


def hash_text(texts: pl.Series | pa.Array) -> Hashes:
    """Hash each text: mix its length, then each 8 bytes of its UTF-8 in turn. Null is as empty."""
    return _hashes(*bytes_of(texts))


def bytes_of(texts: pl.Series | pa.Array) -> tuple[NDArray[np.uint8], Ints]:
    """The UTF-8 of all the texts, and the edges between them."""
    array = texts.to_arrow() if isinstance(texts, pl.Series) else texts
    array = array.cast(pa.large_string()).fill_null("")
    _, offsets, data = array.buffers()
    edges = np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset)
    return np.frombuffer(data or b"", np.uint8), edges


def hash_ids(ids: pa.RecordBatch) -> Hashes:
    """Hash each unit's id, which has a column of text for each of its parts."""
    return combined(map(hash_text, ids.columns))


def combined(columns: Iterable[Hashes]) -> Hashes:
    """One hash for each row of several columns' hashes. A single column's stay as they are."""
    return reduce(lambda earlier, column: mix(mix(earlier) ^ column), columns)


@kernel
def _hashes(data: NDArray[np.uint8], edges: Ints) -> Hashes:
    hashes = np.empty(len(edges) - 1, np.uint64)
    for text in range(len(hashes)):
        start, stop = edges[text], edges[text + 1]
        value = _mix(np.uint64(stop - start))
        for first in range(start, stop, 8):
            word = np.uint64(0)
            for at in range(min(8, stop - first)):
                word |= np.uint64(data[np.uint64(first + at)]) << np.uint64(8 * at)
            value = _mix(value ^ word)
        hashes[text] = value
    return hashes
