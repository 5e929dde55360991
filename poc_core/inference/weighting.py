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
from poc_core.counts.layout import BLANK
from poc_core.counts.tables import Tables
from poc_core.inference import unit_tables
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

    @lazy
    def roles(self) -> list[Role]:
        """The sources with outcomes."""
        return list(self.nuisance.odds)

    @lazy
    def sizes(self) -> Floats:
        """(roles, samples) the effective records."""
        return np.array([self.census[r].records * self.census[r].shares for r in self.roles])

    def is_augmented(self, *, pooled: bool) -> bool:
        return self.chances_known and not pooled

    def densities(self, *, pooled: bool) -> Floats:
        """(roles, samples, strata) the records that each source has of a stratum's like, before the
        models have a say. Pooled, the whole registry stands ready for each arm."""
        found = []
        for role, sizes in zip(self.roles, self.sizes.copy(), strict=True):
            census = self.census[role]
            occurs = census.occurs
            if role == "registry":
                sizes[self.nuisance.sampling.layout.arms] = census.records * pooled
            elif self.is_augmented(pooled=pooled):
                occurs = occurs.any(axis=0) & (census.shares > 0)[:, None]
            found.append(sizes[:, None] * occurs)
        return np.array(found)

    def least(self, *, pooled: bool) -> Floats:
        """(2, rows) the density that a row's sample needs, and that of its outcomes in view."""
        layout = self.nuisance.sampling.layout
        sizes = np.zeros((3, layout.shape[0]))
        for role, size in zip(self.roles, self.sizes[:, layout.sample], strict=True):
            census = self.census[role]
            size[layout.arms] *= pooled or role == "trial"
            sizes += size, size * census.seen, size * (census.seen * census.fitted)
        share = np.minimum(MOST_TRIMMED, OVERLAP / np.sqrt(np.maximum(sizes[2], 1)))
        return np.asarray(share * sizes[:2])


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

    @property
    def is_augmented(self) -> bool:
        return self.weighting.is_augmented(pooled=self.pooled)

    @lazy
    def _reach(self) -> tuple[Flags, Flags, Floats]:
        weighting, predicted, layout = self.weighting, self.predicted, self.sampling.layout
        seen = predicted.kept
        if baseline := weighting.nuisance.baseline:  # however late the outcome came
            seen = seen * np.exp(-predicted.hazard * baseline.hazard[:, -1:])
        is_registry = np.array([role == "registry" for role in weighting.roles])
        usable = np.array([predicted.usable[role] for role in weighting.roles])
        sources = weighting.densities(pooled=self.pooled), usable, is_registry
        least = weighting.least(pooled=self.pooled)
        samples, rows, parts = unit_tables.reach(
            sources, self.stratum, predicted.rows, (seen, LEAST_SEEN), least, layout.edges, layout.m
        )
        rows[layout.registry] &= not self.pooled
        return samples, rows, parts

    @property
    def overlap(self) -> tuple[Flags, Flags]:
        """Whether each sample, (samples, units), has enough of a unit's like; and whether each
        row, (rows, units), has enough whose outcome is seen."""
        return self._reach[:2]

    def part(self, role: Role) -> Floats:
        """(m, units) the source's part in each arm."""
        return np.asarray(self._reach[2][self.weighting.roles.index(role)])

    @lazy
    def _table(self) -> tuple[Floats, Floats]:
        predicted, layout = self.predicted, self.sampling.layout
        pooled = self.part("registry") if self.pooled else np.empty((0, len(self.stratum)))
        sizes = np.maximum(self.weighting.sizes.sum(axis=0), 1)
        return unit_tables.table(
            predicted.rows, predicted.columns, pooled, self.overlap, sizes, layout.sample
        )

    @property
    def columns(self) -> Floats:
        """(rows, columns, units) each column's share of its row."""
        return self._table[0]

    @lazy
    def tables(self) -> Tables:
        return Tables(self.sampling.layout, self._table[1])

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
    def _weights(self) -> Floats:
        layout, entries, predicted = self.sampling.layout, self.entries, self.predicted
        unit, row = entries.unit, entries.row
        part = self.part(self.role) if self.pooled else np.empty((0, len(self.stratum)))
        is_taker = self.pooled and self.role == "registry"
        mass = entries.cells.sums(MASS) / self.weighting.census[self.role].units
        weights = unit_tables.weights(
            (unit, row, mass, entries.is_lost),
            (predicted.usable[self.role], predicted.rows, part),
            self.overlap,
            layout.sample,
            layout.m,
            is_taker,
        )
        baseline = self.weighting.nuisance.baseline
        if baseline or "kept" in self.weighting.nuisance.models:
            own = row + is_taker * (row < layout.m) * layout.takers.start
            seen = predicted.kept[own, unit]
            if baseline:
                seen *= baseline.followed(own, entries.cells.time, predicted.hazard[own, unit])
            weights[1] = quotient(weights[1], np.where(entries.cells.is_absent, 1, seen))
            weights[2] = np.where(row < layout.m, weights[1], weights[0])
        return weights

    @property
    def weights(self) -> tuple[Floats, Floats]:
        """(entries,) for the residual of the row, and for that of the outcome within the row."""
        return self._weights[0], self._weights[1]

    @property
    def presence(self) -> Floats:
        """(entries,) the weights that should add up, in a sample, to the units that it covers."""
        return np.asarray(self._weights[2])
