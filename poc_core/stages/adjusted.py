"""Answer the queries given the covariates: fit on a sample, test on it, and score every record."""

from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import add

import numpy as np
import polars as pl

from poc_core.bounds.planner import BoundedQuery
from poc_core.bounds.quotients import BoundedQuotient
from poc_core.counts.bands import Cuts, in_bands
from poc_core.counts.cells import UNITS, Counts
from poc_core.counts.placement import layout_of
from poc_core.inference import adjusted
from poc_core.inference.adjusted import AdjustedQuery, Adjustment, Batch
from poc_core.inference.answer import Answer, Scale, answer, estimate, seen_share
from poc_core.inference.evidence import Findings
from poc_core.inference.examination import Pooled
from poc_core.inference.instrument import Violation
from poc_core.inference.ledger import Ledger
from poc_core.inference.quotients import combined
from poc_core.inference.weighting import Census, Weighting
from poc_core.lazy import lazy
from poc_core.model import Estimate, Role, Status, Statuses
from poc_core.models.learner import Fitted, Task
from poc_core.models.nuisance import Nuisance
from poc_core.models.placed import Sampling
from poc_core.models.rows import Folded
from poc_core.records import RowPart
from poc_core.records.rows.row_parts import ALL_KEYS
from poc_core.runner import Runner, Threads
from poc_core.schemas.columns import FIT
from poc_core.stages.banding import Banding
from poc_core.stages.blocks import parts_of
from poc_core.stages.covariates import Covariates
from poc_core.stages.fitting import Model
from poc_core.study.design import Design
from poc_core.study.queries.compiled import BandedQuery, Compiled, assembled, plain_parts
from poc_core.tuning import TEST_LEVEL

_SKETCHED_ROWS = 4000
_LARGEST_KEPT = 31 << 20

Work = Callable[[Batch, Ledger, float], Ledger]
"""Adds a batch's scores, with each record standing for that many."""


