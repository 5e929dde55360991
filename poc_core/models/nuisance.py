"""The models that an answer with covariates rests on, each cross-fitted on a sample of the records.

    source[s]      who is in source s, and not in the target
    placed[s]      whose treatment is not dropped
    row[i]         the treatment taken, in a sample of (taken, outcome)
    kept, hazard   whose outcome is not dropped, and the rate at which units are censored
    column[i]      the outcome in each row of the table; `mean`, if it is numeric

None of them depends on a question or on an assumption.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import add
from typing import Any, Self

import numpy as np

from poc_core.counts.cells import Cells
from poc_core.counts.layout import BLANK
from poc_core.model import Flags, Floats, Ints, Role, quotient, sums
from poc_core.models.censoring import Baseline
from poc_core.models.chain import Chain
from poc_core.models.features import Features
from poc_core.models.learner import Fitted, Kind, Task
from poc_core.models.placed import Placed, Sampling, frequencies, is_placed, place
from poc_core.models.rows import Folded
from poc_core.models.support import Support

Fit = Callable[[Mapping[str, Task]], Mapping[str, Fitted]]

_LEAST_FOLLOWED = 0.02
"""In fitting, no record stands for more than 50 who were censored."""


@dataclass(frozen=True)
class Predicted:
    """Each array has the units last."""

    presence: Mapping[Role, Floats]
    """How much commoner such a unit is in the source than in the target."""
    usable: Mapping[Role, Floats]
    """The same, of the source's records that have a row."""
    rows: Floats
    """(rows, units) each row's share of its sample."""
    columns: Floats
    """(rows, columns, units) each column's share of its row."""
    kept: Floats
    """(rows, units) the chance that an outcome is not dropped."""
    hazard: Floats
    """(rows, units) the rate of censoring, over its row's baseline."""

    def take(self, units: Flags) -> "Predicted":
        presence, usable = (
            {r: each[units] for r, each in by.items()} for by in (self.presence, self.usable)
        )
        arrays = self.rows, self.columns, self.kept, self.hazard
        return Predicted(presence, usable, *(each.compress(units, axis=-1) for each in arrays))

    @classmethod
    def mean(cls, several: Sequence["Predicted"]) -> "Predicted":
        def mean(parts: Sequence[Any]) -> Any:
            if isinstance(parts[0], Mapping):
                return {role: mean([part[role] for part in parts]) for role in parts[0]}
            return reduce(add, parts) / len(parts)

        fields = zip(*(vars(each).values() for each in several), strict=True)
        return cls(*map(mean, fields)) if several[1:] else several[0]


