"""What can be asked: weighted sums of the probabilities of events, given a condition."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from poc_core.counts.layout import Layout
from poc_core.model import Flags, Ints

FACTUAL = -1
"""Stands for `Y` where a comparison names the treatment of a `Y[x]`, and likewise for `X`."""

RELATIONS: Mapping[str, Callable[[Any, Any], Any]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}

SURELY, POSSIBLY = " surely", " possibly"


def _across_bands(relation: str, quantifier: str) -> Callable[[Any, Any], Any]:
    """A number's odd levels are single values, and its even ones the bands around them. Two values
    in one band may stand in any order."""

    def holds(left: Any, right: Any) -> Any:
        is_open = (left == right) & (left % 2 == 0)
        return np.where(is_open, quantifier == POSSIBLY, RELATIONS[relation](left, right))

    return holds


COMPARISONS: Mapping[str, Callable[[Any, Any], Any]] = {
    **RELATIONS,
    **{each + word: _across_bands(each, word) for each in RELATIONS for word in (SURELY, POSSIBLY)},
}

Levels = frozenset[int]


@dataclass(frozen=True)
class Event:
    """A conjunction about one unit. `None` allows every level, so `Event()` always holds."""

    targets: tuple[tuple[int, Levels], ...] = ()
    """`Y[j] in A`, at most once for each treatment `j`."""
    taken: Levels | None = None
    """`X in A`."""
    seen: Levels | None = None
    """`Y in A`."""
    comparisons: tuple[tuple[int, str, int], ...] = ()
    """`Y[j] < Y[k]` and the like."""
    assigned: tuple[tuple[int, "Event"], ...] = ()
    """For some arms, what the unit would take there, `X[z]`, and the outcome that it would have."""
    orders: tuple[tuple[int, str, int], ...] = ()
    """`X[z] < X[w]` and the like."""

    def __and__(self, other: "Event") -> "Event":
        targets, assigned = dict(self.targets), dict(self.assigned)
        for treatment, levels in other.targets:
            targets[treatment] = targets.get(treatment, levels) & levels
        for arm, event in other.assigned:
            assigned[arm] = assigned.get(arm, event) & event
        taken, seen = _meet(self.taken, other.taken), _meet(self.seen, other.seen)
        if taken is not None and len(taken) == 1:  # Y[x] is Y for those who took x
            seen = _meet(seen, targets.pop(min(taken), None))
        for arm, event in sorted(assigned.items()):  # and so it is in an arm
            if event.taken is not None and len(event.taken) == 1:
                assigned[arm] = event & Event(seen=targets.pop(min(event.taken), None))
        return Event(
            tuple(sorted(targets.items())),
            taken,
            seen,
            tuple(sorted({*self.comparisons, *other.comparisons})),
            tuple(sorted(assigned.items())),
            tuple(sorted({*self.orders, *other.orders})),
        )

    def holds(
        self, taken: Ints, outcome: Callable[[int], Ints], in_arms: Sequence[tuple[Ints, Ints]] = ()
    ) -> Flags:
        """Which units meet it. `outcome(j)` gives their `Y[j]`, or for `FACTUAL` their `Y`.

        `in_arms` has their treatments and their outcomes in each arm that only assigns.
        """
        holds = _in(taken, self.taken)
        for treatment, levels in (*self.targets, (FACTUAL, self.seen)):
            if levels is not None:
                holds &= _in(outcome(treatment), levels)
        for left, relation, right in self.comparisons:
            is_one = np.where(left == FACTUAL, taken, left) == np.where(
                right == FACTUAL, taken, right
            )
            found = COMPARISONS[relation](outcome(left), outcome(right))
            holds &= np.where(is_one, RELATIONS[relation.split()[0]](0, 0), found)
        for arm, event in self.assigned:
            holds &= _in(in_arms[arm][0], event.taken) & _in(in_arms[arm][1], event.seen)
        uptake = {FACTUAL: taken, **{arm: x for arm, (x, _) in enumerate(in_arms)}}
        for left, relation, right in self.orders:
            holds &= RELATIONS[relation](uptake[left], uptake[right])
        return holds

    def quantified(self, word: str) -> "Event":
        """On bands of a number: the units that `SURELY` meet it, or `POSSIBLY`."""
        compared = tuple((left, sign + word, right) for left, sign, right in self.comparisons)
        return replace(self, comparisons=compared)

    @property
    def arms(self) -> Levels:
        """The arms whose `X[z]`, or whose outcome, it names."""
        return (frozenset(dict(self.assigned)) | _sides(self.orders)) - {FACTUAL}

    @property
    def treatments(self) -> Levels:
        """The treatments whose `Y[x]` it names."""
        return (frozenset(dict(self.targets)) | self.compared) - {FACTUAL}

    @property
    def compared(self) -> Levels:
        return _sides(self.comparisons)

    @property
    def is_factual(self) -> bool:
        """Whether it says anything of `X` or `Y`."""
        is_compared = FACTUAL in _sides(self.comparisons + self.orders)
        return self.taken is not None or self.seen is not None or is_compared

    @property
    def is_impossible(self) -> bool:
        is_empty = frozenset() in (self.taken, self.seen, *dict(self.targets).values())
        return is_empty or any(event.is_impossible for _, event in self.assigned)

    @property
    def is_identified(self) -> bool:
        """Whether one sample gives its probability: the registry, or one arm of the trial."""
        samples = len(self.targets) + len(self.assigned) + self.is_factual
        return not (self.comparisons or self.orders) and samples <= 1

    @property
    def is_recorded(self) -> bool:
        """Whether one sample of (taken, outcome) gives its probability."""
        return self.is_identified and not self.targets

    @property
    def only_outcome(self) -> Levels | None:
        """The levels, if it speaks of one treatment's or arm's outcome and of nothing else."""
        if len(self.assigned) == 1 and self == Event(assigned=self.assigned):
            shown = self.assigned[0][1]
            return shown.seen if shown.taken is None else None
        return self.targets[0][1] if self.targets and self == Event(self.targets[:1]) else None

    @property
    def names_outcomes(self) -> bool:
        in_arms = any(event.names_outcomes for _, event in self.assigned)
        return bool(self.targets or self.comparisons) or self.seen is not None or in_arms


def _sides(relations: Iterable[tuple[int, str, int]]) -> Levels:
    return frozenset(side for left, _, right in relations for side in (left, right))


def _in(codes: Ints, levels: Levels | None) -> Flags:
    if levels is None:
        return np.ones(len(codes), dtype=np.bool_)
    return np.array([code in levels for code in range(codes.max() + 1)])[codes]


def _meet(first: Levels | None, second: Levels | None) -> Levels | None:
    if first is None or second is None:
        return second if first is None else first
    return first & second


Weights = Mapping[Event, float]


def collect(terms: Iterable[tuple[Event, float]]) -> dict[Event, float]:
    """Add the weights of equal events, and drop those that count for nothing."""
    weights: dict[Event, float] = {}
    for event, weight in terms:
        weights[event] = weights.get(event, 0.0) + weight
    return {
        event: weight for event, weight in weights.items() if weight and not event.is_impossible
    }


@dataclass(frozen=True)
class Query:
    """The sum of `weight * P(event | condition)`. A constant is a weight on `Event()`."""

    weights: Weights = field(default_factory=dict)
    condition: Event | None = None

    @property
    def numerator(self) -> dict[Event, float]:
        given = self.condition or Event()
        return collect((event & given, weight) for event, weight in self.weights.items())

    @property
    def events(self) -> list[Event]:
        return [*self.numerator, *([self.condition] if self.condition else [])]

    @property
    def constant(self) -> float | None:
        """The value, if the query is a plain number."""
        is_number = self.condition is None and set(self.weights) <= {Event()}
        return self.weights.get(Event(), 0.0) if is_number else None

    @property
    def is_risk_difference(self) -> bool:
        """Whether it is the chance of some outcomes under one treatment or arm, less another's."""
        if sorted(self.weights.values()) != [-1, 1]:
            return False
        first, second = (event.only_outcome for event in self.weights)
        return first is not None and first == second

    def scaled(self, factor: float) -> "Query":
        weights = collect((event, weight * factor) for event, weight in self.weights.items())
        return Query(weights, self.condition)

    def on_bands(self, sign: int) -> "Query":
        """With each comparison within a band settled against `sign` times the query."""
        terms = (
            (event.quantified(SURELY if sign * weight > 0 else POSSIBLY), weight)
            for event, weight in self.weights.items()
        )
        return Query(collect(terms), self.condition)

    def plus(self, other: "Query") -> "Query":
        """The sum. The two have one condition, or one of them is a number."""
        weights = collect([*self.weights.items(), *other.weights.items()])
        return Query(weights, self.condition or other.condition)


