"""From a rule in the study's labels to a policy on the codes of the counts."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from poc_core.errors import InputError
from poc_core.model import Flags, Variable
from poc_core.plans.model import Act, Column, Learn, Observe, Policy, Route
from poc_core.study.domain import Domain
from poc_core.study.plans.questions import Covariate, Formula, Intervention
from poc_core.study.plans.syntax import Best, Comparison, DecisionRule, Draw, Junction
from poc_core.study.spec import Study

MOST_CHOICES = 100
"""Levels of an action that `best()` chooses among."""


@dataclass(frozen=True)
class Codebook:
    """The levels of those columns that are known so far."""

    study: Study
    variables: Mapping[str, Variable]

    def __getitem__(self, column: str) -> Domain:
        return Domain.of(self.study, self.variables.get(column) or self.study.variable(column))

    def check(self, action: str, rule: DecisionRule | Best) -> None:
        """Refuse a label that is no level of its column, since a rule would pass over it."""
        if isinstance(rule, Best):
            if action in self.variables:
                self._check_choices(action)
            return
        for draw in rule.draws if action in self.variables else ():
            if len(set(self.options(action, draw))) < len(draw):
                raise InputError(f"a level of {action!r} has two probabilities. Keep one.")
        for comparison in rule.comparisons:
            domain = self[comparison.column]
            if comparison.operator not in ("=", "!="):
                domain.ordered(comparison.operator, comparison.labels[0])
            elif comparison.column in self.variables:
                for label in comparison.labels:
                    domain.code(label)

    def _check_choices(self, action: str) -> None:
        if not 0 < (count := len(self.variables[action].labels)) <= MOST_CHOICES:
            raise InputError(
                f"best() chooses among 1 to {MOST_CHOICES} levels, and {action!r} has {count:,}."
            )

    def options(self, action: str, draw: Draw) -> list[int]:
        return [self[action].code(label) for label, _ in draw]

    def meets(self, comparison: Comparison) -> Flags:
        """Which levels meet the comparison. The last entry is for a blank, which equals nothing."""
        domain, relation = self[comparison.column], comparison.operator
        codes = np.arange(domain.blank + 1)
        if relation in ("=", "!="):
            return np.isin(codes, [*domain.among(comparison.labels)], invert=relation == "!=")
        return np.isin(codes, [*domain.ordered(relation, comparison.labels[0])])


def bind(formula: Formula, levels: Codebook, columns: Mapping[str, Column]) -> Route:
    return tuple(_step(step, levels, columns) for step in formula)


def _step(
    step: Covariate | Intervention, levels: Codebook, columns: Mapping[str, Column]
) -> Observe | Act | Learn:
    if isinstance(step, Covariate):
        among = step.among
        return Observe(step.column, among and (among[0], levels[among[0]].code(among[1])))
    if isinstance(step.rule, Best):
        # Rules are learned in each stratum, so they read the strata without being told to.
        inputs = (name for name in step.rule.inputs if name not in levels.study.strata)
        return Learn(step.column, tuple(inputs))
    return Act(step.column, _policy(step.column, step.rule, levels, columns))


def _policy(
    action: str, rule: DecisionRule, levels: Codebook, columns: Mapping[str, Column]
) -> Policy:
    shape = len(rule.draws), max(map(len, rule.draws))
    options, chances = np.zeros(shape, dtype=np.int64), np.zeros(shape)
    for row, draw in enumerate(rule.draws):
        options[row, : len(draw)] = levels.options(action, draw)
        chances[row, : len(draw)] = [chance for _, chance in draw]
    case = np.full(len(columns[action].codes), len(rule.conditions))
    for row, condition in reversed(list(enumerate(rule.conditions))):
        case[_holds(condition, levels, columns)] = row
    return Policy(case, options, chances)


def _holds(
    condition: Comparison | Junction, levels: Codebook, columns: Mapping[str, Column]
) -> Flags:
    if isinstance(condition, Comparison):
        return levels.meets(condition)[columns[condition.column].codes]
    join = np.logical_and if condition.word == "and" else np.logical_or
    return np.asarray(join.reduce([_holds(part, levels, columns) for part in condition.parts]))