@dataclass
class Nuisance:
    sampling: Sampling
    models: dict[str, Fitted] = field(default_factory=dict)
    odds: dict[Role, float] = field(default_factory=dict)
    """For each source with outcomes: its size in the fit over the target's."""
    present: Ints = field(init=False)
    """The table's rows that have records, which are the arms of the models of outcomes."""
    baseline: Baseline | None = None
    supports: dict[Role | int, Support] = field(default_factory=dict)
    """Of each source but the target, and of each of the registry's rows of takers."""
    rows: Chain = field(init=False)
    columns: Chain = field(init=False)

    @classmethod
    def fitted(cls, sampling: Sampling, samples: Mapping[Role, Folded], fit: Fit) -> Self:
        self, records = cls(sampling), _Records(sampling, samples)
        self.present, arm = np.unique(records.row, return_inverse=True)
        tasks, weights = self._of_sources(samples) | self._of_rows(records), records.weights
        self._find_supports(samples, records)
        if records.is_dropped.any():
            given = slice(None), ~records.is_dropped
            tasks["kept"] = records.task(*given, "chance", arm, len(self.present))
        if records.is_censored.any():  # those who stay in view must stand for those who do not
            weights = weights / np.maximum(self._followed(records, arm, fit), _LEAST_FOLLOWED)
        self.models |= fit(tasks | self._of_outcomes(records, arm, weights))
        return self

    def _of_sources(self, samples: Mapping[Role, Folded]) -> dict[str, Task]:
        target, tasks = samples[self.sampling.target], {}
        for role, sample in samples.items():
            if role == "population":
                continue
            weights, theirs = frequencies(sample.rows.cells), frequencies(target.rows.cells)
            self.odds[role] = weights.sum() / theirs.sum()
            if sample is not target:
                tasks[f"source[{role}]"] = Task(
                    Features.joined([sample.rows.features, target.rows.features]),
                    np.repeat([1.0, 0.0], [len(weights), len(theirs)]),
                    np.append(weights, theirs),
                    np.append(sample.fold, target.fold),
                    "chance",
                )
            if not (has_row := is_placed(self.sampling, sample.rows.cells)).all():
                features, chance = sample.rows.features, has_row.astype(np.float64)
                tasks[f"placed[{role}]"] = Task(features, chance, weights, sample.fold, "chance")
        return tasks

    def _find_supports(self, samples: Mapping[Role, Folded], records: "_Records") -> None:
        layout, target = self.sampling.layout, samples[self.sampling.target].rows
        given = target.features, frequencies(target.cells)
        for role in self.odds.keys() - {self.sampling.target}:
            rows = samples[role].rows
            self.supports[role] = Support.of(rows.features, frequencies(rows.cells).sum(), *given)
        for row in np.intersect1d(np.arange(layout.shape[0])[layout.takers], self.present):
            is_in = records.row == row
            size = records.weights[is_in].sum()
            self.supports[int(row)] = Support.of(records.features.take(is_in), size, *given)

    def _of_rows(self, records: "_Records") -> dict[str, Task]:
        layout = self.sampling.layout
        is_joint, shape = records.row >= layout.m, (layout.samples - layout.m, layout.m + 1)
        sample, taken = np.divmod(records.row - layout.m, layout.m + 1)
        self.rows = Chain.of("row", sample[is_joint], taken[is_joint], shape)
        return records.chain(self.rows, is_joint, taken, sample, records.weights)

    def _followed(self, records: "_Records", arm: Ints, fit: Fit) -> Floats:
        """Each record's chance of being followed as long as it was. The baseline and the rates
        rest on one another, so they are found in turn."""
        time, row, rate = records.cells.time, records.row, np.ones(len(arm))
        assert time is not None
        weights, rows = records.weights * ~np.isnan(time), self.sampling.layout.shape[0]
        for turn in range(3):
            self.baseline = Baseline.of(row, time, records.is_censored, weights, rows, rate)
            if turn < 2:
                exposure = self.baseline.exposure(row, time, records.is_censored)
                given = exposure > 0, records.is_censored
                task = records.task(*given, "rate", arm, len(self.present), exposure=exposure)
                self.models |= fit({"hazard": task})
                rate = self.models["hazard"].predict(records.features, records.fold)
                rate = rate[arm, np.arange(len(arm))]
        assert self.baseline
        return self.baseline.followed(row, time, rate)

    def _of_outcomes(self, records: "_Records", arm: Ints, weights: Floats) -> dict[str, Task]:
        is_seen, shape = (
            ~records.is_censored & ~records.is_dropped,
            (len(self.present), self.sampling.layout.n + 1),
        )
        self.columns = Chain.of("column", arm[is_seen], records.column[is_seen], shape)
        tasks = records.chain(self.columns, is_seen, records.column, arm, weights)
        if self.sampling.span and (is_known := records.column == 0).any():
            tasks["mean"] = records.task(is_known, records.u, "mean", arm, shape[0], weights)
        return tasks

    def predict(self, features: Features, fold: Ints) -> Predicted:
        layout, units = self.sampling.layout, len(features)

        def model(name: str) -> Floats:
            return (
                self.models[name].predict(features, fold)
                if name in self.models
                else np.ones((1, units))
            )

        presence, usable = {}, {}
        for role, odds in self.odds.items():
            presence[role] = np.ones(units)
            if role != self.sampling.target:
                chance = model(f"source[{role}]")[0].clip(0, 1 - 1e-6)
                presence[role] = chance / (1 - chance) / odds * self.supports[role].covers(features)
            usable[role] = presence[role] * model(f"placed[{role}]")[0]
        rows, columns = np.empty((layout.shape[0], units)), np.empty((*layout.shape, units))
        rows[layout.arms] = 1
        self.rows.fill(list(layout.joint(rows)), model)
        gaps = {
            r: each for r, each in self.supports.items() if isinstance(r, int) and each.has_gaps
        }
        for row, support in gaps.items():
            rows[row] *= np.maximum(support.covers(features), 1e-9)
        if gaps:
            rows[layout.registry] /= rows[layout.registry].sum(axis=0)
        self.columns.fill([columns[row] for row in self.present], model)
        if "mean" in self.models:
            for row, mean in zip(self.present, model("mean").clip(0, 1), strict=True):
                columns[row, 1] = columns[row, 0] * mean
                columns[row, 0] -= columns[row, 1]
        for row in set(range(len(columns))).difference(self.present.tolist()):
            columns[row, :BLANK], columns[row, BLANK] = 0, 1
        ones = np.ones(rows.shape)
        kept, hazard = (ones.copy() if name in self.models else ones for name in ("kept", "hazard"))
        for name, values in (("kept", kept), ("hazard", hazard)):
            if name in self.models:
                values[self.present] = model(name)
        return Predicted(presence, usable, rows, columns, kept, hazard)


