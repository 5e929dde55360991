"""The rules of greatest value in each stratum.

A tree that takes every level of the open actions gives each cell a weight that no rule changes. A
plan's value is then the sum of the scores of the cells that obey all its rules.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from poc_core.errors import InputError, listed
from poc_core.model import Floats, Ints, combined, sums
from poc_core.plans.histories import Choice, Tree
from poc_core.plans.model import BLANK, Act, Learn, Policy, Route, Sample

MOST_RULES = 1024
"""Combinations of rules tried one by one in a stratum, where induction would miss the best."""


@dataclass(frozen=True)
class Decision:
    """An open action. A case is a stratum, an open branch, and values of that branch's inputs."""

    step: Learn
    levels: int
    """Those that can be chosen, which come first."""
    cell: Ints
    """The cells in an open branch."""
    taken: Ints
    case: Ints
    """For each of those cells, as `taken` is."""
    witness: Ints
    """(cases,) a cell of the case."""
    stratum: Ints
    """(cases,)"""

    @classmethod
    def of(cls, step: Learn, sample: Sample) -> Self:
        cell = np.flatnonzero(step.branch != BLANK)
        branch = step.branch[cell]
        key = sample.stratum[cell] * len(step.inputs) + branch
        for name in dict.fromkeys(name for inputs in step.inputs for name in inputs):
            column, is_read = sample.columns[name], np.array([name in each for each in step.inputs])
            key = combined(key, (column.codes[cell] + 1) * is_read[branch])
        _, first, case = np.unique(key, return_index=True, return_inverse=True)
        action, witness = sample.columns[step.column], cell[first]
        taken = action.codes[cell]
        return cls(step, step.choices, cell, taken, case, witness, sample.stratum[witness])

    def total(self, values: Floats) -> Floats:
        """Each case's sum of a value per cell."""
        return sums(self.case, values[self.cell], len(self.witness))

    def best(self, score: Floats) -> Ints:
        # A blank action scores 0.
        slot = self.case * self.levels + np.clip(self.taken, 0, self.levels - 1)
        totals = sums(slot, score[self.cell], len(self.witness) * self.levels)
        return np.asarray(totals.reshape(-1, self.levels).argmax(axis=1))

    def obeying(self, rule: Ints, score: Floats) -> Floats:
        left = score.copy()
        left[self.cell[rule[self.case] != self.taken]] = 0
        return left

    def following(self, rule: Ints) -> Act:
        """The policy with the rule's choices as its first cases, and then its fixed ones."""
        given = self.step.policy
        options = np.zeros((len(rule), given.options.shape[1]), dtype=np.int64)
        chances = np.zeros(options.shape)
        options[:, 0], chances[:, 0] = rule, 1
        case = np.where(given.case == BLANK, BLANK, given.case + len(rule))
        case[self.cell] = self.case
        options, chances = np.vstack([options, given.options]), np.vstack([chances, given.chances])
        return Act(self.step.column, Policy(case, options, chances, given.reads_natural))

    def recalls(self, earlier: Self) -> bool:
        known = {earlier.step.column, *earlier.step.conditions}.union(*earlier.step.inputs)
        return all(known <= set(inputs) for inputs in self.step.inputs)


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

    def solve(number: Ints) -> tuple[list[tuple[Decision, Ints]], Floats]:
        left, rules = score, []
        trials = [number[each.stratum] // at % each.levels for each, at in places]
        for index, decision in enumerate([*enumerated, *reversed(induced)]):
            rule = trials[index] if index < len(trials) else decision.best(left)
            left = decision.obeying(rule, left)
            rules.append((decision, rule))
        return rules, tree.sample.total(left)

    winner, highest = np.zeros_like(count), np.full(len(count), -np.inf)
    for number in range(count.max(initial=1)):
        _, value = solve(np.full_like(count, number))
        winner[value > highest] = number
        highest = np.maximum(highest, value)
    acts = {each.step.column: each.following(rule) for each, rule in solve(winner)[0]}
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
    steps = [step for step in tree.route if isinstance(step, Act)]
    levels = [level for level in (*tree.levels, tree.last_action) if isinstance(level, Choice)]
    acts = {step.column: (step.policy, level) for step, level in zip(steps, levels, strict=False)}
    rules = []
    for decision in decisions(open_tree):
        policy, level = acts[decision.step.column]
        case = np.intersect1d(policy.case[level.nodes.witness], np.arange(len(decision.witness)))
        choice = np.where(decision.total(evidence)[case] > 0, policy.options[case, 0], BLANK)
        rules.append(LearnedRule(decision.step, decision.witness[case], choice))
    return rules
