"""A form's variance as the records were gathered: the squared influence of independent units."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from statistics import NormalDist

import numpy as np

from poc_core.counts.cells import MASS, SQUARES, Cells
from poc_core.counts.entries import Entries
from poc_core.inference import margins
from poc_core.inference.clusters import ByCluster, Members
from poc_core.inference.margins import GREATEST, LEAST, MEAN, SIZE, VARIANCE
from poc_core.inference.moments import Moments
from poc_core.inference.support import support
from poc_core.lazy import lazy
from poc_core.model import Flags, Floats, Ints, quotient, sums
from poc_core.tuning import TEST_LEVEL

_MOST_KEPT = 256
"""Cells. In a wider table, the influences on all of them would not fit in memory."""


@dataclass(frozen=True)
class Influence:
    """What cells do to the forms of a block. A cell has a term in each sample that it is in."""

    cells: Cells
    summary: Floats
    """(samples, 5), as in `margins`."""
    owner: Ints
    """(samples,) the form that each is part of: usually, its stratum."""
    forms: int
    cell: Ints
    """(terms,)"""
    sample: Ints
    slope: Floats
    """What a unit of the cell's weight adds to the form."""
    share: Floats
    """The cell's part of the sample's weight."""
    is_centred: Flags | bool = True
    """(samples,) whether slopes are taken from the sample's own mean, and so come out too small."""
    known: dict[int, Members] = field(default_factory=dict)
    """By the number of forms. Influences that have the same terms share it."""

    @lazy
    def _grouped(self) -> tuple[Floats, Ints]:
        starts = np.append(0, np.bincount(self.owner, minlength=self.forms).cumsum())
        return self.summary[np.argsort(self.owner, kind="stable")], starts

    @lazy
    def _width(self) -> Floats:
        return np.asarray(np.ptp(self.summary[:, [LEAST, GREATEST]], axis=1) * (self._size > 0))

    @property
    def _size(self) -> Floats:
        return self.summary[:, SIZE]

    @lazy
    def _is_clustered(self) -> Flags:
        cluster = self.cells.cluster
        return np.zeros(len(self.cell), np.bool_) if cluster is None else cluster[self.cell] >= 0

    @lazy
    def moments(self) -> Moments:
        """With 0 for their values."""
        rows = margins.moments(*self._grouped)
        rows[VARIANCE] = self._of_records()
        return Moments(rows[:, None], self._of_clusters() if self._is_clustered.any() else None)

    def _of_records(self) -> Floats:
        """With Bessel's correction. A lone record counts as widely spread as it can be."""
        size, is_own = self._size, ~self._is_clustered
        is_lone = (size <= 1.5) & self.is_centred
        bessel = np.where(self.is_centred, np.sqrt(quotient(size, size - 1)) * ~is_lone, 1)
        cells = len(self.cells.n)
        slope = sums(self.cell, self.slope * bessel[self.sample] * is_own, cells)
        owner = np.zeros(cells, dtype=np.int64)
        owner[self.cell] = self.owner[self.sample]
        is_lone &= sums(self.sample, is_own, len(size)) > 0
        unmeasured = sums(self.owner, is_lone * self._width**2 / 4, self.forms)
        return sums(owner, self.cells.sums(SQUARES) * slope**2, self.forms) + unmeasured

    def _of_clusters(self) -> ByCluster:
        """A cluster that is a share `h` of a sample draws the mean towards itself, so its influence
        is divided by `sqrt(1 - h)` (Bell and McCaffrey 2002)."""
        members, cell = self._members, self.cell[self._is_clustered]
        sample, pair = members.sample, members.pair
        h = sums(pair, self.share[self._is_clustered], len(sample))
        rest = np.where(np.broadcast_to(self.is_centred, self._size.shape)[sample], 1 - h, 1)
        is_lone, size = rest < 1e-9, h * self._width[sample]
        mass = self.cells.sums(MASS)[cell]
        influence = sums(pair, mass * self.slope[self._is_clustered], len(sample))
        influence = quotient(influence, np.sqrt(rest * ~is_lone))
        return ByCluster(
            [members.matrix(influence)], *map(members.matrix, (size, is_lone * size / 2))
        )

    @lazy
    def _members(self) -> Members:
        if self.forms not in self.known:
            assert self.cells.cluster is not None
            cell, sample = self.cell[self._is_clustered], self.sample[self._is_clustered]
            found = Members.of(sample, self.cells.cluster[cell], self.owner, self.forms)
            self.known[self.forms] = found
        return self.known[self.forms]

    def design_effect(self, z: float | Floats) -> Floats:
        """What to divide the samples' sizes by. It also turns `z` into Student's value."""
        return np.asarray(self.moments.design_effect[0] * (self.moments.critical(z) / z) ** 2)

    def margin(self, z: Floats) -> Floats:
        return margins.margins(*self._grouped, z, self.design_effect(z))


