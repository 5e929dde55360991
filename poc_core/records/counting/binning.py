"""A numeric outcome with very many values, where only its means are asked.

Values that share their leading bits are counted as one *bin*, with their sum and their sum of
squares. Each cell then becomes up to three values with the same count, mean and variance, so the
rest of a run needs no other kind of cell. The bins depend only on the values that occur, and not
on their order or their files.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from poc_core.hashing import Hashes
from poc_core.model import Floats, Ints, quotient
from poc_core.records.coded import Coded
from poc_core.records.counting.counter import Counter, Cube
from poc_core.records.counting.exact_sums import Addends
from poc_core.records.counting.grid import Weights, opens_run
from poc_core.records.recipe import Recipe

MOST_EXACT = 1_000_000
"""A source with no more distinct values than this keeps them all."""

_BINS = 128
_FRACTION = 52
"""A double's bits after its exponent. With all dropped, a bin runs between two powers of 2."""


def counter_for(recipe: Recipe) -> Counter:
    if (at := recipe.binned_at) is None:
        return Counter(recipe.keys, recipe.spare, len(recipe.strata))
    return _BinningCounter(recipe, at)


class _BinningCounter(Counter):
    def __init__(self, recipe: Recipe, at: int) -> None:
        super().__init__(recipe.keys, recipe.spare, len(recipe.strata))
        self.at, self.dropped = at, 0
        self.bins: Hashes = np.empty(0, dtype=np.uint64)

    def add(
        self, columns: Sequence[Coded], rows: int, weights: Weights, addends: Addends | None
    ) -> None:
        if weights is not None:  # the values of rows that are left out have no say in the bins
            is_used = columns[self.at].units(weights) > 0
            columns = self._holding(columns, np.where(is_used, self._values(columns), np.nan))
        if self.dropped:
            self._add_binned(columns, rows, weights, addends)
            return
        super().add(columns, rows, weights, addends)
        if self.exceeds(self.at, MOST_EXACT):
            self._coarsen(1)

    def merge(self, cube: Cube) -> None:
        if cube.dropped > self.dropped:
            self._coarsen(cube.dropped)
        super().merge(cube)

    def cube(self) -> Cube:
        return replace(super().cube(), dropped=self.dropped)

    def _coarsen(self, dropped: int) -> None:
        """Count all again, with at least so many bits dropped."""
        old, self.dropped = self.cube(), dropped
        self.clear()
        if len(old.n):
            self._add_binned(old.columns, len(old.n), old.n, old.sums)

    def _add_binned(
        self, columns: Sequence[Coded], rows: int, weights: Weights, sums: Addends | None
    ) -> None:
        values = self._values(columns)
        bits = np.append(self.bins, values[~np.isnan(values)].view(np.uint64))
        self.bins, dropped = _fewest_dropped(bits, self.dropped)
        if dropped > self.dropped:
            self._coarsen(dropped)
        if sums is None:
            size = np.nan_to_num(np.abs(values)).clip(max=1e100)  # any beyond it stop the run
            size = columns[self.at].per_row(size * (size > 1e-150))
            sums = (np.stack([size, size**2]) * (1 if weights is None else weights)).T
        edges = _truncated(values.view(np.uint64), dropped).view(np.float64)
        binned = self._holding(columns, np.where(np.isnan(values), np.nan, edges))
        super().add(binned, rows, weights, sums)

    def _values(self, columns: Sequence[Coded]) -> Floats:
        return np.asarray(columns[self.at].values)

    def _holding(self, columns: Sequence[Coded], values: Floats) -> list[Coded]:
        held = Coded(columns[self.at].codes, pa.array(values))
        return [held if at == self.at else column for at, column in enumerate(columns)]


def _truncated(bits: Hashes, dropped: int) -> Hashes:
    return bits >> np.uint64(dropped) << np.uint64(dropped)


def _fewest_dropped(bits: Hashes, dropped: int) -> tuple[Hashes, int]:
    """The bins of these doubles, and the fewest bits, from `dropped` up, that make them few."""
    bits = np.sort(_truncated(bits, dropped))
    while len(bits := bits[opens_run([bits])]) > _BINS and dropped < _FRACTION:
        dropped += 1
        bits = _truncated(bits, dropped)
    return bits, dropped


def unbinned(recipe: Recipe, cube: Cube) -> Cube:
    """The cells with values in place of their bins."""
    if not cube.dropped:
        return cube
    at = recipe.binned_at
    assert at is not None
    assert cube.sums is not None
    span = recipe.variables[at - len(recipe.strata)].range
    assert span
    edge = cube.columns[at].per_row(np.asarray(cube.columns[at].values))
    beyond = (edge.view(np.uint64) + np.uint64(1 << cube.dropped)).view(np.float64)
    low, high = np.sort([edge, beyond], axis=0).clip(*span)
    mean, squares = cube.sums.rounded() / cube.n
    variance = squares - mean**2
    variance *= variance > 2e-15 * squares  # what rounding leaves of equal values
    values, n = _three_values(cube.n, np.copysign(mean, edge).clip(low, high), variance, low, high)
    cell, point = np.nonzero(n.T)
    columns = [Coded(column.indices[cell], column.values) for column in cube.columns]
    columns[at] = Coded(None, pa.array(values[point, cell] + 0.0))
    return Cube(columns, n[point, cell])


def _three_values(
    n: Ints, mean: Floats, variance: Floats, low: Floats, high: Floats
) -> tuple[Floats, Ints]:
    """(3, cells) values and their counts. A blank stays one.

    With all records but one at the bin's ends, the variance is the most that the mean allows.
    Drawing them towards the mean gives any smaller one.
    """
    above = np.nan_to_num(n * quotient(mean - low, high - low))
    at_top = np.minimum(above.astype(np.int64), n - 1)
    counts = np.array([n - 1 - at_top, np.ones_like(n), at_top])
    apart = np.array([low, low + (above - at_top) * (high - low), high]) - mean
    kept = np.sqrt(quotient(n * variance, (counts * apart**2).sum(axis=0)).clip(0, 1))
    return (mean + kept * apart).clip(low, high), counts
