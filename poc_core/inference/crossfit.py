"""Estimates of a bound whose bias does not pile up over many small strata.

The best of several noisy forms is too high on average. Two things are not: a form chosen on half of
the records and judged on the other half, and a form that was never chosen at all.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from poc_core.bounds import forms as linear
from poc_core.bounds.forms import Bound, Range
from poc_core.bounds.question import SIGNS, Question
from poc_core.bounds.tables import Tables
from poc_core.inference import margins
from poc_core.inference.estimate import spans
from poc_core.inference.intervals import sample_of, tiny_for
from poc_core.inference.terms import Answer, Terms
from poc_core.model import Estimate, Floats


@dataclass(frozen=True)
class Halves:
    """A question's forms as each half of the records chooses them."""

    views: Sequence[Tables]
    bounds: Sequence[list[Bound]]
    """For each half, both ends."""

    @classmethod
    def of(cls, question: Question, halves: Sequence[Tables]) -> "Halves":
        views = [question.view(half) for half in halves]
        return cls(views, [question.bounds(view, with_forms=True) for view in views])

    def judged(self, end: int, span: Range, *, abroad: bool = True) -> Floats:
        """(halves, 3, knots, strata) value, variance and step, in the other half or at home."""
        chosen = (bounds[end] for bounds in self.bounds)
        judges = reversed(self.views) if abroad else self.views
        return np.array([
            margins.moments(bound.forms, bound.best, sample_of(view), tiny_for(span))[:3]
            for bound, view in zip(chosen, judges, strict=True)
        ])  # fmt: skip


def answer(
    question: Question, view: Tables, bounds: list[Bound], estimate: Estimate, halves: Halves | None
) -> Answer:
    """The estimate, with its terms for the roll-up. Exact tables have no `halves`."""
    terms = []
    for end, (bound, span) in enumerate(zip(bounds, spans(question.range), strict=True)):
        reported = SIGNS[end] * (estimate.lower, estimate.upper)[end]
        plain = _plain(bound, view, reported, span) if question.query.condition else reported[None]
        if halves is None:
            none = np.empty((len(plain), 0, len(view)))
            terms.append(Terms(plain, none, none, none))
        else:
            terms.append(Terms(plain, *_candidates(bound, view, halves.judged(end, span), span)))
    return Answer(estimate, question.range, *terms)


def _plain(bound: Bound, view: Tables, reported: Floats, span: Range) -> Floats:
    """A ratio's line at three knots, lowered if less was reported, as the paper's theorems do."""
    start, end = linear.own_values(bound.forms[bound.best], view.shares)
    fall = start - end
    start = np.fmin(start, fall * (reported - span[0]) / (span[1] - span[0]))
    return np.array([start, start - fall / 2, start - fall])


def _candidates(bound: Bound, view: Tables, folds: Floats, span: Range) -> Floats:
    """(3, knots, candidates, strata) the cross-fit, then each shared form."""
    found = np.empty((3, folds.shape[2], 1 + bound.shared, len(view)))
    # The folds are not independent, so their variances are averaged, and not halved again.
    found[:2, :, 0] = (folds[0, :2] + folds[1, :2]) / 2
    found[2, :, 0] = np.maximum(folds[0, 2], folds[1, 2]) / 2
    for form in range(bound.shared):
        tried = np.full(len(view), form)
        *moments, blind = margins.moments(bound.forms, tried, sample_of(view), tiny_for(span))
        found[:, :, 1 + form] = moments
        # Which samples are empty says nothing of their outcomes, so this switch adds no bias.
        strata = np.flatnonzero(blind)
        found[:, :, 1 + form, strata] = found[:, :, 0, strata]
    return found
