"""From a rule in the study's labels to a policy on the codes of the counts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from poc_core.errors import InputError
from poc_core.model import Flags, Ints, Variable, combined
from poc_core.plans.model import BLANK, Act, Column, Learn, Observe, Policy, Route
from poc_core.study.domain import Domain
from poc_core.study.plans.conditions import FALSE, TRUE, UNKNOWN, Test, Truth, branch, truth
from poc_core.study.plans.questions import Covariate, Formula, Intervention
from poc_core.study.plans.syntax import NATURAL, Best, Comparison, DecisionRule, Draw
from poc_core.study.spec import Study

MOST_CHOICES = 100
"""Levels of an action that `best()` chooses among."""

ABSENT, ABSENT_KEY = "(absent)", "\0"
"""The last level of a node with `applies`. No label can name it."""


@dataclass(frozen=True)
class Codebook:
    """The levels of those columns that are known so far."""

    study: Study
    variables: Mapping[str, Variable]

    def __getitem__(self, column: str) -> Domain:
        """The levels that a label can name."""
        variable = self.variables.get(column) or self.study.variable(column)
        if self.may_be_absent(column):
            variable = replace(variable, labels=variable.labels[:-1], keys=variable.keys[:-1])
        return Domain.of(self.study, variable)

    def may_be_absent(self, column: str) -> bool:
        return column in self.variables and self.variables[column].keys[-1:] == (ABSENT_KEY,)

    def check(self, action: str, rule: DecisionRule) -> None:
        """Refuse a label that is no level of its column, since a rule would pass over it."""
        if action in self.variables:
            self._check_draws(action, rule)
        self.check_comparisons(rule.comparisons)

    def check_comparisons(self, comparisons: Iterable[Comparison]) -> None:
        for comparison in comparisons:
            domain = self[comparison.column]
            if comparison.operator not in ("=", "!="):
                domain.ordered(comparison.operator, comparison.labels[0])
            elif comparison.column in self.variables:
                for label in comparison.labels:
                    domain.code(label)

    def _check_draws(self, action: str, rule: DecisionRule) -> None:
        if rule.learns and not 0 < (count := len(self[action].labels)) <= MOST_CHOICES:
            raise InputError(
                f"best() chooses among 1 to {MOST_CHOICES} levels, and {action!r} has {count:,}."
            )
        if rule.keeps_natural and self[action].find(NATURAL) is not None:
            raise InputError(
                f"`{NATURAL}` is ambiguous, because {action!r} has a level of that name. For the "
                "level, put it in quotes. For the natural value, rename the level under [derive]."
            )
        for draw in rule.lotteries:
            if len(set(self.options(action, draw))) < len(draw):
                raise InputError(f"a level of {action!r} has two probabilities. Keep one.")

    def options(self, action: str, draw: Draw) -> list[int]:
        """The natural value is `BLANK`."""
        return [BLANK if label is None else self[action].code(label) for label, _ in draw]

    def meets(self, comparison: Comparison) -> Flags:
        """Which levels meet the comparison. An absence meets none.

        The last entry is for a blank, which equals nothing.
        """
        domain, relation = self[comparison.column], comparison.operator
        codes = np.arange(domain.blank + 1)
        if relation in ("=", "!="):
            meets = np.isin(codes, [*domain.among(comparison.labels)], invert=relation == "!=")
        else:
            meets = np.isin(codes, [*domain.ordered(relation, comparison.labels[0])])
        return np.insert(meets, -1, False) if self.may_be_absent(comparison.column) else meets

    def test(self, columns: Mapping[str, Column], *, strata_are_known: bool = True) -> Test:
        """Comparisons on cells. A rule knows that a stratum is blank, as it knows any other."""

        def test(comparison: Comparison) -> Truth:
            table = np.where(self.meets(comparison), TRUE, FALSE).astype(np.int8)
            if not (strata_are_known and comparison.column in self.study.strata):
                table[BLANK] = UNKNOWN
            return table[columns[comparison.column].codes]

        return test

    def bands(self, comparisons: Sequence[Comparison]) -> Column:
        """For each level of the column that they compare, and last a blank, its band.

        Levels are in one band if they meet the same comparisons. An absence stays apart.
        """
        meets = [self.meets(each)[:-1] for each in comparisons]
        column = comparisons[0].column
        is_absence = np.arange(len(meets[0])) == self[column].blank
        band = combined(*(each.astype(np.int64) for each in (is_absence, *meets)))
        return Column.of_keys(np.append(band, BLANK))


def bind(formula: Formula, levels: Codebook, columns: Mapping[str, Column]) -> Route:
    return tuple(_step(step, levels, columns) for step in formula)


def observed_as(step: Covariate | Intervention) -> str:
    """The name of the step's column in a sample."""
    return repr(step.bands) if isinstance(step, Covariate) and step.bands else step.column


def _step(
    step: Covariate | Intervention, levels: Codebook, columns: Mapping[str, Column]
) -> Observe | Act | Learn:
    if isinstance(step, Covariate):
        among = step.among
        return Observe(observed_as(step), among and (among[0], levels[among[0]].code(among[1])))
    rule, test = step.rule, levels.test(columns)
    draw = branch(rule, test, len(columns[step.column].codes))
    if step.applies:  # an absence is one more draw, after the rule's own
        draw = np.choose(truth(step.applies, test), [len(rule.draws), BLANK, draw])
    policy = _policy(step, draw, levels, columns[step.column])
    if not rule.learns:
        return Act(step.column, policy)

    def besides_strata(names: Iterable[str]) -> tuple[str, ...]:
        """Rules are learned in each stratum, so they read the strata without being told to."""
        return tuple(name for name in names if name not in levels.study.strata)

    is_open = np.array([*(isinstance(each, Best) for each in rule.draws), False, False])
    return Learn(
        step.column,
        policy,
        np.where(is_open, is_open.cumsum() - 1, BLANK)[draw],
        tuple(besides_strata(best.inputs) for best in rule.bests),
        levels[step.column].blank,
        besides_strata(each.column for each in rule.comparisons),
    )


def _policy(step: Intervention, draw: Ints, levels: Codebook, action: Column) -> Policy:
    """A case is a draw. One that may keep the natural value is a case for each such value."""
    choices = levels[step.column].blank
    rows = [
        [(level, 1.0) for level in range(choices)]
        if isinstance(each, Best)
        else [*zip(levels.options(step.column, each), (chance for _, chance in each), strict=True)]
        for each in step.rule.draws
    ]
    rows.append([(choices, float(step.applies is not None))])
    shape = len(rows), max(map(len, rows))
    options, chances = np.zeros(shape, dtype=np.int64), np.zeros(shape)
    for at, row in enumerate(rows):
        options[at, : len(row)], chances[at, : len(row)] = zip(*row, strict=True)
    if not step.rule.keeps_natural:
        return Policy(draw, options, chances, step.reads_natural)
    natural = np.where((options == BLANK).any(axis=1)[draw], action.codes, 0)
    is_known = (draw != BLANK) & (natural != BLANK)
    keys, found = np.unique((draw * action.levels + natural)[is_known], return_inverse=True)
    case = np.full(len(draw), BLANK)
    case[is_known] = found
    drawn, kept = np.divmod(np.append(keys, 0), action.levels)  # never empty
    options = np.where(options[drawn] == BLANK, kept[:, None], options[drawn])
    return Policy(case, options, chances[drawn], reads_natural=True)
