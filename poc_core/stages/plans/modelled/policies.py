"""A rule in the study's words as a policy on units. Each `best()` in it becomes a small tree."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from poc_core.counts.folds import FOLDS
from poc_core.errors import InputError
from poc_core.model import Floats, Ints, sums
from poc_core.models.steps import Rewards, Step
from poc_core.models.units import Units
from poc_core.selection.tree import Grower, Tree
from poc_core.stages.plans.modelled.nodes import ModelledNodes
from poc_core.study.plans.conditions import branch
from poc_core.study.plans.questions import Covariate, Formula, Intervention
from poc_core.study.plans.syntax import Best

MOST_LEAVES = 8
MOST_LEVELS = 20
"""Of an action. Each level but one takes a model."""


@dataclass(frozen=True)
class LearnedTree:
    inputs: tuple[str, ...]
    tree: Tree
    choices: Ints
    """(leaves,)"""
    is_informed: bool
    """Whether any record reached the rule."""

    @property
    def published(self) -> Ints:
        """The choices, with -1 where no record can tell."""
        return np.where(self.is_informed, self.choices, -1)

    def leaf(self, units: Units) -> Ints:
        return self.tree.leaf(units.features.only(self.inputs))


@dataclass(frozen=True)
class RulePolicy:
    nodes: ModelledNodes
    step: Intervention
    trees: Mapping[int, tuple[LearnedTree, ...]] = field(default_factory=dict)
    """For each branch with a `best()`: each fold's, and then that of all the folds."""
    is_published: bool = False

    @property
    def reads_natural(self) -> bool:
        return self.step.reads_natural

    @property
    def published(self) -> "RulePolicy":
        return replace(self, is_published=True) if self.trees else self

    def branches(self, units: Units, natural: Ints) -> Ints:
        action, features = self.step.column, units.features
        if action in self.step.rule.inputs:
            labels = features.labels.copy()
            labels[:, features.names.index(action) - features.numbers.shape[1]] = natural
            units = replace(units, features=replace(features, labels=labels))
        return branch(self.step.rule, partial(self.nodes.test, units), len(units))

    def chances(self, units: Units, natural: Ints) -> Floats:
        domain, case = self.nodes.domain(self.step.column), self.branches(units, natural)
        found = np.zeros((domain.blank + 1, len(units)))
        for at, draw in enumerate(self.step.rule.draws):
            rows = np.flatnonzero(case == at)
            if not isinstance(draw, Best):
                for label, chance in draw:
                    found[natural[rows] if label is None else domain.code(label), rows] += chance
            elif at in self.trees:
                found[self._chosen(self.trees[at], units)[rows], rows] = 1
            else:
                found[:, rows] = 1 / domain.blank
        return found[:-1]

    def _chosen(self, trees: tuple[LearnedTree, ...], units: Units) -> Ints:
        if self.is_published:
            return trees[-1].choices[trees[-1].leaf(units)]
        by_fold = np.array([each.choices[each.leaf(units)] for each in trees[:FOLDS]])
        return np.asarray(by_fold[units.fold, np.arange(len(units))])

    def learned(self, units: Units, weights: Floats, rewards: Rewards) -> "RulePolicy":
        if not self.step.rule.learns:
            return self
        case = self.branches(units, units.codes(self.step.column))
        by_fold = [rewards(fold) for fold in range(FOLDS)]
        by_fold.append(np.mean(by_fold, axis=0))
        trees = {
            at: tuple(
                self._grown(draw, units, weights * (case == at) * (units.fold != fold), each)
                for fold, each in enumerate(by_fold)
            )
            for at, draw in enumerate(self.step.rule.draws)
            if isinstance(draw, Best)
        }
        return replace(self, trees=trees)

    def _grown(self, best: Best, units: Units, weights: Floats, rewards: Floats) -> LearnedTree:
        inputs, rows = (*best.inputs, *self.nodes.study.strata), np.flatnonzero(weights > 0)
        features = units.features.only(inputs).take(rows)
        origins = tuple(each.origin for each in self.nodes.only(inputs).numbers)
        weights, rewards = weights[rows], rewards[:, rows]
        tree = Tree(((),), origins)
        if len(rows) and len(rewards) > 1:
            grower = Grower(features, origins, weights, units.cells.n[rows].astype(np.float64))
            tree = grower.grown(rewards[1:] - rewards[0], MOST_LEAVES, 1e-12 * weights.sum())
        leaf = tree.leaf(features)
        totals = [sums(leaf, weights * each, len(tree.leaves)) for each in rewards]
        return LearnedTree(inputs, tree, np.argmax(totals, axis=0), bool(len(rows)))


def steps_of(formula: Formula, nodes: ModelledNodes, sample: Units) -> list[Step]:
    """Where blanks drop out before an action, doing nothing there is a step too."""
    (first, *later), history, past = [*_groups(formula, nodes)], nodes.baseline, tuple[str, ...]()
    steps: list[Step] = []

    def await_(names: tuple[str, ...]) -> None:
        if not sample.have(names).all():
            steps.append(Step(history, names, past=past))

    await_(first)
    history += first
    actions = [step for step in formula if isinstance(step, Intervention)]
    for step, needs in zip(actions, later, strict=True):
        action, domain = step.column, nodes.domain(step.column)
        if domain.blank > MOST_LEVELS:
            raise InputError(
                f"with models an action may have {MOST_LEVELS} levels, and {action!r} has "
                f"{domain.blank:,}. Band it under [derive]."
            )
        mediators = [each for each in formula if isinstance(each, Covariate) and each.among]
        await_((action,))
        other = None
        if mediators and mediators[0].among:
            label, names = mediators[0].among[1], tuple(each.column for each in mediators)
            policy = RulePolicy(nodes, replace(step, rule=step.rule.always(label)))
            steps.append(Step(history, names, action, policy))
            history, other = history + names, domain.code(label)
        steps.append(Step(history, needs, action, RulePolicy(nodes, step), past, other))
        history, past = (*history, action, *needs), (*past, action)
    return steps if actions else [Step(nodes.baseline, (nodes.study.outcome.column,))]


def _groups(formula: Formula, nodes: ModelledNodes) -> Iterator[tuple[str, ...]]:
    """The nodes before each action, and last the outcome."""
    group: list[str] = []
    for step in formula:
        if isinstance(step, Intervention):
            yield tuple(group)
            group = []
        elif not step.among and step.column not in nodes.baseline:
            group.append(step.column)
    yield (nodes.study.outcome.column,)
