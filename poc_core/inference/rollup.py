"""A group's answer, from its strata's, weighted by their units."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from poc_core.bounds.forms import Range, crossing
from poc_core.inference.estimate import finished, spans
from poc_core.inference.intervals import bonferroni
from poc_core.inference.terms import Answer, Terms
from poc_core.jit import kernel
from poc_core.model import Estimate, Flags, Floats, Ints, Status

_ENDS = ("lower", "upper", "ci_lower", "ci_upper")
_VALUE, _SQUARE, _VARIANCE, _STEP = range(4)


@dataclass(frozen=True)
class Sums:
    """What adds up over the strata of each group. Every array has the groups last."""

    range: Range
    tally: Floats
    """Strata, units, units of unknown evidence, units of each status, then the sums of the strata's
    own ends, status and unknown share, which are the answer of a group of one."""
    plain: Floats
    """(2 ends, knots, groups)"""
    candidates: tuple[Floats, Floats]
    """For each end, (4, knots, candidates, groups): see `_accumulate`."""

    def spread(self, groups: int) -> "Sums":
        """Zeros of the same kind, for this many groups."""

        def zeros(like: Floats) -> Floats:
            return np.zeros((*like.shape[:-1], groups))

        lower, upper = map(zeros, self.candidates)
        return Sums(self.range, zeros(self.tally), zeros(self.plain), (lower, upper))

    def add(self, groups: Ints, part: "Sums") -> None:
        self.tally[..., groups] += part.tally
        self.plain[..., groups] += part.plain
        for mine, theirs in zip(self.candidates, part.candidates, strict=True):
            mine[:_STEP, ..., groups] += theirs[:_STEP]
            mine[_STEP][..., groups] = np.maximum(mine[_STEP][..., groups], theirs[_STEP])


def summed(answer: Answer, units: Floats, group: Ints, groups: int) -> Sums:
    """Add up one block of strata, each of which is in one of `groups`."""
    estimate = answer.estimate
    withheld = estimate.status > Status.undefined
    unknown = np.where(withheld, 1, np.nan_to_num(estimate.unknown_share))
    own = [getattr(estimate, name) for name in (*_ENDS, "status", "unknown_share")]
    size = len(Status) * groups
    by_status = np.bincount(estimate.status.astype(np.int64) * groups + group, units, size)
    weights = [np.ones(len(units)), units, units * unknown]
    tally = _totals(np.array([*weights, *own]), group, groups)
    tally = np.vstack([tally[:3], by_status.reshape(-1, groups), tally[3:]])
    ends = [
        _end_sums(terms, span, withheld, units, group, groups)
        for terms, span in zip((answer.lower, answer.upper), spans(answer.range), strict=True)
    ]
    return Sums(answer.range, tally, np.array([ends[0][0], ends[1][0]]), (ends[0][1], ends[1][1]))


def _end_sums(
    terms: Terms, span: Range, withheld: Flags, units: Floats, group: Ints, groups: int
) -> tuple[Floats, Floats]:
    """A stratum whose answer is withheld could be anywhere in the range, so it adds the worst."""
    is_ratio = len(terms.plain) > 1
    worst = np.linspace(0, span[0] - span[1], 3) if is_ratio else np.array(span[:1])
    plain = _totals(np.where(withheld, worst[:, None], terms.plain) * units, group, groups)
    value, variance, step = terms.value, terms.variance, terms.step
    return plain, _accumulate(value, variance, step, worst, withheld, units, group, groups)


@kernel
def _totals(rows: Floats, group: Ints, groups: int) -> Floats:
    totals = np.zeros((len(rows), groups))
    for s in range(len(group)):
        for row in range(len(rows)):
            totals[row, group[s]] += rows[row, s]
    return totals


@kernel
def _accumulate(
    value: Floats,
    variance: Floats,
    step: Floats,
    worst: Floats,
    withheld: Flags,
    units: Floats,
    group: Ints,
    groups: int,
) -> Floats:
    """The sums of `u * value`, `u * value^2` and `u^2 * variance`, and the largest `u * step`."""
    sums = np.zeros((4, value.shape[0], value.shape[1], groups))
    for knot in range(value.shape[0]):
        for c in range(value.shape[1]):
            for s in range(len(units)):
                u, g = units[s], group[s]
                v = worst[knot] if withheld[s] else value[knot, c, s]
                sums[_VALUE, knot, c, g] += u * v
                sums[_SQUARE, knot, c, g] += u * v * v
                if not withheld[s]:
                    sums[_VARIANCE, knot, c, g] += u * u * variance[knot, c, s]
                    sums[_STEP, knot, c, g] = max(sums[_STEP, knot, c, g], u * step[knot, c, s])
    return sums


def rolled_up(sums: Sums, alpha: float | None, *, sampled: bool, sharp: bool = True) -> Estimate:
    """Each group's answer.

    `sampled` says that the units are a sample's, so that the weights have an error of their own.
    Bounds that are not `sharp` may lie outside the forms' limits, and the interval then widens.
    """
    members, units, unknown = sums.tally[:3]
    by_status, own = sums.tally[3 : 3 + len(Status)], sums.tally[3 + len(Status) :]
    total, is_ratio = np.maximum(units, 1), sums.plain.shape[1] > 1
    ends, limits = [], []
    for plain, candidates, span in zip(sums.plain, sums.candidates, spans(sums.range), strict=True):
        end = crossing(plain[0] / total, plain[2] / total, span) if is_ratio else plain[0] / total
        ends.append(end)
        if alpha is not None:
            limits.append(_plausible(candidates, total, span, alpha, sampled=sampled))
    status = _status(by_status, units)
    if is_ratio:
        nobody = ends[0] + ends[1] > (sums.range[1] - sums.range[0]) / 2
        status = np.maximum(status, nobody * np.uint8(Status.undefined))
    if limits:  # the weighted sum, but not beyond the sampling error of the unbiased candidates
        ends = [
            np.minimum(np.maximum(end, least) if sharp else end, most)
            for end, (least, most) in zip(ends, limits, strict=True)
        ]
    least_limits = [least for least, _ in limits] or None
    group = finished(ends, least_limits, sums.range, status, unknown / total, is_ratio=False)
    fields = [getattr(group, name) for name in (*_ENDS, "status", "unknown_share")]
    *numbers, status_of, unknown_share = np.where(members == 1, own, fields)
    lower, upper, ci_lower, ci_upper = numbers
    return Estimate(
        lower, upper, ci_lower, ci_upper, status_of.astype(np.uint8), unknown_share.clip(0, 1)
    )


def _status(by_status: Floats, units: Floats) -> np.typing.NDArray[np.uint8]:
    answered = by_status[: Status.refuted].sum(axis=0) > 0
    cases = {
        Status.undefined: units == 0,
        Status.conflict: ~answered & (by_status[Status.conflict] > 0),
        Status.refuted: ~answered,
        Status.repaired: by_status[Status.repaired] > 0,
    }
    return np.select(list(cases.values()), list(cases), Status.ok).astype(np.uint8)


def _plausible(
    sums: Floats, units: Floats, span: Range, alpha: float, *, sampled: bool
) -> tuple[Floats, Floats]:
    """The best candidate's value less its margin, and plus it."""
    z = bonferroni(alpha, max(2, sums.shape[2]))  # a lone candidate needs room for skew
    mean, variance, step = sums[_VALUE] / units, sums[_VARIANCE] / units**2, sums[_STEP] / units
    if sampled:
        variance = variance + np.maximum(sums[_SQUARE] / units - mean**2, 0) / units
        step = np.maximum(step, (span[1] - span[0]) / units)
    # The last term stands in for the records that a rare outcome has not yet shown.
    variance = variance + (z * step.max(axis=0)) ** 2 / 2
    if len(mean) == 1:
        margin = z * np.sqrt(np.maximum(variance[0], 0))
        return (mean[0] - margin).max(axis=0), (mean[0] + margin).max(axis=0)

    def beyond(sign: int) -> Callable[[Floats], Floats]:
        def excess(at: Floats) -> Floats:
            weights = np.array([(1 - at) * (1 - 2 * at), 4 * at * (1 - at), at * (2 * at - 1)])
            error = np.sqrt(np.maximum((weights * variance).sum(axis=0), 0))
            return mean[0] + at * (mean[2] - mean[0]) + sign * z * error  # type: ignore[no-any-return]

        return excess

    least, most = (_root(beyond(sign), mean.shape[1:]).max(axis=0) for sign in (-1, 1))
    return span[0] + (span[1] - span[0]) * least, span[0] + (span[1] - span[0]) * most


def _root(falling: Callable[[Floats], Floats], shape: tuple[int, ...]) -> Floats:
    """Where, from 0 to 1, a function stops being positive. By bisection."""
    low = np.zeros(shape)
    for step in 0.5 ** np.arange(1, 41):
        low += step * (falling(low + step) >= 0)
    return np.where(falling(np.ones(shape)) >= 0, 1, low)
