"""A group's answer, from its strata's, weighted by their units."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from operator import add
from typing import Any

import numpy as np

from poc_core.counts.cells import BUCKETS, MASS, SQUARES, UNITS, Cells
from poc_core.inference.answer import Answer, Scale, finished
from poc_core.inference.clusters import ByCluster, sparse
from poc_core.inference.intervals import of_sums
from poc_core.inference.margins import SCATTER, SIMPLE, STEP, VALUE, VARIANCE
from poc_core.inference.moments import Moments, powers_of, totalled
from poc_core.inference.quotients import combined
from poc_core.lazy import lazy
from poc_core.model import Estimate, Floats, Ints, Status, Statuses, quotient, spans, sums


@dataclass(frozen=True)
class StratumWeights:
    """What weighs a block's strata."""

    total: Floats
    squares: Floats
    """The sum of the records' squared sampling weights."""
    clusters: Any = None
    """(strata, buckets) each cluster's units, as a sparse matrix."""

    @classmethod
    def of(cls, cells: Cells, strata: int) -> "StratumWeights":
        units = cells.sums(UNITS)
        squares = cells.sums(SQUARES) * (units / cells.sums(MASS)) ** 2
        totals = sums(cells.stratum, units, strata), sums(cells.stratum, squares, strata)
        if cells.cluster is None:
            return cls(*totals)
        return cls(*totals, sparse(units, cells.stratum, cells.cluster, (strata, BUCKETS)))

    @lazy
    def powers(self) -> Floats:
        return powers_of(self.total)


@dataclass(frozen=True)
class Sums:
    """What adds up over the strata of each group. Every array has the groups last."""

    scale: Scale
    tally: Floats
    """Strata, squared weights, units of unknown evidence, and units of each status."""
    rows: Floats
    """The fields of the strata's own rows, which are the answer of a group of one."""
    values: Floats
    """(ends, 2, knots, groups) the strata's values and their squares, by the squared weights."""
    chosen: Floats
    """(ends, groups) the strata whose forms or rules had to be chosen."""
    moments: Sequence[Moments]
    """For each end, weighted by the units."""
    clusters: Sequence[ByCluster]
    """For each end, if the units are clustered: theirs as `size`, and times the values."""
    rays: Sequence["Sums"] = ()
    """A quotient's, which has no ends of its own."""

    @property
    def arrays(self) -> tuple[Floats, Floats, Floats, Floats]:
        return self.tally, self.rows, self.values, self.chosen

    def placed(self, places: Ints, groups: int) -> "Sums":
        """Among more groups."""
        tally, rows, values, chosen = (_placed(each, places, groups) for each in self.arrays)
        moments = [each.summed(places, groups) for each in self.moments]
        clusters = [each.summed(places, groups) for each in self.clusters]
        rays = [each.placed(places, groups) for each in self.rays]
        return Sums(self.scale, tally, rows, values, chosen, moments, clusters, rays)

    def __add__(self, other: "Sums") -> "Sums":
        seen = self.scale.seen and max(self.scale.seen, other.scale.seen or 0)
        with np.errstate(invalid="ignore"):  # rows may be infinite, but only a lone one is read
            tally, rows, values, chosen = map(add, self.arrays, other.arrays)
        moments = [*map(add, self.moments, other.moments)]
        clusters = [*map(add, self.clusters, other.clusters)]
        scale, rays = replace(self.scale, seen=seen), [*map(add, self.rays, other.rays)]
        return Sums(scale, tally, rows, values, chosen, moments, clusters, rays)


def _placed(part: Floats, places: Ints, groups: int) -> Floats:
    whole = np.zeros((*part.shape[:-1], groups))
    whole[..., places] = part
    return whole


