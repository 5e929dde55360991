"""The loops that run once for every record. Small inputs never import them, or Numba."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from poc_core.jit import kernel
from poc_core.model import Codes, Ints


@kernel
def add_looked_up(totals: Ints, table: Ints, codes: NDArray[np.integer[Any]]) -> None:
    """`totals += table[codes]`, with no temporary."""
    for i in range(len(codes)):
        totals[i] += table[np.uint64(codes[i])]  # unsigned, so that no negative index is tested for


@kernel
def number_integers(values: NDArray[np.integer[Any]], low: int, span: int) -> tuple[Codes, Ints]:
    """Number integers from `low` to `low + span` as they first appear. Also gives those rows."""
    code_of = np.full(span + 1, -1, dtype=np.int32)
    firsts = np.empty(span + 1, dtype=np.int64)
    codes = np.empty(len(values), dtype=np.int32)
    found = 0
    for i in range(len(values)):
        slot = np.uint64(np.int64(values[i]) - low)
        if code_of[slot] < 0:
            code_of[slot], firsts[found] = found, i
            found += 1
        codes[i] = code_of[slot]
    return codes, firsts[:found]


@kernel
def number_pairs(words: NDArray[np.uint64], most: int) -> tuple[Codes, Ints]:
    """The same for pairs of words, by hashing. Gives no codes if over `most` are distinct."""
    code_of = np.full(1 << 20, -1, dtype=np.int32)
    seen = np.empty((most, 2), dtype=np.uint64)
    firsts = np.empty(most, dtype=np.int64)
    codes = np.empty(len(words) // 2, dtype=np.int32)
    golden, found = np.uint64(0x9E3779B97F4A7C15), 0
    for i in range(len(codes)):
        low, high = words[2 * i], words[2 * i + 1]
        mixed = (low ^ (high * golden)) * golden
        slot = ((mixed ^ (mixed >> np.uint64(32))) * golden) >> np.uint64(44)
        code = code_of[slot]
        while code >= 0 and (seen[code, 0] != low or seen[code, 1] != high):
            slot = (slot + np.uint64(1)) & np.uint64(len(code_of) - 1)
            code = code_of[slot]
        if code < 0:
            if found == most:
                return codes[:0], firsts[:0]
            code = code_of[slot] = found
            seen[found, 0], seen[found, 1], firsts[found] = low, high, i
            found += 1
        codes[i] = code
    return codes, firsts[:found]
