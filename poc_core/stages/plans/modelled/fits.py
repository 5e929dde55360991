"""Fits the models of plans, and lists them for the table `models`."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from poc_core.models.sequential import UNKNOWN, Purpose
from poc_core.models.task import Fitted, Task
from poc_core.runner import Runner
from poc_core.schemas.columns import FIT
from poc_core.stages.fitting import Models
from poc_core.stages.plans.modelled.nodes import ModelledNodes


@dataclass
class Fits:
    nodes: ModelledNodes
    models: Models
    runner: Runner
    rows: dict[int, tuple[object, ...]] = field(default_factory=dict, init=False)
    """One for each model, however many plans share it."""

    def fit(self, plan: str, tasks: Sequence[tuple[Purpose, Task]]) -> list[Fitted]:
        named = {str(at): task for at, (_, task) in enumerate(tasks)}
        models = self.models.fit(self.runner, named).values()
        for (purpose, _), model in zip(tasks, models, strict=True):
            is_mean = model.kind == "mean"
            unit = np.ptp(self.nodes.utilities) if is_mean and purpose.reading == 0 else 1
            name, loss = self._described(plan, purpose), "squared" if is_mean else "log"
            losses = (float(each * unit**2) for each in model.losses)
            self.rows.setdefault(id(model), (name, round(model.records), loss, *losses))
        return [model.fitted for model in models]

    def table(self) -> pl.DataFrame:
        schema = {column.name: column.dtype for column in FIT}
        return pl.DataFrame(list(self.rows.values()), schema, orient="row")

    def _described(self, plan: str, purpose: Purpose) -> str:
        step, study = purpose.step, self.nodes.study
        outcome = study.variable(study.outcome.column)
        given = [name for name in step.history if name not in self.nodes.baseline]
        if step.action and purpose.level is not None:
            what = f"{step.action} = {self.nodes.domain(step.action).labels[purpose.level]}"
        elif purpose.reading is None:
            what = f"no blank in {', '.join(step.needs)}"
        elif purpose.reading == UNKNOWN:
            what = f"{outcome.name} is unknown under {plan}"
        else:
            what = outcome.name + (
                f" = {outcome.labels[purpose.reading]}" if purpose.reading else ""
            )
            what += "" if outcome.name in step.needs else f" under {plan}"
        if step.action and purpose.level is None:
            given.append(step.action)
        return f"{what}, given {', '.join(given) or 'the baseline'}"
