"""From counts to tables: the order of the stages in between."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from poc_core import __version__
from poc_core.counts.allocation import Allocation
from poc_core.errors import InputError
from poc_core.inference.evidence import Findings
from poc_core.inference.examination import Pooled
from poc_core.model import Flags, Role
from poc_core.records import Tally, count_records
from poc_core.results.folder import scratch_folder
from poc_core.results.gathering import gathering_of
from poc_core.results.manifest import (
    FORMAT_VERSION,
    Manifest,
    Overlap,
    Quality,
    SelectionSummary,
    Tipping,
)
from poc_core.results.run import FinishedRun
from poc_core.results.store import Part, Store
from poc_core.runner import Runner, Timed
from poc_core.schemas.tables import TABLES, published_id, published_names
from poc_core.stages.answer import Job, answer_block
from poc_core.stages.blocks import blocks_of, prepared, units_of, waves_of
from poc_core.stages.check import check_block
from poc_core.stages.comparisons import comparisons
from poc_core.stages.covariates import FILE, Covariates
from poc_core.stages.fitting import Models
from poc_core.stages.quality import assess, blank_confounders
from poc_core.stages.rollups import Totals, groupings
from poc_core.stages.selecting.appraisal import Appraisal
from poc_core.stages.tipping import tipping_tolerances
from poc_core.study.design import Design
from poc_core.study.queries.compiled import kinds_of
from poc_core.study.selection import Campaign

if TYPE_CHECKING:
    from poc_core.stages.adjusted import Adjusted
    from poc_core.stages.plans.modelled.answers import Answers
    from poc_core.stages.selecting.rule import Rule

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
    tally = tally or count_records(
        design.study,
        design.columns,
        spare=design.spare,
        means_only=design.means_only,
        runner=timed,
        frames=frames,
    )
    analysis = Analysis(design, tally, timed, models=models or Models(), covariates=covariates)
    analysis.answer()
    tables = {
        table: pl.concat([part for part in parts if isinstance(part, pl.DataFrame)])
        for table, parts in analysis.parts.items()
    }
    manifest = analysis.manifest("", started, str)
    return FinishedRun(manifest, frames=tables, covariates=analysis.covariates, rule=analysis.rule)


def refuse_what_cannot_finish(design: Design, tally: Tally) -> None:
    if not design.means_only and any("binned" in s for s in tally.sources.values()):
        raise InputError(
            "This run kept only the means and variances of the outcome, so it cannot answer a "
            "query about its order. Add the query to the study, and run it again."
        )
    most = MOST_ADJUSTED_ROWS if design.study.is_modelled else MOST_ROWS
    if (rows := len(tally.labels) * (asked := len(design.names) or 1)) > most:
        raise InputError(
            f"{len(tally.labels):,} strata and {asked:,} questions make "
            f"{rows:,} rows, and the limit is {most:,}. Ask fewer, or use coarser strata."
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
    models: Models = field(default_factory=Models)
    covariates: Covariates | None = None
    is_prepared: bool = False
    """Whether the graph has already been put to the tally."""

    parts: dict[str, list[Part]] = field(default_factory=dict, init=False)
    quality: Quality = field(init=False)
    conflict: str | None = field(init=False)
    selection: SelectionSummary | None = field(default=None, init=False)
    rule: "Rule | None" = field(default=None, init=False)
    overlap: list[Overlap] = field(default_factory=list, init=False)
    tipping: dict[str, Tipping] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        study = self.design.study
        if self.design.plans and self.design.plans.questions and not self.is_prepared:
            from poc_core.stages.plans.preparation import with_graph  # networkx is slow to import

            self.tally = self.runner.call("nodes", partial(with_graph, self.design, self.tally))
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
        refuse_what_cannot_finish(design, self.tally)
        totals = Totals(groupings(design, self.labels))
        blocks = blocks_of(design, self.counts, self.labels, self.units)

        covariates = self.covariates if design.study.covariates else None
        adjusted, given = (
            None,
            Findings.nothing(len(self.labels)) if design.study.covariates else None,
        )
        fits: list[pl.DataFrame] = []
        if covariates and design.assumed:
            from poc_core.stages.adjusted import Adjusted
            from poc_core.stages.diagnostics import diagnose
            from poc_core.stages.screening import screen

            self.notes += screen(design, self.labels, covariates, runner)
            adjusted = Adjusted(design, self.counts, self.labels, covariates, runner)
            given = adjusted.findings
            fits.append(adjusted.fits())
            balance, self.overlap, notes = runner.call("diagnose", partial(diagnose, adjusted))
            self._keep({"balance": store.put("balance", 0, balance)})
            self.notes += notes
        modelled = self._modelled(fits)
        if fits:
            self._keep({"models": store.put("models", 0, pl.concat(fits))})
        check = partial(
            check_block, design, store, float(self.units.sum()), len(self.labels), given
        )
        checked, pooled = [], adjusted.pooled if adjusted else Pooled(None, None, [])
        for each in runner.map("check", check, blocks):
            self._keep(each.parts)
            pooled = sum(each.pooled, pooled)  # at once, since it has a number for every cell
            checked.append(replace(each, pooled=[]))
        self.quality, self.conflict = assess(design, checked, pooled, self.counts, self.units)
        if not (design.names or design.actions):
            return

        refutes_graph = np.zeros(len(self.labels), dtype=np.bool_)
        if design.plans and design.plans.testable:
            from poc_core.stages.plans.refutation import refutations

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
                modelled=modelled,
            )
            for block, each in zip(blocks, checked, strict=True)
        ]
        appraisals = []
        for answered in runner.map("answer", partial(answer_block, design, store), jobs):
            self._keep(answered.parts)
            totals.add(answered.groups, answered.sums)
            appraisals.append(answered.actions)
        if design.names:
            rollups = runner.call("roll up", partial(totals.table, design))
            self._keep({"rollups": store.put("rollups", 0, rollups)})
            if design.study.registry and design.summed:
                asked = design, self.counts, self.labels, self.units, adjusted, rollups
                self.tipping = runner.call("tip", partial(tipping_tolerances, *asked))
        self._keep(comparisons(design, store, runner, self.counts, self.labels, covariates))
        if design.campaign:
            is_unseen = np.concatenate([each.is_unseen for each in checked])
            self._select(design.campaign, jobs, Appraisal.stacked(appraisals), is_unseen, adjusted)

    def _modelled(self, fits: list[pl.DataFrame]) -> "Answers | None":
        """The plans and effects, if they take models. Those are then added to `fits`."""
        plans, study = self.design.plans, self.design.study
        if not (plans and plans.questions and study.is_modelled and self.covariates):
            return None
        from poc_core.stages.plans.modelled.answers import Modelled

        found = Modelled(self.design, self.counts, self.labels, self.covariates, self.runner)
        answers = found.answers()
        fits.append(found.fits.table())
        self.notes += found.notes
        if counted := self.tally.independences:
            from poc_core.stages.plans.modelled.independences import ResidualTests

            records = found.nodes, found.units, self.covariates.models, self.runner
            tested, notes = ResidualTests(plans.graph, *records).completed(counted)
            self.tally = replace(self.tally, independences=tested)
            self.notes += notes
        return answers

    def _select(
        self,
        campaign: Campaign,
        jobs: list[Job],
        gains: Appraisal,
        is_unseen: Flags,
        adjusted: "Adjusted | None",
    ) -> None:
        from poc_core.stages.selecting.case import Case, by_record
        from poc_core.stages.selecting.select import select

        design, runner, units = self.design, self.runner, self.units.round().astype(np.int64)
        if self.covariates and not adjusted:
            adjusted, gains = by_record(
                design, runner, self.counts, self.labels, self.covariates, gains
            )
        scratch = scratch_folder(self.lake.parent) if self.lake else None
        strata = jobs, self.labels, units, is_unseen, gains
        records = self.tally.population, self.covariates, adjusted
        case = Case(design, campaign, runner, self.store, scratch, *strata, *records)
        self.selection, self.rule = select(case)
        self.parts |= case.parts
        self.notes += case.notes

    def _keep(self, parts: Mapping[str, Part]) -> None:
        for table, part in parts.items():
            self.parts.setdefault(table, []).append(part)

    def manifest(self, run_id: str, started: str, address: Callable[[Path], str]) -> Manifest:
        study, plans = self.design.study, self.design.plans
        return Manifest(
            format_version=FORMAT_VERSION,
            run_id=run_id,
            version=__version__,
            study_id=None,
            status="conflict" if self.conflict else "ok",
            conflict=self.conflict,
            held=None,
            accepted_at=None,
            may_be_latest=True,
            due_at=started,
            started_at=started,
            finished_at=now(),
            study=study.model_dump(mode="json", by_alias=True),
            parameter_types={
                k: type(v).__name__ for k, v in study.params.items() if isinstance(v, date)
            },
            assumptions=study.assume,
            design=gathering_of(study, self.tally.counts.sources),
            strata=list(self.store.strata),
            unit_id=self.store.unit_id,
            inputs=self.tally.inputs,
            sources=self.tally.sources,
            quality=self.quality,
            overlap=self.overlap,
            selection=self.selection,
            identification=plans.identification if plans else {},
            takers=self.design.takers,
            changes=None,
            independences=self.tally.independences,
            kinds=kinds_of(self.design.queries, study.outcome),
            tipping=self.tipping,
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
