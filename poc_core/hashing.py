"""Stable 64-bit hashing. Stored ids and seeded draws depend on it, so it never changes."""

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]

_BLOCK = 1 << 15  # texts at a time, so that NumPy's temporaries stay in the processor's cache
_LOW_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], dtype=np.uint64)


def mix(values: Hashes) -> Hashes:
    """Scramble each value: one step of SplitMix64 (Steele, Lea and Flood 2014)."""
    z: Hashes = values + np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    z ^= z >> np.uint64(31)
    return z


def hash_text(texts: pl.Series | pa.Array) -> Hashes:
    """Hash each text: mix its length, then each 8 bytes of its UTF-8 in turn. Null is as empty."""
    array = texts.to_arrow() if isinstance(texts, pl.Series) else texts
    array = array.cast(pa.large_string()).fill_null("")
    hashes = np.empty(len(array), dtype=np.uint64)
    for start in range(0, len(array), _BLOCK):
        hashes[start : start + _BLOCK] = _hash_block(array.slice(start, _BLOCK))
    return hashes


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
