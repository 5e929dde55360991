"""Answer plans and effects with models: fit each formula on a sample, and score every record."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import add

import numpy as np
import polars as pl

from poc_core.counts.cells import Counts
from poc_core.errors import Problems
from poc_core.inference.answer import Answer, answer
from poc_core.inference.ledger import Ledger
from poc_core.inference.modelled import ModelledPlan
from poc_core.inference.plans import NoEffect
from poc_core.model import Estimate, Range, sums
from poc_core.models.rows import Folded
from poc_core.models.sequential import FittedFormula, Fitting
from poc_core.models.units import Units
from poc_core.records import RowPart
from poc_core.records.rows.row_parts import ALL_KEYS
from poc_core.records.rows.sampling import sample
from poc_core.runner import Runner
from poc_core.stages.blocks import has_blank
from poc_core.stages.covariates import FITTED_ROWS, Covariates
from poc_core.stages.plans.modelled.fits import Fits
from poc_core.stages.plans.modelled.nodes import ModelledNodes
from poc_core.stages.plans.modelled.policies import steps_of
from poc_core.stages.plans.modelled.published import caveats, published_rules
from poc_core.stages.plans.tables import follower_rows, plan_tables
from poc_core.stages.screening import screen_rows
from poc_core.study.design import Design
from poc_core.study.plans.questions import PlanQuestion

_FEW_ROWS = 10_000
"""Enough to tell how far the folds' models differ."""

Key = tuple[str, int | None]
"""A question's name, and the level of the outcome if its probability is asked for."""

Ledgers = dict[Key, Ledger]

Answers = tuple[dict[str, pl.DataFrame], dict[str, Answer]]
"""The tables that the study asks for, and each question's part in the roll-ups."""


@dataclass(frozen=True)
class PlanScoring:
    """All that is needed to score any batch of records."""

    nodes: ModelledNodes
    formulas: Mapping[Hashable, FittedFormula]
    asked: Mapping[Key, ModelledPlan]
    strata: int

    def add(self, ledgers: Ledgers, units: Units) -> Ledgers:
        scored = {key: (course, course.scored(units)) for key, course in self.formulas.items()}
        for key, plan in self.asked.items():
            plan.add(ledgers[key], units, [scored[each] for each in plan.formulas], self.strata)
            for at, each in enumerate(plan.formulas if key[1] is None else ()):
                cells, totals = units.cells, ledgers[key].totals
                records = cells.n * ~cells.is_absent * (scored[each][1].weights != 0)
                records *= ~(np.isnan(units.outcomes[0]) & (self.nodes.study.missing == "drop"))
                followers = sums(cells.stratum, records, self.strata)
                totals["followers", at] = totals.get(("followers", at), 0) + followers
        return ledgers

    def rest(
        self, grids: Mapping[Key, Mapping[Hashable, float]], threshold: int, part: RowPart
    ) -> Ledgers:
        """The scores of a part's records that were not in the sample."""
        ledgers = {key: Ledger(each) for key, each in grids.items()}
        for rows in part.batches():
            if len(unseen := rows.take(rows.key > np.uint64(threshold))):
                self.add(ledgers, self.nodes.units(Folded.unseen(unseen)))
        return ledgers


