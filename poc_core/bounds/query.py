"""What can be asked: weighted sums of the probabilities of events, given a condition."""

import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from poc_core.model import Flags, Ints

FACTUAL = -1
"""Stands for `Y` where a comparison names the treatment of a `Y[x]`."""

RELATIONS: Mapping[str, Callable[[Any, Any], Any]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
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

    def __and__(self, other: "Event") -> "Event":
        targets = dict(self.targets)
        for treatment, levels in other.targets:
            targets[treatment] = targets.get(treatment, levels) & levels
        taken, seen = _meet(self.taken, other.taken), _meet(self.seen, other.seen)
        if taken is not None and len(taken) == 1:  # Y[x] is Y for those who took x
            seen = _meet(seen, targets.pop(min(taken), None))
        comparisons = tuple(sorted({*self.comparisons, *other.comparisons}))
        return Event(tuple(sorted(targets.items())), taken, seen, comparisons)

    def holds(self, taken: Ints, outcome: Callable[[int], Ints]) -> Flags:
        """Which units meet it. `outcome(j)` gives their `Y[j]`, or for `FACTUAL` their `Y`."""
        holds = (
            np.ones(len(taken), dtype=np.bool_) if self.taken is None else _in(taken, self.taken)
        )
        for treatment, levels in (*self.targets, (FACTUAL, self.seen)):
            if levels is not None:
                holds &= _in(outcome(treatment), levels)
        for left, relation, right in self.comparisons:
            holds &= RELATIONS[relation](outcome(left), outcome(right))
        return holds

    @property
    def treatments(self) -> Levels:
        """The treatments whose `Y[x]` it names."""
        return (frozenset(dict(self.targets)) | self.compared) - {FACTUAL}

    @property
    def compared(self) -> Levels:
        return frozenset(side for left, _, right in self.comparisons for side in (left, right))

    @property
    def is_factual(self) -> bool:
        """Whether it says anything of `X` or `Y`."""
        return self.taken is not None or self.seen is not None or FACTUAL in self.compared

    @property
    def is_impossible(self) -> bool:
        return frozenset() in (self.taken, self.seen, *dict(self.targets).values())

    @property
    def is_identified(self) -> bool:
        """Whether one sample gives its probability: the registry, or one arm of the trial."""
        return not self.comparisons and len(self.targets) <= (0 if self.is_factual else 1)


def _in(codes: Ints, levels: Levels) -> Flags:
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

    def scaled(self, factor: float) -> "Query":
        weights = collect((event, weight * factor) for event, weight in self.weights.items())
        return Query(weights, self.condition)

    def plus(self, other: "Query") -> "Query":
        """The sum. The two have one condition, or one of them is a number."""
        weights = collect([*self.weights.items(), *other.weights.items()])
        return Query(weights, self.condition or other.condition)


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

    def bearing_on(self, treatments: Levels) -> tuple[Assumption, ...]:
        """The assumptions linked to these treatments, directly or through each other."""
        while True:
            linked = tuple(
                each for each in self.assumptions if each.is_factual or each.treatments & treatments
            )
            reached = treatments.union(*(each.treatments for each in linked))
            if reached == treatments:
                return linked
            treatments = reached
