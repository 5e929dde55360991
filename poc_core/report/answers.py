"""The whole population's answers, as sentences and as a table."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from markupsafe import Markup

from poc_core.report.formats import NUMBER, SHARE, Cell, Format, Table, clipped, label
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
    """What it assumes, and what it lacks."""


def statements(run: Run, topics: Iterable[Topic]) -> list[Statement]:
    """An action has none: its gain for everyone is among the policies, and is given once."""
    caveat = assumed(run)
    return [_statement(run, topic, caveat) for topic in topics if topic.table != "selection"]


def assumed(run: Run) -> str:
    """What queries and actions assume, as a sentence. Empty if they assume nothing."""
    clauses = Markup("; ").join(assumptions(run))
    return clauses and Markup("Assumes: {}.").format(clauses)


def headline(run: Run, topic: Topic) -> Markup:
    """The whole population's answer as a sentence, with its interval."""
    ends, wording = Ends.of(topic.answer), topic.wording
    sentence = wording.sentence(ends, topic.answer["status"], is_exact=not run.level)
    if ends and wording.format.suffix and (ends.lower, ends.upper) == (0, 1):
        return sentence + " In other words, these data cannot tell."
    if ends and run.level:
        return sentence[:-1] + f" ({_interval(run, ends, wording.format)})."
    return sentence


def needed_to_treat(run: Run, topic: Topic) -> list[Markup]:
    """Of a risk difference whose interval excludes 0."""
    ends = Ends.of(topic.answer)
    is_difference = run.manifest["kinds"].get(topic.name) == "risk_difference"
    if not (ends and is_difference) or ends.ci_lower <= 0 <= ends.ci_upper:
        return []
    way, size = ("more", ends) if ends.lower > 0 else ("fewer", -ends)
    needed = Ends(1 / size.upper, 1 / size.lower, 1 / size.ci_upper, 1 / size.ci_lower)
    number = quoted(run, needed, NUMBER.fitted(needed.upper, needed.upper))
    say = Markup("Overall, the number needed to treat, for one such {} {}, is {}.")
    return [say.format(run.nouns.one, way, number)]


def fragility(run: Run, name: str) -> list[Markup]:
    """How far off the registry would have to be, to undo what it adds to an answer."""
    if not (tipping := run.manifest["tipping"].get(name)):
        return []
    tolerance, null = tipping["tolerance"], tipping["null"]
    then = "it would no longer narrow this range"
    if null is not None:
        then = f"the {'interval' if run.level else 'range'} would reach {null:g}"
    say = Markup("If the registry were off for {} of its {} (a tolerance of {:.2g}), {}.")
    return [say.format(SHARE(tolerance), run.nouns.many, tolerance, then)]


def _statement(run: Run, topic: Topic, assumption: str) -> Statement:
    if twin := run.twins.get(topic.name):
        say = Markup("The best rule in the records comes to the same answer as the plan {}.")
        return Statement(topic, say.format(label(twin)), [])
    row, caveats = topic.answer, list[str](needed_to_treat(run, topic))
    if topic.table in ("plans", "effects"):
        caveats.append("Assumes that the causal graph is right.")
    elif assumption:
        caveats.append(assumption)
    if row["lower"] is not None and row["unknown_share"]:
        share = SHARE(row["unknown_share"])
        caveats.append(f"Of the evidence that it needs, {share} is blank, unseen or set aside.")
    return Statement(topic, headline(run, topic), caveats + fragility(run, topic.name))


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


def other_answers(run: Run, topics: Iterable[Topic]) -> Table:
    """The questions that have no sentence, as plain numbers."""
    featured = {topic.name for topic in topics} | {offer.name for offer in run.offers}
    rows = (row for name, row in run.population.items() if name not in featured)
    return [
        {
            "Question": clipped(row["query"], LONGEST_NAME),
            "Answer": answer_cell(run, Ends.of(row), written, STATUSES[row["status"]]),
        }
        for row in islice(rows, MOST_ROWS)
        for written in [NUMBER.fitted(row["ci_lower"], row["ci_upper"])]
    ]
