"""A plan or an effect as a `Question`: the forms of `plans/`, on trees of histories."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtri_exp

from poc_core.counts import folds
from poc_core.counts.entries import design_effect
from poc_core.inference import margins
from poc_core.inference.answer import Scale, seen_share
from poc_core.inference.intervals import bonferroni, of_sums
from poc_core.inference.margins import MEAN, SIZE, SPREAD
from poc_core.inference.moments import CrossFit, Moments
from poc_core.model import Flags, Floats, Ints, Statuses, quotient, sums
from poc_core.plans.forms import Form, summary
from poc_core.plans.histories import NOWHERE, Tree, grow, pick
from poc_core.plans.model import Sample
from poc_core.plans.terms import Term, form_of
from poc_core.tuning import ALLOWANCE

_BORROWED = 1e-9
"""The weight of a record that a fold borrows: it speaks only where the fold has none of its own."""


@dataclass(frozen=True)
class AskedPlan:
    terms: Sequence[Term]
    ids: Ints
    alpha: float | None
    is_numeric: bool = False
    log_multiplicity: Floats | float = 0.0
    """If the interval is to hold for many plans at once."""

    @property
    def scale(self) -> Scale:
        payoffs = [term.payoff for term in self.terms]
        span = sum(each.least for each in payoffs), sum(each.most for each in payoffs)
        seen = seen_share(payoffs[0].extremes, payoffs[0].span) if self.is_numeric else None
        return Scale(span, span, seen=seen)

    @property
    def status(self) -> Statuses:
        return np.zeros(len(self.ids), dtype=np.uint8)

    @property
    def unknown_share(self) -> Floats:
        shares = [term.settled.unknown for end in self.ends for term in end.terms]
        return np.asarray(np.mean(shares, axis=0))

    @cached_property
    def ends(self) -> list["PlanEnd"]:
        return [PlanEnd(self, self.terms), PlanEnd(self, [-term for term in self.terms])]

    @cached_property
    def folds(self) -> list[tuple[Sample, Sample]]:
        """For each fold, the records that learn its rules and those that judge them."""
        sample = self.terms[0].tree.sample
        history = sample.stratum
        for column in sample.columns.values():
            _, history = np.unique(
                history * (column.levels + 1) + column.codes, return_inverse=True
            )
        strata = np.arange(sample.strata)
        own = folds.dealt(
            sample.n.astype(np.int64), sample.stratum, folds.seeds_of(self.ids, strata, 0 * strata)
        )
        judges = folds.judges(own, history, len(history))
        return [
            (
                replace(sample, n=sample.n - held),
                replace(sample, n=mine + _BORROWED * (held - mine)),
            )
            for mine, held in zip(own.T, judges.T, strict=True)
        ]


@dataclass(frozen=True)
class PlanEnd:
    asked: AskedPlan
    terms: Sequence[Term]

    @cached_property
    def _form(self) -> "_Sampled":
        """Under the rules that do best on all the records."""
        return self._under([term.settled for term in self.terms])

    @property
    def _is_flattered(self) -> bool:
        return self.asked.alpha is not None and any(term.optimism > 0 for term in self.terms)

    @property
    def value(self) -> Floats:
        return self._cross_fit.moments.value[0] if self._is_flattered else self._form.value

    def limit(self, alpha: float) -> Floats:
        if self._is_flattered:
            return self._cross_fit.moments.limit(of_sums(alpha, is_chosen=True))
        z = -ndtri_exp(np.log(alpha / 2) - self.asked.log_multiplicity) + 0 * self.value
        if any(len(term.tree.route) > 1 for term in self.terms):  # a sum over histories
            z *= ALLOWANCE
        margin = self._form.margin(z)
        if rival := self._rival:
            margin = np.maximum(margin, self._threatens * rival.margin(z))
        return self.value - margin

    def summand(self, *, exact: bool) -> CrossFit:
        if exact:
            return CrossFit.unchosen(Moments.exact(self.value[None]))
        if self._is_flattered:
            return self._cross_fit
        return CrossFit.unchosen(self._widened(self._form.moments))

    def _under(self, trees: Sequence[Tree]) -> "_Sampled":
        return _Sampled(form_of(self.terms, trees))

    @cached_property
    def _cross_fit(self) -> CrossFit:
        """Each fold's rules are learned on the other folds.

        Folds differ in size, so the rules of the whole measure how far their mean is from it.
        """
        forms, values, whole = [], [], self.terms[0].tree.sample
        for training, judges in self.asked.folds:
            routes = [
                term.learned(training) if term.optimism > 0 else term.settled.route
                for term in self.terms
            ]
            forms.append(self._under([grow(route, whole) for route in routes]))
            values.append(
                [
                    form_of(self.terms, [grow(route, judges) for route in each]).value
                    for each in (routes, [term.settled.route for term in self.terms])
                ]
            )
        judged, reference = np.array(values).transpose(1, 0, 2)
        judged += self._form.value - reference.mean(axis=0)
        influences = np.array([each.form.influence for each in forms])
        disagreement = whole.total(whole.n * influences.var(axis=0))[None]
        mean = Moments.mean([each.moments for each in forms])
        mean = mean.moved(variance=-np.minimum(disagreement, mean.variance))
        return CrossFit.of(self._widened(mean), disagreement, judged[:, None])

    @cached_property
    def _rival(self) -> "_Sampled | None":
        """If the end is a minimum over rules: the rules that could be lowest, for all we know.

        The true minimizer may look harmless and be measured less well than the apparent one.
        """
        if all(term.optimism >= 0 for term in self.terms):
            return None
        others = (term.settled.weights for term in self.terms if term.optimism >= 0)
        opposed = sum(others, np.zeros(1))
        return self._under(
            [
                grow(term.learned(gain=_doubted(term, opposed, self._z[0])), term.tree.sample)
                if term.optimism < 0
                else term.settled
                for term in self.terms
            ]
        )

    @property
    def _z(self) -> Floats:
        return np.full(len(self.asked.ids), bonferroni(self.asked.alpha or 1))

    @property
    def _threatens(self) -> Flags:
        assert self._rival
        theirs, ours = (each.value - each.margin(self._z) for each in (self._rival, self._form))
        return theirs < ours

    def _widened(self, moments: Moments) -> Moments:
        if self._rival is None:
            return moments
        excess = self._rival.moments.variance - self._form.moments.variance
        return moments.moved(variance=np.where(self._threatens, np.maximum(excess, 0), 0))


class _Sampled:
    """A form's samples by stratum, as `margins` takes them."""

    def __init__(self, form: Form) -> None:
        self.form, self.value, sample = form, form.value, form.sample
        stratum, rows = np.concatenate(form.strata), np.concatenate(form.summaries)
        self.summary = rows[np.argsort(stratum, kind="stable")]
        self.starts = np.append(0, np.bincount(stratum, minlength=sample.strata).cumsum())
        # The histories of a contrast's two plans share records, and so do those of a blank.
        apart = sums(stratum, quotient(rows[:, SPREAD], rows[:, SIZE]), sample.strata)
        self.effect = design_effect(sample.total(sample.n * form.influence**2), apart)

    def margin(self, z: Floats) -> Floats:
        return margins.margins(self.summary, self.starts, z, self.effect)

    @cached_property
    def moments(self) -> Moments:
        found = Moments(margins.moments(self.summary, self.starts)[:, None])
        return found.designed(self.effect).moved(self.value)


def _doubted(term: Term, opposed: Floats, z: float) -> Floats:
    """(cells,) the mean gain of the cell's history, less the margin of error of going there.

    Where the other plan of a contrast goes too, with the weights `opposed`, the errors cancel.
    """
    leaves, sample, weights = term.tree.outcomes, term.tree.sample, term.tree.weights
    placed, ones = leaves.placed, np.ones(len(leaves.nodes))
    rows = summary(sample, leaves, term.payoff.gain[placed.cell], term.payoff, ones)
    margin = np.minimum(
        margins.margins(rows, np.arange(len(ones) + 1), z * ones, ones), rows[:, MEAN]
    )
    leaf = np.full(len(sample.n), NOWHERE)
    leaf[placed.cell[placed.sure]] = placed.node[placed.sure]
    shared = quotient(opposed, weights)
    return pick(rows[:, MEAN], leaf) - pick(margin, leaf) * (np.abs(1 - shared) - shared)
