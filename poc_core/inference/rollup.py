"""A group's answer, from its strata's, weighted by their units."""

from dataclasses import dataclass, fields, replace

import numpy as np

from poc_core.bounds.forms import crossing
from poc_core.inference.answer import Answer, Scale, finished
from poc_core.inference.intervals import of_sums
from poc_core.inference.moments import Moments
from poc_core.model import Estimate, Floats, Ints, Range, Status, Statuses, quotient, spans, sums


@dataclass(frozen=True)
class Sums:
    """What adds up over the strata of each group. Every array has the groups last."""

    scale: Scale
    tally: Floats
    """Strata, units of unknown evidence, and units of each status."""
    rows: Floats
    """The fields of the strata's own rows, which are the answer of a group of one."""
    moments: Floats
    """(ends, 5, knots, groups) weighted by the units."""
    squares: Floats
    """(ends, knots, groups) the sum of `units * value^2`."""
    chosen: Floats
    """(ends, groups) the strata whose forms or rules had to be chosen."""

    @property
    def arrays(self) -> tuple[Floats, ...]:
        return self.tally, self.rows, self.moments, self.squares, self.chosen

    def zeros(self, groups: int) -> "Sums":
        return Sums(self.scale, *(np.zeros((*each.shape[:-1], groups)) for each in self.arrays))

    def plus(self, groups: Ints, part: "Sums") -> "Sums":
        """Add a block's sums to those of its `groups`, in place."""
        for mine, theirs in zip(self.arrays, part.arrays, strict=True):
            mine[..., groups] += theirs
        seen = self.scale.seen and max(self.scale.seen, part.scale.seen or 0)
        return replace(self, scale=replace(self.scale, seen=seen))


def summed(answer: Answer, units: Floats, group: Ints, groups: int) -> Sums:
    """Add up one block of strata, each of which is in one of `groups`."""
    estimate, scale = answer.estimate, answer.scale
    in_conflict = estimate.status == Status.conflict

    def total(rows: Floats | list[Floats]) -> Floats:
        return np.array([sums(group, row, groups) for row in rows])

    unknown = np.where(in_conflict, 1, estimate.unknown_share)
    by_status = sums(estimate.status.astype(np.int64) * groups + group, units, len(Status) * groups)
    tally = np.vstack(
        [total([np.ones(len(units)), units * unknown]), by_status.reshape(-1, groups)]
    )
    moments, squares = [], []
    for end, span, (least, _) in zip(
        answer.summands, spans(scale.range), spans(scale.allowed), strict=True
    ):
        each = end.moments
        if in_conflict.any():  # such a stratum could be anywhere in the range, so it adds the worst
            worst = np.linspace(0, least - span[1], 3) if scale.is_ratio else np.array([least])
            each = Moments(np.where(in_conflict, Moments.exact(worst[:, None]).rows, each.rows))
        moments.append((each * units).summed(group, groups).rows)
        squares.append(total(units * each.value**2))
    rows = total([getattr(estimate, field.name) for field in fields(estimate)])
    chosen = np.outer([end.is_chosen for end in answer.summands], tally[0])
    return Sums(scale, tally, rows, np.array(moments), np.array(squares), chosen)


def rolled_up(totals: Sums, alpha: float | None, *, sampled: bool) -> Estimate:
    """Each group's answer. `sampled` says that the units are a sample's, and so uncertain."""
    (members, unknown), by_status, scale = totals.tally[:2], totals.tally[2:], totals.scale
    units = by_status.sum(axis=0)
    each, ends, limits = quotient(np.ones(1), units), [], []
    for end, span in enumerate(spans(scale.range)):
        moments = Moments(totals.moments[end]) * each
        value = moments.value
        ends.append(crossing(value[0], value[2], span) if scale.is_ratio else value[0])
        if alpha is not None:
            if sampled:
                moments += _of_weights(totals.squares[end] * each - value**2, each, span, scale)
            z = (of_sums(alpha, is_chosen=is_chosen) for is_chosen in (True, False))
            limit = moments.limit(np.where(totals.chosen[end], *z))
            limits.append(span[0] + (span[1] - span[0]) * limit if scale.is_ratio else limit)

    def numbers(scale: Scale) -> list[Floats]:
        found = finished(ends, limits or None, scale, _status(by_status), unknown * each)
        return [getattr(found, field.name) for field in fields(found)]

    found = numbers(scale)
    if (is_relaxed := by_status[Status.refuted] > 0).any():
        found = list(np.where(is_relaxed, numbers(replace(scale, allowed=scale.range)), found))
    lower, upper, ci_lower, ci_upper, status, share = np.where(members == 1, totals.rows, found)
    return Estimate(lower, upper, ci_lower, ci_upper, status.astype(np.uint8), share.clip(0, 1))


def _of_weights(spread: Floats, each: Floats, span: Range, scale: Scale) -> Moments:
    """The units as one more sample, in which a record's coefficient is its stratum's value."""
    step = (span[1] - span[0]) * (scale.seen or 1) * each + 0 * spread
    return Moments(np.array([0 * step, np.maximum(spread, 0) * each, step, 0 * step, step**3]))


def _status(by_status: Floats) -> Statuses:
    answered = by_status[: Status.refuted].sum(axis=0) > 0
    cases = {
        Status.undefined: ~by_status.any(axis=0),
        Status.conflict: ~answered & (by_status[Status.conflict] > 0),
        Status.refuted: ~answered,
        Status.repaired: by_status[Status.repaired] > 0,
    }
    return np.select(list(cases.values()), list(cases), Status.ok).astype(np.uint8)
