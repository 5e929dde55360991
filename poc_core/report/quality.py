"""Data quality: what was read, and where the trial and the registry disagree."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from poc_core.report.faults import Faults
from poc_core.report.formats import NUMBER, SHARE, Cell, Table, clipped
from poc_core.report.run import LONGEST_NAME, Run

MOST_ROWS = 200

STATUSES = {
    "ok": "The numbers stand as they are.",
    "repaired": (
        "The records disagree with each other or with an assumption, by no more than chance "
        "explains. The nearest tables that agree were used."
    ),
    "refuted": "The data contradict an assumption, so there is no answer.",
    "conflict": "The samples disagree beyond chance, so there is no answer.",
}

_IS_FLAGGED = pl.col("status").is_in(["repaired", "refuted", "conflict"])


@dataclass(frozen=True)
class QualitySection:
    run: Run

    def sources(self) -> Table:
        units = self.run.nouns.heading
        is_timed = any("censored" in source for source in self.run.manifest["sources"].values())
        return [
            {
                "Source": role,
                "Rows read": NUMBER.cell(source["rows"]),
                "Rows filtered out": NUMBER.cell(source["filtered"]),
                f"{units} counted": NUMBER.cell(source["units"]),
                f"{units} with a blank": ", ".join(
                    f"{column}: {n:,}" for column, n in source["blank"].items()
                )
                or "none",
                **(
                    {f"{units} censored": NUMBER.cell(source.get("censored", 0))}
                    if is_timed
                    else {}
                ),
            }
            for role, source in self.run.manifest["sources"].items()
        ]

    def statuses(self) -> Table:
        rows = self.run.strata.group_by("status").agg(pl.len(), pl.sum("weight"))
        found = {status: (strata, weight) for status, strata, weight in rows.iter_rows()}
        return [
            {
                "Status": status,
                "Subgroups": NUMBER.cell(found[status][0]),
                f"Share of {self.run.nouns.many}": SHARE.cell(min(found[status][1], 1)),
                "Meaning": meaning,
            }
            for status, meaning in STATUSES.items()
            if status in found
        ]

    @property
    def all_flagged(self) -> int:
        return len(self.run.strata.filter(_IS_FLAGGED))

    @cached_property
    def flagged(self) -> pl.DataFrame:
        """The strata that were repaired or have no answer, the gravest first."""
        order = [pl.col("status") == "repaired", pl.col("p_conflict").fill_null(1), "stratum_id"]
        return self.run.strata.filter(_IS_FLAGGED).bottom_k(MOST_ROWS, by=order).sort(order)

    def faults(self) -> Table:
        faults = Faults(self.run, self.flagged)
        return [
            {
                "Subgroup": row["subgroup"],
                self.run.nouns.heading: NUMBER.cell(row["units"]),
                "Status": row["status"],
                "Why": faults.reason(row),
            }
            for row in self.flagged.iter_rows(named=True)
        ]

    def tests(self) -> Table:
        return [
            {
                "Subgroup": row["subgroup"],
                "At fault": clipped(row["detail"] or "", 2 * LONGEST_NAME),
                "p-value": Cell("" if (p := row["p_conflict"]) is None else f"{p:.2g}", p),
            }
            for row in self.flagged.iter_rows(named=True)
        ]
