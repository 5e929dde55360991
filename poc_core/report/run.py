"""A finished run, in the shape that every section reads it."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import polars as pl

from poc_core.report.formats import CHANGE, Format
from poc_core.report.nouns import Nouns
from poc_core.results.formats import stored_study
from poc_core.results.run import FinishedRun
from poc_core.schemas.columns import WITHHELD
from poc_core.schemas.tables import TABLES
from poc_core.study.selection import Offer, campaign_of

WHOLE_POPULATION = "Whole population"
BLANK_LABEL = "(blank)"
LONGEST_NAME = 200


@dataclass(frozen=True)
class Ends:
    """An answer that has numbers."""

    lower: float
    upper: float
    ci_lower: float
    ci_upper: float

    @classmethod
    def of(cls, row: Any) -> Self | None:
        """From any mapping that has the four ends. None where the answer is withheld."""
        if row["lower"] is None:
            return None
        return cls(*(row[field.name] for field in fields(cls)))

    def __neg__(self) -> "Ends":
        return Ends(-self.upper, -self.lower, -self.ci_upper, -self.ci_lower)


class Run:
    def __init__(self, result: FinishedRun) -> None:
        self.result, self.manifest = result, result.manifest
        self.study = stored_study(result.manifest)
        self.nouns = Nouns.of(self.study.units)

    @property
    def alarm(self) -> str | None:
        """Why the run must not be acted on."""
        return self.manifest["conflict"]

    @property
    def money(self) -> Format:
        return replace(CHANGE, unit=f" {self.study.money}") if self.study.money else CHANGE

    @cached_property
    def gains(self) -> dict[str, Format]:
        """How each action's gain per unit is written, wherever it appears."""
        typical = self.scan("selection").group_by("query").agg(pl.median("ci_lower", "ci_upper"))
        return {name: self.money.fitted(*ends) for name, *ends in typical.collect().iter_rows()}

    @cached_property
    def offers(self) -> tuple[Offer, ...]:
        return campaign_of(self.study, is_stored=True).offers if self.study.selection else ()

    @property
    def level(self) -> str | None:
        """The confidence, such as "95%". None for exact tables."""
        return f"{100 * self.study.confidence:.10g}%" if self.study.confidence else None

    @property
    def has_both_sources(self) -> bool:
        return bool(self.study.treatment and self.study.trial and self.study.registry)

    @property
    def has_modelled_plans(self) -> bool:
        return self.study.is_modelled and bool(self.manifest["identification"].get("questions"))

    def scan(self, table: str, *, named: bool = False) -> pl.LazyFrame:
        """A table without users' columns, whose names could clash with ours.

        `named` puts the labels in one column, `subgroup`. An action is a `query` like any other.
        """
        own = (column.name for column in TABLES[table].own if column.since == 1)
        name = [self._name(is_rolled_up=table == "rollups")] if named else []
        rows = self.result.scan(table).select("stratum_id", *name, *own)
        return rows.rename({"action": "query"}) if table == "selection" else rows

    def has_withheld(self, table: str) -> bool:
        return bool(
            self.result.scan(table).select((pl.col("status") == WITHHELD).any()).collect().item()
        )

    def height(self, table: str) -> int:
        return int(self.result.scan(table).select(pl.len()).collect().item())

    @cached_property
    def strata(self) -> pl.DataFrame:
        """Those that are not withheld."""
        return self.scan("strata", named=True).filter(pl.col("status") != WITHHELD).collect()

    @cached_property
    def units(self) -> int:
        withheld = self.manifest.get("withheld")
        return withheld["all_units"] if withheld else int(self.strata["units"].sum())

    @cached_property
    def population(self) -> dict[str, dict[str, Any]]:
        """The whole population's row for each question."""
        rows = self.scan("rollups").filter(by="").collect()
        return {row["query"]: row for row in rows.iter_rows(named=True)}

    @property
    def asked(self) -> int:
        """How many queries, plans and effects there are."""
        return len(self.population.keys() - {offer.name for offer in self.offers})

    @cached_property
    def twins(self) -> dict[str, str]:
        """Each learned plan that came to the very answer of a written one, and that plan."""
        questions = self.manifest["identification"].get("questions", {})
        ends = {
            name: (round(row["lower"], 10), round(row["upper"], 10))
            for name, row in self.population.items()
            if name in questions and row["lower"] is not None and row["unknown_share"] < 1
        }
        written = {at: name for name, at in ends.items() if questions[name]["kind"] == "plan"}
        learned = {name: at for name, at in ends.items() if questions[name]["kind"] == "best"}
        return {name: written[at] for name, at in learned.items() if at in written}

    def largest(self, most: int) -> pl.Series:
        """The ids of the strata with the most units."""
        order = ["units", "stratum_id"]
        rows = self.strata.select(order).top_k(most, by=order)
        return rows.sort(order, descending=True, nulls_last=True)["stratum_id"]

    def with_names(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Adds each stratum's `subgroup` and `units`, and sorts as the published tables do."""
        known = self.strata.select("stratum_id", "subgroup", "units")
        rows = rows.drop("units", strict=False)
        return known.join(rows, on="stratum_id", maintain_order="left_right")

    def labels(self, ids: pl.Series) -> pl.DataFrame:
        """These strata's labels, in the same order, under the columns' published names."""
        known = self.result.scan("strata").select(pl.nth(range(1 + len(self.study.strata))))
        rows = ids.to_frame().lazy().join(known, on="stratum_id", maintain_order="left")
        return rows.drop("stratum_id").collect()

    def _name(self, *, is_rolled_up: bool) -> pl.Expr:
        parts = []
        for at, column in enumerate(self.study.strata, start=1):
            part = pl.lit(f"{column}: ") + pl.nth(at).fill_null(BLANK_LABEL)
            if is_rolled_up:  # here a null is either a blank or a column that was summed over
                is_kept = ("," + pl.col("by") + ",").str.contains(f",{column},", literal=True)
                part = pl.when(is_kept).then(part)
            parts.append(part)
        name = pl.concat_str(parts or [pl.lit(WHOLE_POPULATION)], separator=", ", ignore_nulls=True)
        is_long = name.str.len_chars() > 2 * LONGEST_NAME
        clipped = pl.when(is_long).then(name.str.head(2 * LONGEST_NAME) + "…").otherwise(name)
        return clipped.alias("subgroup")
