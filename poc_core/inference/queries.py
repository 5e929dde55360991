"""A query as a `Question`: the forms of `bounds/`, on dense tables."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from poc_core.bounds import forms as linear
from poc_core.bounds.forms import Bound
from poc_core.bounds.planner import BoundedQuery
from poc_core.bounds.polytope import Polytope
from poc_core.counts.folds import FOLDS
from poc_core.counts.layout import BLANK
from poc_core.counts.tables import Groups, Tables
from poc_core.inference import intervals, margins
from poc_core.inference.answer import Scale, seen_share
from poc_core.inference.evidence import Evidence
from poc_core.inference.margins import BETWEEN, VALUE
from poc_core.inference.moments import CrossFit, Moments
from poc_core.inference.support import support
from poc_core.lazy import lazy
from poc_core.model import Floats, Ints, Range, Statuses, spans


@dataclass(frozen=True)
class AskedQuery:
    query: BoundedQuery
    evidence: Evidence
    with_forms: bool = True
    is_resampled: bool = False
    """Whether it is put to each fold's training records, as if they were the whole."""
    has_limits: bool = True
    """Whether intervals will be asked for. Only they need the forms that strata share."""

    @lazy
    def view(self) -> Tables:
        evidence = self.evidence
        return self.query.view(evidence.resampled if self.is_resampled else evidence.tables)

    @lazy
    def bounds(self) -> list[Bound]:
        return self.query.bounds(self.view, with_forms=self.with_forms, shared=self.has_limits)

    @lazy
    def out_of_fold(self) -> list[Bound]:
        return self.query.bounds(self.query.view(self.evidence.predicted), with_forms=True)

    @property
    def scale(self) -> Scale:
        query, is_ratio = self.query, self.query.query.condition is not None
        return Scale(query.range, query.allowed, is_ratio, seen_share(self.view.extremes))

    @property
    def status(self) -> Statuses:
        return np.tile(self.evidence.findings.status, FOLDS if self.is_resampled else 1)

    @property
    def unknown_share(self) -> Floats:
        has_registry = "registry" in self.evidence.samples.counts.sources
        share = self.query.unknown_share(self.evidence.recorded, has_registry=has_registry)
        return np.tile(share, FOLDS) if self.is_resampled else share

    @property
    def ends(self) -> list["QueryEnd"]:
        """Not cached, since that would make a cycle, and keep the arrays until it is collected."""
        return [QueryEnd(self, at) for at in range(2)]

    @lazy
    def values(self) -> list[Floats]:
        values = [bound.value for bound in self.bounds]
        if self.query.setting.unconfounded and not self.is_resampled:
            values = self._within_confounded(values)
        if self.query.paper:
            lower, upper, applies = self.query.printed(self.evidence.tables)
            values = [np.where(applies, lower, values[0]), np.where(applies, -upper, values[1])]
        return values

    def _within_confounded(self, values: list[Floats]) -> list[Floats]:
        """Pooling forgets the outcomes of blank treatments, which the plain bounds can use."""
        apart = self.evidence.repaired
        strata = np.flatnonzero(apart.counts[BLANK].any(axis=0) & (self.status == 0))
        if not len(strata):
            return values
        plain = self.query.under(replace(self.query.setting, unconfounded=False))
        bounds = plain.bounds(plain.view(apart.take(strata)), with_forms=False)
        ends = np.array(values)
        tight = np.maximum(ends[:, strata], [bound.value for bound in bounds])
        ends[:, strata] = np.where(tight.sum(axis=0) <= 1e-12, tight, ends[:, strata])
        return list(ends)


@dataclass(frozen=True)
class QueryEnd:
    asked: AskedQuery
    at: int

    @property
    def value(self) -> Floats:
        return self.asked.values[self.at]

    @property
    def span(self) -> Range:
        return spans(self.asked.query.range)[self.at]

    def limit(self, alpha: float) -> Floats:
        asked = self.asked
        effect = partial(asked.evidence.design_effect, asked.query.space.groups)
        bound = asked.query.for_rows(self.at, asked.bounds[self.at], asked.view)
        return intervals.limit(bound, asked.view, self.span, alpha, effect)

    def summand(self, *, exact: bool) -> CrossFit:
        asked, is_ratio = self.asked, self.asked.scale.is_ratio
        if exact:
            return CrossFit.unchosen(Moments.exact(self._line() if is_ratio else self.value[None]))
        chosen = asked.out_of_fold[self.at]
        found = cross_fit(
            chosen.forms, chosen.best, asked.query.polytope, asked.evidence, self.span
        )
        if not asked.query.paper:
            return found
        # The printed theorems have no forms, so their sum is the sharp one less what they lose.
        loss, line = asked.bounds[self.at].value - self.value, found.moments.value
        if is_ratio:
            loss = np.where(line[0] > line[2], loss * (line[0] - line[2]) / np.ptp(self.span), 0)
        return replace(found, moments=found.moments.plus(VALUE, -loss))

    def _line(self) -> Floats:
        """A ratio's best form at three knots, moved so that it crosses 0 at the bound."""
        bound, (low, high) = self.asked.bounds[self.at], self.span
        start, end = linear.own_values(bound.forms[bound.best], self.asked.view.shares)
        fall = start - end
        start = np.fmin(start, fall * (self.value - low) / (high - low))
        return np.array([start, start - fall / 2, start - fall])


def cross_fit(
    forms: Floats, chosen: Ints, polytope: Polytope, evidence: Evidence, span: Range
) -> CrossFit:
    """Judge the forms that were `chosen` on the predicted tables."""
    view = polytope.view(evidence.entries.tables)
    return judged(forms, chosen, polytope.space.groups, view, evidence, intervals.tiny_for(span))


def judged(
    forms: Floats, chosen: Ints, groups: Groups, view: Tables, evidence: Evidence, tiny: float
) -> CrossFit:
    """The same, on any `view` of the tables that has these `groups`."""
    chosen, (judges, is_live) = chosen.reshape(FOLDS, -1), evidence.judges(groups)
    read = support(forms, view, tiny, is_live)
    found = []
    for at in _at_knots(read.forms):
        wanted = np.flatnonzero(margins.reading_any(at, chosen))
        found.append(margins.fold_moments(read._replace(forms=at[None]), wanted, chosen, judges))
    moments = Moments.at_knots([Moments(rows[:, None]) for rows, _ in found])
    if evidence.with_errors and not evidence.entries.is_simple:
        means = _at_knots(forms[chosen].mean(axis=0).swapaxes(0, 1))
        designed = Moments.at_knots(
            [evidence.influence(groups, form, in_sums=True).moments for form in means]
        )
        designed.rows[[VALUE, BETWEEN]] = moments.rows[[VALUE, BETWEEN]]
        moments = designed
    return CrossFit(moments, found[0][1], is_chosen=len(forms) > 1)


def _at_knots(forms: Floats) -> list[Floats]:
    """From (knots, ...): a plain form as it is, and a ratio's with its middle as a third knot."""
    start, *end = forms
    return [start, (start + end[0]) / 2, end[0]] if end else [start]
