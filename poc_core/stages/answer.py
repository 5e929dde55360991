"""Put every question to a block of strata."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from poc_core.bounds.planner import BoundedQuery
from poc_core.bounds.query import Setting
from poc_core.bounds.quotients import BoundedQuotient
from poc_core.counts.bands import in_bands
from poc_core.counts.cells import Counts
from poc_core.inference.answer import Answer, answer, refuted, sums_only
from poc_core.inference.evidence import Evidence, Findings
from poc_core.inference.queries import AskedQuery
from poc_core.inference.quotients import stratum_rows
from poc_core.inference.rollup import StratumWeights, Sums, summed
from poc_core.model import Estimate, Flags, Ints, Status, Statuses
from poc_core.results.store import Part, Store
from poc_core.schemas.columns import QUERY
from poc_core.stages.banding import Banding
from poc_core.stages.blocks import Block, parts_of
from poc_core.stages.check import evidence_of
from poc_core.stages.frames import answer_frame, coded, coded_labels
from poc_core.stages.selecting import appraisal
from poc_core.stages.selecting.appraisal import Appraisal
from poc_core.study.design import Design
from poc_core.study.queries.compiled import BandedQuery, Compiled
from poc_core.study.queries.merged import Merged


@dataclass(frozen=True)
class Job:
    block: Block
    groups: list[Ints]
    """For each grouping, the group of each stratum."""
    findings: list[Findings] | None = None
    """For each of the block's parts, if it has been checked."""
    refutes_graph: Flags | None = None
    with_rows: bool = True
    """Whether the strata's own rows are published, besides their sums."""
    with_errors: bool = True
    """Whether the sums will get confidence limits."""
    answers: Mapping[str, Answer] | None = None
    """Of the queries and actions, if covariates gave them."""
    failed: Statuses | None = None
    """On bands or merged levels: the strata that the study's own tests left without numbers."""
    modelled: tuple[dict[str, pl.DataFrame], dict[str, Answer]] | None = None
    """The tables and the answers of the plans and effects, if models gave them."""


@dataclass(frozen=True)
class Answered:
    parts: dict[str, Part]
    groups: list[Ints]
    """For each grouping, the groups that the block has strata in."""
    sums: dict[str, list[Sums]]
    """For each question and grouping, over those groups."""
    actions: list[Appraisal]


def answer_block(design: Design, store: Store, job: Job) -> Answered:
    block, units = (
        job.block,
        StratumWeights.of(job.block.counts.sources[design.study.target], len(job.block.counts)),
    )
    groupings = [np.unique(groups, return_inverse=True) for groups in job.groups]
    frames: dict[str, pl.DataFrame] = {}
    sums: dict[str, list[Sums]] = {}
    actions: list[Appraisal] = []

    def add(name: str, found: Answer) -> Estimate:
        sums[name] = [summed(found, units, group, len(present)) for present, group in groupings]
        return found.estimate

    if design.queries or design.actions:
        # A group of one stratum takes that stratum's row.
        may_be_alone = any(1 in np.bincount(group) for _, group in groupings)
        row_limits = job.with_rows or may_be_alone
        asker = (
            _Given(design, job.answers, block)
            if job.answers
            else Asker(design, job, row_limits=row_limits)
        )
        estimates = [add(query.name, asker.ask(query)) for query in design.queries]
        if estimates and job.with_rows:
            names = [query.name for query in design.queries]
            labels = coded_labels(block.labels)
            frames["bounds"] = answer_frame(labels, QUERY.name, names, estimates, coded)
        for action in design.actions:
            add(action.name, found := asker.ask(action))
            actions.append(asker.appraise(action, found))
    if design.plans and design.plans.questions:
        from poc_core.stages.plans.counted import answer_plans

        asked = design.plans, design.study, block.counts, block.labels, job.refutes_graph
        tables, answers = job.modelled or answer_plans(*asked)
        frames |= tables
        for name, found in (answers | _augmented(design, block)).items():
            add(name, found)
    parts = {table: store.put(table, block.number, frame) for table, frame in frames.items()}
    return Answered(parts, [present for present, _ in groupings], sums, actions)


def _augmented(design: Design, block: Block) -> dict[str, Answer]:
    """Plans that are queries on the trial are summed as queries are, which leaves no holes."""
    if not (
        design.plans and design.plans.as_queries and design.assumed and design.study.chances_known
    ):
        return {}
    counts = replace(block.counts, sources={"trial": block.counts.sources["trial"]})
    samples = replace(block, counts=counts).samples(design.study)
    evidence = evidence_of(design, samples, design.assumed.nothing)
    return {
        name: answer(
            AskedQuery(BoundedQuery(name, query, evidence.setting), evidence), design.alpha
        )
        for name, query in design.plans.as_queries.items()
    }


@dataclass(frozen=True)
class _Given:
    design: Design
    answers: Mapping[str, Answer]
    block: Block

    def ask(self, query: Compiled) -> Answer:
        return self.answers[query.name]

    def appraise(self, action: BoundedQuery, found: Answer) -> Appraisal:
        return appraisal.from_scores(self.design, action, found, self.block)