def summed(answer: Answer, units: StratumWeights, group: Ints, groups: int) -> Sums:
    """Add up one block of strata, each of which is in one of `groups`."""
    estimate, scale = answer.estimate, answer.scale
    in_conflict = estimate.status == Status.conflict

    def total(rows: Floats, weights: Floats | None = None) -> Floats:
        return totalled(rows, group, groups, weights)

    is_conflicted = in_conflict.any()
    unknown = np.maximum(estimate.unknown_share, in_conflict)
    status = estimate.status.astype(np.int64) * groups + group
    by_status = sums(status, units.total, len(Status) * groups).reshape(-1, groups)
    strata = np.bincount(group, minlength=groups) if groups > 1 else [len(group)]
    tally = np.vstack([strata, total(units.squares), total(unknown, units.total), by_status])
    rows = np.zeros((len(fields(estimate)), groups))
    if 1 in strata:  # only a group of one takes its stratum's row
        rows[:, group] = [getattr(estimate, field.name) for field in fields(estimate)]
    if answer.rays:
        rays = [summed(ray, units, group, groups) for ray in answer.rays]
        return Sums(scale, tally, rows, rows[:0], rows[:0], (), (), rays)
    values, moments, clusters = [], [], []
    ends = zip(answer.summands, spans(scale.range), spans(scale.allowed), strict=True)
    for end, span, (least, _) in ends:
        each = end.moments
        if is_conflicted:  # such a stratum could be anywhere in the range, so it adds the worst
            worst = np.linspace(0, least - span[1], 3) if scale.is_ratio else np.array([least])
            each = (each * (1.0 - in_conflict)).plus(VALUE, worst[:, None] * in_conflict)
        moments.append(each.summed(group, groups, units.powers))
        # A value's own noise is already in the moments.
        powers = each.value, each.value**2 - each.rows[VARIANCE]
        values.append([total(power, units.squares) for power in powers])
        if (matrix := units.clusters) is not None:
            weighted = [matrix.multiply(value[:, None]).tocsr() for value in each.value]
            clusters.append(ByCluster(weighted, matrix, 0 * matrix).summed(group, groups))
    chosen = np.outer([end.is_chosen for end in answer.summands], tally[0])
    return Sums(scale, tally, rows, np.array(values), chosen, moments, clusters)


def rolled_up(totals: Sums, alpha: float | None, *, sampled: bool) -> Estimate:
    """Each group's answer. `sampled` says that the units are a sample's, and so uncertain."""
    if fan := totals.scale.fan:
        rays = [rolled_up(ray, alpha, sampled=sampled) for ray in totals.rays]
        found = list(vars(combined(fan, rays)).values())
    else:
        found = _of_sums(totals, alpha, sampled=sampled)
    is_alone = totals.tally[0] == 1
    lower, upper, ci_lower, ci_upper, status, share = np.where(is_alone, totals.rows, found)
    return Estimate(lower, upper, ci_lower, ci_upper, status.astype(np.uint8), share.clip(0, 1))


def _of_sums(totals: Sums, alpha: float | None, *, sampled: bool) -> list[Floats]:
    """The fields of an estimate."""
    unknown, by_status, scale = totals.tally[2], totals.tally[3:], totals.scale
    each, ends, limits = quotient(np.ones(1), by_status.sum(axis=0)), [], []
    for end, span in enumerate(spans(scale.range)):
        moments = totals.moments[end] * each
        ends.append(moments.bound(span))
        if alpha is not None:
            if sampled:
                moments += _of_units(totals, end, moments.value) * each
            z = (of_sums(alpha, is_chosen=is_chosen) for is_chosen in (True, False))
            limits.append(moments.limit_in(span, np.where(totals.chosen[end], *z)))

    def numbers(scale: Scale) -> list[Floats]:
        found = finished(ends, limits or None, scale, _status(by_status), unknown * each)
        return [getattr(found, field.name) for field in fields(found)]

    found = numbers(scale)
    if (is_relaxed := by_status[Status.refuted] > 0).any():
        found = list(np.where(is_relaxed, numbers(replace(scale, allowed=scale.range)), found))
    return found


def _of_units(totals: Sums, end: int, mean: Floats) -> Moments:
    """The units as one more sample, in which a record's coefficient is its stratum's value."""
    (first, second), squares, scale = totals.values[end], totals.tally[1], totals.scale
    step = np.ptp(scale.range) * (scale.seen or 1) * quotient(squares, totals.tally[3:].sum(axis=0))
    rows = Moments.exact(0 * mean).rows
    rows[SIMPLE] = np.maximum(second - 2 * mean * first + mean**2 * squares, 0)
    rows[STEP], rows[SCATTER] = step, step**3
    if not totals.clusters:
        rows[VARIANCE] = rows[SIMPLE]
        return Moments(rows)
    units = totals.clusters[end]
    both = zip(units.influence, mean, strict=True)
    influence = [each - units.size.multiply(value[:, None]).tocsr() for each, value in both]
    return Moments(rows, ByCluster(influence, units.unmeasured, units.unmeasured))


def _status(by_status: Floats) -> Statuses:
    answered = by_status[: Status.refuted].sum(axis=0) > 0
    cases = {
        Status.undefined: ~by_status.any(axis=0),
        Status.conflict: ~answered & (by_status[Status.conflict] > 0),
        Status.refuted: ~answered,
        Status.repaired: by_status[Status.repaired] > 0,
    }
    return np.select(list(cases.values()), list(cases), Status.ok).astype(np.uint8)
