"""A run's questions, rebuilt from its study: which get a place in the report, and their words."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from markupsafe import Markup

from poc_core.bounds.query import FACTUAL, Assumption, Event, Query
from poc_core.report.formats import label, series
from poc_core.report.plan_words import plan_wording
from poc_core.report.query_words import Words
from poc_core.report.run import Run
from poc_core.report.topic import Topic, Wording
from poc_core.study.queries.meaning import Vocabulary
from poc_core.study.queries.parse import Asked, parse_assumptions, parse_queries
from poc_core.study.selection import MenuColumn, Offer
from poc_core.study.spec import is_unconfounded

MOST_TOPICS = 30
"""Of each table."""

_NO_ROW = dict.fromkeys(("lower", "upper", "ci_lower", "ci_upper"))
"""An action whose scale or cost differs by unit has no roll-up."""


def questions(run: Run) -> Iterator[Topic]:
    study, answers = run.study, run.population
    if study.treatment:
        words = _words(run)
        for stem, text in study.queries.items():
            for each in parse_queries(stem, text, words.vocabulary):
                name, wording = each.name, partial(_query, run, words, each.query)
                yield Topic(name, "bounds", text, answers[name], wording, name != stem)
        for offer in run.offers:
            assert study.selection
            text, wording = study.selection.actions[offer.stem].gain, partial(_gain, run, offer)
            answer = answers.get(offer.name, _NO_ROW)
            yield Topic(offer.name, "selection", text, answer, wording, offer.name != offer.stem)
    for name, plan in run.manifest["identification"].get("questions", {}).items():
        wording = partial(plan_wording, run, name)
        yield Topic(name, plan["table"], plan["text"], answers[name], wording)


def _query(run: Run, words: Words, query: Asked) -> Wording:
    return words.query(query).about(run.nouns)


def _gain(run: Run, offer: Offer) -> Wording:
    scale, cost = offer.scale, offer.cost
    gain = offer.gain if isinstance(scale, MenuColumn) else offer.gain.scaled(scale)
    wording = _words(run).gain(offer.name, gain, 0 if isinstance(cost, MenuColumn) else cost)
    own = ((scale, "all times each unit's own {}"), (cost, "less each unit's own cost, {}"))
    terms = [Markup(say).format(label(it.text)) for it, say in own if isinstance(it, MenuColumn)]
    wording = replace(wording, format=run.gains[offer.name], terms=wording.terms + terms)
    return wording.about(run.nouns)


def featured(run: Run) -> list[Topic]:
    """Those that were written one by one come first, and then those with the highest answers."""

    def priority(each: Topic) -> tuple[bool, bool, float, float]:
        if not each.is_expanded or each.answer["lower"] is None:
            return each.is_expanded, each.is_expanded, 0, 0
        return True, False, -each.answer["lower"], -each.answer["upper"]

    asked = list(questions(run))
    kept = {
        each.name
        for table in {each.table for each in asked}
        for each in sorted((e for e in asked if e.table == table), key=priority)[:MOST_TOPICS]
    }
    return [each for each in asked if each.name in kept]


def assumptions(run: Run) -> list[Markup]:
    """What the study assumes of its queries and actions."""
    return [assumption(run, text) for text in run.study.assume]


def assumption(run: Run, text: str) -> Markup:
    if is_unconfounded(text):
        among = "within a subgroup"
        if run.study.covariates:
            also = "subgroup and " * bool(run.study.strata)
            among = f"among {run.nouns.many} with the same {also}covariates"
        return Markup("{}, the registry is as good as a randomized trial").format(among)
    words = _words(run)
    clauses = [_clause(words, each) for each in parse_assumptions(text, words.vocabulary)]
    if not all(clauses):
        say = Markup('limit {} of <a href="#provenance">the study\'s assumptions</a> holds')
        return say.format(1 + run.study.assume.index(text))
    same = {
        clause.replace(" is at most ", " is ").replace(" is at least ", " is ")
        for clause in clauses
    }
    is_equality = len(same) == 1 < len(set(clauses))
    return run.nouns.reworded(same.pop() if is_equality else series(clauses))


def _clause(words: Words, assumed: Assumption) -> Markup:
    """Empty where only algebra could say it."""
    if assumed.event != Event():
        said = Markup("all units {}").format(words.clause(assumed.event))
        return Markup() if assumed.event.is_impossible else said
    weights = dict(assumed.at_most_zero)
    limit = -weights.pop(Event(), 0)
    if not weights:
        return Markup()
    first = next(iter(weights.values()))
    scale = first if len({*map(abs, weights.values())}) == 1 else 1
    wording = words.query(Query({event: weight / scale for event, weight in weights.items()}))
    if wording.terms:
        return Markup()
    amount = wording.format.plain(limit / scale) + wording.format.unit
    side = "most" if scale > 0 else "least"
    return Markup("{} is at {} {}").format(wording.subject, side, amount)


def ordered_pairs(run: Run, text: str) -> Iterator[tuple[str, str]]:
    """The treatments whose outcomes an assumption puts in order, the higher first."""
    vocabulary = _words(run).vocabulary
    labels = vocabulary.treatment.labels
    for each in parse_assumptions(text, vocabulary):
        for left, relation, right in each.event.comparisons:
            if FACTUAL not in (left, right) and relation != "!=":
                yield from [(labels[left], labels[right])] * ("<" not in relation)
                yield from [(labels[right], labels[left])] * (">" not in relation)


def _words(run: Run) -> Words:
    return Words(Vocabulary.of(run.study, is_stored=True), run.study.outcome.utility is not None)
