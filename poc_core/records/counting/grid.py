"""Counts of the combinations of integer codes, whose number of levels is known."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from poc_core.model import Flags, Ints
from poc_core.records.coded import COMPILED_FROM, Indices
from poc_core.records.counting.exact_sums import Addends, ExactSums

Lookup = tuple[Ints, Indices]
"""A column whose row `i` has the level `table[codes[i]]`, as `(table, codes)`."""

Weights = NDArray[Any] | None
"""The units that each row stands for: whole numbers, flags, or None for one each."""

_MOST_DENSE = 1 << 24
_LEAST_BACKLOG = 1 << 22
_FUSED_FROM = 1 << 20  # units, for a loop that is compiled anew for each number of columns


class Packing:
    """Writes a row's levels as the digits of one number, or of several if one would overflow."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self.sizes = [max(size, 1) for size in sizes]
        self.words: list[list[int]] = [[]]
        for column, size in enumerate(self.sizes):
            if self._span(self.words[-1]) * size >= 2**63:
                self.words.append([])
            self.words[-1].append(column)

    def pack(self, columns: Sequence[Lookup], rows: int) -> Ints:
        """(words, rows) keys, which sort as the rows do."""
        keys = np.zeros((len(self.words), rows), dtype=np.int64)
        for key, word in zip(keys, self.words, strict=True):
            add_up(key, self.digits(columns, word))
        return keys

    def digits(self, columns: Sequence[Lookup], word: Sequence[int]) -> list[Lookup]:
        """What each of a word's columns adds to it."""
        return [(columns[c][0] * stride, columns[c][1]) for c, stride in self._strides(word)]

    def unpack(self, keys: Ints) -> list[Indices]:
        columns = []
        for key, word in zip(keys, self.words, strict=True):
            rest = key.astype(np.uint32) if self._span(word) < 2**32 else key
            for column, stride in self._strides(word):
                digit = rest // stride
                rest = rest - digit * stride
                columns.append(digit.astype(_level_type(self.sizes[column])))
        return columns

    def _span(self, columns: Sequence[int]) -> int:
        return prod(self.sizes[column] for column in columns)

    def _strides(self, word: Sequence[int]) -> list[tuple[int, int]]:
        return [(column, self._span(word[place + 1 :])) for place, column in enumerate(word)]


def add_up(key: Ints, digits: Sequence[Lookup]) -> None:
    """Add every column's looked-up values to `key`."""
    if len(key) < COMPILED_FROM:
        for table, codes in digits:
            key += table.take(codes)
        return
    from poc_core.records.counting.kernels import add_looked_up

    for table, codes in digits:
        add_looked_up(key, table, codes)


def _tally(slots: Indices, digits: Sequence[Lookup], weights: Weights) -> None:
    """Add each row's weight to its slot, with no trip to memory for its key."""
    from poc_core.records.counting.kernels import tally

    tables = tuple(table for table, _ in digits)
    kind = np.result_type(*(codes for _, codes in digits))
    codes = tuple(
        _of_one_type(codes, np.uint8 if kind == "u1" else np.int32) for _, codes in digits
    )
    tally(slots, tables, codes, None if weights is None else _of_one_type(weights, slots.dtype))


def _occupied(slots: Indices, sizes: Sequence[int]) -> tuple[list[Indices], Ints]:
    """The levels and the count of each slot that is not empty."""
    from poc_core.records.counting.kernels import list_occupied

    cells = np.count_nonzero(slots)
    levels, n = np.empty((len(sizes), cells), _level_type(max(sizes))), np.empty(cells, np.int64)
    list_occupied(slots, np.array(sizes), levels, n)
    return [row.astype(_level_type(size)) for row, size in zip(levels, sizes, strict=True)], n


def _level_type(size: int) -> DTypeLike:
    return np.uint8 if size <= 256 else np.int32


def _of_one_type(array: NDArray[Any], kind: DTypeLike) -> NDArray[Any]:
    """To Numba, which compiles once for each type, an array that can be written is another."""
    view = np.ascontiguousarray(array, kind).view()
    view.flags.writeable = False
    return view


def fits_densely(sizes: Sequence[int], rows: int, cells: int, *, has_sums: bool) -> bool:
    """Whether a slot for every combination is cheap, or no dearer than listing those that occur."""
    slots = prod(sizes) * (4 if has_sums else 1)  # whose digits make each slot dearer
    return slots <= max(min(_MOST_DENSE, 16 * rows), 8 * cells)


