"""Which strata and groups are shown: all of a few, or the largest and those that stand out."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args

import polars as pl

from poc_core.report.run import Run
from poc_core.report.standouts import Bonferroni, Side, beside, may_stand_out
from poc_core.report.topic import Topic
from poc_core.schemas.columns import ANSWER

FEW = 16
"""So many strata, or groups, are all plotted."""
LARGEST, EXTREME = 4, 3
MOST_STRATA, MOST_GROUPS = 2000, 200
MOST_ANSWERS, MOST_GROUP_ANSWERS = 6000, 600

_ROWS_AT_ONCE = 2**22
_COLUMNS = ["stratum_id", "query", *(column.name for column in ANSWER)]


@dataclass(frozen=True)
class Subgroups:
    strata: pl.DataFrame
    """The answers of the largest strata, and each question's most extreme."""
    groups: pl.DataFrame
    """The answers of the first roll-up groups."""
    leaves: pl.DataFrame
    """Those of a learned rule's leaves."""
    listed: pl.Series
    """The strata that have all their answers in `strata`, from the largest."""
    all_groups: int
    bonferroni: Bonferroni
    wholes: pl.DataFrame
    """Each question's answer for the whole population."""

    @classmethod
    def of(cls, run: Run, topics: Sequence[Topic]) -> "Subgroups":
        names = [topic.name for topic in topics]
        is_asked = pl.col("query").is_in(names)
        listed = run.largest(min(MOST_STRATA, MOST_ANSWERS // len(names)))
        groups = run.scan("rollups", named=True).filter(pl.col("by") != "", is_asked)
        rolled = max(sum(name in run.population for name in names), 1)
        leaves = run.result.scan("subgroups").filter(is_asked).collect()
        all_groups = max(run.height("rollups") // max(len(run.population), 1) - 1, 0)
        compared = len(run.strata) + all_groups + leaves["subgroup"].n_unique()
        bonferroni = Bonferroni.of(run.study.alpha, compared * len(run.population))
        tables = dict.fromkeys(topic.table for topic in topics)
        wholes = pl.DataFrame(
            [{**topic.answer, "query": topic.name} for topic in topics],
            schema={"query": pl.String} | {column.name: column.dtype for column in ANSWER},
        ).drop("status")
        strata = pl.concat(_scanned(run, table, wholes, listed, bonferroni) for table in tables)
        return cls(
            run.with_names(strata),
            groups.head(
                min(MOST_GROUPS, max(FEW, MOST_GROUP_ANSWERS // rolled)) * rolled
            ).collect(),
            leaves.with_columns(subgroup="description", stratum_id=pl.lit(None, pl.Int64)),
            listed,
            all_groups,
            bonferroni,
            wholes,
        )

    @staticmethod
    def is_sample(run: Run) -> bool:
        return len(run.strata) > FEW

    @cached_property
    def _standouts(self) -> dict[tuple[Any, ...], pl.DataFrame]:
        """By question and side. Only the rows of strata have `units`."""
        rows = pl.concat(
            [self.strata, *(it.select("subgroup", *_COLUMNS) for it in (self.groups, self.leaves))],
            how="diagonal",
        )
        found = pl.concat(
            self.bonferroni.beyond(rows, side, self.wholes).with_columns(side=pl.lit(side))
            for side in get_args(Side)
        )
        return found.partition_by("query", "side", as_dict=True)

    def standout(self, topic: Topic, side: Side) -> dict[str, Any] | None:
        """The stratum, group or leaf that most clearly differs from the whole population."""
        found = self._standouts.get((topic.name, side))
        return None if found is None else found.row(0, named=True)

    def plotted(self, run: Run, topic: Topic) -> dict[str, pl.DataFrame]:
        """One question's rows below the population's, under their headings."""
        rows, total = self.strata.filter(query=topic.name), len(run.strata)
        more = f" (the first {FEW} of {self.all_groups:,})" * (self.all_groups > FEW)
        parts = {
            f"Groups{more}": self.groups.filter(query=topic.name).head(FEW),
            "The learned rule's subgroups": self.leaves.filter(query=topic.name),
        }
        if self.is_sample(run):
            large = rows.filter(pl.col("stratum_id").is_in(self.listed.head(LARGEST).implode()))
            parts[f"The largest of {total:,} subgroups"] = large.sort(-pl.col("units"))
            for side in get_args(Side):
                if (found := self._standouts.get((topic.name, side))) is not None:
                    extreme = found.drop_nulls("units").drop("side").head(EXTREME)
                    parts[f"{side.capitalize()} beyond chance"] = extreme
        elif run.study.strata or topic.name not in run.population:
            parts["Subgroups"] = rows
        return {heading: part for heading, part in parts.items() if len(part)}


def _scanned(
    run: Run, table: str, wholes: pl.DataFrame, listed: pl.Series, bonferroni: Bonferroni
) -> pl.DataFrame:
    """One pass over a table, a slice at a time, so that memory is flat in its size."""
    scan, is_listed = run.scan(table).select(_COLUMNS), pl.col("stratum_id").is_in(listed.implode())
    is_wanted = pl.any_horizontal(is_listed, *map(bonferroni.is_beyond, get_args(Side)))
    ranks = (
        pl.when(bonferroni.is_beyond(side))
        .then(bonferroni.merit(side))
        .rank("ordinal", descending=True)
        for side in get_args(Side)
    )
    is_extreme = pl.any_horizontal(rank.over("query") <= EXTREME for rank in ranks)
    kept = beside(scan.clear(), wholes).collect()
    for start in range(0, run.height(table), _ROWS_AT_ONCE):
        some = scan.slice(start, _ROWS_AT_ONCE).filter(is_listed | may_stand_out(wholes))
        rows = beside(some, wholes).filter(is_wanted).collect()
        kept = pl.concat([kept, rows]).filter(is_listed | is_extreme)
    return kept.select(_COLUMNS)
