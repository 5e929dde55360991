"""From a batch's predictions to its units' tables, and to the weight of each record's residual.

A record weighs how much commoner its like are in the target than among the records of its sample
whose outcome is seen. Where that sample has next to none of a unit's like, the unit's table takes
the sample as empty, so nothing is extrapolated.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from poc_core.counts.cells import MASS, UNITS, Counts
from poc_core.counts.entries import Entries
from poc_core.counts.layout import BLANK, REGISTRY
from poc_core.counts.tables import Tables
from poc_core.lazy import lazy
from poc_core.model import Flags, Floats, Ints, Role, quotient, sums
from poc_core.models.nuisance import Nuisance, Predicted
from poc_core.models.placed import Placed, Sampling, place
from poc_core.models.rows import Folded
from poc_core.tuning import LEAST_SEEN, MOST_TRIMMED, OVERLAP


@dataclass(frozen=True)
class Census:
    """What the counts say of one source. The registry counts as arms too, for pooling."""

    units: float
    records: float
    """Its effective size."""
    fitted: float
    """The share of its units that the models were fitted on."""
    shares: Floats
    """(samples,) the share of its units in each."""
    seen: Floats
    """(rows,) the share of each row's units whose outcome is not lost."""
    occurs: Flags
    """(samples, strata)"""

    @classmethod
    def of(cls, sampling: Sampling, counts: Counts, role: Role, sample: Folded) -> Self:
        cells, layout = counts.sources[role], sampling.layout
        units, own = cells.sums(UNITS).sum(), sample.rows.cells.sums(UNITS)
        records = own.sum() ** 2 / (own**2 / sample.rows.cells.n).sum() * units / own.sum()
        if role == "population":
            return cls(
                units, records, own.sum() / units, np.empty(0), np.empty(0), np.empty(0, np.bool_)
            )
        alone = replace(counts, sources={role: cells})
        entries = Entries.of(
            alone, sampling.axes, pooled=role == "registry", drop=sampling.drop, layout=layout
        )
        known = entries.tables.counts[:, :BLANK].sum(axis=1)
        known[layout.registry] = entries.tables.counts[layout.registry].sum(axis=1)
        weights = entries.cells.sums(UNITS)
        in_row, in_view = (
            sums(entries.row, weights * w, layout.shape[0]) for w in (1, entries.mass > 0)
        )
        whole = in_row[layout.registry].sum() if role == "registry" else weights.sum()
        seen = quotient(in_view, in_row)
        seen[layout.takers] = seen[layout.arms]
        seen[BLANK] = 1
        shares = layout.per_sample(in_row) / max(whole, 1e-300)
        return cls(units, records, own.sum() / units, shares, seen, layout.per_sample(known) > 0)


@dataclass(frozen=True)
class Weighting:
    nuisance: Nuisance
    census: Mapping[Role, Census]
    chances_known: bool