@dataclass
class Adjusted:
    """One design's models, and what they find."""

    design: Design
    counts: Counts
    labels: pl.DataFrame
    covariates: Covariates
    runner: Runner
    cuts: Cuts | None = None
    """If the counts are those of a numeric outcome's bands."""
    failed: Statuses | None = None
    """Then the statuses that its own tests gave."""

    models: dict[str, Model] = field(default_factory=dict, init=False)
    findings: Findings = field(init=False)
    pooled: Pooled = field(init=False)

    def __post_init__(self) -> None:
        study, counts = self.design.study, self.counts
        given = study.axes, study.missing == "drop", study.outcome.range, study.target
        sampling = Sampling(
            layout_of(counts, study.axes), *given, self.covariates.allocation, self.cuts
        )
        drawn = {
            role: self.covariates.sample(role, study.axes[::2][-1], self.runner)
            for role in study.sources
        }
        samples = {role: sample for role, (sample, _) in drawn.items()}
        self.thresholds = {role: threshold for role, (_, threshold) in drawn.items()}
        census = {role: Census.of(sampling, counts, role, each) for role, each in samples.items()}
        weighting = Weighting(
            Nuisance.fitted(sampling, samples, self._fit), census, study.chances_known
        )
        pieces = [
            pair for role, each in samples.items() for pair in adjusted.pieces(sampling, role, each)
        ]
        self.sample: list[Batch] = list(
            Threads().map("", lambda pair: Batch.of(weighting, *pair), pieces)
        )
        extremes = np.empty(0)
        if study.outcome.range and counts.extremes is not None:
            extremes = (
                np.array([counts.extremes.min(), counts.extremes.max()]) - study.outcome.range[0]
            )
            extremes /= np.ptp(study.outcome.range)
        ones = np.ones((sampling.layout.samples, len(counts)))
        parts = parts_of(self.design, self.labels)
        self.adjustment = Adjustment(weighting, parts, extremes, ones).calibrated(self.sample)
        self.runner.call("test", self._test)

    def _fit(self, tasks: Mapping[str, Task]) -> dict[str, Fitted]:
        self.models |= self.covariates.models.fit(self.runner, tasks)
        return {name: self.models[name].fitted for name in tasks}

    def _over_sample(self, work: Callable[[Batch, Ledger], Ledger]) -> Ledger:
        return reduce(add, Threads().map("", lambda batch: work(batch, Ledger()), self.sample))

    def _test(self) -> None:
        """The counts' own tests would take another mix of covariates for a conflict."""
        assumed, strata = self.design.assumed, len(self.counts)
        assert assumed
        self.findings = found = Findings.nothing(strata)
        first = assumed.setting.checks
        codes, faults = [0, *range(first, first + 1 + len(assumed.linked))], {}
        if (
            assumed.linked
            or assumed.instrument
            or (self.design.study.trial and self.design.study.registry)
        ):
            faults = adjusted.faults_of(self._over_sample(self.adjustment.test), codes, strata)
        for code, violations in reversed(faults.items()):
            p = np.min([Violation(each, len(violations)).p_values for each in violations], axis=0)
            found.status[p < TEST_LEVEL] = Status.refuted if code else Status.conflict
            found.fault[p < TEST_LEVEL] = code
            found.p_conflict[:] = found.p_conflict if code else p
        if self.failed is not None:
            np.maximum(found.status, self.failed, out=found.status)
        stands = (found.status == Status.ok).astype(np.float64)
        summed = {
            code: min(
                (Violation((each * stands).total(), len(violations)) for each in violations),
                key=Violation.test,
            )
            for code, violations in faults.items()
        }
        conflict, confounding = (summed.pop(code, None) for code in (0, first))
        self.pooled = Pooled(conflict, confounding, [each.moments for each in summed.values()])
        if (is_refuted := found.status == Status.refuted).any():
            parts = [(flags & ~is_refuted, each) for flags, each in self.adjustment.parts]
            parts.append((is_refuted, assumed.nothing))
            self.adjustment = replace(self.adjustment, parts=parts).calibrated(self.sample)

    def fits(self) -> pl.DataFrame:
        """The table `models`."""
        losses = {"chance": "log", "mean": "squared", "rate": "Poisson"}
        scale = np.ptp(self.design.study.outcome.range or (0, 1)) ** 2
        rows = [
            (
                self._described(name),
                round(model.records),
                losses[model.kind],
                *(loss * (scale if model.kind == "mean" else 1) for loss in model.losses),
            )
            for name, model in self.models.items()
        ]
        return pl.DataFrame(rows, {column.name: column.dtype for column in FIT}, orient="row")

    def _described(self, name: str) -> str:
        study, (kind, _, part) = self.design.study, name.removesuffix("]").partition("[")
        if kind in ("row", "column"):
            variable = study.variable(study.pair[kind == "column"])
            level = dict(enumerate(variable.labels)).get(int(part))
            return f"{variable.name} is blank" if level is None else f"{variable.name} = {level}"
        return {
            "source": f"in the {part}, and not the {study.target}",
            "placed": f"{study.pair[0]} is not blank in the {part}",
            "kept": f"{study.outcome.column} is not blank",
            "hazard": "censoring",
            "mean": study.outcome.column,
        }[kind]

    def summed(self, stage: str, work: Work, *, samples: Container[Role] = ()) -> Ledger:
        """Over every record. Of the sources in `samples`, the fitted rows stand for all."""
        weighting, records = self.adjustment.weighting, self.covariates.records.parts

        def of_sample(batch: Batch, ledger: Ledger) -> Ledger:
            share = weighting.census[batch.role].fitted if batch.role in samples else 1
            return work(batch, ledger, 1 / share if self.thresholds[batch.role] < ALL_KEYS else 1.0)

        ledger = self.runner.call(stage, partial(self._over_sample, of_sample))
        rest = [
            (role, threshold, part)
            for role, threshold in self.thresholds.items()
            if threshold < ALL_KEYS and role not in samples
            for part in records[role]
        ]
        if rest:
            grids = ledger.grids_for(1 / min(each.fitted for each in weighting.census.values()))
            ledger += reduce(
                add, self.runner.map(stage, partial(_score, weighting, work, grids), rest)
            )
        return ledger

    def scale(self, query: BoundedQuery) -> Scale:
        extremes = self.adjustment.extremes
        seen = seen_share(extremes[:, None]) if len(extremes) else None
        return Scale(query.range, query.allowed, query.query.condition is not None, seen)

    @property
    def status(self) -> Statuses:
        has_units = self.counts.units(self.design.study.target) > 0
        return np.maximum(self.findings.status, ~has_units * np.uint8(Status.undefined))

    def answers(self) -> dict[str, Answer]:
        wanted = [*self.design.queries, *self.design.actions]
        found, on_bands = self._answers(wanted), dict[Cuts, list[Banding]]()
        for query in (each for each in wanted if isinstance(each, BandedQuery)):
            banding = Banding.of(self.design, query, self.counts)
            on_bands.setdefault(banding.cuts, []).append(banding)
        for alike in on_bands.values():
            found |= self.on(alike[0])._answers([each.query for each in alike])
        return found

    def sketched(self, query: Compiled, tolerance: float) -> Estimate:
        """The whole population's bounds at another tolerance, from a few of the records."""
        adjustment, parts, ledger = (
            self.adjustment.tolerating(tolerance),
            plain_parts([query]),
            Ledger(),
        )
        for batch, scale in self._sketch:
            adjustment.score(parts, batch, ledger, scale, lambda rows: (0 * rows.cells.stratum, 1))
        status = np.zeros(1, np.uint8)
        found = {
            part.name: estimate(AdjustedQuery.of(ledger, at, self.scale(part), status), None)
            for at, part in enumerate(parts)
        }
        return assembled([query], found)[query.name]

    @lazy
    def _sketch(self) -> list[tuple[Batch, float]]:
        """Each with the records that one of its own stands for."""
        sketch = []
        for role, census in self.adjustment.weighting.census.items():
            batches = [batch for batch in self.sample if batch.role == role]
            step = -(-sum(len(batch.records.rows) for batch in batches) // _SKETCHED_ROWS)
            kept = [it.take(np.arange(len(it.records.rows)) % step == 0) for it in batches]
            units = sum(it.records.rows.cells.sums(UNITS).sum() for it in kept)
            sketch += [(batch, census.units / units) for batch in kept]
        return sketch

    def on(self, banding: Banding) -> "Adjusted":
        """With models of the bands of a numeric outcome."""
        counts = in_bands(self.counts, self.design.study.outcome.column, banding.cuts)
        given = self.labels, self.covariates, self.runner, banding.cuts, self.findings.status
        return Adjusted(banding.design(self.design), counts, *given)

    def _answers(self, wanted: Sequence[Compiled]) -> dict[str, Answer]:
        if not (queries := plain_parts(wanted)):
            return {}
        ledger, status = self.summed("score", partial(self.adjustment.score, queries)), self.status
        found = {
            q.name: answer(AdjustedQuery.of(ledger, at, self.scale(q), status), self.design.alpha)
            for at, q in enumerate(queries)
        }
        for each in (each for each in wanted if isinstance(each, BoundedQuotient)):
            rays = [found.pop(ray.name) for ray in each.rays]
            rows = combined(each.fan, [ray.estimate for ray in rays])
            found[each.name] = Answer.of_quotient(each.fan, rows, rays)
        return found


def _score(
    weighting: Weighting,
    work: Work,
    grids: Mapping[Hashable, float],
    job: tuple[Role, int, RowPart],
) -> Ledger:
    """The scores of a part's records that were not in the sample."""
    (role, threshold, part), ledger = job, Ledger(grids)
    # Once it has freed a block this large, glibc keeps each piece's memory for the next. Else it
    # hands that back to the system, and a third of the time goes to mapping it again.
    np.empty(_LARGEST_KEPT, np.uint8)
    for rows in part.batches():
        records = Folded.unseen(rows).by_fold(rows.key > np.uint64(threshold))
        for piece in adjusted.pieces(weighting.nuisance.sampling, role, records):
            work(Batch.of(weighting, *piece), ledger, 1.0)
    return ledger
