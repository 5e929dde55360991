"""A run's questions, rebuilt from its study: which get a place in the report, and their words."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from markupsafe import Markup

from poc_core.bounds.query import Event
from poc_core.report.plan_words import plan_wording
from poc_core.report.query_words import Words
from poc_core.report.run import Run
from poc_core.report.topic import Topic, Wording
from poc_core.study.design import is_unconfounded
from poc_core.study.queries.meaning import Vocabulary
from poc_core.study.queries.parse import parse_assumptions, parse_queries

MOST_TOPICS = 30
"""Of each table."""


@dataclass(frozen=True)
class Asked:
    """A question whose words are not yet written, since there may be thousands."""

    name: str
    table: str
    text: str
    words: Callable[[], Wording]
    is_expanded: bool = False
    """Whether it is one of several that a `*` or an `{x}` stands for."""

    def topic(self, run: Run) -> Topic:
        wording, everyone = self.words(), run.everyone[self.name]
        written = wording.format.fitted(everyone["ci_lower"], everyone["ci_upper"])
        return Topic(self.name, self.table, self.text, replace(wording, format=written))


def questions(run: Run) -> Iterator[Asked]:
    study = run.study
    if study.treatment:
        words = _words(run)
        for name, text in study.queries.items():
            for each in parse_queries(name, text, words.vocabulary):
                wording = partial(words.query, each.query)
                yield Asked(each.name, "bounds", text, wording, each.name != name)
        for name, action in study.selection.actions.items() if study.selection else ():
            for each in parse_queries(name, action.gain, words.vocabulary):
                wording = partial(words.gain, each.name, each.query, action.cost)
                yield Asked(each.name, "selection", action.gain, wording, each.name != name)
    for name, question in run.manifest["identification"].get("questions", {}).items():
        yield Asked(name, question["table"], question["text"], partial(plan_wording, run, name))


def featured(run: Run, asked: list[Asked]) -> list[Topic]:
    """Those that were written one by one come first, and then those with the highest answers."""

    def priority(each: Asked) -> tuple[bool, bool, float, float]:
        row = run.everyone[each.name]
        if not each.is_expanded or row["lower"] is None:
            return each.is_expanded, each.is_expanded, 0, 0
        return True, False, -row["lower"], -row["upper"]

    kept = {
        each.name
        for table in {each.table for each in asked}
        for each in sorted((e for e in asked if e.table == table), key=priority)[:MOST_TOPICS]
    }
    return [each.topic(run) for each in asked if each.name in kept]


def assumptions(run: Run) -> list[Markup]:
    """What the study assumes of its queries and actions."""
    return [_assumption(_words(run), text) for text in run.study.assume]


def _assumption(words: Words, text: str) -> Markup:
    if is_unconfounded(text):
        return Markup("within a subgroup, the registry is as good as a randomized trial")
    event = parse_assumptions(text, words.vocabulary)[0].event
    if event == Event() or event.is_impossible:
        return Markup("<code>{}</code>").format(text)
    return Markup("all units {}").format(words.clause(event))


def _words(run: Run) -> Words:
    return Words(Vocabulary.of(run.study, is_stored=True), run.study.outcome.utility is not None)
