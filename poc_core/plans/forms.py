"""A lower bound with its gradient: the g-formula's backward pass.

Values are gains over the least payoff, so whatever is unknown counts as 0 and needs no term.
Negating the payoff gives the upper bound.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from poc_core.model import Flags, Floats, Ints
from poc_core.plans.histories import Chance, Choice, Tree, per_child, pick
from poc_core.plans.model import Observe, Payoff, Sample, sums


@dataclass(frozen=True)
class Noisy:
    """An estimate of a lower bound in each stratum."""

    value: Floats
    variance: Floats
    step: Floats
    """The most that one more record can take off the value."""

    def limit(self, z: float | Floats) -> Floats:
        """The lower confidence limit, by a score test.

        If the truth is lower by t, the records that chance left out add at most `step * t` to the
        variance. So solve t^2 = z^2 (variance + step t). For a rare failure this is Wilson's
        limit, and it tends to the delta method's.
        """
        skew = z**2 * self.step / 2
        return np.asarray(self.value - skew - np.sqrt(skew**2 + z**2 * self.variance))


@dataclass
class _Form:
    """A sum of lower bounds on one sample, to first order in the counts."""

    sample: Sample
    value: Floats
    influence: Floats
    """(cells,) what one more unit adds to the value."""
    unmeasured: Floats
    """The variance of histories with one record, which show no spread of their own."""
    step: Floats

    @classmethod
    def zero(cls, sample: Sample) -> Self:
        value, unmeasured, step = np.zeros((3, sample.strata))
        return cls(sample, value, np.zeros(len(sample.n)), unmeasured, step)

    def add(self, tree: Tree, payoff: Payoff, high_cells: Flags, high_unseen: Flags) -> None:
        """Add a plan's value, with the flagged unknowns at their most and the others at least."""
        leaves, last, span = tree.outcomes, tree.last_action, payoff.span
        gain = np.where(high_cells, span, payoff.gain)
        value = _choose(last, self._average(leaves, gain[leaves.placed.cell], span))
        value += sums(last.unseen.parent, last.unseen.chance * high_unseen * span, len(value))
        for level in reversed(tree.levels):
            if isinstance(level, Choice):
                value = _choose(level, value)
            else:
                value = self._average(level, pick(value, level.child), span)
        roots = (*tree.levels, last)[0].nodes
        self.value += payoff.least
        self.value[self.sample.stratum[roots.witness]] += value

    def _average(self, level: Chance, gain: Floats, span: float) -> Floats:
        """Each node's value from its placements' gains. Also notes what the level adds in noise."""
        sample, nodes, placed = self.sample, level.nodes, level.placed
        own = level.share * gain
        carried = sample.n[placed.cell] * own
        value = sums(placed.node, carried, len(nodes))
        # A unit adds its own gain, and dilutes every child but the one that it would join.
        dilution = carried * level.share
        spared = pick(per_child(level.child, dilution, level.children), level.child) * ~placed.sure
        slope = own + spared - sums(placed.node, dilution, len(nodes))[placed.node]
        # Bessel's correction keeps the variance honest when thousands of small strata add up.
        size = np.maximum(level.size, 1)
        scale = nodes.reach * np.sqrt(size / np.maximum(size - 1, 1))
        self.influence += sums(placed.cell, scale[placed.node] * slope, len(sample.n))
        stratum = sample.stratum[nodes.witness]
        widest = (level.size == 1) * (nodes.reach * span / 2) ** 2
        self.unmeasured += sums(stratum, widest, sample.strata)
        np.maximum.at(self.step, stratum, nodes.reach * value / size)
        return value

    def noisy(self) -> Noisy:
        spread = self.sample.total(self.sample.n * self.influence**2)
        return Noisy(self.value, spread + self.unmeasured, self.step)


def _choose(level: Choice, value: Floats) -> Floats:
    return sums(level.seen.parent, level.seen.chance * value, len(level.nodes))


def lower_bound(trees: Sequence[Tree], payoffs: Sequence[Payoff], *, joint: bool = True) -> Noisy:
    """The lower bound of one plan's value, or of a contrast: two plans with opposite payoffs.

    An unknown that both plans meet has one value. If `joint`, it is the worst for the plan that
    weighs it more, and so the best for the other.
    """
    form = _Form.zero(trees[0].sample)
    high_cells = [np.zeros(len(form.sample.n), dtype=np.bool_) for _ in trees]
    high_unseen = [np.zeros(len(tree.last_action.unseen_keys), dtype=np.bool_) for tree in trees]
    if joint and len(trees) == 2:
        first, second = trees
        blank, lighter = np.isnan(payoffs[0].values), first.weights < second.weights
        high_cells = [blank & lighter, blank & ~lighter]
        here, there = _shared_unseen(first, second)
        lighter = _unseen_mass(first)[here] < _unseen_mass(second)[there]
        high_unseen[0][here], high_unseen[1][there] = lighter, ~lighter
    for term in zip(trees, payoffs, high_cells, high_unseen, strict=True):
        form.add(*term)
    return form.noisy()


def _shared_unseen(first: Tree, second: Tree) -> tuple[Ints, Ints]:
    """Where each tree holds the complete histories that both reach and no record shows."""
    ours, theirs = (
        [step if isinstance(step, Observe) else step.column for step in tree.route]
        for tree in (first, second)
    )
    keys = first.last_action.unseen_keys
    _, here, there = np.intersect1d(
        keys if ours == theirs else keys[:0], second.last_action.unseen_keys, return_indices=True
    )
    return here, there


def _unseen_mass(tree: Tree) -> Floats:
    last = tree.last_action
    return last.nodes.reach[last.unseen.parent] * last.unseen.chance