@dataclass(frozen=True)
class Quotient:
    """One sum over another. They have one condition, whose probability cancels."""

    above: Query
    below: Query

    @property
    def condition(self) -> Event | None:
        return self.below.condition

    def scaled(self, factor: float) -> "Quotient":
        return Quotient(self.above.scaled(factor), self.below)

    def shifted(self, number: float) -> "Quotient":
        return Quotient(self.above.plus(self.below.scaled(number)), self.below)


@dataclass(frozen=True)
class Assumption:
    """Either `event` holds for every unit, or the sum of `weight * P(event)` is at most zero."""

    text: str
    event: Event = field(default_factory=Event)
    at_most_zero: Weights = field(default_factory=dict)

    @property
    def events(self) -> list[Event]:
        return [self.event, *self.at_most_zero]

    @property
    def treatments(self) -> Levels:
        return frozenset().union(*(event.treatments for event in self.events))

    @property
    def is_factual(self) -> bool:
        return any(event.is_factual for event in self.events)


@dataclass(frozen=True)
class Setting:
    """What all of a study's queries share."""

    m: int
    n: int
    assumptions: tuple[Assumption, ...] = ()
    unconfounded: bool = False
    k: int = 0
    """The trial's arms, if they only assign the treatment."""
    is_banded: bool = False
    """Whether the outcome's levels are some values of a number, and the bands around them."""
    tolerance: float = 0.0
    """How far the registry may be from what is assumed of it: see `bounds.tolerance`."""
    is_pooled: bool = False
    """Whether "unconfounded" would put a trial's records in the arms beside the registry's."""

    @property
    def layout(self) -> Layout:
        return Layout(self.m, self.n, self.k)

    @property
    def checks(self) -> int:
        """The ways that samples can conflict: in each cell, or by the instrumental inequality."""
        return 1 if self.k else self.m * self.n

    def assumptions_of(self, events: Sequence[Event]) -> tuple[Assumption, ...]:
        """Those that bear on a query about these events."""
        if any(event.is_factual for event in events):
            return self.assumptions
        return self.bearing_on(frozenset[int]().union(*(event.treatments for event in events)))

    def bearing_on(self, treatments: Levels) -> tuple[Assumption, ...]:
        """The assumptions linked to these treatments, directly or through each other."""
        if self.k:  # every arm mixes the treatments
            return self.assumptions
        while True:
            linked = tuple(
                each for each in self.assumptions if each.is_factual or each.treatments & treatments
            )
            reached = treatments.union(*(each.treatments for each in linked))
            if reached == treatments:
                return linked
            treatments = reached
