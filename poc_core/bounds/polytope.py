"""The shares of the response types that fit a stratum's table and the assumptions."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from poc_core.bounds.constraints import Constraints
from poc_core.bounds.query import Assumption, Event, Setting
from poc_core.bounds.space import Space
from poc_core.counts.layout import BLANK, REGISTRY
from poc_core.counts.tables import Tables
from poc_core.errors import InputError
from poc_core.model import Ints

MOST_TYPES = 100_000
MOST_ENTRIES = 5_000_000

Kind = tuple[bool, bool]
"""Whether a stratum has a registry, and whether it has blanks. Each kind has its own program."""


class Polytope:
    """The types that some events and assumptions tell apart, and their constraints."""

    def __init__(
        self, events: Sequence[Event], assumptions: Sequence[Assumption], setting: Setting
    ) -> None:
        assumed = [event for assumption in assumptions for event in assumption.events]
        self.space = Space([*events, *assumed], setting)
        self.assumptions, self.unconfounded = assumptions, setting.unconfounded
        self._constraints: dict[Kind, Constraints] = {}

    @property
    def most_types(self) -> int:
        return min(MOST_TYPES, MOST_ENTRIES // (sum(self.space.shape) * (1 + self.space.layout.k)))

    def check_size(self) -> None:
        if (size := self.space.size) > self.most_types:
            needed = f"{size:,}" if size < 10**12 else f"at least 10^{int(math.log10(size))}"
            fix = (
                "Name fewer treatments in the query and in the assumptions linked to it, or merge "
                "outcome levels with [derive]."
            )
            if self.space.layout.k:
                fix = (
                    "Merge treatments or outcome levels with [derive], keep fewer arms, or ask ITT."
                )
            raise InputError(
                f"this needs a linear program over {needed} response types, "
                f"and the limit is {self.most_types:,}. {fix}"
            )

    def view(self, tables: Tables) -> Tables:
        """The tables as the program sees them."""
        narrow = tables.narrowed(self.space.groups)
        return narrow if self.reads_registry else narrow.without_registry

    @property
    def reads_registry(self) -> bool:
        """Once it is pooled with the arms, only a query about `X` or `Y` has a use for it, or a
        tolerance."""
        return self.space.is_factual or not self.unconfounded or self.space.setting.tolerance > 0

    def constraints(self, kind: Kind) -> Constraints:
        if kind not in self._constraints:
            self._constraints[kind] = Constraints(
                self.space, self.assumptions, registry=kind[0], blanks=kind[1]
            )
        return self._constraints[kind]

    def kinds(self, tables: Tables) -> Iterator[tuple[Kind, Ints]]:
        registry = (tables.sizes[REGISTRY] > 0) & (not self.unconfounded)
        blanks = tables.open[self.space.randomized].any(axis=0) | (registry & tables.open[REGISTRY])
        for kind in ((True, False), (True, True), (False, False), (False, True)):
            strata = np.flatnonzero((registry == kind[0]) & (blanks == kind[1]))
            if len(strata):
                yield kind, strata

    def freedom(self, tables: Tables) -> Ints:
        """(strata,) in how many directions sampling can move the right-hand side."""
        space, occurs = self.space, tables.counts > 0
        free = np.zeros(tables.sizes.shape, dtype=np.int64)
        free[space.arms] = np.array(space.shape)[space.arms, None] - 1 + occurs[space.arms, BLANK]
        blanks = space.layout.joint(occurs.astype(np.float64))
        free[space.layout.m :] = (
            blanks[:, :-1, BLANK].sum(axis=1) + blanks[:, BLANK].sum(axis=1) - 1
        )
        free[space.layout.assigned] += sum(space.shape)
        free[REGISTRY] += 0 if self.unconfounded else sum(space.shape)
        return np.asarray((free * (tables.sizes > 0)).sum(axis=0)).clip(1)