@dataclass(frozen=True)
class Weighed:
    """A batch of one source's records. `pooled` is what "unconfounded" does to their tables."""

    weighting: Weighting
    role: Role
    batch: Folded
    predicted: Predicted
    pooled: bool

    @property
    def sampling(self) -> Sampling:
        return self.weighting.nuisance.sampling

    @property
    def stratum(self) -> Ints:
        return self.batch.rows.cells.stratum

    @lazy
    def _seen(self) -> Floats:
        """(rows, units) the chance that an outcome would be seen, however late it came."""
        baseline, predicted = self.weighting.nuisance.baseline, self.predicted
        followed = np.exp(-predicted.hazard * baseline.hazard[:, -1:]) if baseline else 1
        seen = predicted.kept * followed
        return np.where(seen > LEAST_SEEN, seen, 0)

    def _density(self, role: Role) -> Floats:
        """(samples, units) the source's records that are like each unit, per unit of the target."""
        layout, census = self.sampling.layout, self.weighting.census[role]
        shares = np.repeat(census.shares[:, None], len(self.stratum), axis=1)
        occurs = census.occurs
        if role == "registry":
            shares[layout.arms] = self._takers * self.pooled
        elif self.is_augmented:
            occurs = occurs.any(axis=0) & (census.shares > 0)[:, None]
        return np.asarray(
            census.records * shares * self.predicted.usable[role] * occurs[:, self.stratum]
        )

    @property
    def is_augmented(self) -> bool:
        return self.weighting.chances_known and not self.pooled

    @property
    def _takers(self) -> Floats:
        """(m, units) the registry's share in each arm. A blank treatment could be in any."""
        rows = self.predicted.rows
        return np.asarray(rows[self.sampling.layout.takers] + rows[BLANK])

    @lazy
    def _sides(self) -> dict[Role, Floats]:
        """(rows, units) for each source: the density of records whose outcome is seen."""
        layout, sides = self.sampling.layout, {}
        for role in self.predicted.usable:
            seen = self._seen.copy()
            if role == "registry":
                seen[layout.arms] = seen[layout.takers]
            sides[role] = self._density(role)[layout.sample] * seen
        return sides

    @lazy
    def overlap(self) -> tuple[Flags, Flags]:
        """Whether each sample, (samples, units), has enough of a unit's like; and whether each
        row, (rows, units), has enough whose outcome is seen."""
        layout, roles = self.sampling.layout, list(self.predicted.usable)
        sizes = np.zeros((3, layout.shape[0], 1))
        for role in roles:
            census = self.weighting.census[role]
            size = census.records * census.shares[layout.sample]
            size[layout.arms] *= self.pooled or role == "trial"
            sizes[..., 0] += size * np.array(
                [np.ones(len(size)), census.seen, census.seen * census.fitted]
            )
        least = np.minimum(MOST_TRIMMED, OVERLAP / np.sqrt(np.maximum(sizes[2], 1)))
        density = sum(map(self._density, roles), np.zeros(1))
        rows = sum(self._sides.values(), np.zeros(1)) > least * sizes[1]
        samples = density > (least * sizes[0])[layout.edges[1:] - 1]
        samples[layout.arms] = rows[layout.arms]
        rows[layout.registry] &= not self.pooled
        return samples, rows & samples[layout.sample]

    def part(self, role: Role) -> Floats:
        """(m, units) the source's part in each arm."""
        arms = self.sampling.layout.arms
        return quotient(self._sides[role][arms], sum(self._sides.values(), np.zeros(1))[arms])

    @lazy
    def columns(self) -> Floats:
        """(rows, columns, units) each column's share of its row."""
        layout, columns = self.sampling.layout, self.predicted.columns.copy()
        if self.pooled:
            theirs = (
                columns[layout.takers]
                * quotient(self.predicted.rows[layout.takers], self._takers)[:, None]
            )
            theirs[:, BLANK] = np.maximum(1 - theirs[:, :BLANK].sum(axis=1), 0).round(12)
            columns[layout.arms] += self.part("registry")[:, None] * (theirs - columns[layout.arms])
        columns *= self.overlap[1][:, None]
        columns[:, BLANK] += ~self.overlap[1]
        return columns

    @lazy
    def tables(self) -> Tables:
        layout, censuses = (
            self.sampling.layout,
            map(self.weighting.census.get, self.predicted.usable),
        )
        sizes = sum((each.records * each.shares for each in censuses if each), np.zeros(1))
        rows = (
            self.predicted.rows * (self.overlap[0] * np.maximum(sizes, 1)[:, None])[layout.sample]
        )
        return Tables(layout, self.columns * rows[:, None])

    @lazy
    def recorded(self) -> Tables:
        """The same, with the outcomes that are dropped as blanks."""
        if "kept" not in self.weighting.nuisance.models:
            return self.tables
        layout, kept = self.sampling.layout, self.predicted.kept.copy()
        if self.pooled:
            kept[layout.arms] += self.part("registry") * (kept[layout.takers] - kept[layout.arms])
        counts = self.tables.counts * kept[:, None]
        counts[:, BLANK] += self.tables.counts.sum(axis=1) * (1 - kept)
        return Tables(layout, counts)

    @lazy
    def units(self) -> Floats:
        """Each record's share of its source."""
        return np.asarray(
            self.batch.rows.cells.sums(UNITS) / self.weighting.census[self.role].units
        )

    @lazy
    def entries(self) -> Placed:
        return place(self.sampling, self.role, self.batch.rows, pooled=self.pooled)

    @lazy
    def weights(self) -> tuple[Floats, Floats]:
        """(entries,) for the residual of the row, and for that of the outcome within the row."""
        layout, entries, predicted = self.sampling.layout, self.entries, self.predicted
        unit, row, is_arm = entries.unit, entries.row, entries.row < layout.m
        arm = np.where(is_arm, row, 0)
        base = entries.cells.sums(MASS) / self.weighting.census[self.role].units
        base = (
            quotient(base, predicted.usable[self.role][unit])
            * self.overlap[0][layout.sample[row], unit]
        )
        own = row
        if self.pooled:
            part = self.part(self.role)
            part = quotient(part, self._takers) if self.role == "registry" else part
            base = base * np.where(is_arm, part[arm, unit], 1)
            own = np.where(
                is_arm & (self.role == "registry"), layout.edges[REGISTRY - 1] + arm, row
            )
        seen = predicted.kept[own, unit]
        if baseline := self.weighting.nuisance.baseline:
            time = entries.cells.time
            seen = seen * baseline.followed(own, time, predicted.hazard[own, unit])
        seen = np.where(entries.cells.is_absent, 1, seen)
        return base * ~is_arm, quotient(base, seen) * (
            ~entries.is_lost & self.overlap[1][row, unit]
        )

    @property
    def presence(self) -> Floats:
        """(entries,) the weights that should add up, in a sample, to the units that it covers."""
        return np.where(self.entries.row < self.sampling.layout.m, *self.weights[::-1])