def _setting(evidence: Evidence, tolerance: float | None) -> Setting:
    return evidence.setting if tolerance is None else replace(evidence.setting, tolerance=tolerance)


class Asker:
    """What the queries of one block share."""

    def __init__(self, design: Design, job: Job, *, row_limits: bool) -> None:
        assert design.assumed
        self.design, self.job, self.row_limits = design, job, row_limits
        has_quotient = any(not isinstance(each, BoundedQuery) for each in design.queries)
        self._has_rows = job.with_rows or row_limits or has_quotient
        self._derived: dict[Hashable, Asker] = {}
        self.parts: list[tuple[Flags, Evidence]] = []
        samples, is_refuted = job.block.samples(design.study), np.zeros(len(job.block.counts), bool)
        for at, (is_part, assumed) in enumerate(parts_of(design, job.block.labels)):
            if job.findings:
                evidence = Evidence(samples.take(is_part), assumed.setting, job.findings[at])
            else:
                evidence = evidence_of(design, samples.take(is_part), assumed)
            if job.failed is not None:
                np.maximum(
                    evidence.findings.status, job.failed[is_part], out=evidence.findings.status
                )
            if not job.with_errors:
                evidence = replace(evidence, with_errors=False)
            self.parts.append((is_part, evidence))
            is_refuted[is_part] = evidence.findings.status == Status.refuted
        self.relaxed: list[tuple[Flags, Evidence]] = []
        """Strata that refute an assumption count in sums with their bounds under none."""
        if is_refuted.any():
            evidence = evidence_of(design, samples.take(is_refuted), design.assumed.nothing)
            self.relaxed = [(is_refuted, evidence)]

    def ask(self, query: Compiled, tolerance: float | None = None) -> Answer:
        """With a `tolerance` in place of the study's, the strata still keep their statuses."""
        if isinstance(query, BandedQuery):
            banding = Banding.of(self.design, query, self.job.block.counts)
            return self.on(banding).ask(banding.query, tolerance)
        if merged := self.design.merged.get(query.name):
            return self._on_merged(merged).ask(merged.query, tolerance)
        if isinstance(query, BoundedQuotient):
            rays, has_limits = (
                [self.ask(ray, tolerance) for ray in query.rays],
                bool(self.design.alpha),
            )
            estimates = [ray.estimate for ray in rays]
            tables = [(flags, each.tables, _setting(each, tolerance)) for flags, each in self.parts]
            rows = stratum_rows(query, estimates, tables, has_limits=has_limits)
            return Answer.of_quotient(query.fan, rows, rays)
        parts = [(flags, self._answer(query, each, tolerance)) for flags, each in self.parts]
        for flags, evidence in self.relaxed:
            found = self._answer(query, evidence, tolerance)
            parts.append((flags, replace(found, estimate=refuted(found.estimate))))
        return Answer.joined(parts)

    def on(self, banding: Banding) -> "Asker":
        recode = partial(in_bands, name=self.design.study.outcome.column, cuts=banding.cuts)
        return self._recoded(banding.cuts, banding.design(self.design), recode)

    def _on_merged(self, merged: Merged) -> "Asker":
        design = replace(self.design, assumed=merged.assumed, queries=[], may_merge=False)
        recode = partial(merged.merging.applied, pair=design.study.pair)
        return self._recoded((merged.merging, repr(merged.assumed.setting)), design, recode)

    def _recoded(
        self, key: Hashable, design: Design, recode: Callable[[Counts], Counts]
    ) -> "Asker":
        """On other levels, which are tested and repaired anew. A stratum that failed here fails."""
        if key not in self._derived:
            self._derived = {}  # only the last is kept, since its tables can be large
            block, status = self.job.block, np.zeros(len(self.job.block.counts), np.uint8)
            for flags, evidence in self.parts:
                status[flags] = evidence.findings.status
            block = replace(block, counts=recode(block.counts))
            failed = status * (status >= Status.refuted)
            job = Job(block, [], with_errors=self.job.with_errors, failed=failed)
            self._derived[key] = Asker(design, job, row_limits=self.row_limits)
        return self._derived[key]

    def _answer(self, query: BoundedQuery, evidence: Evidence, tolerance: float | None) -> Answer:
        alpha = self.design.alpha
        # On exact tables, only a ratio's roll-up reads the forms.
        with_forms = bool(self.row_limits if alpha else query.query.condition)
        query = query.under(_setting(evidence, tolerance))
        asked = AskedQuery(query, evidence, with_forms, has_limits=bool(alpha))
        if not (self._has_rows or query.query.condition):
            return sums_only(asked, alpha)
        return answer(asked, alpha, row_limits=self.row_limits)

    def appraise(self, action: BoundedQuery, found: Answer) -> Appraisal:
        return appraisal.from_counts(self.design, action, found, self.parts)
