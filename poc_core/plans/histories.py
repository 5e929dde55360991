"""The tree of histories that a route reaches and the records show: the g-formula's forward pass.

Every conditional probability is the least that it can be, however the blanks are filled. The mass
that this leaves over, and the mass that a rule sends where no record went, is unknown. Nodes are
numbered level by level across all strata, so memory follows the histories that occur.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from poc_core.counts.cells import UNITS
from poc_core.counts.redistribution import Redistribution
from poc_core.errors import InputError
from poc_core.model import Flags, Floats, Ints, quotient, sums
from poc_core.plans.model import BLANK, Column, Observe, Policy, Route, Sample

MOST_PLACEMENTS = 10_000_000
"""Pairs of a cell with a blank and a history that it fits, at one level of one block."""

NOWHERE = -1


@dataclass(frozen=True)
class Nodes:
    """The histories of one length."""

    witness: Ints
    """The first cell that certainly has the history; rules read their inputs from it."""
    reach: Floats
    """The history's probability under the plan."""

    def __len__(self) -> int:
        return len(self.reach)


@dataclass(frozen=True)
class Placements:
    """Cells in histories. After a blank, a cell is in every history that it fits, but not sure."""

    cell: Ints
    node: Ints
    sure: Flags

    def take(self, which: Flags) -> Self:
        return type(self)(self.cell[which], self.node[which], self.sure[which])


@dataclass(frozen=True)
class Chance:
    """A level where nature moves."""

    nodes: Nodes
    size: Floats
    """(nodes,) the units that may have the history."""
    placed: Placements
    child: Ints
    """(placements,) the history that the cell goes on to, or `NOWHERE`."""
    children: int
    share: Floats
    """(placements,) the conditional probability that one unit carries; 0 unless it is sure."""
    lost: Redistribution | None = None
    """Among the placements, where outcomes are censored."""

    @property
    def factor(self) -> Floats | float:
        return self.lost.factor if self.lost else 1.0


@dataclass(frozen=True)
class Branches:
    parent: Ints
    chance: Floats


@dataclass(frozen=True)
class Choice:
    """A level where the plan moves."""

    nodes: Nodes
    seen: Branches
    child: Ints
    """The next level's node that each seen branch leads to."""
    unseen: Branches
    unseen_keys: Ints
    """Equal in two trees over the same factors where the histories are equal."""


@dataclass(frozen=True)
class Tree:
    sample: Sample
    route: Route
    levels: tuple[Chance | Choice, ...]
    """All that comes before the last action."""
    last_action: Choice
    outcomes: Chance
    complete: Floats
    """For each last history, the share of its records that were not dropped on the way."""

    @property
    def unknown(self) -> Floats:
        """(strata,) the probability, under the plan, of meeting a blank or an unseen history."""
        leaves, sample = self.outcomes, self.sample
        node, cell = leaves.placed.node, leaves.placed.cell
        known = (
            (leaves.nodes.reach * self.complete)[node]
            * leaves.share
            * leaves.factor
            * sample.n[cell]
        )
        known *= sample.outcome.codes[cell] != BLANK
        return np.maximum(1 - sums(sample.stratum[cell], known, sample.strata), 0).round(12)

    @property
    def weights(self) -> Floats:
        """(cells,) the probability of each cell under the plan."""
        leaves, n = self.outcomes, self.sample.n
        per_unit = leaves.nodes.reach[leaves.placed.node] * leaves.share * leaves.factor
        return n * sums(leaves.placed.cell, per_unit, len(n))


def grow(route: Route, sample: Sample) -> Tree:
    """Follow a route through the sample. An action still to be learned takes all its levels."""
    cell = np.flatnonzero(sample.n)
    _, first, node = np.unique(sample.stratum[cell], return_index=True, return_inverse=True)
    nodes = Nodes(cell[first], np.ones(len(first)))
    placed = Placements(cell, node, np.ones(len(cell), dtype=np.bool_))
    levels: list[Chance | Choice] = []
    complete = np.ones(len(nodes))
    for step in route:
        column = sample.columns[step.column]
        placed, dropped = _drop(sample, placed, column, len(nodes))
        level: Chance | Choice
        if isinstance(step, Observe):
            level, keys, nodes = _observe(sample, nodes, _in_arm(sample, placed, step), column)
        else:
            history, policy = np.arange(len(nodes)), step.policy
            if policy.reads_natural:
                case = Column(policy.case, len(policy.options))
                natural, keys, nodes = _observe(sample, nodes, placed, case)
                levels.append(natural)
                history = keys // case.levels
            level, keys, nodes = _act(nodes, history, placed, column, policy)
        levels.append(level)
        placed, parent = _descend(placed, column, keys), keys // column.levels
        if isinstance(level, Chance):
            size = level.size[parent]
        else:
            size = sums(placed.node, sample.n[placed.cell], len(nodes))
        complete = complete[parent] * quotient(size, size + dropped[parent])
    last_action = levels.pop() if route else _no_action(nodes)
    assert isinstance(last_action, Choice)
    placed, dropped = _drop(sample, placed, sample.outcome, len(nodes))
    outcomes, _, _ = _observe(sample, nodes, placed, sample.outcome, blanks_count=True)
    if sample.cells.time is not None:
        cells, n = sample.cells.take(placed.cell), sample.n[placed.cell]
        cells = replace(cells, weights=np.array([cells.sums(UNITS), n, n]))
        is_blank = sample.outcome.codes[placed.cell] == BLANK
        lost = Redistribution.among(cells, 2 * placed.node + placed.sure, is_blank, drop=False)
        outcomes = replace(outcomes, lost=lost)
    complete *= quotient(outcomes.size, outcomes.size + dropped)
    return Tree(sample, route, tuple(levels), last_action, outcomes, complete)


