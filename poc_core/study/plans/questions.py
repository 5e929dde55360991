"""An identified question: one g-formula, or the difference of two."""

from dataclasses import dataclass
from typing import Any

from poc_core.study.plans.syntax import Best, DecisionRule


@dataclass(frozen=True)
class Covariate:
    column: str
    among: tuple[str, str] | None = None
    """For a mediator, the treatment and the level whose distribution it keeps."""


@dataclass(frozen=True)
class Intervention:
    column: str
    rule: DecisionRule | Best

    @property
    def constant(self) -> str | None:
        """The level, if the action is unconditional."""
        if (
            isinstance(self.rule, DecisionRule)
            and len(self.rule.draws) == len(self.rule.draws[0]) == 1
        ):
            return self.rule.draws[0][0][0]
        return None


Formula = tuple[Covariate | Intervention, ...]
"""The variables of a history in order, still in the study's labels."""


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

    @property
    def table(self) -> str:
        return "plans" if len(self.formulas) == 1 else "effects"

    @property
    def steps(self) -> list[Covariate | Intervention]:
        return [step for formula in self.formulas for step in formula]

    @property
    def rules(self) -> list[tuple[str, DecisionRule | Best]]:
        return [(step.column, step.rule) for step in self.steps if isinstance(step, Intervention)]

    @property
    def own_rules(self) -> list[tuple[str, DecisionRule | Best]]:
        """A contrast has none: its plans answer for theirs."""
        return [] if self.kind == "contrast" else self.rules

    @property
    def learns(self) -> bool:
        return any(isinstance(rule, Best) for _, rule in self.rules)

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
            factors.append(f"P({_given(step.column, [*arm, *history])})")
        else:
            name = "best" if isinstance(step.rule, Best) else "rule"
            factors.append(f"{name}({_given(step.column, [*step.rule.inputs])})")
        history.append(step.column)
        summed.append(step.column)
    over = [f"sum_{{{', '.join(summed)}}}"] if summed else []
    return " ".join([*over, f"E[{_given(outcome, history)}]", *factors])


def _given(name: str, conditions: list[str]) -> str:
    return f"{name} | {', '.join(conditions)}" if conditions else name
