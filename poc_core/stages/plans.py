"""Answer a study's plans and effects in one block of strata."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from poc_core.errors import Problems
from poc_core.inference.split import split
from poc_core.inference.terms import Answer, Terms
from poc_core.model import Cells, Counts, Estimate, Floats, Variable
from poc_core.plans.best import LearnedRule, decisions, learned_rules, log_rules
from poc_core.plans.evaluate import Side, Term, evaluate
from poc_core.plans.histories import grow
from poc_core.plans.model import BLANK, Column, Payoff, Sample
from poc_core.schemas import columns as c
from poc_core.stages.frames import answer_frame, named
from poc_core.study.labels import match_key
from poc_core.study.plans.compile import PlanSet
from poc_core.study.plans.questions import PlanQuestion
from poc_core.study.plans.rules import Codebook, bind
from poc_core.study.spec import Study


def answer_plans(
    plans: PlanSet, study: Study, counts: Counts, labels: pl.DataFrame
) -> tuple[dict[str, pl.DataFrame], dict[str, Answer]]:
    """The tables that the study asks for, and each question's part in the roll-ups."""
    block, problems = _Block(plans, study, counts, labels), Problems()
    answers: dict[str, Answer] = {}
    outcomes: dict[str, list[Estimate]] = {}
    rules: list[pl.DataFrame] = []
    for name, question in plans.questions.items():
        with problems.at(f"{question.table}.{name}"):
            terms = block.terms(question)
            answers[name] = block.answer(question, terms)
            if question.table == "plans" and block.outcome.labels:
                outcomes[name] = block.distribution(terms[0])
            if question.kind == "best":
                learned = learned_rules(terms[0].tree, terms[0].recommended)
                rules += [block.rule_rows(name, rule) for rule in learned]
    problems.raise_any()
    tables = _answer_tables(plans.questions, answers, labels)
    if outcomes:
        tables["plan_outcomes"] = _outcome_table(outcomes, block.outcome, labels)
    if rules:
        rows = pl.concat(rules).sort("row", maintain_order=True)
        tables["plan_rules"] = labels[rows["row"]].hstack(rows.drop("row"))
    return tables, answers


def check_labels(plans: PlanSet, study: Study, counts: Counts, labels: pl.DataFrame) -> None:
    """Refuse a rule that names a label which no record has. `labels` holds every stratum."""
    plans.check_levels(study, counts.sources[plans.source].variables)
    read = _strata_read(plans, study, labels)
    plans.check_levels(study, {name: variable for name, (variable, _) in read.items()})


def _strata_read(
    plans: PlanSet, study: Study, labels: pl.DataFrame
) -> dict[str, tuple[Variable, Column]]:
    """The strata columns that rules read, each with its levels and a code for each stratum."""
    rules = (rule for question in plans.questions.values() for _, rule in question.rules)
    read = {}
    for name in {name for rule in rules for name in rule.inputs}.intersection(study.strata):
        key = match_key(pl.nth(1 + study.strata.index(name)), keep_case=study.keeps_case(name))
        keys = labels.select(key).to_series()
        levels = tuple(keys.drop_nulls().unique().sort())
        codes = (keys.rank("dense").cast(pl.Int64) - 1).fill_null(BLANK).to_numpy()
        read[name] = Variable(name, levels, levels), Column(codes, len(levels))
    return read


