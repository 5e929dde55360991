"""Which strata and groups are shown: all of a few, or the largest and the most extreme of many."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from poc_core.report.answers import STATUSES, end_cells
from poc_core.report.formats import NUMBER, Cell, Table, clipped
from poc_core.report.run import LONGEST_NAME, Run
from poc_core.report.topic import Topic
from poc_core.schemas.columns import ANSWER

FEW = 16
"""So many strata, or groups, are all plotted."""
LARGEST, EXTREME = 4, 3
MOST_ROWS = 2000
MOST_GROUP_ROWS = 500

_ROWS_AT_ONCE = 2**20
_COLUMNS = ["stratum_id", "query", *(column.name for column in ANSWER)]


@dataclass(frozen=True)
class Subgroups:
    strata: pl.DataFrame
    """The answers of the largest strata, and each question's most extreme."""
    groups: pl.DataFrame
    """The answers of the first roll-up groups."""
    largest: list[int]
    whole: int
    """How many strata have all their answers in `strata`."""
    all_groups: int

    @classmethod
    def of(cls, run: Run, topics: Sequence[Topic]) -> "Subgroups":
        names = [topic.name for topic in topics]
        whole = run.largest(max(FEW, MOST_ROWS // len(names)))
        tables = dict.fromkeys(topic.table for topic in topics)
        strata = pl.concat(_largest_and_extreme(run, table, names, whole) for table in tables)
        groups = run.scan("rollups", named=True).filter(
            pl.col("by") != "", pl.col("query").is_in(names)
        )
        return cls(
            run.with_names(strata),
            groups.head(max(FEW, MOST_GROUP_ROWS // len(names)) * len(names)).collect(),
            run.largest(LARGEST).to_list(),
            len(whole),
            run.height("rollups") // max(len(run.population), 1) - 1,
        )

    @staticmethod
    def is_sample(run: Run) -> bool:
        return len(run.strata) > FEW

    def plotted(self, run: Run, name: str) -> dict[str, pl.DataFrame]:
        """One question's rows below the population's, under their headings."""
        rows, total = self.strata.filter(query=name), len(run.strata)
        more = f" (the first {FEW} of {self.all_groups:,})" * (self.all_groups > FEW)
        parts = {f"Groups{more}": self.groups.filter(query=name).head(FEW)}
        if self.is_sample(run):
            is_large = pl.col("stratum_id").is_in(self.largest)
            highest = _top(rows, _HIGHEST)
            lowest = _top(rows.join(highest, on="stratum_id", how="anti"), _LOWEST)
            parts |= {
                f"The largest of {total:,} subgroups": rows.filter(is_large).sort(-pl.col("units")),
                "The highest": highest,
                "The lowest": lowest,
            }
        elif run.study.strata or name not in run.population:
            parts["Subgroups"] = rows
        return {heading: part for heading, part in parts.items() if len(part)}

    def table(self, run: Run, topics: Sequence[Topic]) -> Table:
        formats = {topic.name: topic.wording.format for topic in topics}
        return [
            {
                "Question": clipped(row["query"], LONGEST_NAME),
                "Subgroup": row["subgroup"],
                "Units": NUMBER.cell(row["units"]) if "units" in row else Cell("", None),
                **end_cells(run, row, formats[row["query"]]),
                "Status": STATUSES[row["status"]],
            }
            for rows in (self.strata, self.groups)
            for row in rows.iter_rows(named=True)
        ]


# By the interval rather than the bounds, which would pick the smallest strata for their noise.
# The bounds only break ties, as where every interval starts at 0.
_TIE = 1e-9 * (pl.col("lower") + pl.col("upper"))
_HIGHEST, _LOWEST = pl.col("ci_lower") + _TIE, -pl.col("ci_upper") - _TIE


def _top(rows: pl.DataFrame, by: pl.Expr) -> pl.DataFrame:
    ranked = rows.drop_nulls("lower").sort(by, "units", "stratum_id", descending=True)
    return ranked.head(EXTREME)


def _largest_and_extreme(run: Run, table: str, names: list[str], whole: pl.Series) -> pl.DataFrame:
    """One pass over a table, a slice at a time, so that memory is flat in its size."""
    scan = run.scan(table).select(_COLUMNS)
    kept = pl.DataFrame(schema=scan.collect_schema())
    for start in range(0, run.height(table), _ROWS_AT_ONCE):
        rows = scan.slice(start, _ROWS_AT_ONCE).filter(pl.col("query").is_in(names)).collect()
        kept = _kept(pl.concat([kept, rows]), whole)
    return kept


def _kept(rows: pl.DataFrame, whole: pl.Series) -> pl.DataFrame:
    numbered, row = rows.lazy().with_row_index("row"), pl.col("row")
    ends = (
        numbered.drop_nulls("lower")
        .group_by("query")
        .agg(high=row.top_k_by(_HIGHEST, EXTREME), low=row.top_k_by(_LOWEST, 2 * EXTREME))
        .collect()
    )
    large = rows["stratum_id"].is_in(whole.implode()).arg_true()
    wanted = pl.concat([large, ends["high"].explode(), ends["low"].explode()])
    return rows[wanted.drop_nulls().unique().sort()]
