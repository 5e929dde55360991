"""What a parsed query means, in the study's levels."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from operator import and_
from typing import Any

from lark import Token

from poc_core.bounds.query import FACTUAL, Assumption, Event, Levels, Query, Quotient, collect
from poc_core.errors import InputError, listed, suggest
from poc_core.model import Floats
from poc_core.study.domain import Domain
from poc_core.study.grammar import relation_of, unquote
from poc_core.study.load import parameter_of
from poc_core.study.outcome import utilities
from poc_core.study.queries.algebra import Term, added, divided, multiplied, plain, sums_of
from poc_core.study.spec import Parameter, Study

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
    params: Mapping[str, Parameter]
    arms: Domain | None = None
    """Where they only assign the treatment."""

    @classmethod
    def of(cls, study: Study, *, is_stored: bool = False) -> "Vocabulary":
        x, y, *arms = (
            Domain.of(study, study.variable(name), is_stored=is_stored) for name in study.axes
        )
        return cls(x, y, utilities(study), study.params, *arms)

    @property
    def shape(self) -> tuple[int, int]:
        """Treatments and outcomes. A numeric outcome has two: the ends of its range."""
        return len(self.treatment.labels), len(self.outcome.labels) or 2

    def variable(self, node: object) -> Domain:
        return self.treatment if _is_treatment(node) else self.outcome


@dataclass(frozen=True)
class Meaning:
    """Each method reads the grammar's rule of the same name."""

    vocabulary: Vocabulary
    each: int | None = None
    """The treatment that `{x}` stands for."""
    stars: Mapping[int, int] = field(default_factory=dict)
    """The level that each `*` stands for, by its place in the text."""

    def query(self, node: Any) -> Term:
        query: Term = getattr(self, node.data)(*node.children)
        sums = sums_of(query)
        if not all(abs(weight) <= LARGEST for each in sums for weight in each.weights.values()):
            raise InputError(f"a weight is larger than {LARGEST:g}. Use larger units.")
        return query

    def assumptions(self, text: str, node: Any) -> list[Assumption]:
        if node.data == "always":
            return [Assumption(text, self.events(node.children[0]))]
        left, relation, right = node.children
        if relation == "!=":
            raise InputError("a limit takes <=, >= or =.")
        excess = plain(
            added(self.query(left), self.query(right).scaled(-1)),
            "a limit takes no quotient. Multiply both sides by its denominator.",
        )
        if self.vocabulary.outcome.range and any(event.names_outcomes for event in excess.events):
            raise self._numeric()
        signs = {"<": (1,), ">": (-1,), "=": (1, -1)}[relation[0]]
        return [Assumption(text, at_most_zero=excess.scaled(sign).numerator) for sign in signs]

    def sum(self, *parts: Any) -> Term:
        signed = zip(parts[::2], parts[1::2], strict=True)
        return reduce(added, (self.query(term).scaled(_sign(sign)) for sign, term in signed))

    def product(self, first: Any, *rest: Any) -> Term:
        total = self.query(first)
        for operator, sign, node in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
            factor = self.query(node).scaled(_sign(sign))
            total = multiplied(total, factor) if operator == "*" else divided(total, factor)
        return total

    def number(self, token: Token) -> Query:
        return Query(collect([(Event(), float(token))]))

    def parameter(self, token: Token) -> Query:
        value = parameter_of(self.vocabulary.params, token[1:])
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise InputError(f"{token} is {value!r:.60}, and must be a number.")
        return Query(collect([(Event(), float(value))]))

    def probability(self, events: Any, given: Any) -> Query:
        return Query(collect([(self.events(events), 1.0)]), self.condition(given))

    def mean(self, *parts: Any) -> Query:
        *parts_of, given = "+", *parts
        if any(map(_is_treatment, parts_of)):
            raise InputError("E(...) takes outcomes, such as E(Y[a]) or E(Y[a] - Y[b]).")
        worth = self._worth("E")
        terms = (
            (self._within(variable, frozenset([level])), _sign(sign) * utility)
            for sign, variable in zip(parts_of[::2], parts_of[1::2], strict=True)
            for level, utility in enumerate(worth)
        )
        return Query(collect(terms), self.condition(given))

    def effect(self, name: Token, *labels: Token) -> Query:
        """ITT(a, b) = E(Y[X[a]] - Y[X[b]]); CACE(a, b) = E(Y[a] - Y[b] | X[a] = a, X[b] = b)."""
        is_itt, terms, compliers = name.startswith("ITT"), [], Event()
        for sign, label in zip((1, -1), labels, strict=True):
            if is_itt:
                arm = self._assigned(label)
            else:
                arm, treatment = self._complied(label)
                compliers &= _in_arm(arm, Event(taken=frozenset([treatment])))
            for level, utility in enumerate(self._worth("ITT" if is_itt else "CACE")):
                seen = frozenset([level])
                event = _in_arm(arm, Event(seen=seen)) if is_itt else _target(treatment, seen)
                terms.append((event, sign * utility))
        return Query(collect(terms), None if is_itt else compliers)

    def named(self, name: Token, *labels: Token) -> Term:
        treatment, reference, good, bad = self._contrast(*labels)
        if name.startswith("RR"):
            return Quotient(*(Query({_target(x, good): 1.0}) for x in (treatment, reference)))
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
            payoffs[name] = plain(self.query(value), "a payoff is a number.").constant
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
        if not (event.is_identified or self.vocabulary.arms):
            raise InputError("a condition is events on X and Y, or one event on one Y[x].")
        return None if event == Event() else event

    def events(self, node: Any) -> Event:
        return reduce(and_, (getattr(self, e.data)(*e.children) for e in node.children), Event())

    def relation(self, variable: Any, operator: Token, other: Any) -> Event:
        relation, domain = relation_of(operator), self._variable(variable)
        # An outcome may have a level called Y, as in Y/N, and then that is what is meant.
        factual = "X" if _is_treatment(variable) else "Y"
        is_factual = other == factual and variable != "X" and domain.find(factual) is None
        if is_factual or not isinstance(other, Token):
            return self._comparison(variable, relation, other)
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

    def _comparison(self, left: Any, relation: str, right: Any) -> Event:
        if _is_treatment(left) != _is_treatment(right):
            raise InputError("X is a treatment, so it cannot be compared with an outcome.")
        compared = ((self._arm(left), relation, self._arm(right)),)
        return Event(orders=compared) if _is_treatment(left) else Event(comparisons=compared)

    def _within(self, variable: Any, levels: Levels) -> Event:
        if _is_treatment(variable):
            arm, event = self._arm(variable), Event(taken=levels)
            event = event if arm == FACTUAL else _in_arm(arm, event)
            return event if len(levels) < self.vocabulary.shape[0] else Event()
        arm = self._arm(variable)
        event = Event(seen=levels) if arm == FACTUAL else _target(arm, levels)
        return event if len(levels) < self.vocabulary.shape[1] else Event()

    def _contrast(self, *labels: Token) -> tuple[int, int, Levels, Levels]:
        """A treatment, a reference, an outcome, and every other outcome."""
        treatment, reference = (self._level(self.vocabulary.treatment, x) for x in labels[:2])
        good = frozenset([self._level(self._variable("Y"), labels[2])])
        return treatment, reference, good, frozenset(range(self.vocabulary.shape[1])) - good

    def _arm(self, node: Any) -> int:
        """What stands in the brackets of `Y[...]` or `X[...]`."""
        if node in ("X", "Y"):
            return FACTUAL
        if _is_treatment(node):
            return self._assigned(node.children[0])
        return self._level(self.vocabulary.treatment, node.children[0])

    def _assigned(self, token: Token) -> int:
        if self.vocabulary.arms is None:
            raise InputError(
                "X[arm], ITT and CACE are for a trial whose units may not take what they were "
                "assigned. Name the column of the arm as randomized in [trial] `assigned`."
            )
        return self.vocabulary.arms.code(self._label(token))

    def _complied(self, token: Token) -> tuple[int, int]:
        """The arm and the treatment that go by one label."""
        arms, treatments, label = (
            self.vocabulary.arms,
            self.vocabulary.treatment,
            self._label(token),
        )
        if arms and (arms.find(label) is None) != (treatments.find(label) is None):
            raise InputError(
                f"CACE needs {label!r} to be both an arm and a treatment. Say who the compliers "
                "are instead, as in E(Y[drug] - Y[none] | X[letter] = drug, X[control] = none)."
            )
        return self._assigned(token), treatments.code(label)

    def _label(self, token: Token) -> str:
        if token.type == "EACH" and self.each is not None:
            return self.vocabulary.treatment.labels[self.each]
        return unquote(token)

    def _worth(self, name: str) -> list[float]:
        if self.vocabulary.utilities is None:
            raise InputError(
                f"{name}(...) needs numbers as outcome levels, or `utility` in [outcome]."
            )
        return [*map(float, self.vocabulary.utilities)]

    def _variable(self, node: Any) -> Domain:
        variable = self.vocabulary.variable(node)
        if variable.range:
            raise self._numeric()
        return variable

    def _numeric(self) -> InputError:
        return InputError(
            f"{self.vocabulary.outcome.name!r} is numeric, so no assumption can speak of it. "
            "Band it with [derive] and give `levels`."
        )

    def _level(self, variable: Domain, token: Token) -> int:
        if token.type == "STAR":
            return self.stars[token.start_pos or 0]
        if token.type == "EACH" and variable is self.vocabulary.treatment and self.each is not None:
            return self.each
        return variable.code(unquote(token))


def _target(treatment: int, levels: Levels) -> Event:
    return Event(((treatment, levels),))


def _in_arm(arm: int, event: Event) -> Event:
    return Event(assigned=((arm, event),))


def _is_treatment(node: object) -> bool:
    """Whether it is `X` or an `X[arm]`."""
    return node == "X" or getattr(node, "data", None) == "uptake"


def _sign(token: str | None) -> int:
    return -1 if token == "-" else 1
