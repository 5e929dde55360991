"""From a rule in the study's labels to a policy on the codes of the counts."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from poc_core.errors import InputError, suggest
from poc_core.model import Flags, Floats, Variable
from poc_core.plans.model import Act, Column, Learn, Observe, Policy, Route
from poc_core.study.labels import key_of
from poc_core.study.plan_questions import Covariate, Formula, Intervention
from poc_core.study.plan_syntax import Best, Comparison, Draw, Junction, Rule
from poc_core.study.spec import Study

MOST_CHOICES = 100
"""Levels of an action that `best()` chooses among."""

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@dataclass(frozen=True)
class Levels:
    """The levels of those columns that are known so far."""

    study: Study
    variables: Mapping[str, Variable]

    def check(self, action: str, rule: Rule | Best) -> None:
        """Refuse a label that is no level of its column, since a rule would pass over it."""
        if isinstance(rule, Best):
            if action in self.variables:
                self._check_choices(action)
            return
        for draw in rule.draws if action in self.variables else ():
            if len(set(self.options(action, draw))) < len(draw):
                raise InputError(f"a level of {action!r} has two probabilities. Keep one.")
        for comparison in rule.comparisons:
            if comparison.operator in _ORDERS:
                _number(comparison.labels[0], comparison)
            elif comparison.column in self.variables:
                for label in comparison.labels:
                    self.code(comparison.column, label)

    def _check_choices(self, action: str) -> None:
        if not 0 < (count := len(self.variables[action].labels)) <= MOST_CHOICES:
            raise InputError(
                f"best() chooses among 1 to {MOST_CHOICES} levels, and {action!r} has {count:,}."
            )

    def key(self, column: str, label: str) -> str:
        return key_of(label, keep_case=self.study.keeps_case(column))

    def code(self, column: str, label: str) -> int:
        variable, key = self.variables[column], self.key(column, label)
        if key in variable.keys:
            return variable.keys.index(key)
        fix = suggest(label, variable.labels) if variable.labels else "No record gives it a value."
        raise InputError(f"{column!r} has no level {label!r}. {fix}")

    def options(self, action: str, draw: Draw) -> list[int]:
        return [self.code(action, label) for label, _ in draw]

    def meets(self, comparison: Comparison) -> Flags:
        """Which levels meet the comparison. The last entry is for a blank, which equals nothing."""
        keys = self.variables[comparison.column].keys
        if compare := _ORDERS.get(comparison.operator):
            numbers: Floats = np.array([*(_number(key, comparison) for key in keys), np.nan])
            return np.asarray(compare(numbers, _number(comparison.labels[0], comparison)))
        wanted = {self.key(comparison.column, label) for label in comparison.labels}
        among = np.array([*(key in wanted for key in keys), False])
        return among if comparison.operator == "=" else ~among


def _number(label: str, comparison: Comparison) -> float:
    try:
        number = float(label)
    except ValueError:
        number = np.nan
    if np.isnan(number):
        raise InputError(
            f"`{comparison.column} {comparison.operator} ...` compares numbers, and {label!r} is "
            "not one. List the levels with `in {...}`."
        )
    return number


def bind(formula: Formula, levels: Levels, columns: Mapping[str, Column]) -> Route:
    return tuple(_step(step, levels, columns) for step in formula)


def _step(
    step: Covariate | Intervention, levels: Levels, columns: Mapping[str, Column]
) -> Observe | Act | Learn:
    if isinstance(step, Covariate):
        return Observe(step.column, step.among and (step.among[0], levels.code(*step.among)))
    if isinstance(step.rule, Best):
        # Rules are learned in each stratum, so they read the strata without being told to.
        inputs = (name for name in step.rule.inputs if name not in levels.study.strata)
        return Learn(step.column, tuple(inputs))
    return Act(step.column, _policy(step.column, step.rule, levels, columns))


def _policy(action: str, rule: Rule, levels: Levels, columns: Mapping[str, Column]) -> Policy:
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
    condition: Comparison | Junction, levels: Levels, columns: Mapping[str, Column]
) -> Flags:
    if isinstance(condition, Comparison):
        return levels.meets(condition)[columns[condition.column].codes]
    join = np.logical_and if condition.word == "and" else np.logical_or
    return np.asarray(join.reduce([_holds(part, levels, columns) for part in condition.parts]))
