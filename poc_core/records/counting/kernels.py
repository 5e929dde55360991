"""The loops that run once for every record. Small inputs never import them, or Numba."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from poc_core.hashing import Hashes
from poc_core.jit import inlined, kernel
from poc_core.model import Codes, Flags, Ints
from poc_core.records.counting.exact_sums import BITS

_SPACE, _POINT, _ZERO, _NINE = b" .09"
_STRIP = 2048


@kernel
def add_looked_up(totals: Ints, table: Ints, codes: NDArray[np.integer[Any]]) -> None:
    """`totals += table[codes]`, with no temporary."""
    for i in range(len(codes)):
        totals[i] += table[np.uint64(codes[i])]  # unsigned, so that no negative index is tested for


@kernel
def tally(
    slots: NDArray[Any],
    tables: tuple[Ints, ...],
    codes: tuple[Codes, ...],
    weights: NDArray[Any] | None,
) -> None:
    """`slots[sum of tables[c][codes[c]]] += weights`

    Slots are raised in a short loop of their own, in which the processor waits for many at once.
    """
    keys = np.empty(_STRIP, np.uint64)
    for start in range(0, len(codes[0]), _STRIP):
        rows = min(_STRIP, len(codes[0]) - start)
        for i in range(rows):
            key = 0
            for column in range(len(codes)):
                key += tables[column][np.uint64(codes[column][np.uint64(start + i)])]
            keys[i] = key
        for i in range(rows):
            slots[keys[i]] += 1 if weights is None else weights[np.uint64(start + i)]


@kernel
def list_occupied(slots: NDArray[Any], sizes: Ints, levels: NDArray[Any], n: Ints) -> None:
    """Fill in `levels`, (columns, cells), and `n` of the slots that are not 0, with no division."""
    stride, before, cell = len(slots), np.empty(len(slots) + 1, np.int32), 0
    for slot in range(len(slots)):
        before[slot] = cell
        if cell < len(n):
            n[np.uint64(cell)] = slots[slot]
        cell += slots[slot] != 0
    before[-1] = cell
    for column in range(len(sizes)):
        stride, level = stride // sizes[column], 0
        for slot in range(0, len(slots), stride):
            if stride > 8:
                for at in range(np.uint64(before[slot]), np.uint64(before[slot + stride])):
                    levels[column, at] = level
            else:  # too much is written, and later written over, which spares a wrong guess
                for at in range(before[slot], min(before[slot] + stride, len(n))):
                    levels[column, np.uint64(at)] = level
            level = level + 1 if level + 1 < sizes[column] else 0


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


@inlined
def _mix(value: np.uint64) -> np.uint64:
    """As `hashing.mix`."""
    z = value + np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@kernel
def text_words(data: NDArray[np.uint8], edges: Ints) -> Hashes:
    """(texts, 2) a text of up to 15 bytes itself, with its length; or a longer one's two hashes."""
    words = np.empty((len(edges) - 1, 2), np.uint64)
    for i in range(len(words)):
        start, length = edges[i], edges[i + 1] - edges[i]
        low, high = np.uint64(0), np.uint64(length if length < 16 else 0) << np.uint64(56)
        for first in range(0, length, 8):
            word = np.uint64(0)
            for at in range(min(8, length - first)):
                word |= np.uint64(data[np.uint64(start + first + at)]) << np.uint64(8 * at)
            if length >= 16:
                low, high = _mix(low ^ word), _mix(high + low + np.uint64(length))
            elif first:
                high |= word
            else:
                low = word
        words[i, 0], words[i, 1] = low, high | np.uint64(length >= 16) << np.uint64(63)
    return words


@kernel
def leading_words(data: NDArray[np.uint8], edges: Ints, count: int) -> Hashes:
    """(count, texts) each text's first bytes, and then zeros, as numbers that sort as they do."""
    words = np.zeros((count, len(edges) - 1), np.uint64)
    for i in range(len(edges) - 1):
        for at in range(min(8 * count, edges[i + 1] - edges[i])):
            words[at >> 3, i] |= np.uint64(data[edges[i] + at]) << np.uint64(56 - 8 * (at & 7))
    return words


@kernel
def _first_slot(low: np.uint64, high: np.uint64, slots: int) -> int:
    mixed = _mix(high) ^ low
    return int(_mix(mixed) >> np.uint64(1) & np.uint64(slots - 1))


@kernel
def place_words(slots: Codes, known: Hashes) -> None:
    """Enter distinct pairs of words in an empty table, whose size is a power of 2."""
    for number in range(len(known)):
        slot = np.int64(_first_slot(known[number, 0], known[number, 1], len(slots)))
        while slots[slot] >= 0:
            slot = (slot + 1) & (len(slots) - 1)
        slots[slot] = number


