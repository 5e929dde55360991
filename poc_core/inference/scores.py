"""Bounds with covariates. Each unit's predicted table picks its form `f`, and a stratum's bound is

    the mean over the target of  f @ predicted
    + for each sample, the weighted sum of its records'  f[own cell] - f @ predicted

which holds whatever the predictions if the weights are right, and the other way round. A record's
*score* is its part in that sum. Scores are added up as the records stream by.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from poc_core.counts.cells import Cells
from poc_core.counts.folds import FOLDS
from poc_core.counts.tables import Groups, Tables, flat
from poc_core.inference import margins, unit_tables
from poc_core.inference.clusters import ByCluster
from poc_core.inference.ledger import Ledger
from poc_core.inference.margins import SIMPLE, VALUE, VARIANCE
from poc_core.inference.moments import CrossFit, Moments
from poc_core.inference.weighting import Weighed
from poc_core.lazy import lazy
from poc_core.model import Floats, Ints, quotient


@dataclass(frozen=True)
class Scores:
    """What a batch's records show of their forms."""

    predicted: Floats
    """(units,) each form's value on its unit's predicted table."""
    residual: Floats
    """(units,) weighted."""
    below: Floats
    """(entries,) the coefficient above the least that its sample could have shown."""
    width: Floats
    """(entries,) the range of those."""


@dataclass(frozen=True)
class Scorer:
    """Adds one batch's scores to a ledger."""

    weighed: Weighed
    calibration: Floats
    """(samples, strata) what the weights are multiplied by."""
    extremes: Floats
    """Of a numeric outcome, in terms of its range; else empty."""
    ledger: Ledger
    scale: float = 1.0
    """How many records each stands for, if only a sample is scored."""
    grouping: tuple[Ints, int] | None = None
    """Each unit's group and their number, if those and not the strata are to be answered for."""

    @property
    def _strata(self) -> int:
        return self.grouping[1] if self.grouping else int(self.calibration.shape[1])

    @property
    def _stratum(self) -> Ints:
        return self.grouping[0] if self.grouping else self.weighed.stratum

    @property
    def _size(self) -> int:
        return len(self.calibration) * self._strata

    def _places(self, group: Ints, groups: int) -> Ints:
        entries = self.weighed.entries
        firsts = self.weighed.sampling.layout.sample * groups
        return np.asarray(
            firsts.take(entries.row) + (group.take(entries.unit) if groups > 1 else 0)
        )

    @lazy
    def sample(self) -> Ints:
        """(entries,) as in a flattened (samples, strata)."""
        return self._places(self._stratum, self._strata)

    @lazy
    def factor(self) -> Floats:
        strata = self.calibration.shape[1]
        places = self._places(self.weighed.stratum, strata) if self.grouping else self.sample
        return np.asarray((self.calibration * self.scale).take(places))

    @lazy
    def units(self) -> Floats:
        is_target = self.weighed.role == self.weighed.sampling.target
        return np.asarray(self.weighed.units * is_target * self.scale)

    @lazy
    def _has_outcomes(self) -> bool:
        return self.weighed.role != "population"

    @lazy
    def _presence(self) -> Floats:
        return np.asarray(self.weighed.presence * self.factor)

    def add_weights(self) -> None:
        """What every question shares."""
        self.add_scores("units", self.units)
        if self._has_outcomes:
            n, size = self.weighed.entries.cells.n, self._size
            self.ledger.add("weights", self.sample, self._presence, size)
            self.ledger.add("squared weights", self.sample, self._presence**2 / n, size)

    def add_mean(self, key: Hashable, values: Floats) -> None:
        self.ledger.add(key, self._stratum, self.units * values, self._strata)

    def scores(self, forms: Floats, best: Ints, view: Tables, groups: Groups) -> Iterator[Scores]:
        """At each knot. Each unit has the form `best`, on a `view` that has these `groups`."""
        weighed, layout = self.weighed, self.weighed.sampling.layout
        for along in (0.0, 0.5, 1.0) if forms.shape[1] > 1 else (0.0,):
            at_knot = forms[:, 0] + along * (forms[:, -1] - forms[:, 0])
            predicted = unit_tables.values(at_knot, best, flat(view.observed))
            if not self._has_outcomes:
                yield Scores(predicted, 0 * predicted, predicted[:0], predicted[:0])
                continue
            entries = weighed.entries
            found = unit_tables.residuals(
                np.ascontiguousarray(weighed.tables.widened(at_knot, groups)),
                best,
                (weighed.columns, weighed.predicted.rows, layout.sample, layout.edges),
                (entries.unit, entries.row, entries.column, entries.u),
                (*weighed.weights, self.factor),
                self.extremes,
            )
            yield Scores(predicted, *found)

    def combined(self, terms: Iterable[tuple[Floats, Scores]], constant: Floats) -> Scores:
        """The scores of a sum of forms, which each unit has in amounts of its own, from 0 up."""
        unit = self.weighed.entries.unit if self._has_outcomes else slice(0)
        predicted, residual = constant + 0 * self.units, 0 * self.units
        below, width = residual[unit].copy(), residual[unit].copy()
        for amounts, each in terms:
            if amounts.any():
                predicted += amounts * each.predicted
                residual += amounts * each.residual
                below += amounts[unit] * each.below
                width += amounts[unit] * each.width
        return Scores(predicted, residual, below, width)

    def add_forms(self, key: Hashable, knots: Iterable[Scores]) -> None:
        for knot, scores in enumerate(knots):
            if self._has_outcomes:
                self._add_spread((key, knot), scores)
            self.add_scores((key, knot), self.units * scores.predicted + scores.residual)

    def _add_spread(self, key: tuple[Hashable, int], scores: Scores) -> None:
        entries, size = self.weighed.entries, self._presence * scores.width
        self.ledger.add((*key, "below"), self.sample, self._presence * scores.below, self._size)
        self.ledger.add((*key, "width"), self.sample, size, self._size)
        if (cluster := entries.cells.cluster) is not None:
            stratum = self._stratum[entries.unit]
            self.ledger.add_by_cluster((*key, "size"), stratum, cluster, size, self._strata)

    def add_scores(self, key: Hashable, scores: Floats) -> None:
        batch, is_sample = self.weighed.batch, self._has_outcomes or self.scale != 1
        cells = batch.rows.cells if is_sample else None  # a population is no sample
        places = batch.fold, self._stratum
        add_scores(self.ledger, key, scores, self.units, cells, places, self._strata)


