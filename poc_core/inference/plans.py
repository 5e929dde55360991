"""A plan or an effect as a `Question`: the forms of `plans/`, on trees of histories."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri_exp

from poc_core.counts import folds
from poc_core.counts.cells import SQUARES
from poc_core.inference import margins
from poc_core.inference.answer import Scale, seen_share
from poc_core.inference.intervals import bonferroni, of_sums
from poc_core.inference.margins import MEAN, SIMPLE, VALUE, VARIANCE
from poc_core.inference.moments import CrossFit, Moments
from poc_core.inference.variance import Influence
from poc_core.lazy import lazy
from poc_core.model import Flags, Floats, Ints, Statuses, combined, quotient, sums
from poc_core.plans.forms import Form, Level
from poc_core.plans.histories import NOWHERE, Chance, Tree, grow, pick
from poc_core.plans.model import Payoff, Sample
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

    @lazy
    def ends(self) -> list["PlanEnd"]:
        asked = replace(self)  # a cycle would keep the trees until it is collected
        return [PlanEnd(asked, self.terms), PlanEnd(asked, [-term for term in self.terms])]

    @lazy
    def folds(self) -> list[tuple[Sample, Sample]]:
        """For each fold, the records that learn its rules and those that judge them."""
        sample = self.terms[0].tree.sample
        history = combined(sample.stratum, *(each.codes + 1 for each in sample.columns.values()))
        strata = np.arange(sample.strata)
        own = folds.parts(
            sample.cells, sample.stratum, folds.seeds_of(self.ids, strata, 0 * strata)
        )
        parts = zip(own.T, folds.judges(own, history, len(history)).T, strict=True)
        return [
            (
                replace(sample, n=sample.n * (1 - held)),
                replace(sample, n=sample.n * (mine + _BORROWED * (held - mine))),
            )
            for mine, held in parts
        ]


@dataclass(frozen=True)
class NoEffect:
    """An effect that the graph alone shows to be 0, and each of its ends."""

    unrestricted: Scale
    status: Statuses

    @property
    def scale(self) -> Scale:
        """As under an assumption, so that roll-ups are 0 too unless the graph is refuted there."""
        return replace(self.unrestricted, allowed=(0.0, 0.0))

    @property
    def value(self) -> Floats:
        return np.zeros(len(self.status))

    @property
    def unknown_share(self) -> Floats:
        return self.value

    @property
    def ends(self) -> list["NoEffect"]:
        return [self, self]

    def limit(self, alpha: float) -> Floats:
        return self.value

    def summand(self, *, exact: bool) -> CrossFit:
        return CrossFit.unchosen(Moments.exact(self.value[None]))


@dataclass(frozen=True)
class PlanEnd:
    asked: AskedPlan
    terms: Sequence[Term]

    @lazy
    def _form(self) -> "_Sampled":
        """Under the rules that do best on all the records."""
        return self._under([term.settled for term in self.terms])

    @property
    def _is_optimistic(self) -> bool:
        return self.asked.alpha is not None and any(term.optimism > 0 for term in self.terms)

    @property
    def value(self) -> Floats:
        return self._cross_fit.moments.value[0] if self._is_optimistic else self._form.value

    def limit(self, alpha: float) -> Floats:
        if self._is_optimistic:
            return self._cross_fit.moments.limit(of_sums(alpha, is_chosen=True))
        z = -ndtri_exp(np.log(alpha / 2) - self.asked.log_multiplicity) + 0 * self.value
        if any(term.tree.levels for term in self.terms):  # a sum over histories
            z *= ALLOWANCE
        margin = self._form.margin(z)
        if contender := self._contender:
            margin = np.maximum(margin, self._threatens * contender.margin(z))
        return self.value - margin

    def summand(self, *, exact: bool) -> CrossFit:
        if exact:
            return CrossFit.unchosen(Moments.exact(self.value[None]))
        if self._is_optimistic:
            return self._cross_fit
        return CrossFit.unchosen(self._widened(self._form.moments))

    def _under(self, trees: Sequence[Tree]) -> "_Sampled":
        return _Sampled(form_of(self.terms, trees))

    @lazy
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
        # The mean of the folds' forms has the mean of their influences.
        each = [form.influence for form in forms]
        mean = _stacked(each, len(each))
        variance = np.mean([one.moments.variance for one in each], axis=0)
        rows = np.mean([one.moments.rows for one in each], axis=0)
        between = np.maximum(variance - mean.moments.variance, 0)
        rows[VARIANCE] = mean.moments.rows[VARIANCE]
        rows[SIMPLE] *= np.where(between > 0, 1 - quotient(between, variance), 1)
        moments = self._widened(replace(mean.moments, rows=rows))
        return CrossFit.of(
            moments, between / np.maximum(moments.design_effect, 1e-9), judged[:, None]
        )

    @lazy
    def _contender(self) -> "_Sampled | None":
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
        assert self._contender
        theirs, ours = (each.value - each.margin(self._z) for each in (self._contender, self._form))
        return theirs < ours

    def _widened(self, moments: Moments) -> Moments:
        if self._contender is None:
            return moments
        excess = np.maximum(self._contender.moments.variance - self._form.moments.variance, 0)
        excess *= self._threatens
        return moments.plus(SIMPLE, excess / moments.design_effect).plus(VARIANCE, excess)


class _Sampled:
    """A form, with each history at which nature moves as a sample."""

    def __init__(self, form: Form) -> None:
        self.value, self.form = form.value, form

    @lazy
    def influence(self) -> Influence:
        return _stacked([_influence(self.form.sample, level) for level in self.form.levels])

    def margin(self, z: Floats) -> Floats:
        return self.influence.margin(z)

    @lazy
    def moments(self) -> Moments:
        return self.influence.moments.plus(VALUE, self.value)


def _influence(sample: Sample, at: Level) -> Influence:
    level, nodes, placed = at.level, at.level.nodes, at.level.placed
    rows = _summary(sample, level, at.gain, at.payoff)
    rows[:, 1:] *= nodes.reach[:, None] ** np.array([1, 2, 1, 1])
    share = sample.n[placed.cell] / level.size[placed.node]
    owner = sample.stratum[nodes.witness]
    return Influence(
        sample.cells, rows, owner, sample.strata, placed.cell, placed.node, at.slope, share
    )


def _stacked(parts: Sequence[Influence], divisor: int = 1) -> Influence:
    """The influence on the sum of forms, over `divisor`."""
    starts = np.cumsum([0, *(len(part.owner) for part in parts)])
    summary, owner, cell, slope, share = (
        np.concatenate([getattr(part, name) for part in parts])
        for name in ("summary", "owner", "cell", "slope", "share")
    )
    summary[:, 1:] /= divisor ** np.array([1, 2, 1, 1])
    sample = np.concatenate([part.sample + at for part, at in zip(parts, starts, strict=False)])
    return Influence(
        parts[0].cells, summary, owner, parts[0].forms, cell, sample, slope / divisor, share
    )


def _summary(sample: Sample, level: Chance, gain: Floats, payoff: Payoff) -> Floats:
    """(nodes, 5), as in `margins`."""
    node, cell, count = level.placed.node, level.placed.cell, len(level.nodes)
    n, gain = sample.n[cell] * level.factor, gain * (level.share > 0)
    squares = sums(node, sample.cells.sums(SQUARES)[cell] * level.factor**2, count)
    mean = quotient(sums(node, n * gain, count), level.size)
    spread = quotient(sums(node, n * (gain - mean[node]) ** 2, count), level.size)
    least, most = payoff.extremes[:, sample.stratum[level.nodes.witness]] - payoff.least
    np.minimum.at(least, node, gain)
    np.maximum.at(most, node, gain)
    return np.stack([quotient(level.size**2, squares), mean, spread, least, most], axis=1)


def _doubted(term: Term, opposed: Floats, z: float) -> Floats:
    """(cells,) the mean gain of the cell's history, less the margin of error of going there.

    Where the other plan of a contrast goes too, with the weights `opposed`, the errors cancel.
    """
    leaves, sample, weights = term.tree.outcomes, term.tree.sample, term.tree.weights
    placed, ones = leaves.placed, np.ones(len(leaves.nodes))
    rows = _summary(sample, leaves, term.payoff.gain[placed.cell], term.payoff)
    margin = np.minimum(
        margins.margins(rows, np.arange(len(ones) + 1), z * ones, ones), rows[:, MEAN]
    )
    leaf = np.full(len(sample.n), NOWHERE)
    leaf[placed.cell[placed.sure]] = placed.node[placed.sure]
    shared = quotient(opposed, weights)
    return pick(rows[:, MEAN], leaf) - pick(margin, leaf) * (np.abs(1 - shared) - shared)
