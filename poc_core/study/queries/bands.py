"""Queries about a numeric outcome's order, which are put to its bands: see `counts.bands`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from lark import ParseTree, Token

from poc_core.bounds.query import RELATIONS, Event, Levels, Query, Quotient
from poc_core.counts.bands import Cuts
from poc_core.errors import InputError
from poc_core.study.domain import Domain
from poc_core.study.grammar import unquote
from poc_core.study.labels import as_number, key_of
from poc_core.study.queries.algebra import Term, sums_of
from poc_core.study.queries.meaning import Vocabulary


@dataclass(frozen=True)
class Bands(Domain):
    cuts: Cuts = ()

    @classmethod
    def around(cls, name: str, cuts: Cuts) -> Self:
        labels = tuple(map(str, range(2 * len(cuts) + 1)))
        return cls(name, labels, labels, cuts=cuts)

    def find(self, label: str) -> int | None:
        number = as_number(key_of(label))
        return 2 * self.cuts.index(number) + 1 if number in self.cuts else None

    def ordered(self, relation: str, label: str) -> Levels:
        level = self.code(label)
        return frozenset(i for i in range(len(self.labels)) if RELATIONS[relation](i, level))


@dataclass(frozen=True)
class Banded:
    term: Term
    cuts: Cuts
    """The thresholds that it names."""

    @property
    def condition(self) -> Event | None:
        return self.term.condition

    @property
    def events(self) -> list[Event]:
        return [event for each in sums_of(self.term) for event in each.events]

    def on(self, cuts: Cuts) -> Term:
        """The same on the bands around more cuts, among which are its own."""
        below = 2 * np.searchsorted(self.cuts, [*cuts, np.inf])
        own = np.repeat(below, 2)[:-1]
        own[1::2] += np.isin(cuts, self.cuts)

        def levels(coarse: Levels) -> Levels:
            return frozenset(np.flatnonzero(np.isin(own, [*coarse])).tolist())

        def finer(event: Event) -> Event:
            return replace(
                event,
                targets=tuple((x, levels(each)) for x, each in event.targets),
                seen=None if event.seen is None else levels(event.seen),
                assigned=tuple((arm, finer(each)) for arm, each in event.assigned),
            )

        first, *below_the_line = (
            Query(
                {finer(e): w for e, w in it.weights.items()}, it.condition and finer(it.condition)
            )
            for it in sums_of(self.term)
        )
        return Quotient(first, *below_the_line) if below_the_line else first


def in_bands(vocabulary: Vocabulary, cuts: Cuts) -> Vocabulary:
    return replace(vocabulary, outcome=Bands.around(vocabulary.outcome.name, cuts), utilities=None)


def thresholds(tree: ParseTree, vocabulary: Vocabulary) -> Cuts | None:
    """The values that a query names. None unless it speaks of a numeric outcome's order."""
    outcome = vocabulary.outcome
    if not outcome.range or not (named := list(_beside_outcomes(tree, vocabulary))):
        return None
    if any(node.data in ("mean", "effect") for node in tree.iter_subtrees()):
        raise InputError(
            f"{outcome.name!r} is numeric, so one query takes either its means or its order, and "
            "not both. Ask them apart."
        )
    cuts = set()
    for token in (each for each in named if isinstance(each, Token) and each != "Y"):
        if math.isnan(number := as_number(key_of(unquote(token)))):
            raise InputError(f"{outcome.name!r} is numeric, and {unquote(token)!r} is no number.")
        if not outcome.range[0] <= number <= outcome.range[1]:
            low, high = outcome.range
            raise InputError(
                f"{token} is outside the range of {outcome.name!r}, {low:g} to {high:g}."
            )
        cuts.add(number)
    return tuple(sorted(cuts))


def _beside_outcomes(tree: ParseTree, vocabulary: Vocabulary) -> Iterator[Any]:
    """All that an outcome is compared with."""
    for node in tree.iter_subtrees():
        if node.data in ("relation", "membership"):
            is_outcome = vocabulary.variable(node.children[0]) is vocabulary.outcome
            yield from node.children[2:] if is_outcome else ()
        elif node.data in ("named", "benefit"):
            yield node.children[3 if node.data == "named" else 2]
