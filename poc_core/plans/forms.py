"""A lower bound as a form: the g-formula's backward pass.

Values are gains over the least payoff, so whatever is unknown counts as 0 and needs no term.
Negating the payoff gives the upper bound.

Each history at which nature moves is a sample of its own. There, a record's coefficient is the
history's probability under the plan times the value of where the record goes next.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from poc_core.model import Flags, Floats, Ints, sums
from poc_core.plans.histories import Chance, Choice, Tree, per_child, pick
from poc_core.plans.model import Observe, Payoff, Sample


@dataclass(frozen=True)
class Level:
    """What the histories of one length, and the cells in them, do to a form."""

    level: Chance
    gain: Floats
    """(placements,) the value of where each goes next."""
    slope: Floats
    """(placements,) what one more unit adds to the form."""
    payoff: Payoff


@dataclass
class Form:
    """A sum of lower bounds on one sample, to first order in the counts."""

    sample: Sample
    value: Floats
    """(strata,)"""
    levels: list[Level] = field(default_factory=list)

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
        """Each node's value from its placements' gains. Also notes the cells' influence."""
        sample, nodes, placed = self.sample, level.nodes, level.placed
        carried = sample.n[placed.cell] * level.share * level.factor * gain
        value = sums(placed.node, carried, len(nodes))
        # A unit adds its own gain, and dilutes every child but the one that it would join.
        own = level.share * (level.lost.slopes(gain) if level.lost else gain)
        dilution = carried * level.share
        spared = pick(per_child(level.child, dilution, level.children), level.child) * ~placed.sure
        slope = own + spared - sums(placed.node, dilution, len(nodes))[placed.node]
        self.levels.append(Level(level, gain, nodes.reach[placed.node] * slope, payoff))
        return value


def _choose(level: Choice, value: Floats) -> Floats:
    return sums(level.seen.parent, level.seen.chance * value[level.child], len(level.nodes))


def lower_bound(trees: Sequence[Tree], payoffs: Sequence[Payoff], *, joint: bool = True) -> Form:
    """The lower bound of one plan's value, or of a contrast: two plans with opposite payoffs.

    An unknown that both plans meet has one value. If `joint`, it is the worst for the plan that
    weighs it more, and so the best for the other.
    """
    form = Form(trees[0].sample, np.zeros(trees[0].sample.strata))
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
    # Where a rule reads the natural value, one history can be reached by several branches.
    steps = (step for step in (*first.route, *second.route) if not isinstance(step, Observe))
    is_alike = ours == theirs and not any(step.policy.reads_natural for step in steps)
    _, here, there = np.intersect1d(
        keys if is_alike else keys[:0], second.last_action.unseen_keys, return_indices=True
    )
    return here, there


def _unseen_mass(tree: Tree) -> Floats:
    last = tree.last_action
    return last.nodes.reach[last.unseen.parent] * last.unseen.chance
