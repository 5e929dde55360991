"""A lower bound as a form: the g-formula's backward pass.

Values are gains over the least payoff, so whatever is unknown counts as 0 and needs no term.
Negating the payoff gives the upper bound.

Each history at which nature moves is a sample of its own. There, a record's coefficient is the
history's probability under the plan times the value of where the record goes next.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from poc_core.model import Flags, Floats, Ints, quotient, sums
from poc_core.plans.histories import Chance, Choice, Tree, per_child, pick
from poc_core.plans.model import Observe, Payoff, Sample


@dataclass
class Form:
    """A sum of lower bounds on one sample, to first order in the counts."""

    sample: Sample
    value: Floats
    """(strata,)"""
    influence: Floats
    """(cells,) what one more unit adds to the value."""
    strata: list[Ints] = field(default_factory=list)
    """For each level, each history's stratum."""
    summaries: list[Floats] = field(default_factory=list)
    """For each level, the `summary` of its histories."""

    @classmethod
    def zero(cls, sample: Sample) -> Self:
        return cls(sample, np.zeros(sample.strata), np.zeros(len(sample.n)))

    def add(self, tree: Tree, payoff: Payoff, high_cells: Flags, high_unseen: Flags) -> None:
        """Add a plan's value, with the flagged unknowns at their most and the others at least."""
        leaves, last, span = tree.outcomes, tree.last_action, payoff.span
        gain = np.where(high_cells, span, payoff.gain)
        value = _choose(last, self._average(leaves, gain[leaves.placed.cell], payoff))
        value += sums(last.unseen.parent, last.unseen.chance * high_unseen * span, len(value))
        for level in reversed(tree.levels):
            if isinstance(level, Choice):
                value = _choose(level, value)
            else:
                value = self._average(level, pick(value, level.child), payoff)
        roots = (*tree.levels, last)[0].nodes
        self.value += payoff.least
        self.value[self.sample.stratum[roots.witness]] += value

    def _average(self, level: Chance, gain: Floats, payoff: Payoff) -> Floats:
        """Each node's value from its placements' gains. Also notes what the level adds in noise."""
        sample, nodes, placed = self.sample, level.nodes, level.placed
        own = level.share * gain
        carried = sample.n[placed.cell] * own
        value = sums(placed.node, carried, len(nodes))
        # A unit adds its own gain, and dilutes every child but the one that it would join.
        dilution = carried * level.share
        spared = pick(per_child(level.child, dilution, level.children), level.child) * ~placed.sure
        slope = own + spared - sums(placed.node, dilution, len(nodes))[placed.node]
        self.influence += sums(placed.cell, nodes.reach[placed.node] * slope, len(sample.n))
        self.strata.append(sample.stratum[nodes.witness])
        self.summaries.append(summary(sample, level, gain, payoff, nodes.reach))
        return value


def summary(sample: Sample, level: Chance, gain: Floats, payoff: Payoff, scale: Floats) -> Floats:
    """(nodes, 5) the size, and the mean, variance, least and greatest of `scale * gain`."""
    node, n, count = level.placed.node, sample.n[level.placed.cell], len(level.nodes)
    gain = gain * (level.share > 0)
    mean = quotient(sums(node, n * gain, count), level.size)
    spread = quotient(sums(node, n * (gain - mean[node]) ** 2, count), level.size)
    least, most = payoff.extremes[:, sample.stratum[level.nodes.witness]] - payoff.least
    np.minimum.at(least, node, gain)
    np.maximum.at(most, node, gain)
    return np.stack([level.size, scale * mean, scale**2 * spread, scale * least, scale * most], 1)


def _choose(level: Choice, value: Floats) -> Floats:
    return sums(level.seen.parent, level.seen.chance * value, len(level.nodes))


def lower_bound(trees: Sequence[Tree], payoffs: Sequence[Payoff], *, joint: bool = True) -> Form:
    """The lower bound of one plan's value, or of a contrast: two plans with opposite payoffs.

    An unknown that both plans meet has one value. If `joint`, it is the worst for the plan that
    weighs it more, and so the best for the other.
    """
    form = Form.zero(trees[0].sample)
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
    return form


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
