"""Bounds and confidence limits of a plan or a contrast, with `best()` judged fairly."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import ndtri_exp

from poc_core.model import Estimate, Floats, Status
from poc_core.plans.best import learn
from poc_core.plans.forms import Noisy, lower_bound
from poc_core.plans.histories import NOWHERE, Tree, grow, pick
from poc_core.plans.model import Learn, Payoff, Sample, sums

ROUNDING = 1e-12
"""Bounds closer than this share of their range are one number, computed from two ends."""

CAUTION = 0.75
"""The share of the error rate that is spent. The rest allows for the normal approximation."""


@dataclass(frozen=True)
class Term:
    """A plan's value with its sign. A contrast is two terms."""

    tree: Tree
    payoff: Payoff
    aim: int = 1
    """1 if `best()` seeks the highest payoff, -1 if the lowest."""

    def __neg__(self) -> Self:
        return type(self)(self.tree, -self.payoff, -self.aim)

    @property
    def pull(self) -> int:
        """Which way the choice of rules moves the term: 0 if it has none to choose."""
        return self.aim * any(isinstance(step, Learn) for step in self.tree.route)

    def on(self, sample: Sample) -> Self:
        return replace(self, tree=grow(self.tree.route, sample))

    def settled(self, teacher: Self | None = None, gain: Floats | None = None) -> Tree:
        """The tree under the rules that do best on the teacher's records, by default its own."""
        if not self.pull:
            return self.tree
        gain = self.payoff.gain if gain is None else gain
        return grow(learn((teacher or self).tree, self.aim * gain), self.tree.sample)

    @cached_property
    def recommended(self) -> Tree:
        """The tree under the rules whose worst case is best."""
        return (self if self.aim > 0 else -self).settled()


@dataclass(frozen=True)
class Side:
    """A lower bound in each stratum."""

    plain: Floats
    limit: Floats
    fair: Noisy | None = None
    """An estimate that the choice of rules has not flattered. None for exact tables."""
    ceiling: Floats | float = np.inf
    """The most to report, since `plain` grows with every rule that chance can favour."""


@dataclass(frozen=True)
class Evaluation:
    estimate: Estimate
    range: tuple[float, float]
    lower: Side
    upper: Side
    """Of minus the question."""


def evaluate(
    terms: Sequence[Term],
    confidence: float,
    halves: Sequence[Sample] = (),
    log_rules: float | Floats = 0.0,
) -> Evaluation:
    """Answer a question in each stratum. With no confidence, the tables are exact.

    An interval for `best()` needs two random `halves` of the sample. With `log_rules`, the
    interval holds for that many plans at once, by Bonferroni.
    """
    least = sum(term.payoff.least for term in terms)
    most = sum(term.payoff.most for term in terms)
    log_tail = np.log((1 - confidence) / 2) - log_rules if confidence else None
    low, high = (_side(each, log_tail, halves) for each in (terms, [-term for term in terms]))
    lower, upper = np.clip([low.plain, -high.plain], least, most)
    unknown = (upper - lower) / (most - least)
    exact = unknown < ROUNDING
    lower, upper = np.where(exact, (lower + upper) / 2, [lower, upper])
    lower, upper = np.clip(low.ceiling, least, lower), np.clip(-high.ceiling, upper, most)
    estimate = Estimate(
        lower,
        upper,
        np.clip(low.limit, least, lower) if confidence else lower,
        np.clip(-high.limit, upper, most) if confidence else upper,
        np.full(len(lower), Status.ok, dtype=np.uint8),
        np.where(exact, 0.0, unknown),
    )
    low, high = replace(low, plain=lower), replace(high, plain=-upper)
    return Evaluation(estimate, (least, most), low, high)


def _side(terms: Sequence[Term], log_tail: Floats | None, halves: Sequence[Sample]) -> Side:
    trees = [term.settled() for term in terms]
    plain = _bound(terms, trees)
    if log_tail is None:
        return Side(plain.value, plain.value)
    if all(term.pull <= 0 for term in terms):
        z = -ndtri_exp(log_tail + np.log(CAUTION))
        fair = _with_rival(plain, terms, trees, z)
        return Side(plain.value, fair.limit(z), fair)
    z = -ndtri_exp(log_tail)  # the variance of a cross-fit is cautious already
    fair = _cross_fit(terms, halves, z)
    margin = fair.value - fair.limit(z)
    return Side(plain.value, fair.value - margin, fair, ceiling=fair.value + margin)


def _bound(terms: Sequence[Term], trees: Sequence[Tree]) -> Noisy:
    # Rules that were chosen to lower one term need not be the worst once unknowns cancel.
    joint = all(term.pull >= 0 for term in terms)
    return lower_bound(trees, [term.payoff for term in terms], joint=joint)


def _cross_fit(terms: Sequence[Term], halves: Sequence[Sample], z: Floats) -> Noisy:
    """Learn the rules that raise the bound on one half, judge them on the other, and swap."""
    first, second = ([term.on(half) for term in terms] for half in halves)
    folds = []
    for judged, teachers in ((first, second), (second, first)):
        trees = [
            term.settled(teacher if term.pull > 0 else None)
            for term, teacher in zip(judged, teachers, strict=True)
        ]
        folds.append(_with_rival(_bound(judged, trees), judged, trees, z))
    # Each fold's rules come from the other's records, so the two may be fully correlated.
    return Noisy(
        np.mean([fold.value for fold in folds], axis=0),
        np.mean([np.sqrt(fold.variance) for fold in folds], axis=0) ** 2,
        np.max([fold.step for fold in folds], axis=0) / 2,
    )


def _with_rival(bound: Noisy, terms: Sequence[Term], trees: Sequence[Tree], z: Floats) -> Noisy:
    """Widen a minimum over rules for a rival that looks harmless but is measured less well.

    The true minimizer may be such a rule, and the apparent one's variance says nothing of it.
    """
    if all(term.pull >= 0 for term in terms):
        return bound
    pairs = list(zip(terms, trees, strict=True))
    opposed = sum((tree.weights for term, tree in pairs if term.pull >= 0), np.zeros(1))
    rivals = [
        term.settled(gain=_doubted(term, opposed, z)) if term.pull < 0 else tree
        for term, tree in pairs
    ]
    rival = _bound(terms, rivals)
    threatens = rival.limit(z) < bound.limit(z)
    return Noisy(
        bound.value,
        np.maximum(bound.variance, threatens * rival.variance),
        np.maximum(bound.step, threatens * rival.step),
    )


def _doubted(term: Term, opposed: Floats, z: Floats) -> Floats:
    """(cells,) the mean gain of the cell's history, less the margin of error of going there.

    Where the other plan of a contrast goes too, with the weights `opposed`, the errors cancel.
    """
    leaves, n, weights = term.tree.outcomes, term.tree.sample.n, term.tree.weights
    placed = leaves.placed
    gain, chance = term.payoff.gain[placed.cell], n[placed.cell] * leaves.share
    mean = sums(placed.node, chance * gain, len(leaves.nodes))
    spread = sums(placed.node, chance * (gain - mean[placed.node]) ** 2, len(leaves.nodes))
    limit = Noisy(mean, spread / leaves.size, mean / leaves.size).limit(z).clip(min=0)
    leaf = np.full(len(n), NOWHERE)
    leaf[placed.cell[placed.sure]] = placed.node[placed.sure]
    shared = np.divide(opposed, weights, out=np.zeros(len(n)), where=weights > 0)
    exposure: Floats = np.abs(1 - shared) - shared
    return pick(mean, leaf) - pick(mean - limit, leaf) * exposure