class Linearized(Entries):
    """Entries, with their influence on forms."""

    @lazy
    def _members(self) -> dict[int, Members]:
        return {}

    def influence(self, forms: Floats, tiny: float, centres: Floats | None = None) -> Influence:
        """Of each stratum's form, (strata, rows, columns).

        With `centres`, the form's predicted mean for each entry, the arms are augmented.
        """
        strata, samples = len(self.ids), self.layout.samples
        read = support(forms.reshape(strata, 1, -1), self.tables, tiny)
        summary = margins.summaries(read).reshape(-1, 5)
        values = forms[self.stratum, self.row, self.column]
        if self.u is not None:
            values = values + self.u * (forms[self.stratum, self.row, 1] - values)
        weight, is_centred = self.cells.sums(MASS), np.ones(len(summary), dtype=np.bool_)
        totals, means = (
            sums(self.sample, weight, len(summary))[self.sample],
            summary[self.sample, MEAN],
        )
        if centres is not None:
            totals = np.where(self.is_trial, self.trial_units[self.stratum], totals)
            means, is_centred[: (samples - 1) * strata] = (
                np.where(self.is_trial, centres, means),
                False,
            )
        values = values - means
        slopes = quotient(values if self.lost is None else self.lost.slopes(values), totals)
        terms = np.arange(len(values)), self.sample, slopes, quotient(weight, totals)
        owner = np.tile(np.arange(strata), samples)
        return Influence(self.cells, summary, owner, strata, *terms, is_centred, self._members)

    def _of_cells(self) -> Iterable[tuple[tuple[int, int], Influence]]:
        """By a row's place in its sample and a column: on that cell's share, in every sample."""
        return self._kept_cells if self.layout.cells <= _MOST_KEPT else self._each_cell()

    @lazy
    def _kept_cells(self) -> list[tuple[tuple[int, int], Influence]]:
        return list(self._each_cell())

    def _each_cell(self) -> Iterator[tuple[tuple[int, int], Influence]]:
        layout = self.layout
        for place, column in product(
            range(0 if self.is_simple else self._places.max() + 1), range(layout.n)
        ):
            indicator = np.outer(self._places == place, np.arange(layout.n + 1) == column) * 1.0
            each = self.influence(np.tile(indicator, (len(self.ids), 1, 1)), 0.0)
            yield (place, column), replace(each, owner=np.arange(self.samples), forms=self.samples)

    @lazy
    def _places(self) -> Ints:
        return np.asarray(
            np.arange(len(self.layout.sample)) - self.layout.edges[self.layout.sample]
        )

    @lazy
    def cell_effects(self) -> Floats:
        """(rows, outcomes, strata) the design effect of each cell's share in a test, from 1 up."""
        layout, z = self.layout, NormalDist().inv_cdf(1 - TEST_LEVEL)
        effects = np.ones((layout.shape[0], layout.n, 1 if self.is_simple else len(self.ids)))
        for (place, column), each in self._of_cells():
            found, rows = each.design_effect(z).reshape(layout.samples, -1), self._places == place
            effects[rows, column] = np.maximum(found, 1)[layout.sample[rows]]
        return effects

    def summed_cells(self, rows: slice, weights: Floats) -> Moments:
        """For each cell in those rows, its share summed over the strata with (rows, outcomes,
        strata) weights."""
        layout, parts = self.layout, []
        chosen, count = np.arange(layout.shape[0])[rows], weights[..., 0].size
        for (place, column), each in self._of_cells():
            at = np.flatnonzero(self._places[chosen] == place)
            factors, group = (
                np.zeros((layout.samples, len(self.ids))),
                np.zeros(layout.samples, np.int64),
            )
            factors[layout.sample[chosen[at]]] = weights[at, column]
            group[layout.sample[chosen[at]]] = at * layout.n + column
            parts.append((group.repeat(len(self.ids)), each.moments * factors.ravel()))
        return Moments.placed(parts, count)
