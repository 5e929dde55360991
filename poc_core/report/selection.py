"""Unit selection: who gets which action, who gets none and why, and what it all gains."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from matplotlib.patches import Polygon

from poc_core.report.answers import end_cells
from poc_core.report.charts import Axis, Chart
from poc_core.report.formats import CHANGE, NUMBER, SHARE, Format, Table
from poc_core.report.marks import BLUE, GREY, INK, PALE, across, strokes
from poc_core.report.run import Ends, Run
from poc_core.report.topic import amount
from poc_core.results.manifest import Gain, SelectionSummary

MOST_ROWS = 500
MOST_POINTS = 300

DECISIONS = {
    "Selected": "Their best action scores above zero.",
    "Beyond the limit": "Their best action scores above zero, but the budget or the cap ran out.",
    "Promising": "An action seems to gain, but that could be chance. More data should settle it.",
    "Lacking records": "Records that an action needs are missing. Getting them could settle it.",
    "Undecided": (
        "An action might gain, but its range itself includes zero. More of the same data is "
        "unlikely to settle it, unless records are few."
    ),
    "Unpromising": "No action seems to gain, but that could be chance. More data could settle it.",
    "Rejected": "No action gains, even at best.",
    "No answer": "The sources disagree, or the data contradict an assumption.",
}

VERDICTS = {
    "gains": "Gains",
    "need_more_data": "Needs more data",
    "undecided": "Undecided",
    "loses": "Loses",
}

RULES = {
    "confident": "the least that it gains, allowing for chance",
    "worst-case": "the least that it gains, with no allowance for chance",
    "midpoint": "the middle of its range, so a selected action may still lose",
}


@dataclass
class SelectionSection:
    run: Run
    summary: SelectionSummary

    @cached_property
    def rows(self) -> pl.DataFrame:
        return self.run.scan("selection").drop("status").collect()

    @cached_property
    def chosen(self) -> pl.DataFrame:
        return self.rows.filter("chosen").sort("rank")

    @cached_property
    def unselected(self) -> pl.DataFrame:
        """Each stratum without an action: its best action's row, and the `decision`."""
        could_gain, evidence = pl.col("ci_upper") > 0, pl.col("evidence")
        lacking = ["none", "partial"]
        if self.run.study.trial and not self.run.is_unconfounded:
            lacking.append("registry")
        cases = {
            "No answer": pl.col("lower").is_null(),
            "Promising": (pl.col("lower") > 0) & (evidence != "none"),
            "Lacking records": could_gain & evidence.is_in(lacking) & (pl.col("unknown_share") > 0),
            "Undecided": pl.col("upper") > 0,
            "Unpromising": could_gain,
            "Rejected": pl.lit(True),
        }
        case = pl.coalesce(pl.when(holds).then(at) for at, holds in enumerate(cases.values()))
        return (
            self.rows.lazy()
            .join(self.chosen.lazy(), on="stratum_id", how="anti")
            .join(self.run.strata.lazy().select("stratum_id", "evidence"), on="stratum_id")
            .with_columns(case=case)
            .sort("case", -pl.col("upper"), "query")
            .unique("stratum_id", keep="first")
            .with_columns(decision=pl.col("case").replace_strict(dict(enumerate(cases))))
            .collect()
        )

    @property
    def rule(self) -> str:
        is_exact = self.summary["rule"] == "confident" and not self.run.level
        return RULES["worst-case" if is_exact else self.summary["rule"]]

    def gain(self, gain: Gain) -> tuple[str, str]:
        """A total, and its interval."""
        ends, written = Ends.of(gain), CHANGE.fitted(gain["ci_lower"], gain["ci_upper"])
        assert ends
        total = amount(ends, written, is_exact=not self.run.level)
        return total, written.span(ends.ci_lower, ends.ci_upper)

    def given(self) -> list[tuple[str, int]]:
        """The actions that some unit gets, and how many do."""
        rows = self.chosen.group_by("query").agg(units=pl.sum("units_selected"))
        return rows.filter(pl.col("units") > 0).sort(-pl.col("units"), "query").rows()

    def decisions(self) -> Table:
        """Every unit is in one row. A stratum that the limits cut in two is in two."""
        selected = pl.col("units_selected")
        units = {
            "Selected": self.chosen.filter(selected > 0)["units_selected"],
            "Beyond the limit": self._over_limit()["units"],
        }
        for (decision,), rows in self.unselected.group_by("decision"):
            units[decision] = rows["units"]
        return [
            {
                "Decision": decision,
                "Units": NUMBER.cell(int(units[decision].sum())),
                "Share": SHARE.cell(int(units[decision].sum()) / self.run.units),
                "Subgroups": NUMBER.cell(len(units[decision])),
                "Why": why,
            }
            for decision, why in DECISIONS.items()
            if len(units.get(decision, ()))
        ]

    def actions(self) -> Table:
        """For each action, the units that get it, and the units by its verdict."""
        by_verdict = {
            heading: pl.col("units").filter(pl.col("verdict") == verdict).sum()
            for verdict, heading in VERDICTS.items()
        }
        rows = self.rows.group_by("query", maintain_order=True).agg(
            pl.col("units_selected").sum().alias("Units that get it"), **by_verdict
        )
        return [
            {"Action": row.pop("query"), **{name: NUMBER.cell(n) for name, n in row.items()}}
            for row in rows.head(MOST_ROWS).iter_rows(named=True)
        ]

    def ranking(self) -> Table:
        rows = self.run.with_names(self.chosen.head(MOST_ROWS)).sort("rank")
        written = _format(rows)
        return [
            {
                "Rank": NUMBER.cell(row["rank"]),
                "Subgroup": row["subgroup"],
                "Action": row["query"],
                "Units": NUMBER.cell(row["units"]),
                "Selected": NUMBER.cell(row["units_selected"]),
                **end_cells(self.run, row, written),
                "Verdict": VERDICTS[row["verdict"]],
            }
            for row in rows.iter_rows(named=True)
        ]

    def others(self) -> Table:
        largest = self.unselected.top_k(MOST_ROWS, by=["units", "stratum_id"])
        rows = self.run.with_names(largest).sort("case", -pl.col("units"), maintain_order=True)
        written = _format(rows)
        return [
            {
                "Subgroup": row["subgroup"],
                "Decision": row["decision"],
                "Best action": row["query"] if row["lower"] is not None else "",
                "Units": NUMBER.cell(row["units"]),
                **end_cells(self.run, row, written),
            }
            for row in rows.iter_rows(named=True)
        ]

    def band(self) -> Chart | None:
        """Running sums of the strata's bounds: the selected units in rank order, then the rest."""
        if not self.chosen["units"].sum():
            return None
        taken = self.chosen.with_columns(units="units_selected").filter(pl.col("units") > 0)
        units, lower, upper = pl.concat([taken, self._over_limit()])["units", "lower", "upper"]
        sums = np.cumsum([units, units * lower, units * upper], axis=1)
        kept = np.linspace(0, len(units) - 1, MOST_POINTS).round().astype(int)
        kept = np.union1d(kept, [max(len(taken) - 1, 0)])
        x, low, high = np.pad(sums[:, kept], ((0, 0), (1, 0)))
        total = self.summary["total"]
        at, outline = total["units"], np.column_stack([[*x, *x[::-1]], [*low, *high[::-1]]])
        caps = [across(at - x[-1] / 80, at + x[-1] / 80, total[end]) for end in ("lower", "upper")]
        marks = [
            Polygon(outline, fc=PALE, ec=GREY, lw=1),
            strokes([((at, total["ci_lower"]), (at, total["ci_upper"]))], INK, 1.2),
            strokes([((at, total["lower"]), (at, total["upper"]))], BLUE, 9),
            strokes(caps, BLUE, 2),
        ]
        reach = [low.min(), high.max(), total["ci_lower"], total["ci_upper"]]
        return Chart(Axis.around([0, x[-1]], NUMBER), Axis.around(reach, CHANGE), marks)

    def _over_limit(self) -> pl.DataFrame:
        left = pl.col("units") - pl.col("units_selected")
        return self.chosen.with_columns(units=left).filter(pl.col("units") > 0)


def _format(rows: pl.DataFrame) -> Format:
    return CHANGE.fitted(*rows.select(pl.min("ci_lower"), pl.max("ci_upper")).row(0))
