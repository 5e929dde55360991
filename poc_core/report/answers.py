"""The whole population's answers, as sentences and as a table."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

from markupsafe import Markup

from poc_core.report.formats import NUMBER, SHARE, Cell, Format, Table, clipped
from poc_core.report.questions import assumptions
from poc_core.report.run import LONGEST_NAME, Ends, Run
from poc_core.report.topic import NO_ANSWER, Topic, amount

MOST_ROWS = 1000

STATUSES = {"ok": "ok", "repaired": "repaired"} | {
    status: f"no answer: {reason}" for status, reason in NO_ANSWER.items()
}


@dataclass(frozen=True)
class Statement:
    topic: Topic
    sentence: Markup
    caveats: list[str]
    """Its interval, what it assumes, and what it lacks."""


def statements(run: Run, topics: Iterable[Topic]) -> list[Statement]:
    """An action has none: its gain for everyone is among the policies, and is given once."""
    caveat = assumed(run)
    return [_statement(run, topic, caveat) for topic in topics if topic.table != "selection"]


def assumed(run: Run) -> str:
    """What queries and actions assume, as a sentence. Empty if they assume nothing."""
    clauses = Markup("; ").join(assumptions(run))
    return clauses and Markup("Assumes: {}.").format(clauses)


def _statement(run: Run, topic: Topic, assumption: str) -> Statement:
    row, written = topic.answer, topic.wording.format
    ends, caveats = Ends.of(row), list[str]()
    if ends and topic.wording.format.suffix and (ends.lower, ends.upper) == (0, 1):
        caveats.append("In other words, these data cannot tell.")
    elif ends and run.level:
        interval = written.span(ends.ci_lower, ends.ci_upper) + written.unit
        caveats.append(f"Allowing for chance ({run.level} interval): {interval}.")
    if topic.table in ("plans", "effects"):
        caveats.append("Assumes that the causal graph is right.")
    elif assumption:
        caveats.append(assumption)
    if ends and row["unknown_share"]:
        share = SHARE(row["unknown_share"])
        caveats.append(f"Of the evidence that it needs, {share} is blank, unseen or set aside.")
    sentence = topic.wording.sentence(ends, row["status"], is_exact=not run.level)
    return Statement(topic, sentence, caveats)


def quoted(run: Run, ends: Ends, written: Format) -> Markup:
    """An answer with its interval, as every finding gives it."""
    found = Markup("<strong>{}</strong>").format(amount(ends, written, is_exact=not run.level))
    return found + (f" ({_interval(run, ends, written)})" if run.level else "")


def answer_cell(run: Run, ends: Ends | None, written: Format, otherwise: str = "") -> Cell:
    """An answer in any table. It sorts by where its range starts."""
    if ends is None:
        return Cell(otherwise, None)
    text = written.span(ends.lower, ends.upper) + written.brief_unit
    return Cell(text, ends.lower, _interval(run, ends, written) if run.level else "")


def _interval(run: Run, ends: Ends, written: Format) -> str:
    return f"{run.level} interval: {written.span(ends.ci_lower, ends.ci_upper)}"


def end_cells(run: Run, row: Mapping[str, Any], written: Format) -> dict[str, Cell]:
    """An answer's numbers in any table."""
    headings = {"Range from": "lower", "Range to": "upper"}
    if run.level:
        headings |= {"Interval from": "ci_lower", "Interval to": "ci_upper"}
    return {heading: written.cell(row[end]) for heading, end in headings.items()}


def other_answers(run: Run, topics: Iterable[Topic]) -> Table:
    """The questions that have no sentence, as plain numbers."""
    featured = {topic.name for topic in topics} | {offer.name for offer in run.offers}
    rows = (row for name, row in run.population.items() if name not in featured)
    return [
        {
            "Question": clipped(row["query"], LONGEST_NAME),
            **end_cells(run, row, NUMBER.fitted(row["ci_lower"], row["ci_upper"])),
            "Status": STATUSES[row["status"]],
        }
        for row in islice(rows, MOST_ROWS)
    ]
