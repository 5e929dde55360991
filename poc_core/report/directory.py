"""The one table of subgroups: a row for each, with its decision and a column for each question."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import polars as pl

from poc_core.report.answers import STATUSES, answer_cell
from poc_core.report.formats import NUMBER, Cell, Table
from poc_core.report.run import BLANK_LABEL, Ends, Run
from poc_core.report.selection import SelectionSection
from poc_core.report.subgroups import Subgroups
from poc_core.report.topic import Topic

Answers = dict[str, dict[str, Any]]
"""One subgroup's rows, by question."""


@dataclass(frozen=True)
class SubgroupTable:
    rows: Table
    labels: list[tuple[str, ...]]
    """Of the first rows, which are strata. Groups and a rule's leaves follow them."""
    questions: int
    """How many of the last columns are answers."""

    @classmethod
    def of(
        cls,
        run: Run,
        topics: Sequence[Topic],
        subgroups: Subgroups,
        selection: SelectionSection | None,
    ) -> Self:
        is_listed = pl.col("stratum_id").is_in(subgroups.listed.implode())
        strata = run.strata.filter(is_listed & bool(run.study.strata))
        decided = selection.by_stratum(strata["stratum_id"]) if selection else {}
        blank = dict.fromkeys(next(iter(decided.values()), ()), "")
        answers = _by(subgroups.strata, "stratum_id")
        found = [
            (row, decided.get(row["stratum_id"], blank), answers[row["stratum_id"],])
            for row in strata.iter_rows(named=True)
        ]
        wider = _by(subgroups.groups, "by", "stratum_id") | _by(subgroups.leaves, "subgroup")
        found += [(next(iter(own.values())), blank, own) for own in wider.values()]
        headings = _headings(run, topics, ["Subgroup", run.nouns.heading, *blank])
        rows: Table = [
            {"Subgroup": row["subgroup"], run.nouns.heading: NUMBER.cell(row.get("units"))}
            | decision
            | {to: _cell(run, it, own) for to, it in zip(headings, topics, strict=True)}
            for row, decision, own in found
        ]
        labels = run.labels(strata["stratum_id"]).fill_null(BLANK_LABEL)
        return cls(rows, labels.rows(), len(topics))


def _by(rows: pl.DataFrame, *keys: str) -> dict[tuple[Any, ...], Answers]:
    found = defaultdict[tuple[Any, ...], Answers](dict)
    for row in rows.iter_rows(named=True):
        found[tuple(row[key] for key in keys)][row["query"]] = row
    return found


def _headings(run: Run, topics: Sequence[Topic], taken: Sequence[str]) -> list[str]:
    """A question may have the name of another column."""
    gain = f": net gain per {run.nouns.one}"
    names = (topic.name + gain * (topic.table == "selection") for topic in topics)
    return [f"{name} (the question)" if name in taken else name for name in names]


def _cell(run: Run, topic: Topic, answers: Answers) -> Cell:
    if not (row := answers.get(topic.name)):
        return Cell("", None)
    cell = answer_cell(run, Ends.of(row), topic.wording.format, STATUSES[row["status"]])
    if row["status"] == "repaired" and "by" not in row:
        return cell._replace(aside=f"{cell.aside} (repaired)".strip())
    return cell