@kernel
def number_words(
    slots: Codes, known: Hashes, size: int, words: Hashes, numbers: Ints, is_new: Flags
) -> int:
    """Look up pairs of words in that table, and enter the new ones. Gives its new size.

    Most are in their first slot. Those are found in short loops, which wait for many at once.
    """
    first = np.empty(256, np.int64)
    for start in range(0, len(words), 256):
        stop = min(start + 256, len(words))
        for i in range(start, stop):
            first[i - start] = _first_slot(words[i, 0], words[i, 1], len(slots))
        for i in range(start, stop):
            numbers[i] = slots[first[i - start]]
        for i in range(start, stop):
            at = max(numbers[i], 0)
            is_same = (known[at, 0] == words[i, 0]) & (known[at, 1] == words[i, 1])
            numbers[i] |= np.int64(is_same) - 1
        for i in range(start, stop):
            slot, low, high = first[i - start], words[i, 0], words[i, 1]
            while numbers[i] < 0:
                if slots[slot] < 0:
                    slots[slot], is_new[i] = size, True
                    known[size, 0], known[size, 1] = low, high
                    size += 1
                if known[slots[slot], 0] == low and known[slots[slot], 1] == high:
                    numbers[i] = slots[slot]
                slot = (slot + 1) & (len(slots) - 1)
    return size


@kernel
def hash_plain_labels(
    data: NDArray[np.uint8], edges: Ints, folded: NDArray[np.uint8]
) -> tuple[Hashes, Flags]:
    """`hash_text` of the labels with their bytes folded, and for which that is the match key.

    Not for one with a byte that folds to 0 or a stray space, nor for any that might be like `1.0`,
    or a word such as `true` or `NA`.
    """
    hashes, is_plain = np.empty(len(edges) - 1, np.uint64), np.empty(len(edges) - 1, np.bool_)
    for i in range(len(hashes)):
        start, stop = edges[i], edges[i + 1]
        hashed, last, is_odd, has_point = _mix(np.uint64(stop - start)), _SPACE, False, False
        for first in range(start, stop, 8):
            word = np.uint64(0)
            for at in range(min(8, stop - first)):
                byte = folded[data[np.uint64(first + at)]]
                word |= np.uint64(byte) << np.uint64(8 * at)
                is_odd |= (byte == 0) | ((byte == _SPACE) & (last == _SPACE))
                has_point |= byte == _POINT
                last = byte
            hashed = _mix(hashed ^ word)
        is_odd |= (last == _SPACE) | (has_point & (last == _ZERO))
        is_word = 0 < stop - start <= len("false") and not _ZERO <= data[start] <= _NINE
        hashes[i], is_plain[i] = hashed, not (is_odd or is_word)
    return hashes, is_plain


@kernel
def mark_exponents(occurs: Flags, words: NDArray[np.uint64]) -> None:
    """Mark the stored exponent of each double, by series. `words` is (series, rows)."""
    for series in range(len(words)):
        for i in range(words.shape[1]):
            occurs[series, words[series, i] >> np.uint64(52)] = True


@kernel
def add_digits(digits: Ints, slots: Ints, words: Ints, column_of: Ints, shift_of: Ints) -> int:
    """Add each double's three digits to its slot. Its exponent gives their column and shift.

    Slots are first read in a short loop, in which the processor waits for many at once: that is
    three times as fast. The result means nothing, but keeps the compiler from dropping the loop.
    """
    mask, fetched = (1 << BITS) - 1, 0
    for start in range(0, len(slots) if digits.size else 0, 256):
        stop = min(start + 256, len(slots))
        for slot in slots[start:stop]:
            fetched ^= digits[np.uint64(slot), 0] ^ digits[np.uint64(slot), -1]
        for series in range(len(words)):
            for i in range(start, stop):
                word, row = words[series, np.uint64(i)], np.uint64(slots[np.uint64(i)])
                if word:
                    exponent, whole = np.uint64(word >> 52), word & ((1 << 52) - 1) | 1 << 52
                    column, shift = column_of[series, exponent], shift_of[exponent]
                    digits[row, np.uint64(column)] += (whole << shift) & mask
                    digits[row, np.uint64(column + 1)] += (whole >> (BITS - shift)) & mask
                    digits[row, np.uint64(column + 2)] += whole >> (2 * BITS - shift)
    return fetched


@kernel
def add_rows(totals: Ints, slots: Ints, rows: Ints, columns: Ints) -> None:
    """`totals[slots[i], columns] += rows[i]`, for each `i`."""
    for i in range(len(rows)):
        for j in range(len(columns)):
            totals[np.uint64(slots[i]), np.uint64(columns[j])] += rows[i, j]
