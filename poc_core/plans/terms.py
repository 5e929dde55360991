"""A plan or a contrast as signed terms, whose open rules can be settled on any records."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from poc_core.lazy import lazy
from poc_core.model import Floats
from poc_core.plans.best import learn
from poc_core.plans.forms import Form, lower_bound
from poc_core.plans.histories import Tree, grow
from poc_core.plans.model import Learn, Payoff, Route, Sample


@dataclass(frozen=True)
class Term:
    """A plan's value with its sign. A contrast is two terms."""

    tree: Tree
    """With every level of the actions that are still to be learned."""
    payoff: Payoff
    aim: int = 1
    """1 if `best()` seeks the highest payoff, -1 if the lowest."""

    def __neg__(self) -> Self:
        return type(self)(self.tree, -self.payoff, -self.aim)

    @property
    def optimism(self) -> int:
        """Which way luck in the choice of rules moves the term: 0 if it has none to choose."""
        return self.aim * any(isinstance(step, Learn) for step in self.tree.route)

    def learned(self, sample: Sample | None = None, gain: Floats | None = None) -> Route:
        """The route under the rules that do best on a sample, by default its own."""
        tree = self.tree if sample is None else grow(self.tree.route, sample)
        return learn(tree, self.aim * (self.payoff.gain if gain is None else gain))

    @lazy
    def settled(self) -> Tree:
        return grow(self.learned(), self.tree.sample) if self.optimism else self.tree

    @lazy
    def recommended(self) -> Tree:
        """The tree under the rules whose worst case is best."""
        return (self if self.aim > 0 else -self).settled


def form_of(terms: Sequence[Term], trees: Sequence[Tree]) -> Form:
    """The lower bound of the terms' sum, with these trees for them."""
    # Rules that were chosen to lower one term need not be the worst once unknowns cancel.
    joint = all(term.optimism >= 0 for term in terms)
    return lower_bound(trees, [term.payoff for term in terms], joint=joint)
