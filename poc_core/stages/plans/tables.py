"""The published tables of plans and effects."""

from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl

from poc_core.inference.answer import Answer
from poc_core.model import Estimate, Floats, Ints, Variable
from poc_core.schemas import columns as c
from poc_core.stages.frames import answer_frame, named
from poc_core.study.plans.compile import PlanSet
from poc_core.study.plans.questions import PlanQuestion
from poc_core.study.spec import Study


def plan_tables(
    plans: PlanSet,
    study: Study,
    labels: pl.DataFrame,
    answers: Mapping[str, Answer],
    outcomes: Mapping[str, list[Estimate]],
    rules: list[pl.DataFrame],
    followed: Iterable[pl.DataFrame],
) -> dict[str, pl.DataFrame]:
    """Each of the `rules` has its stratum's place as `row`."""
    tables, outcome = (
        _answer_tables(plans.questions, answers, labels),
        study.variable(study.outcome.column),
    )
    tables["followers"] = labels.select(c.STRATUM_ID.name).join(
        pl.concat(followed), on=c.STRATUM_ID.name, maintain_order="left_right"
    )
    if outcomes:
        tables["plan_outcomes"] = _outcome_table(outcomes, outcome, labels)
    if rules:
        rows = pl.concat(rules).sort("row", maintain_order=True)
        tables["plan_rules"] = labels[rows["row"]].hstack(rows.drop("row"))
    return tables


def follower_rows(ids: Ints, name: str, sample: int, records: Floats) -> pl.DataFrame:
    """Rows of `followers`, for the strata that have the sample."""
    return pl.DataFrame({c.STRATUM_ID.name: ids[records > 0]}).with_columns(
        query=pl.lit(name), sample=pl.lit(sample, pl.Int64), n=records[records > 0].astype(np.int64)
    )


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
