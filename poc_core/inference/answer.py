"""From a question of any kind to its answer in each stratum, and its part in sums over strata."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Protocol

import numpy as np

from poc_core.bounds.quotients import Fan
from poc_core.inference.intervals import kept_below
from poc_core.inference.moments import CrossFit, Moments
from poc_core.model import Estimate, Flags, Floats, Range, Status, Statuses, spans


@dataclass(frozen=True)
class Scale:
    """What values a question can take."""

    range: Range
    allowed: Range
    """Under the study's assumptions."""
    is_ratio: bool = False
    seen: float | None = None
    """For a numeric outcome, the share of its range that its values reach over."""
    fan: Fan | None = None
    """For a quotient."""


def seen_share(extremes: Floats | None, span: float = 1.0) -> float | None:
    return None if extremes is None else float(np.ptp(extremes, axis=0).max(initial=0) / span)


class End(Protocol):
    """The lower bound of a question, or of minus the question, in a block of strata."""

    @property
    def value(self) -> Floats:
        """The bound in each stratum's own row."""

    def limit(self, alpha: float) -> Floats:
        """Its confidence limit."""

    def summand(self, *, exact: bool) -> CrossFit:
        """What it adds to a sum over strata."""


class Question(Protocol):
    """A query, an action, a plan or an effect, put to a block of strata."""

    @property
    def scale(self) -> Scale: ...
    @property
    def ends(self) -> Sequence[End]: ...
    @property
    def status(self) -> Statuses: ...
    @property
    def unknown_share(self) -> Floats: ...


@dataclass(frozen=True)
class Answer:
    scale: Scale
    estimate: Estimate
    summands: Sequence[CrossFit]
    """For each end."""
    rays: Sequence["Answer"] = ()
    """A quotient does not add up over strata. These do, and it has them in place of summands."""

    @classmethod
    def of_quotient(cls, fan: Fan, rows: Estimate, rays: Sequence["Answer"]) -> "Answer":
        return cls(Scale(fan.range, fan.range, fan=fan), rows, (), rays)

    @classmethod
    def joined(cls, parts: Sequence[tuple[Flags, "Answer"]]) -> "Answer":
        """From the answers in flagged parts of a block. A later part overrides an earlier one."""
        first = parts[0][1]
        if len(parts) == 1:
            return first
        last = np.max([at * flags for at, (flags, _) in enumerate(parts)], axis=0)
        summands = []
        for end in range(2):
            fits = [(flags, each.summands[end]) for flags, each in parts]
            kept = [
                (np.flatnonzero(flags), fit.moments * (last[flags] == at).astype(np.float64))
                for at, (flags, fit) in enumerate(fits)
            ]
            folds = _joined([(flags, fit.folds) for flags, fit in fits])
            is_chosen = any(fit.is_chosen for _, fit in fits)
            summands.append(CrossFit(Moments.placed(kept, len(last)), folds, is_chosen))
        return cls(first.scale, joined([(flags, each.estimate) for flags, each in parts]), summands)


def joined(parts: Sequence[tuple[Flags, Estimate]]) -> Estimate:
    names = (field.name for field in fields(Estimate))
    return Estimate(*(_joined([(at, getattr(part, name)) for at, part in parts]) for name in names))


def _joined(parts: Sequence[tuple[Flags, Any]]) -> Any:
    lead = np.broadcast_shapes(*(part.shape[:-1] for _, part in parts))
    whole = np.zeros((*lead, len(parts[0][0])), parts[0][1].dtype)
    for flags, part in parts:
        whole[..., flags] = part
    return whole


def refuted(found: Estimate) -> Estimate:
    none, status = found.lower * np.nan, np.full_like(found.status, Status.refuted)
    return Estimate(none, none, none, none, status, found.unknown_share)


def estimate(question: Question, alpha: float | None) -> Estimate:
    """Each stratum's row. Without `alpha`, the tables are exact."""
    ends = question.ends
    limits = None if alpha is None else [end.limit(alpha) for end in ends]
    values = [end.value for end in ends]
    return finished(values, limits, question.scale, question.status, question.unknown_share)


def answer(question: Question, alpha: float | None, *, row_limits: bool = True) -> Answer:
    summands = [end.summand(exact=alpha is None) for end in question.ends]
    return Answer(question.scale, estimate(question, alpha if row_limits else None), summands)


def sums_only(question: Question, alpha: float | None) -> Answer:
    """With no numbers in the strata's own rows. Not for a ratio, whose status rests on those."""
    summands = [end.summand(exact=alpha is None) for end in question.ends]
    none = np.full(len(question.status), np.nan)
    rows = Estimate(none, none, none, none, question.status, question.unknown_share)
    return Answer(question.scale, rows, summands)


def finished(
    ends: list[Floats],
    limits: list[Floats] | None,
    scale: Scale,
    status: Statuses,
    unknown_share: Floats,
) -> Estimate:
    """Turn the lower ends of a question and of minus it into an answer: in range, and in order."""
    (least, most), span = scale.range, scale.allowed
    crossed = ends[0] + ends[1]
    if scale.is_ratio:  # if nobody can meet the condition, every bound is true, and the two cross
        status = np.maximum(status, (crossed > (most - least) / 2) * np.uint8(Status.undefined))
    withheld = np.flatnonzero(status >= Status.undefined)
    # Rounding noise would show as crossed bounds, or as a gain of 1e-17. A numeric outcome's values
    # may be tiny beside its range, so it keeps more digits.
    digits = 12 if scale.seen is None else 14
    unit = 10.0 ** (digits - math.ceil(math.log10(max(abs(least), abs(most), 1e-100))))

    def tidy(values: Floats, sign: int) -> Floats:
        values = values * (sign * unit)
        np.rint(values, out=values)
        values /= unit
        np.clip(values, *span, out=values)
        values += 0.0
        values[withheld] = np.nan
        return values

    halfway = (ends[0] - ends[1]) / 2
    meet = crossed > -1 / unit
    lower = tidy(np.where(meet, halfway, ends[0]), 1)
    upper = tidy(np.where(meet, -halfway, ends[1]), -1)
    if limits is None:
        return Estimate(lower, upper, lower, upper, status, unknown_share)
    ci_lower, ci_upper = (
        kept_below(np.minimum(end, top), end, limit)
        for end, limit, (_, top) in zip(ends, limits, spans(span), strict=True)
    )
    ci = np.minimum(tidy(ci_lower, 1), lower), np.maximum(tidy(ci_upper, -1), upper)
    return Estimate(lower, upper, *ci, status, unknown_share)