@dataclass
class _Block:
    """One block's cells, in the terms of the g-formula."""

    plans: PlanSet
    study: Study
    counts: Counts
    labels: pl.DataFrame

    def __post_init__(self) -> None:
        cells = self.counts.sources[self.plans.source]
        if self.study.missing == "drop":
            cells = cells.take(~cells.is_blank(self.plans.columns))
        self.cells, self.outcome = cells, self.study.variable(self.study.outcome.column)
        variables = dict(cells.variables)
        columns = {name: _column(cells, name) for name in self.plans.columns}
        for name, (variable, column) in _strata_read(self.plans, self.study, self.labels).items():
            variables[name] = variable
            columns[name] = replace(column, codes=column.codes[cells.stratum])
        self.levels = Codebook(self.study, variables)
        outcome = columns.pop(self.outcome.name)
        self.sample = Sample(
            len(self.counts), cells.stratum, cells.n.astype(float), columns, outcome
        )

    @cached_property
    def halves(self) -> list[Sample]:
        halves = split(self.cells, self.counts.ids)
        return [replace(self.sample, n=half.n.astype(float)) for half in halves]

    def payoff(self, worth: Floats) -> Payoff:
        """From each level's worth, or from the ends of a numeric outcome."""
        values = self.cells.values
        if values is None:
            values = np.append(worth, np.nan)[self.sample.outcome.codes]
        return Payoff(values, float(worth.min()), float(worth.max()))

    def terms(self, question: PlanQuestion) -> list[Term]:
        payoff = self.payoff(self.plans.utilities)
        aim = -1 if self.study.outcome.better == "lower" else 1
        routes = (bind(formula, self.levels, self.sample.columns) for formula in question.formulas)
        first, *subtracted = (Term(grow(route, self.sample), payoff, aim) for route in routes)
        return [first, *(-term for term in subtracted)]

    def answer(self, question: PlanQuestion, terms: list[Term]) -> Answer:
        halves = self.halves if question.learns and self.study.confidence else []
        found = evaluate(terms, self.study.confidence, halves)
        return Answer(found.estimate, found.range, _terms(found.lower), _terms(found.upper))

    def distribution(self, plan: Term) -> list[Estimate]:
        """Each outcome's probability. Intervals hold for every rule, so for the learned one."""
        rules = log_rules(decisions(plan.tree), plan.tree.weights, self.sample.strata)
        tree, confidence = plan.recommended, self.study.confidence
        return [
            evaluate([Term(tree, self.payoff(indicator))], confidence, log_rules=rules).estimate
            for indicator in np.eye(len(self.outcome.labels))
        ]

    def rule_rows(self, plan: str, rule: LearnedRule) -> pl.DataFrame:
        def spelt(column: str, codes: np.ndarray) -> pl.Series:
            return named([None, *self.cells.variables[column].labels], codes + 1)

        tests = [
            pl.lit(f"{name} = ") + spelt(name, self.sample.columns[name].codes[rule.witness])
            for name in rule.step.inputs
        ]
        return pl.DataFrame({"row": self.sample.stratum[rule.witness]}).with_columns(
            pl.lit(plan).alias(c.QUERY.name),
            pl.lit(rule.step.column).alias(c.RULE_ACTION.name),
            pl.concat_str(tests or [pl.lit("")], separator=" and ").alias(c.RULE_WHEN.name),
            spelt(rule.step.column, rule.choice).alias(c.RULE_CHOICE.name),
        )


def _column(cells: Cells, name: str) -> Column:
    """A numeric outcome's levels are the values that occur."""
    if name in cells.codes:
        codes, levels = cells.codes[name].astype(np.int64), cells.variables[name].blank
    else:
        assert cells.values is not None
        distinct, codes = np.unique(cells.values, return_inverse=True)
        levels = len(distinct)
    return Column(np.where(cells.is_blank([name]), BLANK, codes), levels)


def _terms(side: Side) -> Terms:
    plain, fair = side.plain[None], side.fair
    if fair is None:
        none = np.zeros((1, 0, len(side.plain)))
        return Terms(plain, none, none, none)
    return Terms(plain, fair.value[None, None], fair.variance[None, None], fair.step[None, None])


def _answer_tables(
    questions: Mapping[str, PlanQuestion], answers: Mapping[str, Answer], labels: pl.DataFrame
) -> dict[str, pl.DataFrame]:
    tables = {}
    for table in dict.fromkeys(question.table for question in questions.values()):
        names = [name for name, question in questions.items() if question.table == table]
        frame = answer_frame(labels, c.QUERY.name, names, [answers[n].estimate for n in names])
        adjusted = [",".join(questions[name].adjusted_for) for name in names]
        tables[table] = frame.with_columns(_cycled(c.ADJUSTED_FOR.name, adjusted, len(frame)))
    return tables


def _outcome_table(
    outcomes: Mapping[str, list[Estimate]], outcome: Variable, labels: pl.DataFrame
) -> pl.DataFrame:
    names = [name for name in outcomes for _ in outcome.labels]
    estimates = [estimate for each in outcomes.values() for estimate in each]
    frame = answer_frame(labels, c.QUERY.name, names, estimates)
    levels = _cycled(c.OUTCOME.name, [*outcome.labels], len(frame))
    return frame.insert_column(labels.width + 1, levels)


def _cycled(name: str, texts: list[str], rows: int) -> pl.Series:
    return named(texts, np.arange(rows) % len(texts)).alias(name)
