"""Unit selection: who gets which action, and who gets none and why."""

from base64 import b64encode
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl
from markupsafe import Markup

from poc_core.report.answers import answer_cell
from poc_core.report.formats import NUMBER, Cell, Table, clipped, label
from poc_core.report.policies import Policies
from poc_core.report.run import LONGEST_NAME, Ends, Run
from poc_core.report.verdicts import MEANINGS, NO_VERDICT, VERDICTS, verdict_on
from poc_core.results.manifest import SelectionSummary
from poc_core.results.text import as_text
from poc_core.schemas.columns import WITHHELD

MOST_NAMED, MOST_ROWS, MOST_LISTED = 6, 200, 5000

SELECTED, BEYOND, ALONE, HIDDEN = "Selected", "Beyond the limit", "Left alone", "Withheld"

RULES = {
    "learned": "the low end of its range, with what looks like chance taken out",
    "confident": "the least that it gains, allowing for chance",
    "worst-case": "the least that it gains, with no allowance for chance",
    "midpoint": "the middle of its range, so a selected action may still lose",
}

_IS_GIVEN = pl.col("units_selected") > 0


@dataclass
class SelectionSection:
    run: Run
    summary: SelectionSummary

    @cached_property
    def policies(self) -> Policies:
        return Policies(self.run, self.summary)

    @cached_property
    def rows(self) -> pl.DataFrame:
        verdict = pl.when(pl.col("lower").is_not_null()).then(pl.col("verdict").cast(pl.String))
        rows = self.run.scan("selection").with_columns(verdict.otherwise(pl.lit(NO_VERDICT)))
        return rows.collect()

    @cached_property
    def listed(self) -> pl.DataFrame:
        """Each stratum and action that some unit gets, in rank order."""
        return self.rows.filter(_IS_GIVEN).sort("rank")

    @cached_property
    def decided(self) -> pl.DataFrame:
        """For each stratum, the `decision`, and the row of the action that it gets, or its best."""
        verdict_rank = pl.col("verdict").replace_strict(
            {code: at for at, code in enumerate(VERDICTS)}
        )
        order = -pl.col("units_selected"), ~pl.col("chosen"), verdict_rank, -pl.col("lower")
        is_cut = pl.col("chosen") & (pl.col("units") > 0)
        cases = {
            SELECTED: _IS_GIVEN,
            HIDDEN: pl.col("is_hidden"),
            BEYOND: is_cut,
            ALONE: pl.lit(True),
        }
        return (
            self.rows.lazy()
            .with_columns(
                selected=pl.sum("units_selected").over("stratum_id"),
                is_hidden=(pl.col("status") == WITHHELD).any().over("stratum_id"),
            )
            .sort(order, nulls_last=True, maintain_order=True)
            .unique("stratum_id", keep="first")
            .with_columns(decision=pl.coalesce(pl.when(cases[it]).then(pl.lit(it)) for it in cases))
            .collect()
        )

    @property
    def rule(self) -> str:
        is_exact = self.summary["rule"] != "midpoint" and not self.run.level
        return RULES["worst-case" if is_exact else self.summary["rule"]]

    @property
    def is_by_unit(self) -> bool:
        """Whether a stratum's units have scores of their own, so that its average misleads."""
        is_learned = self.summary["rule"] == "learned" and bool(self.run.study.covariates)
        return is_learned or any(offer.is_per_unit for offer in self.run.offers)

    @property
    def why(self) -> Markup:
        text = (self.summary["why"] or "").replace("`max_units`", "the cap on units")
        if not (text or self.policies.ours.units):
            is_cut = self.rows.filter("chosen")["units"].sum()
            cause = "the limits leave room for none" if is_cut else "no action scores above 0"
            text = f"Nobody is selected, since {cause}."
        return self.run.nouns.reworded(text)

    def given(self) -> list[Markup]:
        """Who gets what. The numbers add up to the selection's units."""
        rows = self.listed.group_by("query").agg(units=pl.sum("units_selected"))
        named = rows.sort(-pl.col("units"), "query").head(MOST_NAMED).rows()
        parts, holdout = (
            [(label(action), units) for action, units in named],
            self.summary["holdout"],
        )
        if len(rows) > MOST_NAMED or self.run.has_withheld("selection"):
            rest = self.summary["total"]["units"] - holdout - sum(units for _, units in named)
            parts.append((Markup("actions that are not shown here"), rest))
        parts.append((Markup("an action by lot"), holdout))
        say = Markup("{} for {}")
        return [say.format(what, self.run.nouns.count(units)) for what, units in parts if units > 0]

    @property
    def unlisted(self) -> int:
        """The units that are selected where the rows that would say so are withheld."""
        table, summary = "subgroups" if self.summary["sql"] else "selection", self.summary
        if not self.run.has_withheld(table):
            return 0
        shown: int = self.run.result.scan(table).select(pl.sum("units_selected")).collect().item()
        return max(summary["total"]["units"] - summary["holdout"] - shown, 0)

    def decisions(self) -> Table:
        """Every stratum that is not withheld is in one row."""
        verdict = pl.when(pl.col("decision") == ALONE).then("verdict")
        rows = self.decided.group_by("decision", verdict).agg(pl.len(), pl.sum("units", "selected"))
        found, nouns = {row[:2]: row[2:] for row in rows.iter_rows()}, self.run.nouns
        whys = {
            (SELECTED, None): "An action scores above zero, and the limits have room for it.",
            (BEYOND, None): "An action scores above zero, but the budget or the cap ran out.",
        } | {(ALONE, code): f"Verdict on the best action: {to}." for code, to in VERDICTS.items()}
        return [
            {
                "Decision": key[0],
                "Why": why,
                "Subgroups": NUMBER.cell(found[key][0]),
                f"{nouns.heading} in them": NUMBER.cell(found[key][1]),
                f"{nouns.heading} selected": NUMBER.cell(found[key][2]),
            }
            for key, why in whys.items()
            if key in found
        ]

    def by_stratum(self, ids: pl.Series) -> dict[int, dict[str, str]]:
        """These strata's cells in the table of subgroups."""
        is_wanted, gets = pl.col("stratum_id").is_in(ids.implode()), defaultdict(list)
        given = self.listed.filter(is_wanted)["stratum_id", "query", "units_selected"]
        for at, action, units in given.iter_rows():
            gets[at].append(f"{action} for {units:,}")
        rows = self.decided.filter(is_wanted)["stratum_id", "decision", "verdict"]
        return {
            at: {
                "Decision": decision,
                "Gets": ", ".join(gets[at]) or "nothing" * (decision != HIDDEN),
            }
            | (
                {}
                if self.is_by_unit
                else {"Best action's verdict": VERDICTS[verdict] * (decision != HIDDEN)}
            )
            for at, decision, verdict in rows.iter_rows()
        }

    def verdicts(self) -> dict[str, str]:
        return {VERDICTS[code]: meaning for code, meaning in MEANINGS.items()}

    def lacking_records(self) -> int:
        """The units that are left alone where an action might gain, had it the records it needs."""
        lacking = ["none", "partial"]
        if self.run.study.trial and not self.run.study.is_unconfounded:
            lacking.append("registry")
        bare = self.run.strata.filter(pl.col("evidence").is_in(lacking))
        open_ended = self.rows.filter(pl.col("ci_upper") > 0, pl.col("unknown_share") > 0)
        for rows in (open_ended, self.decided.filter(decision=ALONE)):
            bare = bare.join(rows, on="stratum_id", how="semi")
        return int(bare["units"].sum())

    def actions(self) -> Table:
        """For each action, the units that get it, and those in strata with each verdict on it."""
        by_verdict = {
            f"Verdict: {heading}": pl.col("units").filter(pl.col("verdict") == code).sum()
            for code, heading in VERDICTS.items()
            if self.rows.filter(verdict=code)["units"].sum()
        }
        rows = self.rows.group_by("query", maintain_order=True).agg(
            pl.sum("units_selected").alias("Goes to"), **by_verdict
        )
        return [
            {"Action": clipped(row.pop("query"), LONGEST_NAME)}
            | {heading: Cell(self.run.nouns.count(n), n) for heading, n in row.items()}
            for row in rows.head(MOST_ROWS).iter_rows(named=True)
        ]

    def ranking(self) -> Table:
        rows = self.run.with_names(self.listed.head(MOST_LISTED)).sort("rank")
        return [
            {"Subgroup": row["subgroup"], "Action": row["query"]}
            | self._selected(row["units_selected"], row["units"])
            | ({} if self.is_by_unit else self._judged(row))
            for row in rows.iter_rows(named=True)
        ]

    def leaves(self) -> Table:
        """The learned rule: each leaf's actions, or else its best, which it does not get."""
        rows = self.run.result.scan("subgroups").drop_nulls("units_selected").collect()
        is_best = pl.col("lower").rank("ordinal", descending=True).fill_null(1) == 1
        rows = rows.filter((_IS_GIVEN | (~_IS_GIVEN.any() & is_best)).over("subgroup"))
        return [
            {
                "Who": row["description"],
                "Action": row["query"] if row["units_selected"] else f"none (best: {row['query']})",
            }
            | self._selected(row["units_selected"], row["units"])
            | self._judged(row)
            for row in rows.sort(~_IS_GIVEN, maintain_order=True).iter_rows(named=True)
        ]

    def whom(self) -> list[str]:
        """The leaves that are acted on, if a sentence has room for them all."""
        rows = self.run.result.scan("subgroups").filter(_IS_GIVEN).collect()
        leaves = rows["description"].unique(maintain_order=True).to_list()
        return leaves if len(leaves) <= MOST_NAMED and not self.unlisted else []

    @property
    def is_cut_short(self) -> bool:
        """Whether the page's list, and so its download, lacks some rows."""
        return not self.summary["sql"] and len(self.listed) > MOST_LISTED

    def download(self) -> str:
        """The list to act on, as the address of a CSV file that is inside the page."""
        if self.summary["sql"]:
            rows = self.run.result.scan("subgroups").filter(_IS_GIVEN).collect()
            labels = rows["description", "sql"]
        else:
            rows = self.listed.head(MOST_LISTED)
            labels = self.run.labels(rows["stratum_id"])
        own = rows.select("units_selected", "units", action="query")
        frame = labels.hstack(own["action", "units_selected", "units"])
        text = frame.with_columns(as_text(pl.col(pl.String)).name.keep()).write_csv()
        return "data:text/csv;base64," + b64encode(text.encode("utf-8-sig")).decode()

    def _selected(self, selected: int, units: int) -> dict[str, Cell | str]:
        text = f"all {units:,}" if selected == units > 1 else f"{selected:,} of {units:,}"
        return {f"{self.run.nouns.heading} selected": Cell(text, selected)}

    def _judged(self, row: dict[str, Any]) -> dict[str, Cell | str]:
        ends, written = Ends.of(row), self.run.gains[row["query"]]
        return {
            f"Net gain per {self.run.nouns.one}": answer_cell(self.run, ends, written),
            "Verdict": VERDICTS[verdict_on(ends) if ends else NO_VERDICT],
        }