class _Records:
    """The entries of every source with outcomes, as the models learn from them."""

    def __init__(self, sampling: Sampling, samples: Mapping[Role, Folded]) -> None:
        both = [
            (each, place(sampling, role, each.rows))
            for role, each in samples.items()
            if role != "population"
        ]
        is_real = ~np.concatenate([entries.cells.is_absent for _, entries in both])

        def join(of: Callable[[Folded, Placed], np.ndarray]) -> np.ndarray:
            return np.concatenate([of(*pair) for pair in both])[is_real]

        self.cells = Cells.joined([entries.cells for _, entries in both]).take(is_real)
        self.features = Features.joined(
            [each.rows.features.take(at.unit) for each, at in both]
        ).take(is_real)
        self.fold = join(lambda each, entries: each.fold[entries.unit])
        self.weights = join(lambda each, entries: frequencies(each.rows.cells)[entries.unit])
        self.row, self.column, self.u, self.is_censored, self.is_dropped = (
            np.concatenate([getattr(entries, name) for _, entries in both])[is_real]
            for name in ("row", "column", "u", "is_censored", "is_dropped")
        )

    def task(
        self,
        which: Flags | slice,
        target: Floats | Flags,
        kind: Kind,
        arm: Ints,
        arms: int,
        weights: Floats | None = None,
        exposure: Floats | None = None,
    ) -> Task:
        weights = self.weights if weights is None else weights
        given = target[which].astype(np.float64), weights[which], self.fold[which], kind, arm[which]
        exposure = None if exposure is None else exposure[which]
        task = Task(self.features.take(which), *given, arms, exposure)
        return task.discounted(self.cells.take(which))

    def chain(
        self, chain: Chain, which: Flags, chosen: Ints, arm: Ints, weights: Floats
    ) -> dict[str, Task]:
        return {
            f"{chain.name}[{each}]": self.task(
                which & (chosen <= each), chosen == each, "chance", arm, len(chain.occurs), weights
            )
            for each in chain.classes[:-1]
        }


def held_out_fit(task: Task, fitted: Fitted) -> tuple[float, float]:
    """A model's mean loss on records that it did not see, and that of a constant for each arm."""
    arm = np.zeros(len(task.fold), dtype=np.int64) if task.arm is None else task.arm
    exposure = np.ones(len(arm)) if task.exposure is None else task.exposure
    ours = fitted.predict(task.features, task.fold)[arm, np.arange(len(arm))]
    totals = (sums(arm, task.weights * each, task.arms) for each in (task.target, exposure))

    def loss(mean: Floats) -> float:
        y, p = (
            task.target,
            (mean * exposure).clip(1e-12, None if task.kind == "rate" else 1 - 1e-12),
        )
        if task.kind == "mean":
            return float(np.average((y - mean) ** 2, weights=task.weights))
        rest = p if task.kind == "rate" else -(1 - y) * np.log1p(-p)
        return float(np.average(rest - y * np.log(p), weights=task.weights))

    return loss(ours), loss(quotient(*totals)[arm])
