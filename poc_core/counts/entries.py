"""From the sources' cells to tables: where each cell stands, and with what weight."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np

from poc_core.counts import folds
from poc_core.counts.cells import Counts
from poc_core.counts.layout import Layout
from poc_core.counts.placement import layout_of, placed
from poc_core.counts.redistribution import Redistribution
from poc_core.counts.tables import Tables
from poc_core.model import Floats, Ints, quotient, sums


@dataclass(frozen=True)
class Entries:
    """The cells of a block of strata in their tables. Each array has one value for each entry."""

    layout: Layout
    ids: Ints
    """(strata,)"""
    stratum: Ints
    row: Ints
    column: Ints
    n: Ints
    u: Floats | None = None
    """A numeric outcome, from 0 to 1 over its range. Its column is 0, or the blank's."""
    extremes: Floats | None = None
    """(2, strata) in the same terms."""
    lost: Redistribution | None = None

    @classmethod
    def of(cls, counts: Counts, pair: tuple[str, str], *, pooled: bool, drop: bool) -> Self:
        """`pair` names the treatment and the outcome. For `pooled` and `drop`, see `placed`."""
        some = counts.sources.get("trial") or counts.sources["registry"]
        layout, outcome = layout_of(counts, pair), some.variables[pair[1]]
        cells, rows, columns = zip(*placed(counts, pair, layout, pooled, drop), strict=True)
        stratum, n = (
            np.concatenate([getattr(c, name) for c in cells]) for name in ("stratum", "n")
        )
        entries = cls(layout, counts.ids, stratum, np.concatenate(rows), np.concatenate(columns), n)
        is_blank = entries.column == layout.n
        if outcome.range and counts.extremes is not None:
            low, high = outcome.range
            values = np.concatenate([each.values for each in cells if each.values is not None])
            u = np.where(is_blank, 0, (values - low) / (high - low))
            entries = replace(entries, u=u, extremes=(counts.extremes - low) / (high - low))
        if drop and is_blank.any():
            group = entries.row * len(counts) + stratum
            lost = Redistribution.of(group, 1.0 - is_blank, is_blank, n.astype(np.float64))
            entries = replace(entries, lost=lost)
        return entries

    @cached_property
    def sample(self) -> Ints:
        """Numbered over all strata, as in a flattened (samples, strata)."""
        return np.asarray(self.layout.sample[self.row] * len(self.ids) + self.stratum)

    @property
    def samples(self) -> int:
        return self.layout.samples * len(self.ids)

    @property
    def is_simple(self) -> bool:
        """Whether each sample is one of equal, independent records."""
        return self.lost is None

    @cached_property
    def mass(self) -> Floats:
        """Each entry's share of its sample, times the sample's effective size (Kish)."""
        if self.lost is None:
            return self.n.astype(np.float64)
        weight = self.lost.factor
        total, squares = (sums(self.sample, self.n * weight**p, self.samples) for p in (1, 2))
        return np.asarray(self.n * weight * quotient(total, squares)[self.sample])

    @cached_property
    def tables(self) -> Tables:
        return self.tabulated(self.mass if self.mass.ndim > 1 else self.mass[:, None])

    @cached_property
    def held_out(self) -> Floats:
        """(entries, folds) the mass that judges each fold's forms."""
        place, stratum = np.divmod(np.arange(self.samples), len(self.ids))
        n = self.n * (self.mass > 0)
        dealt = folds.dealt(n, self.sample, folds.seeds_of(self.ids, stratum, place))
        return folds.judges(dealt, self.sample, self.samples) / self.n[:, None] * self.mass[:, None]

    def tabulated(self, masses: Floats) -> Tables:
        """The tables of (entries, copies) masses: all strata of one copy, then of the next."""
        (rows, columns), copies = self.layout.shape, masses.shape[1]
        strata = copies * len(self.ids)
        place = self.stratum[:, None] + len(self.ids) * np.arange(copies)

        def add(index: Ints, weights: Floats, size: int) -> Floats:
            at = (index * strata)[:, None] + place
            return sums(at.ravel(), weights.ravel(), size * strata).reshape(size, strata)

        counts = add(self.row * columns + self.column, masses, rows * columns)
        counts = counts.reshape(rows, columns, strata)
        if self.u is None or self.extremes is None:
            return Tables(self.layout, counts)
        counts[:, 1] = add(self.row, masses * self.u[:, None], rows)
        counts[:, 0] = np.maximum(counts[:, 0] - counts[:, 1], 0)
        beyond = (self.u - self.extremes[0, self.stratum]) * (self.column == 0)
        squares = add(self.row, masses * beyond[:, None] ** 2, rows)
        return Tables(self.layout, counts, None, squares, np.tile(self.extremes, copies))

    def design_effect(self, forms: Floats) -> Floats:
        """The variance of each stratum's form, (strata, rows, columns), over that in the tables."""
        variances = self._variances(forms[self.stratum, self.row])
        return design_effect(*variances.sum(axis=1))

    @cached_property
    def cell_effects(self) -> Floats:
        """(rows, outcomes, strata) the design effect of each cell's share, but at least 1."""
        layout = self.layout
        effects = np.ones((layout.shape[0], layout.n, 1 if self.is_simple else len(self.ids)))
        place = np.arange(len(layout.sample)) - layout.edges[layout.sample]
        for at, column in product(range(0 if self.is_simple else place.max()), range(layout.n)):
            indicator = np.outer(place[self.row] == at, np.arange(layout.n + 1) == column)
            found = design_effect(*self._variances(indicator * 1.0))
            effects[place == at, column] = np.maximum(found, 1)[layout.sample[place == at]]
        return effects

    def _variances(self, coefficients: Floats) -> Floats:
        """(2, samples, strata) in fact and in the tables, from (entries, columns)."""
        values = coefficients[np.arange(len(self.n)), self.column]
        if self.u is not None:
            values = values + self.u * (coefficients[:, 1] - values)

        def total(parts: Floats | Ints) -> Floats:
            return sums(self.sample, parts, self.samples)

        size = total(self.mass)
        values = values - quotient(total(self.mass * values), size)[self.sample]
        slopes = values if self.lost is None else self.lost.slopes(values)
        actual = quotient(total(self.n * slopes**2), total(self.n) ** 2)
        simple = quotient(total(self.mass * values**2), size**2)
        return np.array([actual, simple]).reshape(2, self.layout.samples, -1)


def design_effect(actual: Floats, simple: Floats) -> Floats:
    """The ratio of two variances. Where the records show none, it is 1."""
    return np.where(simple > 1e-200, quotient(actual, simple), 1)