@dataclass
class Modelled:
    design: Design
    counts: Counts
    labels: pl.DataFrame
    covariates: Covariates
    runner: Runner

    formulas: dict[Hashable, FittedFormula] = field(default_factory=dict, init=False)
    notes: list[str] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        assert self.design.plans
        self.plans, self.study = plans, study = self.design.plans, self.design.study
        records = self.covariates.records
        self.parts = [replace(part, with_nodes=True) for part in records.parts[plans.source]]
        rows, self.threshold = sample(self.parts, FITTED_ROWS, self.runner)
        if not self.design.assumed:  # else the queries' stage has done it
            screen_rows(study, plans.source, rows, records.coding)
        self.nodes = ModelledNodes.of(study, plans, records.coding, rows)
        plans.check_levels(study, self.nodes.codebook.variables)
        arm = rows.cells.codes[study.pair[0]] if study.treatment else np.zeros(len(rows))
        folded = Folded.dealt(rows, arm.astype(np.int64))
        self.units = self.nodes.units(folded)
        self.few = self.nodes.units(folded.take(slice(None, None, 1 + len(rows) // _FEW_ROWS)))
        self.fits = Fits(self.nodes, self.covariates.models, self.runner)

    def answers(self) -> Answers:
        problems, asked, questions = Problems(), dict[Key, ModelledPlan](), self.plans.questions
        for name, question in questions.items():
            with problems.at(f"{question.table}.{name}"):
                asked |= self._asked(name, question)
        problems.raise_any()
        strata, alpha = len(self.counts), self.study.alpha
        ledgers = self._summed(PlanScoring(self.nodes, self.formulas, asked, strata))
        by_model = {key: course.by_model(self.few) for key, course in self.formulas.items()}
        answers, outcomes = {}, dict[str, list[Estimate]]()
        for (name, level), plan in asked.items():
            variance = plan.model_variance([by_model[key] for key in plan.formulas])
            scored = plan.asked(ledgers[name, level], strata, variance)
            is_null = questions[name].is_null
            found = answer(NoEffect(scored.scale, scored.status) if is_null else scored, alpha)
            if level is None:
                answers[name] = found
            else:
                outcomes.setdefault(name, []).append(found.estimate)
        rules = [
            rows
            for name, question in questions.items()
            if question.kind == "best"
            for rows in published_rules(
                name, self.formulas[asked[name, None].formulas[0]], self.units
            )
        ]
        self.notes += caveats(self.design, self.nodes, self.units)
        followed = (
            follower_rows(self.counts.ids, name, at, ledgers[name, None].totals["followers", at])
            for name in questions
            for at in range(len(asked[name, None].formulas))
        )
        tables = plan_tables(
            self.plans, self.study, self.labels, answers, outcomes, rules, followed
        )
        return tables, answers

    def _asked(self, name: str, question: PlanQuestion) -> dict[Key, ModelledPlan]:
        is_trusted = ~has_blank(
            self.study, self.labels, question.confounders if question.steps else ()
        )
        keys = [(formula, is_trusted.tobytes()) for formula in question.formulas]
        readings = len(self.units.outcomes) if question.table == "plans" else 1
        for key in (key for key in keys if key not in self.formulas):
            fitting = Fitting(self.units, partial(self.fits.fit, name), self.study.outcome.aim)
            steps = steps_of(key[0], self.nodes, self.units)
            self.formulas[key] = fitting.formula(steps, readings, is_trusted)
        worth = self.plans.utilities
        span = float(worth.min()), float(worth.max())
        asked: dict[Key, ModelledPlan] = {
            (name, None): ModelledPlan(keys, np.ones(1), span, extremes=self._extremes(span))
        }
        if question.table == "plans" and not self.study.outcome.range:
            # The levels after the first are readings. Of two levels, the payoff tells which.
            later = np.eye(readings)[1:] if readings > 1 else np.sign(np.diff(worth))[None]
            offsets = (later < 0).sum(axis=1)
            levels = [(-later.sum(axis=0), 1 - offsets.sum()), *zip(later, offsets, strict=True)]
            for level, (blend, offset) in enumerate(levels):
                asked[name, level] = ModelledPlan(keys, blend, (0, 1), offset)
        return asked

    def _extremes(self, span: Range) -> Range | None:
        if (extremes := self.counts.extremes) is None:
            return None
        low, high = (np.array([extremes.min(), extremes.max()]) - span[0]) / np.ptp(span)
        return float(low), float(high)

    def _summed(self, scoring: PlanScoring) -> Ledgers:
        ledgers = {key: Ledger() for key in scoring.asked}
        self.runner.call("score plans", partial(scoring.add, ledgers, self.units))
        if self.threshold == ALL_KEYS:
            return ledgers
        grids = {key: each.grids_for(ALL_KEYS / self.threshold) for key, each in ledgers.items()}
        work = partial(scoring.rest, grids, self.threshold)
        rest = list(self.runner.map("score plans", work, self.parts))
        return {
            key: own + reduce(add, (each[key] for each in rest)) for key, own in ledgers.items()
        }
