"""Put every question to a block of strata."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from poc_core.bounds.question import Question
from poc_core.bounds.tables import Tables
from poc_core.inference import assumptions, crossfit
from poc_core.inference.crossfit import Rehearsal
from poc_core.inference.estimate import estimate
from poc_core.inference.evidence import Evidence, Findings
from poc_core.inference.rollup import Sums, summed
from poc_core.inference.terms import Answer
from poc_core.model import Estimate, Ints
from poc_core.results.store import Part, Store
from poc_core.schemas.columns import QUERY
from poc_core.stages.blocks import Block, halves_of, tables_of, used
from poc_core.stages.frames import answer_frame
from poc_core.study.design import Design


@dataclass(frozen=True)
class Job:
    block: Block
    findings: Findings
    groups: list[Ints]
    """For each grouping, the group of each stratum."""


@dataclass(frozen=True)
class Appraisal:
    """An action's gain in each stratum."""

    estimate: Estimate
    rehearsal: Rehearsal | None


@dataclass(frozen=True)
class Answered:
    parts: dict[str, Part]
    groups: list[Ints]
    """For each grouping, the groups that the block has strata in."""
    sums: dict[str, list[Sums]]
    """For each question and grouping, over those groups."""
    actions: list[Appraisal]


def answer_block(design: Design, store: Store, job: Job) -> Answered:
    block, units = job.block, job.block.units.astype(np.float64)
    groupings = [np.unique(groups, return_inverse=True) for groups in job.groups]
    frames: dict[str, pl.DataFrame] = {}
    sums: dict[str, list[Sums]] = {}
    actions: list[Appraisal] = []

    def add(name: str, answer: Answer) -> Estimate:
        sums[name] = [summed(answer, units, group, len(present)) for present, group in groupings]
        return answer.estimate

    if design.queries or design.actions:
        asker = _Asker(design, job)
        if estimates := [add(query.name, asker.ask(query)[0]) for query in design.queries]:
            names = [query.name for query in design.queries]
            frames["bounds"] = answer_frame(block.labels, QUERY.name, names, estimates)
        for action in design.actions:
            answer, rehearsal = asker.ask(action, rehearse=True)
            actions.append(Appraisal(add(action.name, answer), rehearsal))
    if design.plans and design.plans.questions:
        from poc_core.stages.plans import answer_plans

        tables, answers = answer_plans(design.plans, design.study, block.counts, block.labels)
        frames |= tables
        for name, answer in answers.items():
            add(name, answer)
    parts = {table: store.put(table, block.number, frame) for table, frame in frames.items()}
    return Answered(parts, [present for present, _ in groupings], sums, actions)


class _Asker:
    """What the questions of one block share."""

    def __init__(self, design: Design, job: Job) -> None:
        assert design.setting
        self.design, study, unconfounded = design, design.study, design.setting.unconfounded
        counts = used(study, job.block.counts)
        tables = tables_of(study, counts)
        self.evidence = Evidence.of(tables, job.findings, unconfounded=unconfounded)
        self.recorded = self.evidence.tables
        """With its blanks, even where they are dropped."""
        self.halves: list[Tables] = []
        prepare = assumptions.pooled if unconfounded else lambda same: same
        if study.missing == "drop":
            self.recorded = prepare(tables_of(study, job.block.counts))
        if design.alpha is not None:
            self.halves = [prepare(half) for half in halves_of(study, counts)]

    def ask(self, question: Question, *, rehearse: bool = False) -> tuple[Answer, Rehearsal | None]:
        view, alpha = question.view(self.evidence.tables), self.design.alpha
        # On exact tables, only a ratio's roll-up reads the forms.
        bounds = question.bounds(view, with_forms=bool(alpha or question.query.condition))
        has_registry = bool(self.design.study.registry)
        unknown = question.unknown_share(self.recorded, has_registry=has_registry)
        found = estimate(question, self.evidence, bounds, alpha, unknown)
        halves = crossfit.Halves.of(question, self.halves) if self.halves else None
        answer = crossfit.answer(question, view, bounds, found, halves)
        if rehearse and halves and alpha:
            return answer, crossfit.rehearse(view, bounds, halves, answer, alpha)
        return answer, None