class Grid:
    """An array with a slot for every combination if that is small; else sorted runs of keys."""

    def __init__(self, sizes: Sequence[int], rows: int, cells: int, *, has_sums: bool) -> None:
        self.packing = Packing(sizes)
        self.sizes = self.packing.sizes
        dense = fits_densely(sizes, rows, cells, has_sums=has_sums)
        self.dense: Indices | None = np.zeros(prod(self.sizes), dtype=np.int32) if dense else None
        self.units = 0
        self.sums = ExactSums.zeros(prod(self.sizes) if dense else 0) if has_sums else None
        """Of each slot, or of each key of the first run."""
        self.addends: list[Addends] = []
        """Of each later run."""
        nothing = np.empty((len(self.packing.words), 0), dtype=np.int64)
        self.runs: list[tuple[Ints, Ints]] = [(nothing, nothing[0])]
        self.singles: list[Ints] = []
        self.backlog = 0

    @property
    def listed(self) -> int:
        """How many combinations the sorted runs are known to hold."""
        return len(self.runs[0][1])

    def extend(self, sizes: Sequence[int]) -> bool:
        """Take these sizes, if every key then stays as it is: only the first column may grow."""
        packing = Packing(sizes)
        if packing.sizes[1:] != self.sizes[1:] or packing.words != self.packing.words:
            return False
        self.packing, self.sizes = packing, packing.sizes
        if self.dense is not None:
            more = prod(sizes) - len(self.dense)
            self.dense = np.pad(self.dense, (0, more))
            if self.sums is not None:
                self.sums.digits = np.pad(self.sums.digits, ((0, more), (0, 0)))
        return True

    def add(
        self, columns: Sequence[Lookup], rows: int, weights: Weights, addends: Addends | None
    ) -> None:
        if self.dense is None:
            self._list(self.packing.pack(columns, rows), weights, addends)
            return
        self.units += rows if weights is None else int(weights.sum())
        if self.units >= 2**31:  # until then, narrow slots keep more of the array in the cache
            self.dense = self.dense.astype(np.int64, copy=False)
        if rows >= COMPILED_FROM and self.units >= _FUSED_FROM and addends is None and columns:
            _tally(self.dense, self.packing.digits(columns, self.packing.words[0]), weights)
            return
        (keys,) = self.packing.pack(columns, rows)
        np.add.at(self.dense, keys, np.asarray(1 if weights is None else weights, self.dense.dtype))
        if self.sums is not None and addends is not None:
            self.sums.add(keys, addends)

    def _list(self, keys: Ints, weights: Weights, addends: Addends | None) -> None:
        if weights is not None and not weights.all():
            kept = weights > 0
            keys, weights = keys.compress(kept, axis=1), weights[kept]
            addends = None if addends is None else addends.take(np.flatnonzero(kept), axis=0)
        if addends is not None:
            self.addends.append(addends)
            self.runs.append((keys, np.ones(len(addends), np.int8) if weights is None else weights))
        elif weights is None or weights.dtype == np.bool_:
            self.singles.append(keys)
        else:
            self.runs.append((keys, weights))
        self.backlog += keys.shape[1]
        if self.backlog > max(_LEAST_BACKLOG, self.listed):
            self._merge()

    def cells(self) -> tuple[list[Indices], Ints, ExactSums | None]:
        """The levels, the count and the sums of each combination that occurs, in order."""
        if self.dense is not None and self.sums is None and len(self.dense) >= COMPILED_FROM:
            return *_occupied(self.dense, self.sizes), None
        if self.dense is not None:
            slots = np.flatnonzero(self.dense != 0)
            n = self.dense.take(slots).astype(np.int64)
            sums = None if self.sums is None else self.sums.take(slots)
            return self.packing.unpack(slots[np.newaxis]), n, sums
        self._merge()
        keys, n = self.runs[0]
        return self.packing.unpack(keys), n, self.sums

    def _merge(self) -> None:
        if self.singles:
            self.runs.append(_count_singles(np.concatenate(self.singles, axis=1)))
        keys, n = (np.concatenate(pieces, axis=-1) for pieces in zip(*self.runs, strict=True))
        self.runs, self.singles, self.backlog = [], [], 0
        if self.addends or len(keys) > 1 or (keys[0, 1:] <= keys[0, :-1]).any():
            order = sorting_order(keys)
            keys, n = keys.take(order, axis=1), n.take(order)
            opens = opens_run(keys)
            self._merge_sums(order, opens)
            closes = np.roll(opens, -1)
            keys, n = keys.compress(closes, axis=1), np.diff(n.cumsum(out=n)[closes], prepend=0)
        self.runs = [(keys, n)]

    def _merge_sums(self, order: Ints, opens: Flags) -> None:
        if self.sums is None:
            return
        slots = np.empty(len(order), dtype=np.int64)
        slots[order] = np.cumsum(opens) - 1
        pieces, self.addends = [self.sums, *self.addends], []
        self.sums = ExactSums.zeros(int(np.count_nonzero(opens)))
        for piece in pieces:
            self.sums.add(slots[: len(piece)], piece)
            slots = slots[len(piece) :]


def _count_singles(keys: Ints) -> tuple[Ints, Ints]:
    if len(keys) == 1:
        keys.sort()  # several times as fast as finding the order
    else:
        keys = keys.take(sorting_order(keys), axis=1)
    starts = np.flatnonzero(opens_run(keys))
    return keys.take(starts, axis=1), np.diff(starts, append=keys.shape[1])


def sorting_order(keys: Ints) -> Ints:
    if len(keys) > 1:
        return np.lexsort(keys[::-1])
    few_runs = np.count_nonzero(keys[0, 1:] < keys[0, :-1]) < 32  # which the stable sort merges
    return np.argsort(keys[0], kind="stable" if few_runs else "quicksort")


def opens_run(columns: Sequence[Indices] | Ints, rows: int | None = None) -> Flags:
    """Which rows differ from the row before."""
    opens = np.zeros(len(columns[0]) if rows is None else rows, dtype=np.bool_)
    opens[:1] = True
    for column in columns:
        opens[1:] |= column[1:] != column[:-1]
    return opens


def lookups(levels: Sequence[Indices], sizes: Sequence[int]) -> list[Lookup]:
    """Columns whose codes are their levels already."""
    return [(np.arange(size), codes) for codes, size in zip(levels, sizes, strict=True)]