def add_scores(
    ledger: Ledger,
    key: Hashable,
    scores: Floats,
    units: Floats,
    cells: Cells | None,
    places: tuple[Ints, Ints],
    strata: int,
) -> None:
    """By each row's fold and stratum. Their variance too, if they are those of sampled `cells`."""
    fold, stratum = places
    ledger.add((key, "folds"), fold * strata + stratum, scores, FOLDS * strata)
    if cells is None:
        return
    kind = "records" if cells.cluster is None else "clustered"
    ledger.add((key, kind, "squares"), stratum, scores**2 / cells.n, strata)
    ledger.add((key, kind, "by units"), stratum, scores * units / cells.n, strata)
    if cells.cluster is not None:
        ledger.add_by_cluster((key, "clusters"), stratum, cells.cluster, scores, strata)


def cross_fit(
    ledger: Ledger, key: Hashable, knots: int, strata: int, *, is_mean: bool = True
) -> CrossFit:
    """From the sums of scores: each stratum's mean over its units, or else the sum itself."""
    found = [_at_knot(ledger.totals, (key, knot), strata, is_mean) for knot in range(knots)]
    return CrossFit(Moments.at_knots([moments for moments, _ in found]), found[0][1])


def _at_knot(
    totals: Mapping[Hashable, Any], key: tuple[Hashable, int], strata: int, is_mean: bool
) -> tuple[Moments, Floats]:
    def total(*name: Hashable) -> Floats:
        return np.reshape(
            totals.get(name[0] if len(name) == 1 else name, np.zeros(strata)), (-1, strata)
        )

    folds, units = total(key, "folds"), total("units", "folds")
    mean = quotient(folds.sum(axis=0), units.sum(axis=0))
    own, clustered = (
        total(key, kind, "squares")
        - 2 * mean * total(key, kind, "by units")
        + mean**2 * total("units", kind, "squares")
        for kind in ("records", "clustered")
    )
    # Each sample as `margins` takes it, for the pseudo-records.
    size = quotient(total("weights") ** 2, total("squared weights"))
    parts = np.broadcast_arrays(size, total(*key, "below"), 0.0, 0.0, total(*key, "width"))
    summary = np.stack(parts, axis=-1).transpose(1, 0, 2).reshape(-1, 5).copy()
    rows = margins.moments(summary, np.arange(strata + 1) * len(parts[0]))[:, None]
    rows[VALUE], rows[VARIANCE] = folds.sum(axis=0), np.maximum(own, 0)
    rows[SIMPLE] = np.maximum(own + clustered, 0)
    clusters = None
    if (key, "clusters") in totals:
        influence = totals[key, "clusters"] - totals["units", "clusters"].multiply(mean[:, None])
        size = totals.get((*key, "size"), abs(influence))
        clusters = ByCluster([influence.tocsr()], size, 0 * size)
    each = quotient(np.ones(1), units.sum(axis=0)) if is_mean else np.ones(strata)
    return Moments(rows, clusters) * each, mean + FOLDS * (folds - mean * units) * each
