"""Estimates of a bound whose bias does not pile up over many small strata.

The best of several noisy forms is too high on average. Two things are not: a form chosen on half of
the records and judged on the other half, and a form that was never chosen at all.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from poc_core.bounds import forms as linear
from poc_core.bounds.forms import Bound, Range
from poc_core.bounds.question import SIGNS, Question
from poc_core.bounds.tables import Tables
from poc_core.inference import margins
from poc_core.inference.estimate import spans
from poc_core.inference.intervals import limit, tiny_for
from poc_core.inference.terms import Answer, Terms
from poc_core.model import Estimate, Floats


@dataclass(frozen=True)
class Halves:
    """A question's forms as each half of the records chooses them."""

    views: Sequence[Tables]
    bounds: Sequence[list[Bound]]
    """For each half, both ends."""
    range: Range

    @classmethod
    def of(cls, question: Question, halves: Sequence[Tables]) -> "Halves":
        views = [question.view(half) for half in halves]
        return cls(
            views, [question.bounds(view, with_forms=True) for view in views], question.range
        )

    @cached_property
    def abroad(self) -> Floats:
        return self.judged(self.views[::-1])

    def judged(self, judges: Sequence[Tables]) -> Floats:
        """(halves, ends, 3, knots, strata) each half's value, variance and step, in its judge."""
        knots = 2 * self.bounds[0][0].forms.shape[1] - 1
        folds, tiny = np.empty((2, 2, 3, knots, len(judges[0]))), tiny_for(self.range)
        for ends, judge, outs in zip(self.bounds, judges, folds, strict=True):
            for bound, out in zip(ends, outs, strict=True):
                margins.moments(bound.forms, bound.best, judge.by_stratum, tiny, out)
        return folds


@dataclass(frozen=True)
class Rehearsal:
    """An answer as each half of the records would give it. Every array has the strata last."""

    recorded: Floats
    """(ends, strata) the whole's best forms, on the tables before any repair."""
    home: Floats
    """(halves, ends, strata) each half's best forms, in that half."""
    abroad: Floats
    """The same forms, in the other half."""
    limit: Floats
    """(halves, strata) `ci_lower`, were the half as large as the whole."""


def rehearse(
    view: Tables, bounds: list[Bound], halves: Halves, found: Answer, alpha: float
) -> Rehearsal:
    home, abroad = halves.judged(halves.views)[:, :, 0, 0], halves.abroad[:, :, 0, 0]
    limits = [
        limit(lower, half.resized(view.sizes), found.range, alpha)
        for (lower, _), half in zip(halves.bounds, halves.views, strict=True)
    ]
    recorded = [linear.own_values(bound.forms[bound.best], view.observed)[0] for bound in bounds]
    # A sample of one cannot be halved, so such a stratum counts only what its interval vouches for.
    is_lone = (view.sizes.round() == 1).any(axis=0)
    vouched = found.estimate.ci_lower, -found.estimate.ci_upper
    return Rehearsal(
        np.where(is_lone, vouched, recorded),
        home,
        np.where(is_lone, home, abroad),
        np.array(limits),
    )


def answer(
    question: Question, view: Tables, bounds: list[Bound], estimate: Estimate, halves: Halves | None
) -> Answer:
    """The estimate, with its terms for the roll-up. Exact tables have no `halves`."""
    terms = []
    for end, (bound, span) in enumerate(zip(bounds, spans(question.range), strict=True)):
        reported = SIGNS[end] * (estimate.lower, estimate.upper)[end]
        plain = _plain(bound, view, reported, span) if question.query.condition else reported[None]
        if halves is None:
            found = np.empty((0, 3, *plain.shape))
        else:
            found = _candidates(bound, view, halves.abroad[:, end], span)
        terms.append(Terms(plain, *found.transpose(1, 2, 0, 3)))
    return Answer(estimate, question.range, *terms)


def _plain(bound: Bound, view: Tables, reported: Floats, span: Range) -> Floats:
    """A ratio's line at three knots, lowered if less was reported, as the paper's theorems do."""
    start, end = linear.own_values(bound.forms[bound.best], view.shares)
    fall = start - end
    start = np.fmin(start, fall * (reported - span[0]) / (span[1] - span[0]))
    return np.array([start, start - fall / 2, start - fall])


def _candidates(bound: Bound, view: Tables, folds: Floats, span: Range) -> Floats:
    """(candidates, 3, knots, strata) the cross-fit, then each shared form."""
    found = np.empty((1 + bound.shared, *folds.shape[1:]))
    # The folds are not independent, so their variances are averaged, and not halved again.
    found[0, :2] = (folds[0, :2] + folds[1, :2]) / 2
    found[0, 2] = np.maximum(folds[0, 2], folds[1, 2]) / 2
    first = np.zeros(len(view), dtype=np.int64)
    for form, out in zip(bound.forms, found[1:], strict=False):
        blind = margins.moments(form[None], first, view.by_stratum, tiny_for(span), out)
        # Which samples are empty says nothing of their outcomes, so this switch adds no bias.
        np.copyto(out, found[0], where=blind)
    return found
