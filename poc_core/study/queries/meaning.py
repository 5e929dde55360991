"""What a parsed query means, in the study's levels."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from operator import and_
from typing import Any

from lark import Token

from poc_core.bounds.query import FACTUAL, Assumption, Event, Levels, Query, collect
from poc_core.errors import InputError, listed, suggest
from poc_core.model import Floats
from poc_core.study.domain import Domain
from poc_core.study.grammar import relation_of, unquote
from poc_core.study.outcome import utilities
from poc_core.study.spec import Study

EACH = "{x}"
LARGEST = 1e15
"""No weight may be larger, so that sums and squares stay finite."""

_TYPES = {
    "complier": (True, False),
    "always_taker": (True, True),
    "never_taker": (False, False),
    "defier": (False, True),
}
"""Whether a unit has the outcome under the treatment, and under the reference."""


@dataclass(frozen=True)
class Vocabulary:
    treatment: Domain
    outcome: Domain
    utilities: Floats | None

    @classmethod
    def of(cls, study: Study, *, is_stored: bool = False) -> "Vocabulary":
        x, y = (Domain.of(study, study.variable(name), is_stored=is_stored) for name in study.pair)
        return cls(x, y, utilities(study))

    @property
    def shape(self) -> tuple[int, int]:
        """Treatments and outcomes. A numeric outcome has two: the ends of its range."""
        return len(self.treatment.labels), len(self.outcome.labels) or 2

    def variable(self, node: object) -> Domain:
        return self.treatment if node == "X" else self.outcome


@dataclass(frozen=True)
class Meaning:
    """Each method reads the grammar's rule of the same name."""

    vocabulary: Vocabulary
    each: int | None = None
    """The treatment that `{x}` stands for."""
    stars: Mapping[int, int] = field(default_factory=dict)
    """The level that each `*` stands for, by its place in the text."""

    def query(self, node: Any) -> Query:
        query: Query = getattr(self, node.data)(*node.children)
        if not all(abs(weight) <= LARGEST for weight in query.weights.values()):
            raise InputError(f"a weight is larger than {LARGEST:g}. Use larger units.")
        return query

    def assumptions(self, text: str, node: Any) -> list[Assumption]:
        if node.data == "always":
            return [Assumption(text, self.events(node.children[0]))]
        if self.vocabulary.outcome.range:
            raise self._numeric()
        left, relation, right = node.children
        if relation == "!=":
            raise InputError("a limit takes <=, >= or =.")
        excess = _add(self.query(left), self.query(right).scaled(-1))
        signs = {"<": (1,), ">": (-1,), "=": (1, -1)}[relation[0]]
        return [Assumption(text, at_most_zero=excess.scaled(sign).numerator) for sign in signs]

    def sum(self, *parts: Any) -> Query:
        signed = zip(parts[::2], parts[1::2], strict=True)
        return reduce(_add, (self.query(term).scaled(_sign(sign)) for sign, term in signed))

    def product(self, first: Any, *rest: Any) -> Query:
        total = self.query(first)
        for operator, sign, node in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
            factor = self.query(node).scaled(_sign(sign))
            if operator == "*" and factor.constant is None:
                total, factor = factor, total
            if factor.constant is None:
                raise InputError("a probability can be multiplied or divided by a number only.")
            if operator == "/" and not factor.constant:
                raise InputError("this divides by zero.")
            total = total.scaled(factor.constant if operator == "*" else 1 / factor.constant)
        return total

    def number(self, token: Token) -> Query:
        return Query(collect([(Event(), float(token))]))

    def probability(self, events: Any, given: Any) -> Query:
        return Query(collect([(self.events(events), 1.0)]), self.condition(given))

    def mean(self, *parts: Any) -> Query:
        *parts_of, given = "+", *parts
        worth = self.vocabulary.utilities
        if "X" in parts_of:
            raise InputError("E(...) takes outcomes, such as E(Y[a]) or E(Y[a] - Y[b]).")
        if worth is None:
            raise InputError("E(...) needs numbers as outcome levels, or `utility` in [outcome].")
        terms = (
            (self._within(variable, frozenset([level])), _sign(sign) * float(utility))
            for sign, variable in zip(parts_of[::2], parts_of[1::2], strict=True)
            for level, utility in enumerate(worth)
        )
        return Query(collect(terms), self.condition(given))

    def named(self, name: Token, *labels: Token) -> Query:
        treatment, reference, good, bad = self._contrast(*labels)
        if name.startswith("PNS"):
            return Query(collect([(_target(treatment, good) & _target(reference, bad), 1.0)]))
        if name.startswith("PS"):
            treatment, reference, good, bad = reference, treatment, bad, good
        return Query({_target(reference, bad): 1.0}, Event(taken=frozenset([treatment]), seen=good))

    def benefit(self, *parts: Any) -> Query:
        treatment, reference, good, bad = self._contrast(*parts[:3])
        payoffs: dict[str, float | None] = {}
        for name, value in (node.children for node in parts[3:]):
            if name not in _TYPES:
                raise InputError(f"BENEFIT has no {str(name)!r}. {suggest(name, _TYPES)}")
            if name in payoffs:
                raise InputError(f"BENEFIT is given {str(name)!r} twice.")
            payoffs[name] = self.query(value).constant
        terms = []
        for name, (treated, untreated) in _TYPES.items():
            if (payoff := payoffs.get(name)) is None:
                raise InputError(f"BENEFIT needs a number for each of {listed(_TYPES)}.")
            under_treatment = _target(treatment, good if treated else bad)
            terms.append((under_treatment & _target(reference, good if untreated else bad), payoff))
        return Query(collect(terms))

    def condition(self, node: Any) -> Event | None:
        event = Event() if node is None else self.events(node)
        if event.is_impossible:
            raise InputError("no unit can meet this condition.")
        if not event.is_identified:
            raise InputError("a condition is events on X and Y, or one event on one Y[x].")
        return None if event == Event() else event

    def events(self, node: Any) -> Event:
        return reduce(and_, (getattr(self, e.data)(*e.children) for e in node.children), Event())

    def relation(self, variable: Any, operator: Token, other: Any) -> Event:
        relation, domain = relation_of(operator), self._variable(variable)
        # An outcome may have a level called Y, as in Y/N, and then that is what is meant.
        is_y = other == "Y" and variable != "X" and domain.find("Y") is None
        if is_y or not isinstance(other, Token):
            if variable == "X":
                raise InputError("X is a treatment, so it cannot be compared with an outcome.")
            return Event(comparisons=((self._arm(variable), relation, self._arm(other)),))
        if other.type == "STAR" and relation != "=":
            raise InputError("`*` follows `=` only.")
        if relation in ("=", "!="):
            return self.membership(variable, operator, other)
        label = domain.labels[self._level(domain, other)] if other == EACH else unquote(other)
        return self._within(variable, domain.ordered(relation, label))

    def membership(self, variable: Any, operator: Token, *labels: Token) -> Event:
        domain = self._variable(variable)
        named = frozenset(self._level(domain, label) for label in labels)
        every = frozenset(range(len(domain.labels)))
        return self._within(variable, named if relation_of(operator) == "=" else every - named)

    def _within(self, variable: Any, levels: Levels) -> Event:
        if variable == "X":
            return Event(taken=levels if len(levels) < self.vocabulary.shape[0] else None)
        arm = self._arm(variable)
        event = Event(seen=levels) if arm == FACTUAL else _target(arm, levels)
        return event if len(levels) < self.vocabulary.shape[1] else Event()

    def _contrast(self, *labels: Token) -> tuple[int, int, Levels, Levels]:
        """A treatment, a reference, an outcome, and every other outcome."""
        treatment, reference = (self._level(self.vocabulary.treatment, x) for x in labels[:2])
        good = frozenset([self._level(self._variable("Y"), labels[2])])
        return treatment, reference, good, frozenset(range(self.vocabulary.shape[1])) - good

    def _arm(self, node: Any) -> int:
        return FACTUAL if node == "Y" else self._level(self.vocabulary.treatment, node.children[0])

    def _variable(self, node: Any) -> Domain:
        variable = self.vocabulary.variable(node)
        if variable.range:
            raise self._numeric()
        return variable

    def _numeric(self) -> InputError:
        return InputError(
            f"{self.vocabulary.outcome.name!r} is numeric, so it takes only E(...). To speak of "
            "its probabilities, band it with [derive] and give `levels`."
        )

    def _level(self, variable: Domain, token: Token) -> int:
        if token.type == "STAR":
            return self.stars[token.start_pos or 0]
        if token.type == "EACH" and variable is self.vocabulary.treatment and self.each is not None:
            return self.each
        return variable.code(unquote(token))


def _target(treatment: int, levels: Levels) -> Event:
    return Event(((treatment, levels),))


def _sign(token: str | None) -> int:
    return -1 if token == "-" else 1


def _add(first: Query, second: Query) -> Query:
    if first.condition != second.condition and (first.constant, second.constant) == (None, None):
        raise InputError("the terms of a sum must all have the same condition, or none.")
    return first.plus(second)
