"""The same queries without the registry, to show what it added."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from poc_core.bounds.question import Question
from poc_core.pipeline import in_memory
from poc_core.report.run import Ends, Run, is_unconfounded
from poc_core.report.topic import Topic
from poc_core.runner import Threads
from poc_core.stages.recount import study_of, tally_of
from poc_core.study.design import compile_study

MOST_ANSWERS, MOST_CELLS = 50_000, 200_000
"""Beyond these, only the plotted strata are answered again, and so no group is."""

Key = tuple[str, str | None, int]
"""The query, the `by` of a group or None for a stratum, and the `stratum_id`."""


@dataclass(frozen=True)
class TrialAlone:
    answers: dict[Key, Ends | None] = field(default_factory=dict)
    is_partial: bool = False

    @classmethod
    def of(cls, run: Run, topics: Sequence[Topic], plotted: Sequence[pl.DataFrame]) -> "TrialAlone":
        queries = {topic.name: topic.query for topic in topics if topic.query is not None}
        if not (run.has_both_sources and queries):
            return cls()
        ids = [each for rows in plotted if "by" not in rows for each in rows["stratum_id"]]
        is_partial = bool(ids) and (
            len(run.strata) * len(queries) > MOST_ANSWERS or run.height("counts") > MOST_CELLS
        )
        assumed = [text for text in run.study.assume if not is_unconfounded(text)]
        # As a population, the run's own units weigh the strata. The trial's mix may be another.
        study = study_of(run.result, registry=None, population={}, method="sharp", assume=assumed)
        design = compile_study(study)
        assert design.setting
        asked = [Question(name, query, design.setting) for name, query in queries.items()]
        tally = tally_of(run.result, study, ids if is_partial else None)
        alone = Run(in_memory(replace(design, queries=asked), Threads(), {}, tally))
        rows = alone.scan("bounds").filter(pl.col("stratum_id").is_in(ids)).collect().to_dicts()
        if not is_partial:
            groups = [0, *(each for part in plotted if "by" in part for each in part["stratum_id"])]
            is_shown = pl.col("stratum_id").is_in(groups)
            rows += alone.scan("rollups").filter(is_shown).collect().to_dicts()
        return cls({key(row): Ends.of(row) for row in rows}, is_partial)


def key(row: dict[str, Any]) -> Key:
    return row["query"], row.get("by"), row["stratum_id"]
