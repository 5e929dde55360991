"""Bounds and confidence limits of a plan or a contrast, with `best()` judged fairly."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtri_exp

from poc_core.model import Estimate, Floats, Status
from poc_core.plans.best import learn
from poc_core.plans.forms import Noisy, lower_bound
from poc_core.plans.histories import Tree, grow
from poc_core.plans.model import Learn, Payoff, Sample, sums

ROUNDING = 1e-12
"""Bounds closer than this share of their range are one number, computed from two ends."""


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


@dataclass(frozen=True)
class Side:
    """A lower bound: as reported, and as an estimate that choosing rules has not flattered."""

    plain: Floats
    fair: Noisy | None
    """None for exact tables."""


@dataclass(frozen=True)
class Evaluation:
    estimate: Estimate
    range: tuple[float, float]
    lower: Side
    upper: Side
    """Of minus the question."""


def critical_value(confidence: float, log_rivals: float | Floats = 0.0) -> Floats:
    """The normal quantile of a two-sided interval, shared out among rivals by Bonferroni."""
    return np.asarray(-ndtri_exp(np.log((1 - confidence) / 2) - log_rivals))


def evaluate(terms: Sequence[Term], z: Floats | None, halves: Sequence[Sample] = ()) -> Evaluation:
    """Answer a question in each stratum. Without `z` the tables are exact.

    `halves` are two random halves of the sample, which only an interval for `best()` needs.
    """
    least = sum(term.payoff.least for term in terms)
    most = sum(term.payoff.most for term in terms)
    low, high = _side(terms, z, halves), _side([-term for term in terms], z, halves)
    lower, upper = np.clip([low.plain, -high.plain], least, most)
    unknown = (upper - lower) / (most - least)
    exact = unknown < ROUNDING
    lower, upper = np.where(exact, (lower + upper) / 2, [lower, upper])
    ci_lower, ci_upper = lower, upper
    if z is not None and low.fair and high.fair:
        ci_lower = np.clip(low.fair.limit(z), least, lower)
        ci_upper = np.clip(-high.fair.limit(z), upper, most)
    status = np.full(len(lower), Status.ok, dtype=np.uint8)
    estimate = Estimate(lower, upper, ci_lower, ci_upper, status, np.where(exact, 0.0, unknown))
    return Evaluation(
        estimate, (least, most), replace(low, plain=lower), replace(high, plain=-upper)
    )


def _side(terms: Sequence[Term], z: Floats | None, halves: Sequence[Sample]) -> Side:
    plain = _bound(terms, [term.settled() for term in terms])
    if z is None:
        return Side(plain.value, None)
    if all(term.pull <= 0 for term in terms):
        return Side(plain.value, _with_rivals(plain, terms, terms, z))
    first, second = ([term.on(half) for term in terms] for half in halves)
    folds = [_held_out(first, second, z), _held_out(second, first, z)]
    # Each fold's rules come from the other's records, so they may be fully correlated.
    fair = Noisy(
        np.mean([fold.value for fold in folds], axis=0),
        np.mean([np.sqrt(fold.variance) for fold in folds], axis=0) ** 2,
        np.mean([fold.step for fold in folds], axis=0),
    )
    return Side(plain.value, fair)


def _bound(terms: Sequence[Term], trees: Sequence[Tree]) -> Noisy:
    # Rules that were chosen to lower one term need not be the worst once unknowns cancel.
    joint = all(term.pull >= 0 for term in terms)
    return lower_bound(trees, [term.payoff for term in terms], joint=joint)


def _held_out(terms: Sequence[Term], teachers: Sequence[Term], z: Floats) -> Noisy:
    """The bound on one half, with the rules that would raise it learned on the other."""
    trees = [
        term.settled(teacher if term.pull > 0 else None)
        for term, teacher in zip(terms, teachers, strict=True)
    ]
    return _with_rivals(_bound(terms, trees), terms, teachers, z)


def _with_rivals(bound: Noisy, terms: Sequence[Term], teachers: Sequence[Term], z: Floats) -> Noisy:
    """Widen a minimum over rules for a rival that looks harmless but has few records.

    The true minimizer may be such a rule, and the apparent one's variance says nothing of it.
    """
    if all(term.pull >= 0 for term in terms):
        return bound
    trees = [
        term.settled(gain=_at_their_limits(term, z)) if term.pull < 0 else term.settled(teacher)
        for term, teacher in zip(terms, teachers, strict=True)
    ]
    rival = _bound(terms, trees)
    threatens = rival.limit(z) < bound.limit(z)
    return Noisy(
        bound.value,
        np.maximum(bound.variance, threatens * rival.variance),
        np.maximum(bound.step, threatens * rival.step),
    )


def _at_their_limits(term: Term, z: Floats) -> Floats:
    """(cells,) the lower confidence limit of the mean gain in each cell's complete history."""
    leaves, sample = term.tree.outcomes, term.tree.sample
    cell, leaf = leaves.placed.cell, leaves.placed.node
    gain, chance = term.payoff.gain[cell], sample.n[cell] * leaves.share
    mean = sums(leaf, chance * gain, len(leaves.nodes))
    spread = sums(leaf, chance * (gain - mean[leaf]) ** 2, len(leaves.nodes))
    limit = Noisy(mean, spread / leaves.size, mean / leaves.size).limit(z)
    return sums(cell, np.maximum(limit, 0)[leaf] * leaves.placed.sure, len(sample.n))
