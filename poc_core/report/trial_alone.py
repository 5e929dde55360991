"""The same queries without the registry, to show what it added."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from poc_core.analysis import in_memory
from poc_core.bounds.question import Question
from poc_core.report.run import Ends, Run
from poc_core.report.topic import Topic
from poc_core.runner import Threads
from poc_core.stages.recount import study_of, tally_of
from poc_core.study.design import Design, compile_study, is_unconfounded

MOST_WORK, MOST_CELLS = 200_000, 500_000
"""In closed-form answers, and in rows of `counts`."""

Key = tuple[str, str | None, int]
"""The query, the `by` of a group or None for a stratum, and the `stratum_id`."""


def key(row: dict[str, Any]) -> Key:
    return row["query"], row.get("by"), row["stratum_id"]


def trial_alone(
    run: Run, topics: Sequence[Topic], plotted: Sequence[pl.DataFrame]
) -> dict[Key, Ends | None]:
    """In a large run only the plotted strata are answered again, and so no group is."""
    if not (run.has_both_sources and any(topic.query for topic in topics)):
        return {}
    design = _design(run, topics)
    strata = [each for rows in plotted if "by" not in rows for each in rows["stratum_id"]]
    groups = [each for rows in plotted if "by" in rows for each in rows["stratum_id"]]
    work = len(run.strata) * sum(map(_work, design.queries))
    is_large = len(set(strata)) < len(run.strata) > 1 and (
        work > MOST_WORK or run.height("counts") > MOST_CELLS
    )
    tally = tally_of(run.result, design.study, strata if is_large else None)
    alone = Run(in_memory(design, Threads(), {}, tally))
    rows = alone.scan("bounds").filter(pl.col("stratum_id").is_in(strata)).collect().to_dicts()
    if not is_large:
        is_plotted = pl.col("stratum_id").is_in(groups) | (pl.col("by") == "")
        rows += alone.scan("rollups").filter(is_plotted).collect().to_dicts()
    return {key(row): Ends.of(row) for row in rows}


def _design(run: Run, topics: Sequence[Topic]) -> Design:
    assumed = [text for text in run.study.assume if not is_unconfounded(text)]
    # As a population, the run's own units weigh the strata. The trial's mix may be another.
    study = study_of(run.result, registry=None, population={}, method="sharp", assume=assumed)
    design = compile_study(study, is_stored=True)
    assert design.setting
    asked = [Question(each.name, each.query, design.setting) for each in topics if each.query]
    return replace(design, queries=asked)


def _work(question: Question) -> int:
    """Without a registry, what speaks of `X` or `Y` needs the linear program too."""
    return 1 if question.split and not question.is_factual else question.space.size
