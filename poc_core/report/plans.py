"""Plans and effects: the graph, the adjustments, the comparisons and the learned rules."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import polars as pl
from markupsafe import Markup

from poc_core.report.answers import STATUSES, answer_cell
from poc_core.report.charts import Listing
from poc_core.report.forest import side_by_side
from poc_core.report.formats import SHARE, Table, label, series
from poc_core.report.graph import Drawing, draw_graph
from poc_core.report.plan_words import EFFECTS
from poc_core.report.run import Ends, Run
from poc_core.report.topic import Topic
from poc_core.study.plans.syntax import Contrast, parse_effect

MOST_STRATA, MOST_ROWS = 50, 500

_SQL_WORDS = {
    "IS NOT TRUE": "does not hold", "FALSE": "never",
    "IS NOT NULL": "is not blank", "IS NULL": "is blank", "NOT IN": "is none of", "IN": "is one of",
    "<=": "is at most", ">=": "is at least", "<>": "is not", "<": "is below", ">": "is over",
    "=": "is", "AND": "and", "OR": "or", "NOT": "not", "TRUE": "always", "DATE ": "",
}  # fmt: skip
_SQL_TOKEN = re.compile("|".join([r'(?:"[^"]*")+', r"(?:'[^']*')+", *_SQL_WORDS]))


def _in_words(condition: str) -> str:
    """A learned tree's condition, from SQL in which every name and label is quoted."""

    def word(found: re.Match[str]) -> str:
        quote = found[0][0]
        return _SQL_WORDS.get(found[0], found[0][1:-1].replace(2 * quote, quote))

    return _SQL_TOKEN.sub(word, condition)


def contradictions(run: Run) -> list[Markup]:
    """Where the records go against the graph."""
    tested, found = run.manifest.get("independences"), []
    for each in tested["implied"] if tested else ():
        if each["status"] == "contradicted":
            given = series([*map(label, each["given"])])
            among = given and Markup(" among {} with the same {}").format(run.nouns.many, given)
            blanks = ", though blanks could explain that" * each["blanks_could_explain"]
            say = Markup(
                "By the graph, {} and {} are unrelated{}. In the records they are related{}."
            )
            found.append(say.format(label(each["left"]), label(each["right"]), among, blanks))
    return found


@dataclass(frozen=True)
class PlansSection:
    run: Run
    topics: Sequence[Topic]

    @cached_property
    def questions(self) -> dict[str, Any]:
        described = self.run.manifest["identification"].get("questions", {})
        return {topic.name: described[topic.name] for topic in self.topics}

    @cached_property
    def technical(self) -> set[str]:
        """The pure indirect effects beside which the study has the one to quote."""
        paths = {
            name: (each["kind"], each["treatment"], each["reference"], set(each["mediators"]))
            for name, each in self.questions.items()
            if each["kind"] in ("NIE", "TNIE")
        }
        return {
            name
            for name, (kind, *path) in paths.items()
            if kind == "NIE" and ("TNIE", *path) in paths.values()
        }

    def drawing(self) -> Drawing:
        actions = {action for question in self.questions.values() for action in question["order"]}
        graph = self.run.manifest["identification"]["graph"]
        return draw_graph(graph, actions, self.run.study.outcome.column)

    def independences(self) -> dict[str, int]:
        """How many of those that the graph implies have each status."""
        tested = self.run.manifest.get("independences")
        return Counter(each["status"] for each in tested["implied"]) if tested else Counter()

    def compared(self, table: str) -> Listing | None:
        """The whole population's plans, or its effects, on one scale."""
        elsewhere = {*self.technical, *self.run.twins}
        topics = [it for it in self.topics if it.table == table and it.name not in elsewhere]
        kinds = {"best": "learned", **{kind: name for kind, (name, _) in EFFECTS.items()}}
        asides = {name: kinds.get(each["kind"], "") for name, each in self.questions.items()}
        asides |= {plan: f"also learned, as {name}" for name, plan in self.run.twins.items()}
        return side_by_side(self.run, topics, asides) if topics else None

    def contrast(self, one: str, other: str) -> Ends | None:
        """One plan's answer less another's, if the study asks for it either way round."""
        for name, question in self.questions.items():
            if question["kind"] == "contrast" and (ends := Ends.of(self.run.population[name])):
                effect = parse_effect(question["text"], str)
                assert isinstance(effect, Contrast)
                if tuple(effect.plans) == (one, other):
                    return ends
                if tuple(effect.plans) == (other, one):
                    return -ends
        return None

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
            if (total := self.total_of(part))
        ]

    def rules(self) -> Table:
        is_sql = self.run.has_modelled_plans
        return [
            {
                "Plan": row["query"],
                "Subgroup": row["subgroup"],
                "When": (_in_words(row["when"]) if is_sql else row["when"]) or "always",
                "Set": row["action"],
                "To": "no record can tell" if row["choice"] is None else row["choice"],
            }
            for row in self._of_largest("plan_rules")
        ]

    def outcomes(self) -> Table:
        """A plan's answer that is itself one outcome's share is not given a second time."""
        if self.run.manifest["identification"]["is_probability"]:
            return []
        return [
            {
                "Plan": row["query"],
                "Subgroup": row["subgroup"],
                "Outcome": row["outcome"],
                "Share": answer_cell(self.run, Ends.of(row), SHARE, STATUSES[row["status"]]),
            }
            for row in self._of_largest("plan_outcomes")
            if row["query"] not in self.run.twins
        ]

    def total_of(self, part: dict[str, Any]) -> str | None:
        """The total effect that a natural effect is a part of."""
        if part["kind"] not in ("NDE", "NIE", "TNIE"):
            return None
        wanted = {"kind": "TE", "treatment": part["treatment"], "reference": part["reference"]}
        totals = (name for name, each in self.questions.items() if wanted.items() <= each.items())
        return next(totals, None)

    def _of_largest(self, table: str) -> list[dict[str, Any]]:
        is_large = pl.col("stratum_id").is_in(self.run.largest(MOST_STRATA).implode())
        rows = self.run.with_names(self.run.scan(table).filter(is_large).collect())
        rows = rows.sort("units", descending=True, nulls_last=True, maintain_order=True)
        return rows.head(MOST_ROWS).to_dicts()

    def _ratio(self, name: str, total: str) -> str:
        part, whole = (Ends.of(self.run.population[each]) for each in (name, total))
        if not (part and whole) or whole.ci_lower <= 0 <= whole.ci_upper:
            return "not meaningful, since the total effect may be zero"
        corners = product((part.lower, part.upper), (whole.lower, whole.upper))
        ratios = [top / bottom for top, bottom in corners]
        return SHARE.span(min(ratios), max(ratios))
