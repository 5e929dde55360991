"""From counts to tables: the order of the stages in between."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from poc_core import __version__
from poc_core.counts.allocation import Allocation
from poc_core.errors import InputError
from poc_core.inference.evidence import Findings
from poc_core.model import Role
from poc_core.records import Tally, count_records, unit_parts
from poc_core.results.gathering import gathering_of
from poc_core.results.manifest import FORMAT_VERSION, Manifest, Quality, SelectionSummary
from poc_core.results.run import FinishedRun
from poc_core.results.store import Part, Store
from poc_core.runner import Runner, Timed
from poc_core.schemas.tables import TABLES, published_id, published_names
from poc_core.stages.answer import Job, answer_block
from poc_core.stages.assignments import assign
from poc_core.stages.blocks import blocks_of, prepared, units_of, waves_of
from poc_core.stages.check import check_block
from poc_core.stages.comparisons import comparisons
from poc_core.stages.covariates import FILE, Covariates
from poc_core.stages.fitting import Models
from poc_core.stages.quality import assess, blank_confounders
from poc_core.stages.rollups import Totals, groupings
from poc_core.stages.selection import select
from poc_core.study.design import Design

MOST_ROWS, MOST_ADJUSTED_ROWS = 500_000_000, 200_000
"""Strata times questions, without covariates and with them."""

Frames = Mapping[Role, object]


def in_memory(
    design: Design,
    runner: Runner,
    frames: Frames,
    tally: Tally | None = None,
    models: Models | None = None,
    covariates: Covariates | None = None,
) -> FinishedRun:
    """The same tables, with nothing written. A `tally` spares the counting."""
    timed, started = Timed(runner), now()
    tally = tally or count_records(design.study, design.columns, runner=timed, frames=frames)
    analysis = Analysis(
        design, tally, timed, frames=frames, models=models or Models(), covariates=covariates
    )
    analysis.answer()
    tables = {
        table: pl.concat([part for part in parts if isinstance(part, pl.DataFrame)])
        for table, parts in analysis.parts.items()
    }
    return FinishedRun(
        analysis.manifest("", started, str), frames=tables, covariates=analysis.covariates
    )


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


@dataclass
class Analysis:
    """From counts to tables."""

    design: Design
    tally: Tally
    runner: Timed
    folder: Path | None = None
    lake: Path | None = None
    frames: Frames = field(default_factory=dict)
    models: Models = field(default_factory=Models)
    covariates: Covariates | None = None

    parts: dict[str, list[Part]] = field(default_factory=dict, init=False)
    quality: Quality = field(init=False)
    conflict: str | None = field(init=False)
    selection: SelectionSummary | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        study = self.design.study
        ids = study.population.id if study.selection and study.population else None
        names = published_names(study.strata)
        self.store = Store(self.folder, names, published_id(ids or (), names), bool(study.assigned))
        self.labels = self.tally.labels.rename(dict(zip(study.strata, names, strict=True)))
        self.counts = prepared(study, self.tally.counts, self.labels)
        self.notes = list(self.tally.notes)
        self.units = units_of(study, self.counts)
        if self.tally.records and not self.covariates:
            waves, sources = waves_of(study, self.labels), self.tally.counts.sources
            allocation = Allocation.of(sources["trial"], waves) if waves else None
            self.covariates = Covariates(self.tally.records, allocation, self.models)

    def answer(self) -> None:
        design, runner, store = self.design, self.runner, self.store
        self._refuse_what_cannot_finish()
        totals = Totals(groupings(design, self.labels))
        blocks = blocks_of(design, self.counts, self.labels, self.units)

        adjusted, given = (
            None,
            Findings.nothing(len(self.labels)) if design.study.covariates else None,
        )
        if self.covariates and design.assumed:
            from poc_core.stages.adjusted import Adjusted

            adjusted = Adjusted(design, self.counts, self.labels, self.covariates, runner)
            given = adjusted.findings
            self._keep({"models": store.put("models", 0, adjusted.fits())})
        check = partial(
            check_block, design, store, float(self.units.sum()), len(self.labels), given
        )
        checked = list(runner.map("check", check, blocks))
        for each in checked:
            self._keep(each.parts)
        pooled = (
            [adjusted.pooled] if adjusted else [part for each in checked for part in each.pooled]
        )
        self.quality, self.conflict = assess(design, checked, pooled, self.counts, self.units)
        if not design.names:
            return

        refutes_graph = np.zeros(len(self.labels), dtype=np.bool_)
        if design.plans and design.plans.testable:
            from poc_core.stages.graph_test import refutations

            refutes_graph, notes = refutations(design, runner, blocks, self.units)
            self.notes += notes
        self.notes += blank_confounders(design, self.labels, self.units)
        answers = adjusted.answers() if adjusted else None
        jobs = [
            Job(
                block,
                totals.groups(block.span),
                each.findings,
                refutes_graph[block.span],
                answers=answers,
            )
            for block, each in zip(blocks, checked, strict=True)
        ]
        appraisals = []
        for answered in runner.map("answer", partial(answer_block, design, store), jobs):
            self._keep(answered.parts)
            totals.add(answered.groups, answered.sums)
            appraisals.append(answered.actions)
        rollups = runner.call("roll up", lambda: store.put("rollups", 0, totals.table(design)))
        self._keep({"rollups": rollups})
        self._keep(comparisons(design, store, runner, self.counts, self.labels, self.covariates))
        if not design.actions:
            return

        names = [action.name for action in design.actions]
        is_unseen = np.concatenate([each.is_unseen for each in checked])
        everyone = [totals.sums[name][0] for name in names]
        units = self.units.round().astype(np.int64)
        choose = partial(select, design, store, self.labels, units, is_unseen)
        selected = runner.call("select", partial(choose, appraisals, everyone))
        self.parts["selection"], self.selection = selected.parts, selected.summary
        if store.unit_id:
            population = unit_parts(design.study, lake=self.lake, frames=self.frames)
            self.parts["assignments"] = assign(
                runner, store, population, self.labels, units, selected, names
            )

    def _keep(self, parts: Mapping[str, Part]) -> None:
        for table, part in parts.items():
            self.parts.setdefault(table, []).append(part)

    def _refuse_what_cannot_finish(self) -> None:
        most = MOST_ADJUSTED_ROWS if self.design.study.covariates else MOST_ROWS
        if (rows := len(self.labels) * len(self.design.names)) > most:
            raise InputError(
                f"{len(self.labels):,} strata and {len(self.design.names):,} questions make "
                f"{rows:,} rows, and the limit is {most:,}. Ask fewer, or use coarser strata."
            )
        if self.design.plans and self.design.plans.questions:
            from poc_core.stages.plans import check_labels

            check_labels(self.design.plans, self.design.study, self.tally.counts, self.labels)

    def manifest(self, run_id: str, started: str, address: Callable[[Path], str]) -> Manifest:
        study, plans = self.design.study, self.design.plans
        return Manifest(
            format_version=FORMAT_VERSION,
            run_id=run_id,
            version=__version__,
            status="conflict" if self.conflict else "ok",
            conflict=self.conflict,
            started_at=started,
            finished_at=now(),
            study=study.model_dump(mode="json", by_alias=True),
            assumptions=study.assume,
            design=gathering_of(study, self.tally.counts.sources),
            strata=list(self.store.strata),
            unit_id=self.store.unit_id,
            inputs=self.tally.inputs,
            sources=self.tally.sources,
            quality=self.quality,
            selection=self.selection,
            identification=plans.identification if plans else {},
            notes=self.notes,
            timings=self.runner.seconds,
            report=None,
            models=address(self.folder / FILE) if self.folder and self.covariates else None,
            tables={
                table: [address(part) for part in self.parts[table] if isinstance(part, Path)]
                for table in TABLES
                if table in self.parts
            },
        )
