"""One question's answer in each stratum."""

import math

import numpy as np

from poc_core.bounds.forms import Bound, Range
from poc_core.bounds.question import Question
from poc_core.inference import intervals
from poc_core.inference.evidence import Evidence
from poc_core.model import Estimate, Floats, Status, Statuses


def spans(span: Range) -> tuple[Range, Range]:
    """The ranges of a query and of minus it."""
    return span, (-span[1], -span[0])


def estimate(
    question: Question,
    evidence: Evidence,
    bounds: list[Bound],
    alpha: float | None,
    unknown_share: Floats,
) -> Estimate:
    """`bounds` are the question's two ends. Without `alpha`, the tables are exact."""
    ends, limits = [bound.value for bound in bounds], None
    if alpha is not None:
        view = question.view(evidence.tables)
        both = zip(bounds, spans(question.range), strict=True)
        limits = [intervals.limit(bound, view, span, alpha) for bound, span in both]
    if question.setting.unconfounded:
        ends = _within_confounded(question, evidence, ends)
    if question.paper:
        lower, upper, applies = question.printed(evidence.tables)
        ends = [np.where(applies, lower, ends[0]), np.where(applies, -upper, ends[1])]
    is_ratio = question.query.condition is not None
    return finished(ends, limits, question.range, evidence.status, unknown_share, is_ratio=is_ratio)


def _within_confounded(question: Question, evidence: Evidence, ends: list[Floats]) -> list[Floats]:
    """Pooling forgets the outcomes of blank treatments, which the plain bounds can use."""
    strata = np.flatnonzero(evidence.unpooled.counts[-1].any(axis=0) & (evidence.status == 0))
    if not len(strata):
        return ends
    plain, ends = question.confounded, [end.copy() for end in ends]
    bounds = plain.bounds(plain.view(evidence.unpooled.take(strata)), with_forms=False)
    tight = [np.maximum(end[strata], bound.value) for end, bound in zip(ends, bounds, strict=True)]
    fits = tight[0] <= -tight[1] + 1e-12
    ends[0][strata[fits]], ends[1][strata[fits]] = tight[0][fits], tight[1][fits]
    return ends


def finished(
    ends: list[Floats],
    limits: list[Floats] | None,
    span: Range,
    status: Statuses,
    unknown_share: Floats,
    *,
    is_ratio: bool,
) -> Estimate:
    """Turn the lower ends of a query and of minus it into an answer: in range, and in order."""
    if is_ratio:  # if nobody can meet the condition, every bound is true, and the two cross
        crossed = ends[0] + ends[1] > (span[1] - span[0]) / 2
        status = np.maximum(status, crossed * np.uint8(Status.undefined))
    withheld = np.flatnonzero(status >= Status.undefined)
    # Rounding noise would show as crossed bounds, or as a gain of 1e-17.
    unit = 10.0 ** (12 - math.ceil(math.log10(max(*map(abs, span), 1e-100))))

    def tidy(values: Floats, sign: int) -> Floats:
        values = values * (sign * unit)
        np.rint(values, out=values)
        values /= unit
        np.clip(values, *span, out=values)
        values += 0.0
        values[withheld] = np.nan
        return values

    lower, upper = tidy(ends[0], 1), tidy(ends[1], -1)
    lower, upper = np.minimum(lower, upper), np.maximum(lower, upper, out=upper)
    if limits is None:
        return Estimate(lower, upper, lower, upper, status, unknown_share)
    ci_lower, ci_upper = (
        np.minimum(tidy(limits[0], 1), lower),
        np.maximum(tidy(limits[1], -1), upper),
    )
    return Estimate(lower, upper, ci_lower, ci_upper, status, unknown_share)
