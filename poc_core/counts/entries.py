"""From the sources' cells to tables: where each cell stands, and with what weight."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from poc_core.counts import folds
from poc_core.counts.cells import MASS, SQUARES, Cells, Counts
from poc_core.counts.layout import Layout
from poc_core.counts.placement import Axes, layout_of, placed
from poc_core.counts.redistribution import Redistribution
from poc_core.counts.tables import Tables
from poc_core.jit import kernel
from poc_core.lazy import lazy
from poc_core.model import Flags, Floats, Ints, quotient, sums


@dataclass(frozen=True)
class Entries:
    """The cells of a block of strata in their tables. Each array has one value for each entry."""

    layout: Layout
    ids: Ints
    """(strata,)"""
    cells: Cells
    row: Ints
    column: Ints
    trial_units: Floats
    """(strata,)"""
    u: Floats | None = None
    """A numeric outcome, from 0 to 1 over its range. Its column is 0, or the blank's."""
    extremes: Floats | None = None
    """(2, strata) in the same terms."""
    lost: Redistribution | None = None

    @classmethod
    def of(
        cls, counts: Counts, pair: Axes, *, pooled: bool, drop: bool, layout: Layout | None = None
    ) -> Self:
        """`pair` names the treatment and the outcome. For `pooled` and `drop`, see `placed`."""
        if pooled:
            counts = replace(counts, sources={r: _comparable(c) for r, c in counts.sources.items()})
        layout = layout or layout_of(counts, pair)
        parts, rows, columns = zip(*placed(counts, pair, layout, pooled, drop), strict=True)
        cells, row, column = Cells.joined(parts), np.concatenate(rows), np.concatenate(columns)
        is_blank, span, u, extremes = column == layout.n, cells.variables[pair[1]].range, None, None
        if span and cells.values is not None and counts.extremes is not None:
            u = np.where(is_blank, 0, (cells.values - span[0]) / (span[1] - span[0]))
            extremes = (counts.extremes - span[0]) / (span[1] - span[0])
        lost = Redistribution.among(cells, row * len(counts) + cells.stratum, is_blank, drop=drop)
        units = counts.units("trial") if cells.weights is not None else np.empty(0)
        return cls(layout, counts.ids, cells, row, column, units, u, extremes, lost)

    @property
    def stratum(self) -> Ints:
        return self.cells.stratum

    @lazy
    def sample(self) -> Ints:
        """Numbered over all strata, as in a flattened (samples, strata)."""
        return np.asarray(self.layout.sample[self.row] * len(self.ids) + self.stratum)

    @property
    def samples(self) -> int:
        return self.layout.samples * len(self.ids)

    @lazy
    def is_trial(self) -> Flags:
        return np.asarray(self.row < self.layout.registry.start)

    @property
    def is_simple(self) -> bool:
        """Whether each sample is one of equal, independent records."""
        return self.lost is None and self.cells.weights is None and self.cells.cluster is None

    @lazy
    def weight(self) -> Floats:
        """With what the censored and the dropped have handed on."""
        return self.cells.sums(MASS) * self.lost.factor if self.lost else self.cells.sums(MASS)

    @lazy
    def mass(self) -> Floats:
        """Each entry's share of its sample, times the sample's effective size (Kish)."""
        if self.lost is None and self.cells.weights is None:
            return self.weight
        squares = self.cells.sums(SQUARES) * (self.lost.factor**2 if self.lost else 1)
        scale = quotient(
            *(sums(self.sample, each, self.samples) for each in (self.weight, squares))
        )
        return np.asarray(self.weight * scale[self.sample])

    @lazy
    def tables(self) -> Tables:
        return self.tabulated(self.mass if self.mass.ndim > 1 else self.mass[:, None])

    def folds(self, sample: Ints, is_dealt: Flags) -> tuple[Floats, Floats]:
        """(entries, folds) each entry's part in each fold, and the part that judges each fold."""
        place, stratum = np.divmod(np.arange(self.samples), len(self.ids))
        own = folds.parts(self.cells, sample, folds.seeds_of(self.ids, stratum, place), is_dealt)
        return own, folds.judges(own, sample, self.samples)

    def tabulated(self, masses: Floats) -> Tables:
        """The tables of (entries, copies) masses: all strata of one copy, then of the next."""
        (rows, columns), copies = self.layout.shape, masses.shape[1]
        strata = copies * len(self.ids)

        def add(index: Ints, weights: Floats, size: int) -> Floats:
            totals = np.zeros((size, strata))
            _scatter(totals, index, self.stratum, np.ascontiguousarray(weights, np.float64))
            return totals

        counts = add(self.row * columns + self.column, masses, rows * columns)
        counts = counts.reshape(rows, columns, strata)
        if self.u is None or self.extremes is None:
            return Tables(self.layout, counts)
        counts[:, 1] = add(self.row, masses * self.u[:, None], rows)
        counts[:, 0] = np.maximum(counts[:, 0] - counts[:, 1], 0)
        beyond = (self.u - self.extremes[0, self.stratum]) * (self.column == 0)
        squares = add(self.row, masses * beyond[:, None] ** 2, rows)
        return Tables(self.layout, counts, None, squares, np.tile(self.extremes, copies))


@kernel
def _scatter(totals: Floats, row: Ints, stratum: Ints, masses: Floats) -> None:
    strata = totals.shape[1] // masses.shape[1]
    for first in range(0, len(masses), 1024):  # a copy at a time, while those are in the cache
        for copy in range(masses.shape[1]):
            for entry in range(np.uint64(first), np.uint64(min(first + 1024, len(masses)))):
                place = np.uint64(copy * strata + stratum[entry])
                totals[np.uint64(row[entry]), place] += masses[entry, copy]


def _comparable(cells: Cells) -> Cells:
    """With weights that add up to each stratum's effective size, so that sources can be pooled."""
    if cells.weights is None:
        return cells
    mass, squares = (sums(cells.stratum, cells.weights[at], 0) for at in (MASS, SQUARES))
    scale = quotient(mass, squares)[cells.stratum]
    return replace(cells, weights=cells.weights * [scale, scale, scale**2])