def _drop(
    sample: Sample, placed: Placements, column: Column, nodes: int
) -> tuple[Placements, Floats]:
    """Where blanks fall at random, a record leaves at its first. Also gives each node's loss."""
    if not sample.drop:
        return placed, np.zeros(nodes)
    is_blank = (column.codes == BLANK) & ~sample.cells.is_absent
    if column is sample.outcome and sample.cells.time is not None:
        is_blank &= np.isnan(sample.cells.time)
    is_blank = is_blank[placed.cell]
    return placed.take(~is_blank), sums(placed.node, sample.n[placed.cell] * is_blank, nodes)


def _observe(
    sample: Sample, nodes: Nodes, placed: Placements, column: Column, *, blanks_count: bool = False
) -> tuple[Chance, Ints, Nodes]:
    """A child is least likely when all doubtful units join its parent, bar those it would get.

    A blank outcome keeps its share, so that a contrast can fill it alike in both plans.
    """
    keys, witness = _continuations(placed, column)
    child = _find(keys, _keys(placed, column))
    n = sample.n[placed.cell]
    size = sums(placed.node, n, len(nodes))
    would_get = pick(per_child(child, n * ~placed.sure, len(keys)), child)
    carries = placed.sure & ((child != NOWHERE) | blanks_count)
    share = np.divide(1, size[placed.node] - would_get, out=np.zeros(len(n)), where=carries)
    reach = nodes.reach[keys // column.levels] * per_child(child, n * share, len(keys))
    return Chance(nodes, size, placed, child, len(keys), share), keys, Nodes(witness, reach)


def _act(
    nodes: Nodes, history: Ints, placed: Placements, column: Column, policy: Policy
) -> tuple[Choice, Ints, Nodes]:
    """A node is a `history`, or a part of one by its natural value. That value is forgotten once
    the rule has read it, so several nodes may lead to one child."""
    case = policy.case[nodes.witness]
    parent, slot = np.nonzero(policy.chances[case] * (case != BLANK)[:, None])
    option, chance = policy.options[case[parent], slot], policy.chances[case[parent], slot]
    keys, witness = _continuations(placed, column)
    found = _find(keys, history[parent] * column.levels + option)
    unseen = found == NOWHERE
    reached, child = np.unique(found[~unseen], return_inverse=True)
    seen = Branches(parent[~unseen], chance[~unseen])
    level = Choice(
        nodes,
        seen,
        child,
        Branches(parent[unseen], chance[unseen]),
        nodes.witness[parent[unseen]] * column.levels + option[unseen],
    )
    reach = sums(child, nodes.reach[seen.parent] * seen.chance, len(reached))
    return level, keys[reached], Nodes(witness[reached], reach)


def _no_action(nodes: Nodes) -> Choice:
    each, none = np.arange(len(nodes)), np.zeros(0, dtype=np.int64)
    return Choice(
        nodes, Branches(each, np.ones(len(each))), each, Branches(none, np.zeros(0)), none
    )


def _in_arm(sample: Sample, placed: Placements, step: Observe) -> Placements:
    if step.among is None:
        return placed
    column, level = step.among
    arm = sample.columns[column].codes[placed.cell]
    return replace(placed, sure=placed.sure & (arm == level)).take((arm == level) | (arm == BLANK))


def _keys(placed: Placements, column: Column) -> Ints:
    """Each placement's history, longer by one column."""
    code = column.codes[placed.cell]
    return np.where(code == BLANK, NOWHERE, placed.node * column.levels + code)


def _continuations(placed: Placements, column: Column) -> tuple[Ints, Ints]:
    """The sorted keys of the longer histories that some record certainly has, and witnesses."""
    keys = _keys(placed, column)
    certain = placed.sure & (keys != NOWHERE)
    distinct, first = np.unique(keys[certain], return_index=True)
    return distinct, placed.cell[certain][first]


def _descend(placed: Placements, column: Column, keys: Ints) -> Placements:
    """Move each cell to its child among `keys`, or, if it is blank, to all its node's children."""
    child = _find(keys, _keys(placed, column))
    known = replace(placed, node=child).take(child != NOWHERE)
    blank = placed.take(column.codes[placed.cell] == BLANK)
    start, stop = np.searchsorted(keys // column.levels, [blank.node, blank.node + 1])
    fits = stop - start
    if (doubtful := fits.sum()) > MOST_PLACEMENTS:
        raise InputError(
            f"records with blanks fit {doubtful:,} histories, and the limit is "
            f'{MOST_PLACEMENTS:,}. Band the covariates under [derive], or set missing = "drop".'
        )
    node = np.arange(doubtful) + np.repeat(stop - np.cumsum(fits), fits)
    return Placements(
        np.concatenate([known.cell, np.repeat(blank.cell, fits)]),
        np.concatenate([known.node, node]),
        np.concatenate([known.sure, np.zeros(doubtful, dtype=np.bool_)]),
    )


def _find(keys: Ints, wanted: Ints) -> Ints:
    position = np.searchsorted(keys, wanted)
    return np.where(np.append(keys, NOWHERE - 1)[position] == wanted, position, NOWHERE)


def per_child(child: Ints, values: Floats, children: int) -> Floats:
    """Each child's sum, leaving out what goes nowhere."""
    return sums(child + 1, values, children + 1)[1:]


def pick(values: Floats, child: Ints) -> Floats:
    """Each child's value, and 0 for nowhere."""
    return np.append(values, 0.0)[child]
