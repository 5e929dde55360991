"""The rules of greatest value in each stratum.

A tree that takes every level of the open actions gives each cell a weight that no rule changes. A
plan's value is then the sum of the scores of the cells that obey all its rules.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from poc_core.errors import InputError, listed
from poc_core.model import Floats, Ints, sums
from poc_core.plans.histories import Choice, Tree
from poc_core.plans.model import BLANK, Act, Learn, Policy, Route, Sample

MOST_RULES = 1024
"""Combinations of rules tried one by one in a stratum, where induction would miss the best."""


@dataclass(frozen=True)
class Decision:
    """An open action. A case is a stratum together with values of the rule's inputs."""

    step: Learn
    levels: int
    taken: Ints
    """(cells,)"""
    case: Ints
    """(cells,)"""
    witness: Ints
    """(cases,) a cell of the case."""
    stratum: Ints
    """(cases,)"""

    @classmethod
    def of(cls, step: Learn, sample: Sample) -> Self:
        key = sample.stratum
        for column in (sample.columns[name] for name in step.inputs):
            _, key = np.unique(key * (column.levels + 1) + column.codes + 1, return_inverse=True)
        _, witness, case = np.unique(key, return_index=True, return_inverse=True)
        action = sample.columns[step.column]
        return cls(step, action.levels, action.codes, case, witness, sample.stratum[witness])

    def total(self, values: Floats) -> Floats:
        """Each case's sum of a value per cell."""
        return sums(self.case, values, len(self.witness))

    def best(self, score: Floats) -> Ints:
        slot = self.case * self.levels + np.maximum(self.taken, 0)  # a blank action scores 0
        totals = sums(slot, score, len(self.witness) * self.levels)
        return np.asarray(totals.reshape(-1, self.levels).argmax(axis=1))

    def obeying(self, rule: Ints, score: Floats) -> Floats:
        return np.where(rule[self.case] == self.taken, score, 0.0)

    def recalls(self, earlier: Self) -> bool:
        return {earlier.step.column, *earlier.step.inputs} <= set(self.step.inputs)


def decisions(tree: Tree) -> list[Decision]:
    return [Decision.of(step, tree.sample) for step in tree.route if isinstance(step, Learn)]


def learn(tree: Tree, gain: Floats) -> Route:
    """The route with the rules that maximize the mean of `gain`, counting the unknown as 0."""
    enumerated, induced = decisions(tree), list[Decision]()
    # Backward induction is right only while each later rule knows all that an earlier one did.
    while enumerated and all(later.recalls(enumerated[-1]) for later in induced):
        induced.insert(0, enumerated.pop())
    weights = tree.weights
    score = weights * gain
    places, count = _numbering(enumerated, weights, tree.sample.strata)

    def solve(number: Ints) -> tuple[dict[str, Act], Floats]:
        left, acts = score, {}
        trials = [number[each.stratum] // at % each.levels for each, at in places]
        for index, decision in enumerate([*enumerated, *reversed(induced)]):
            rule = trials[index] if index < len(trials) else decision.best(left)
            left = decision.obeying(rule, left)
            policy = Policy(decision.case, rule[:, None], np.ones((len(rule), 1)))
            acts[decision.step.column] = Act(decision.step.column, policy)
        return acts, tree.sample.total(left)

    winner, highest = np.zeros_like(count), np.full(len(count), -np.inf)
    for number in range(count.max(initial=1)):
        _, value = solve(np.full_like(count, number))
        winner[value > highest] = number
        highest = np.maximum(highest, value)
    acts, _ = solve(winner)
    return tuple(acts[step.column] if isinstance(step, Learn) else step for step in tree.route)


def _numbering(
    enumerated: Sequence[Decision], weights: Floats, strata: int
) -> tuple[list[tuple[Decision, Ints]], Ints]:
    """Number a stratum's rules, with a digit for each case that occurs in it.

    Returns each case's place value, and each stratum's count of rules.
    """
    if log_rules(enumerated, weights, strata).max(initial=0) > np.log(MOST_RULES + 0.5):
        names = listed(each.step.column for each in enumerated)
        raise InputError(
            f"best() would have to try more than {MOST_RULES:,} rules for {names}. Give them "
            "fewer inputs, or let each later best() read all earlier inputs and actions."
        )
    places, count = [], np.ones(strata, dtype=np.int64)
    for decision in enumerated:
        occurs, stratum = decision.total(weights) > 0, decision.stratum
        before: Ints = np.cumsum(occurs) - occurs
        digit = before - before[np.searchsorted(stratum, stratum)]
        place = count[stratum] * decision.levels**digit
        places.append((decision, np.where(occurs, place, MOST_RULES)))
        count = count * decision.levels ** np.bincount(stratum[occurs], minlength=strata)
    return places, count


def log_rules(open_actions: Sequence[Decision], weights: Floats, strata: int) -> Floats:
    """The logarithm of how many rules the records of each stratum can tell apart."""
    total = np.zeros(strata)
    for each in open_actions:
        total += sums(each.stratum, (each.total(weights) > 0) * np.log(each.levels), strata)
    return total


@dataclass(frozen=True)
class LearnedRule:
    """A rule's cases that the plan reaches, in the order of strata and inputs."""

    step: Learn
    witness: Ints
    choice: Ints
    """`BLANK` where no complete record can tell."""


def learned_rules(open_tree: Tree, tree: Tree) -> list[LearnedRule]:
    """The rules that `tree` follows where `open_tree` left the action open."""
    evidence = open_tree.weights * (tree.sample.outcome.codes != BLANK)
    acts = {
        step.column: (step.policy, level)
        for step, level in zip(tree.route, (*tree.levels, tree.last_action), strict=True)
        if isinstance(step, Act) and isinstance(level, Choice)
    }
    rules = []
    for decision in decisions(open_tree):
        policy, level = acts[decision.step.column]
        case = np.unique(decision.case[level.nodes.witness])
        choice = np.where(decision.total(evidence)[case] > 0, policy.options[case, 0], BLANK)
        rules.append(LearnedRule(decision.step, decision.witness[case], choice))
    return rules
