"""The response types that a query can tell apart."""

import math
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property

import numpy as np

from poc_core.bounds.query import FACTUAL, Event, Levels, Setting, Weights
from poc_core.counts.layout import Layout
from poc_core.counts.tables import Groups
from poc_core.model import Flags, Floats, Ints

SMALL = 6000
"""A program of at most this many types is cheap enough to solve without need."""


class Space:
    """A type is the treatment that a unit takes, and its outcome under each treatment.

    Treatments that no event tells apart form one *group*. Outcomes that no event tells apart under
    a group form one *class*. Types are over those, so two arms of forty leave a dozen.

    Where arms only assign, a type also has the treatment that it takes in each. Nothing is merged
    then: any outcome, of any treatment, can show that two arms' takers are different units.
    """

    def __init__(self, events: Sequence[Event], setting: Setting) -> None:
        m, n = setting.m, setting.n
        self.n, self.setting = n, setting
        self.named = frozenset[int]().union(*(event.treatments for event in events))
        self.is_factual = any(event.is_factual for event in events)
        seen = [None if setting.k else _outcome_sets(events, j) for j in range(m)]
        numbered = {sets: _classes(sets, n) for sets in set(seen)}
        classes = [numbered[sets] for sets in seen]
        traits = [
            j
            if setting.k or j in self.named
            else tuple(e.taken is None or j in e.taken for e in events)
            for j in range(m)
        ]
        # Without a registry, only a treatment's own arm says what those who take it can show.
        apart = [j if max(classes[j]) else trait for j, trait in enumerate(traits)]
        for choice in (apart, traits):
            self.group_of = np.array(_numbered(choice))
            self.groups: Groups = tuple(
                tuple(np.flatnonzero(self.group_of == g).tolist())
                for g in range(self.group_of.max() + 1)
            )
            self.classes: Ints = np.array([classes[group[0]] for group in self.groups])
            """(groups, n) each outcome's class."""
            self.shape: list[int] = (self.classes.max(axis=1) + 1).tolist()
            if self.size <= SMALL:
                break

    @property
    def size(self) -> int:
        return math.prod(self._radices)

    @property
    def _radices(self) -> list[int]:
        return [len(self.groups), *self.shape, *[len(self.groups)] * self.setting.k]

    @cached_property
    def layout(self) -> Layout:
        """Of the tables, once each group is one treatment."""
        return Layout(len(self.groups), self.n, self.setting.k)

    @cached_property
    def arms(self) -> list[int]:
        """The groups that have a trial arm, and classes for it to count."""
        if self.setting.k and not self.setting.unconfounded:
            return []
        return [g for g, group in enumerate(self.groups) if len(group) == 1 and self.shape[g] > 1]

    @property
    def randomized(self) -> list[int]:
        """The samples of those arms, and of the arms that only assign."""
        return [*self.arms, *range(self.layout.samples)[self.layout.assigned]]

    @cached_property
    def digits(self) -> Ints:
        """(1 + groups + k, types) all that makes up each type."""
        rest, digits = np.arange(self.size), []
        for size in reversed(self._radices):
            rest, digit = np.divmod(rest, size)
            digits.append(digit)
        return np.array(digits[::-1])

    @property
    def types(self) -> tuple[Ints, Ints]:
        """Each type's group taken, (types,), and its class under each group, (groups, types)."""
        return self.digits[0], self.digits[1 : 1 + len(self.groups)]

    @cached_property
    def in_arms(self) -> list[tuple[Ints, Ints]]:
        """For each arm that only assigns, each type's treatment and outcome there."""
        return [(x, self._outcome(FACTUAL, x)) for x in self.digits[1 + len(self.groups) :]]

    def holds(self, event: Event, taken: Ints | None = None) -> Flags:
        """Which types meet the event; with `taken`, if they took those groups instead."""
        groups = self.types[0] if taken is None else taken
        examples = np.array([group[0] for group in self.groups])
        return event.holds(
            examples[groups], lambda treatment: self._outcome(treatment, groups), self.in_arms
        )

    def payoff(self, weights: Weights, taken: Ints | None = None) -> Floats:
        payoff = np.zeros(self.size)
        for event, weight in weights.items():
            payoff += weight * self.holds(event, taken)
        return payoff

    def member(self, levels: Levels | None) -> Flags:
        """(n,) which outcomes are among the levels."""
        return np.array([levels is None or i in levels for i in range(self.n)])

    def _takes(self, event: Event) -> Flags:
        """(groups,) which groups the event lets a unit take."""
        return np.array([event.taken is None or group[0] in event.taken for group in self.groups])

    def form(self, weights: Weights) -> Floats:
        """(known rows, n) the form whose value is this sum of identified probabilities."""
        form = np.zeros((self.layout.k + 2, len(self.groups), self.n))
        for event, weight in weights.items():
            if event.targets:
                ((treatment, levels),) = event.targets
                form[0, self.group_of[treatment]] += weight * self.member(levels)
            else:
                arm, shown = event.assigned[0] if event.assigned else (self.layout.k, event)
                form[1 + arm] += weight * np.outer(self._takes(shown), self.member(shown.seen))
        return form.reshape(-1, self.n)

    def _outcome(self, treatment: int, taken: Ints) -> Ints:
        """An outcome from each type's class under the treatment, or under the group it takes."""
        group = taken if treatment == FACTUAL else self.group_of[treatment]
        return np.asarray(self._examples[group, self.types[1][group, np.arange(self.size)]])

    @cached_property
    def _examples(self) -> Ints:
        examples = np.zeros_like(self.classes)
        np.put_along_axis(examples, self.classes, np.arange(self.n)[None], axis=1)
        return examples


def _outcome_sets(events: Sequence[Event], treatment: int) -> frozenset[Levels] | None:
    """The sets of outcomes that the events name under a treatment. None if they see every one."""
    sets: set[Levels] = set()
    for event in events:
        can_take = event.taken is None or treatment in event.taken
        if treatment in event.compared or (can_take and FACTUAL in event.compared):
            return None
        sets.update(levels for j, levels in event.targets if j == treatment)
        if can_take and event.seen is not None:
            sets.add(event.seen)
    return frozenset(sets)


def _classes(sets: frozenset[Levels] | None, n: int) -> list[int]:
    return _numbered(i if sets is None else tuple(i in each for each in sets) for i in range(n))


def _numbered(traits: Iterable[Hashable]) -> list[int]:
    numbers: dict[Hashable, int] = {}
    return [numbers.setdefault(trait, len(numbers)) for trait in traits]
