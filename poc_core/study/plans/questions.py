"""An identified question: one g-formula, or the difference of two."""

from dataclasses import dataclass
from typing import Any

from poc_core.study.plans.syntax import Comparison, Condition, DecisionRule


@dataclass(frozen=True)
class Covariate:
    column: str
    among: tuple[str, str] | None = None
    """For a mediator, the treatment and the level whose distribution it keeps."""
    bands: tuple[Comparison, ...] = ()
    """If only rules need the column: their thresholds, between which its values count as one."""


@dataclass(frozen=True)
class Intervention:
    column: str
    rule: DecisionRule
    applies: Condition | None = None
    """Elsewhere the action does not exist, and the rule has no say."""

    @property
    def comparisons(self) -> list[Comparison]:
        return [*(self.applies.comparisons() if self.applies else ()), *self.rule.comparisons]

    @property
    def inputs(self) -> tuple[str, ...]:
        """What the history must hold, so that the rule can be followed."""
        read = dict.fromkeys([*(each.column for each in self.comparisons), *self.rule.inputs])
        return tuple(name for name in read if name != self.column)

    @property
    def reads_natural(self) -> bool:
        return self.rule.keeps_natural or self.column in self.rule.inputs

    @property
    def is_left_alone(self) -> bool:
        return self.rule == DecisionRule.always(None)

    @property
    def constant(self) -> str | None:
        """The level, if the action is unconditional."""
        if self.applies or self.rule.conditions or self.rule.learns:
            return None
        ((label, _), *others) = self.rule.lotteries[0]
        return None if others else label


Formula = tuple[Covariate | Intervention, ...]
"""The variables of a history in order, still in the study's labels. With none, it is the mean."""


@dataclass(frozen=True)
class PlanQuestion:
    kind: str
    text: str
    formulas: tuple[Formula, ...]
    """A plan has one. An effect or a contrast is the first less the second."""
    strata: tuple[str, ...]
    """The strata columns in the graph, which are adjusted for by being held fixed."""
    arms: tuple[str, str] | None = None
    """An effect's treatment level and reference level."""
    mediators: tuple[str, ...] = ()
    confounders: tuple[str, ...] = ()
    """The strata columns without which the formulas do not hold."""
    idle: tuple[Intervention, ...] = ()
    """What the formulas leave out: actions that are left alone, or cannot affect the outcome."""
    as_allocated: bool = False
    """Whether a trial's records count as they were allocated, and not as if arms were equal."""

    @property
    def table(self) -> str:
        return "plans" if len(self.formulas) == 1 else "effects"

    @property
    def steps(self) -> list[Covariate | Intervention]:
        return [step for formula in self.formulas for step in formula]

    @property
    def interventions(self) -> list[Intervention]:
        return [step for step in (*self.steps, *self.idle) if isinstance(step, Intervention)]

    @property
    def rules(self) -> list[tuple[str, DecisionRule]]:
        return [(step.column, step.rule) for step in self.interventions]

    @property
    def own_rules(self) -> list[tuple[str, DecisionRule]]:
        """A contrast has none: its plans answer for theirs."""
        return [] if self.kind == "contrast" else self.rules

    @property
    def learns(self) -> bool:
        return any(rule.learns for _, rule in self.rules)

    @property
    def is_null(self) -> bool:
        """Whether this is an effect that the graph alone shows to be 0."""
        return self.formulas[:1] == self.formulas[1:]

    @property
    def adjusted_for(self) -> list[str]:
        found = (
            step.column for step in self.steps if isinstance(step, Covariate) and not step.among
        )
        return list(dict.fromkeys([*self.strata, *found]))

    def describe(self, outcome: str) -> dict[str, Any]:
        stages = [_stages(formula) for formula in self.formulas]
        # Two plans of a contrast may differ here; each is described under its own name.
        shared = stages[0] if stages[0] == stages[-1] else []
        entry = {
            "table": self.table,
            "kind": self.kind,
            "text": self.text,
            "order": [action for action, _ in shared],
            "sets": [covariates for _, covariates in shared],
            "idle": list(dict.fromkeys(step.column for step in self.idle)),
            "adjusted_for": self.adjusted_for,
            "formula": " - ".join(_spell(formula, outcome) for formula in self.formulas),
        }
        if self.arms:
            level, reference = self.arms
            entry |= {"treatment": level, "reference": reference, "mediators": [*self.mediators]}
        return entry


def _stages(formula: Formula) -> list[tuple[str, list[str]]]:
    stages, covariates = [], list[str]()
    for step in formula:
        if isinstance(step, Intervention):
            stages.append((step.column, covariates))
            covariates = []
        elif not step.among:
            covariates.append(step.column)
    return stages


def _spell(formula: Formula, outcome: str) -> str:
    """Such as `sum_{z} E[y | x1=1, z, x2=0] P(z | x1=1)`."""
    history, summed, factors = list[str](), list[str](), list[str]()
    for step in formula:
        if isinstance(step, Intervention) and step.constant is not None:
            history.append(f"{step.column}={step.constant}")
            continue
        if isinstance(step, Covariate):
            arm = ["=".join(step.among)] if step.among else []
            factors.append(f"P({_given(_named(step), [*arm, *history])})")
        else:
            name, inputs = "best" if step.rule.learns else "rule", [*step.inputs]
            if step.reads_natural:
                inputs.append(natural := f"{step.column}*")
                factors.append(f"P({_given(natural, history)})")
                summed.append(natural)
            factors.append(f"{name}({_given(step.column, inputs)})")
        history.append(_named(step))
        summed.append(_named(step))
    over = [f"sum_{{{', '.join(summed)}}}"] if summed else []
    return " ".join([*over, f"E[{_given(outcome, history)}]", *factors])


def _named(step: Covariate | Intervention) -> str:
    return f"band({step.column})" if isinstance(step, Covariate) and step.bands else step.column


def _given(name: str, conditions: list[str]) -> str:
    return f"{name} | {', '.join(conditions)}" if conditions else name
