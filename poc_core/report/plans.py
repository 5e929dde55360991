"""Plans and effects: the graph, the adjustments, the comparisons and the learned rules."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import polars as pl

from poc_core.report.answers import end_cells
from poc_core.report.charts import Listing
from poc_core.report.forest import side_by_side
from poc_core.report.formats import SHARE, Table
from poc_core.report.graph import Drawing, draw_graph
from poc_core.report.plan_words import EFFECTS
from poc_core.report.run import Ends, Run
from poc_core.report.topic import Topic

MOST_STRATA, MOST_ROWS = 50, 500


@dataclass(frozen=True)
class PlansSection:
    run: Run
    topics: Sequence[Topic]

    @property
    def questions(self) -> dict[str, Any]:
        described = self.run.manifest["identification"]["questions"]
        return {topic.name: described[topic.name] for topic in self.topics}

    def drawing(self) -> Drawing | None:
        actions = {action for question in self.questions.values() for action in question["order"]}
        graph = self.run.manifest["identification"]["graph"]
        return draw_graph(graph, actions, self.run.study.outcome.column)

    def compared(self, table: str) -> Listing | None:
        """The whole population's plans, or its effects, on one scale."""
        topics = [topic for topic in self.topics if topic.table == table]
        kinds = {"best": "learned", **{kind: name for kind, (name, _) in EFFECTS.items()}}
        asides = {name: kinds.get(each["kind"], "") for name, each in self.questions.items()}
        return side_by_side(self.run, topics, asides) if topics else None

    def adjustments(self) -> Table:
        return [
            {
                "Question": name,
                "Adjusted for": ", ".join(question["adjusted_for"]) or "nothing",
                "Formula": question["formula"],
            }
            for name, question in self.questions.items()
        ]

    def proportions(self) -> Table:
        """Each natural effect over the total effect of the same two treatments."""
        return [
            {
                "Effect": f"{name} ({EFFECTS[part['kind']][0]})",
                "Ratio": f"{part['kind']} / TE",
                "Share of the total effect": self._ratio(name, total),
            }
            for name, part in self.questions.items()
            if part["kind"] in ("NDE", "NIE", "TNIE") and (total := self._total_of(part))
        ]

    def rules(self) -> Table:
        return [
            {
                "Plan": row["query"],
                "Subgroup": row["subgroup"],
                "When": row["when"] or "always",
                "Set": row["action"],
                "To": "no record can tell" if row["choice"] is None else row["choice"],
            }
            for row in self._of_largest("plan_rules")
        ]

    def outcomes(self) -> Table:
        return [
            {
                "Plan": row["query"],
                "Subgroup": row["subgroup"],
                "Outcome": row["outcome"],
                **end_cells(self.run, row, SHARE),
            }
            for row in self._of_largest("plan_outcomes")
        ]

    def _of_largest(self, table: str) -> list[dict[str, Any]]:
        is_large = pl.col("stratum_id").is_in(self.run.largest(MOST_STRATA).implode())
        rows = self.run.with_names(self.run.scan(table).filter(is_large).collect())
        return rows.sort("units", descending=True, maintain_order=True).head(MOST_ROWS).to_dicts()

    def _total_of(self, part: dict[str, Any]) -> str | None:
        wanted = {"kind": "TE", "treatment": part["treatment"], "reference": part["reference"]}
        totals = (name for name, each in self.questions.items() if wanted.items() <= each.items())
        return next(totals, None)

    def _ratio(self, name: str, total: str) -> str:
        part, whole = (Ends.of(self.run.population[each]) for each in (name, total))
        if not (part and whole) or whole.ci_lower <= 0 <= whole.ci_upper:
            return "not meaningful, since the total effect may be zero"
        corners = product((part.lower, part.upper), (whole.lower, whole.upper))
        ratios = [top / bottom for top, bottom in corners]
        return SHARE.span(min(ratios), max(ratios))
