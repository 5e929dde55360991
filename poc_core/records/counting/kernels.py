"""The loops that run once for every record. Small inputs never import them, or Numba."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from poc_core.jit import kernel
from poc_core.model import Codes, Ints
from poc_core.records.counting.exact_sums import BITS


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


@kernel
def mark_places(reached: Ints, words: Ints) -> None:
    """Mark the three places of each double's digits. `words` is (rows, series), as stored."""
    for i in range(len(words)):
        for series in range(words.shape[1]):
            if words[i, series] > 0:
                place = (words[i, series] >> 52) // BITS
                for higher in range(3):
                    reached[series, place + higher] = 1


@kernel
def add_digits(digits: Ints, slots: Ints, words: Ints, column_of: Ints) -> None:
    """Add each double's digits to its slot, from the column of its lowest place on."""
    mask = (1 << BITS) - 1
    for i in range(len(words)):
        slot = np.uint64(slots[i])
        for series in range(words.shape[1]):
            word = words[i, series]
            if word > 0:
                place, shift = (word >> 52) // BITS, (word >> 52) % BITS
                whole, column = word & ((1 << 52) - 1) | 1 << 52, column_of[series, place]
                digits[slot, column] += (whole << shift) & mask
                digits[slot, column + 1] += (whole >> (BITS - shift)) & mask
                digits[slot, column + 2] += whole >> (2 * BITS - shift)


@kernel
def add_rows(totals: Ints, slots: Ints, rows: Ints, columns: Ints) -> None:
    """`totals[slots[i], columns] += rows[i]`, for each `i`."""
    for i in range(len(rows)):
        for j in range(len(columns)):
            totals[np.uint64(slots[i]), np.uint64(columns[j])] += rows[i, j]
