"""A stable hash of text. Stored ids and selected units depend on it, so it never changes."""

from collections.abc import Iterable
from functools import reduce

import numpy as np
import polars as pl
import pyarrow as pa

from poc_core.hashing import Hashes, mix

_BLOCK = 1 << 15  # texts at a time, so that NumPy's temporaries stay in the processor's cache
_LOW_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], dtype=np.uint64)


def hash_text(texts: pl.Series | pa.Array) -> Hashes:
    """Hash each text: mix its length, then each 8 bytes of its UTF-8 in turn. Null is as empty."""
    array = texts.to_arrow() if isinstance(texts, pl.Series) else texts
    array = array.cast(pa.large_string()).fill_null("")
    hashes = np.empty(len(array), dtype=np.uint64)
    for start in range(0, len(array), _BLOCK):
        hashes[start : start + _BLOCK] = _hash_block(array.slice(start, _BLOCK))
    return hashes


def hash_ids(ids: pa.RecordBatch) -> Hashes:
    """Hash each unit's id, which has a column of text for each of its parts."""
    return combined(map(hash_text, ids.columns))


def combined(columns: Iterable[Hashes]) -> Hashes:
    """One hash for each row of several columns' hashes. A single column's stay as they are."""
    return reduce(lambda earlier, column: mix(mix(earlier) ^ column), columns)


def _hash_block(texts: pa.Array) -> Hashes:
    _, offsets, data = texts.buffers()
    edges = np.frombuffer(offsets, np.int64, len(texts) + 1, 8 * texts.offset)
    padded = data[edges[0] : edges[-1]].to_pybytes() + bytes(8)
    word_at = np.ndarray(len(padded) - 7, "<u8", padded, strides=1)
    at, left = edges[:-1] - edges[0], np.diff(edges)
    hashes = mix(left.view(np.uint64))
    while (unfinished := left > 0).any():
        which = slice(None) if unfinished.all() else np.flatnonzero(unfinished)
        words = word_at[at[which]] & _LOW_BYTES[np.minimum(left[which], 8)]
        hashes[which] = mix(hashes[which] ^ words)
        at, left = at + 8, left - 8
    return hashes
