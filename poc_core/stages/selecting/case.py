"""What a selection starts from."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import polars as pl

from poc_core.counts.cells import Counts
from poc_core.lazy import lazy
from poc_core.model import Flags, Ints, Role
from poc_core.models.rows import Rows
from poc_core.records import Coding, UnitPart
from poc_core.results.store import Part, Store
from poc_core.runner import Runner
from poc_core.stages.adjusted import Adjusted
from poc_core.stages.answer import Job
from poc_core.stages.blocks import EVIDENCE, Block
from poc_core.stages.covariates import Covariates
from poc_core.stages.selecting import (
    appraisal,
)
from poc_core.stages.selecting.appraisal import Appraisal
from poc_core.stages.selecting.scoring import Candidates
from poc_core.study.design import Design
from poc_core.study.selection import Campaign


@dataclass
class Case:
    """What a selection starts from, and the tables and notes that it adds."""

    design: Design
    campaign: Campaign
    runner: Runner
    store: Store
    scratch: Path | None
    jobs: Sequence[Job]
    labels: pl.DataFrame
    units: Ints
    is_unseen: Flags
    gains: Appraisal
    population: Sequence[UnitPart]
    records: Covariates | None
    """If the study has covariates, or reads its units' own columns."""
    adjusted: Adjusted | None
    """If the policies must be judged record by record."""

    parts: dict[str, list[Part]] = field(default_factory=dict, init=False)
    notes: list[str] = field(default_factory=list, init=False)

    @lazy
    def target(self) -> Candidates:
        """The strata; or, where their units differ, the target's fitted sample."""
        if not self.records:
            keys, strata = self.labels[:, 0].to_numpy().view(np.uint64), np.arange(len(self.labels))
            return Candidates(strata, self.units.astype(np.float64), keys, np.empty((0, len(keys))))
        sample = Candidates.of(self.sample(self.design.study.target)).merged()
        return replace(sample, units=sample.units * self.units.sum() / sample.units.sum())

    @property
    def coding(self) -> Coding | None:
        return (
            self.records.records.coding if self.records and self.design.study.covariates else None
        )

    def sample(self, role: Role) -> Rows:
        assert self.records
        return self.records.sample(role, self.design.study.axes[::2][-1], self.runner)[0].rows


def by_record(
    design: Design,
    runner: Runner,
    counts: Counts,
    labels: pl.DataFrame,
    records: Covariates,
    gains: Appraisal,
) -> tuple[Adjusted | None, Appraisal]:
    """Without covariates, units' own columns may still tell those who gain from the others. If the
    trial or the registry has them, its records must judge the policies one by one."""
    assert design.campaign
    study, reads = design.study, [bool(column.reads) for column in design.campaign.columns]
    roles = [role for role in EVIDENCE if role in study.sources and any(reads)]
    samples = (records.sample(role, study.axes[::2][-1], runner)[0].rows for role in roles)
    if all(np.isnan(rows.menu[reads]).all() for rows in samples):
        return None, gains
    adjusted = Adjusted(replace(design, queries=[]), counts, labels, records, runner)
    answers = adjusted.answers()
    block = Block(0, slice(0, len(labels)), counts, labels, counts.units(study.target))
    found = [
        appraisal.from_scores(design, each, answers[each.name], block) for each in design.actions
    ]
    return adjusted, replace(gains, by_fold=Appraisal.stacked([found]).by_fold)
