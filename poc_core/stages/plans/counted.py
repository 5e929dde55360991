"""Answer plans and effects from frequencies, in one block of strata."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np
import polars as pl

from poc_core.counts.allocation import as_allocated
from poc_core.counts.cells import MASS, Counts
from poc_core.errors import Problems
from poc_core.inference.answer import Answer, answer, estimate, joined, refuted
from poc_core.inference.plans import AskedPlan, NoEffect
from poc_core.lazy import lazy
from poc_core.model import Estimate, Flags, Floats, Ints, Role, sums
from poc_core.plans.best import LearnedRule, decisions, learned_rules, log_rules
from poc_core.plans.followers import samples
from poc_core.plans.histories import Tree, grow
from poc_core.plans.model import BLANK, Column, Payoff, Route, Sample, confounded
from poc_core.plans.terms import Term
from poc_core.schemas import columns as c
from poc_core.stages.blocks import has_blank
from poc_core.stages.frames import named
from poc_core.stages.plans.nodes import coded
from poc_core.stages.plans.tables import follower_rows, plan_tables
from poc_core.study.plans.compile import PlanSet
from poc_core.study.plans.questions import Covariate, Intervention, PlanQuestion
from poc_core.study.plans.rules import Codebook, bind, observed_as
from poc_core.study.plans.spelling import branch_texts
from poc_core.study.spec import Study


def answer_plans(
    plans: PlanSet, study: Study, counts: Counts, labels: pl.DataFrame, refutes: Flags | None = None
) -> tuple[dict[str, pl.DataFrame], dict[str, Answer]]:
    """The tables that the study asks for, and each question's part in the roll-ups.

    Where a confounder is blank, or the trial `refutes` the graph, the graph is not relied on.
    """
    problems, outcome = Problems(), study.variable(study.outcome.column)
    answers: dict[str, Answer] = {}
    outcomes: dict[str, list[Estimate]] = {}
    rules: list[pl.DataFrame] = []
    followed: list[pl.DataFrame] = []
    for name, question in plans.questions.items():
        is_refuted = np.zeros(len(counts), dtype=np.bool_)
        if refutes is not None and study.treatment and study.pair[0] in dict(question.rules):
            is_refuted = refutes
        is_blank = has_blank(study, labels, question.confounders if question.steps else ())
        is_blank &= ~is_refuted
        cases = zip((~is_blank & ~is_refuted, is_blank, is_refuted), Trust, strict=True)
        with problems.at(f"{question.table}.{name}"):
            parts = [
                (
                    flags,
                    Routed(plans, study, question, counts.take(flags), labels.filter(flags), trust),
                )
                for flags, trust in cases
                if flags.any()
            ]
            answers[name] = Answer.joined([(flags, part.answer()) for flags, part in parts])
            followed += [rows for _, part in parts for rows in part.followed(name)]
            if question.table == "plans" and outcome.labels:
                levels = zip(*(part.distribution() for _, part in parts), strict=True)
                flagged = [flags for flags, _ in parts]
                outcomes[name] = [joined([*zip(flagged, each, strict=True)]) for each in levels]
            if question.kind == "best":
                rules += [rows for flags, part in parts for rows in part.rule_rows(name, flags)]
    problems.raise_any()
    return plan_tables(plans, study, labels, answers, outcomes, rules, followed), answers


class Trust(Enum):
    """What became of the graph in some strata."""

    holds = auto()
    lacks_confounder = auto()
    refuted = auto()


@dataclass
class Routed:
    """One question's cells in some strata, in the terms of the g-formula."""

    plans: PlanSet
    study: Study
    question: PlanQuestion
    counts: Counts
    labels: pl.DataFrame
    trust: Trust = Trust.holds
    source: Role | None = None

    def __post_init__(self) -> None:
        study, cells = self.study, self.counts.sources[self.source or self.plans.source]
        cells = as_allocated(cells) if self.question.as_allocated else cells
        read = {study.outcome.column, *(step.column for step in self.question.steps)}
        self.cells = cells = cells.marginal([name for name in cells.variables if name in read])
        levels, columns = coded(self.plans, study, cells, self.labels)
        steps = self.question.steps
        routes = [bind(each, levels, columns) for each in self.question.formulas]
        met = {observed_as(step): _met(step, levels, columns[step.column]) for step in steps}
        met |= {name: columns[name] for name in study.strata if name in columns}
        outcome, is_dropped = columns[study.outcome.column], study.missing == "drop"
        sample = Sample(len(self.counts), cells, cells.sums(MASS), met, outcome, is_dropped)
        self.routes, self.columns = routes, columns
        self.trees = [self._grown(route, sample) for route in routes]

    def _grown(self, route: Route, sample: Sample) -> Tree:
        trusted = route if self.trust is Trust.holds else confounded(route)
        if trusted is None or (self.trust is Trust.refuted and self.question.idle):
            return grow(route, replace(sample, n=0 * sample.n))
        return grow(trusted, sample)

    def _payoff(self, worth: Floats) -> Payoff:
        """From each level's worth, or from the ends of a numeric outcome."""
        values, extremes, span = self.cells.values, self.counts.extremes, (worth.min(), worth.max())
        if values is None or extremes is None:
            values = np.append(worth, np.nan)[self.trees[0].sample.outcome.codes]
            extremes = np.repeat(np.array(span)[:, None], len(self.counts), axis=1)
        return Payoff(values, float(span[0]), float(span[1]), extremes)

    @lazy
    def asked(self) -> AskedPlan:
        payoff, study = self._payoff(self.plans.utilities), self.study
        first, *subtracted = (Term(tree, payoff, study.outcome.aim) for tree in self.trees)
        terms = [first, *(-term for term in subtracted)]
        return AskedPlan(terms, self.counts.ids, study.alpha, bool(study.outcome.range))

    def answer(self) -> Answer:
        if self.question.is_null and self.trust is not Trust.refuted:
            return answer(NoEffect(self.asked.scale, self.asked.status), self.asked.alpha)
        found = answer(self.asked, self.asked.alpha)
        return replace(found, estimate=self._row(found.estimate))

    def _row(self, found: Estimate) -> Estimate:
        if self.trust is Trust.lacks_confounder:
            return replace(found, unknown_share=np.ones(len(self.counts)))
        return refuted(found) if self.trust is Trust.refuted else found

    def distribution(self) -> list[Estimate]:
        """Each outcome's probability. Intervals hold for every rule, so for the learned one."""
        (plan,), rows = self.asked.terms, []
        rules = log_rules(decisions(plan.tree), plan.tree.weights, len(self.counts))
        for indicator in np.eye(len(self.plans.utilities)):
            term = Term(plan.recommended, self._payoff(indicator))
            asked = replace(self.asked, terms=[term], log_multiplicity=rules)
            rows.append(self._row(estimate(asked, asked.alpha)))
        return rows

    def followed(self, name: str) -> Iterator[pl.DataFrame]:
        """The sizes of the samples that the answer rests on."""
        cells, is_counted = self.cells, ~self.cells.is_absent
        if self.study.missing == "drop":
            is_counted &= self.columns[self.study.outcome.column].codes != BLANK
        found = (it for route in self.routes for it in samples(route, self.columns, is_counted))
        for number, is_in in enumerate(found):
            records = sums(cells.stratum, cells.n * is_in, len(self.counts))
            yield follower_rows(self.counts.ids, name, number, records)

    def rule_rows(self, name: str, is_part: Flags) -> list[pl.DataFrame]:
        (plan,) = self.asked.terms
        learned = (
            learned_rules(plan.tree, plan.recommended) if self.trust is not Trust.refuted else []
        )
        return [self._rule_rows(name, rule, np.flatnonzero(is_part)) for rule in learned]

    def _rule_rows(self, plan: str, rule: LearnedRule, rows: Ints) -> pl.DataFrame:
        def spelt(column: str, codes: np.ndarray) -> pl.Series:
            return named([None, *self.cells.variables[column].labels], codes + 1)

        sample, step = self.trees[0].sample, rule.step
        texts = branch_texts(dict(self.question.rules)[step.column])
        whens = [
            [pl.lit(text)] * bool(text)
            + [
                pl.lit(f"{name} = ") + spelt(name, sample.columns[name].codes[rule.witness])
                for name in inputs
            ]
            for text, inputs in zip(texts, step.inputs, strict=True)
        ]
        branch = pl.lit(pl.Series(step.branch[rule.witness]))
        when = pl.coalesce(
            pl.when(branch == at).then(pl.concat_str(tests or [pl.lit("")], separator=" and "))
            for at, tests in enumerate(whens)
        )
        return pl.DataFrame({"row": rows[sample.stratum[rule.witness]]}).with_columns(
            pl.lit(plan).alias(c.QUERY.name),
            pl.lit(rule.step.column).alias(c.RULE_ACTION.name),
            when.alias(c.RULE_WHEN.name),
            spelt(rule.step.column, rule.choice).alias(c.RULE_CHOICE.name),
        )


def _met(step: Covariate | Intervention, levels: Codebook, column: Column) -> Column:
    """The column, as the step meets it."""
    if not (isinstance(step, Covariate) and step.bands):
        return column
    bands = levels.bands(step.bands)
    return replace(bands, codes=bands.codes[column.codes])
