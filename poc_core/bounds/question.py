"""The planner: shrinks a query, and picks the closed form or the linear program for it."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from poc_core.bounds import closed, theorems
from poc_core.bounds.constraints import allowed
from poc_core.bounds.forms import Bound, Range
from poc_core.bounds.population import Population
from poc_core.bounds.program import Program
from poc_core.bounds.query import Event, Query, Setting
from poc_core.bounds.space import SMALL
from poc_core.bounds.tables import TOLERANCE, Tables
from poc_core.bounds.unconfounded import UnconfoundedProgram
from poc_core.errors import InputError
from poc_core.model import Flags, Floats

MOST_TARGETS = 100
_MOST_CLASSES = 200
SIGNS = (1, -1)
"""The two ends of a query: the lower bounds of it, and of minus it."""


class Question:
    """A compiled query."""

    def __init__(self, name: str, query: Query, setting: Setting, method: str = "sharp") -> None:
        self.name, self.query, self.setting = name, query, setting
        self.paper = theorems.quantities(query) if method == "li-pearl" else None
        self.named = frozenset[int]().union(*(event.treatments for event in query.events))
        self.is_factual = any(event.is_factual for event in query.events)
        if len(self.named) > MOST_TARGETS:
            raise InputError(f"a query may name {MOST_TARGETS} treatments, not {len(self.named)}.")
        assumptions = setting.assumptions if self.is_factual else setting.bearing_on(self.named)
        self.population = Population(query.events, assumptions, setting)
        self.space = self.population.space
        averaged = setting.unconfounded and self.is_factual
        self.split = None if assumptions or averaged else closed.split(query.numerator, self.space)
        if self.split is None:
            self.population.check_size()
        self.range = self._range()
        spans = self.range, (-self.range[1], -self.range[0])
        kind = UnconfoundedProgram if averaged else Program
        self._programs = [
            kind(query, self.population, *end) for end in zip(SIGNS, spans, strict=True)
        ]
        self._closed = [
            closed.ClosedForm(self.split, query.condition, self.space, sign, span)
            for sign, span in zip(SIGNS, spans, strict=True)
            if self.split
        ]

    def view(self, tables: Tables) -> Tables:
        return self.population.view(tables)

    def bounds(self, view: Tables, *, with_forms: bool) -> list[Bound]:
        """The lower bounds of the query and of minus the query."""
        bounds = [end.bound(view) for end in self._closed]
        strata = np.flatnonzero(self._needs_program(view))
        if bounds and not len(strata):
            return bounds
        part = view.take(strata)
        freedom = self.population.freedom(view) if with_forms else None
        bounds = bounds or [_unsolved(end, len(view), with_forms) for end in self._programs]
        for at, end in enumerate(self._programs):
            bound = bounds[at].improved(strata, *end.solve(part, with_forms=with_forms))
            bounds[at] = replace(bound, freedom=freedom, curvature=end.curvature(view))
        return bounds

    def _needs_program(self, view: Tables) -> Flags:
        """The closed form is always valid. Blanks and missing samples can leave it not sharp."""
        if self.split is None:
            return np.ones(len(view), dtype=np.bool_)
        is_bare = set(self.split.identified) <= {Event()} and not self.query.condition
        is_large = self.space.size > SMALL or sum(self.space.shape) > _MOST_CLASSES
        if is_large or (is_bare and not self.is_factual):
            return np.zeros(len(view), dtype=np.bool_)
        needed = np.asarray(view.open[self.space.group_of[sorted(self.named)]].any(axis=0))
        if self.is_factual:
            needed |= view.open[-1]
        elif self.split.conjunction:
            needed |= view.open[-1] & (view.sizes[-1] > 0)
        elif not self.query.condition:  # only a registry can say more of an arm than its records
            needed &= view.sizes[-1] > 0
        return needed

    def unknown_share(self, tables: Tables, *, has_registry: bool) -> Floats:
        """The mean blank share of the samples that the answer reads. An empty one counts as 1."""
        samples = sorted(self.named)
        if self.setting.unconfounded and self.is_factual:
            samples = [self.space.groups[arm][0] for arm in self.space.arms]
        is_joint = self.split is None or self.split.conjunction is not None
        shares = list(tables.unknown[samples])
        if self.setting.unconfounded:  # its outcomes are in the arms, so only treatments count
            shares += [tables.observed[-1].sum(axis=0)] * self.is_factual
        elif self.is_factual or (has_registry and is_joint):
            shares.append(tables.unknown[-1])
        return sum(shares, np.zeros(len(tables))) / max(1, len(shares))

    def printed(self, tables: Tables) -> tuple[Floats, Floats, Flags]:
        """The paper's bounds, and where they apply: in strata with complete tables."""
        assert self.paper
        paper = theorems.Theorems(*np.split(tables.shares[:-1, :-1], 2))
        (lower, upper), (given, _) = map(paper.bounds, self.paper)
        applies = ~tables.open.any(axis=0) & (given > TOLERANCE)
        given = np.where(applies, given, 1)
        return lower / given, upper / given, applies

    @cached_property
    def confounded(self) -> "Question":
        """The same query, where the registry is not taken to be as good as a trial."""
        return Question(self.name, self.query, replace(self.setting, unconfounded=False))

    def _range(self) -> Range:
        """The least and the most that the query could be in any population."""
        query, space = self.query, self.space
        if self.split is None or space.size <= SMALL:
            possible = allowed(space, self.population.assumptions)
            payoff = space.payoff(query.numerator)[
                possible & space.holds(query.condition or Event())
            ]
            low, high = (payoff.min(), payoff.max()) if len(payoff) else (0, 0)
        elif query.condition:
            weights = np.array([w for event, w in query.weights.items() if event != Event()])
            base = query.weights.get(Event(), 0)
            low, high = base + weights.clip(max=0).sum(), base + weights.clip(min=0).sum()
        else:
            arms, registry = np.split(space.form(self.split.identified), 2)
            low = arms.min(axis=1).sum() + registry.min() + min(0, self.split.weight)
            high = arms.max(axis=1).sum() + registry.max() + max(0, self.split.weight)
        if query.condition and low == high:  # a ratio's knots must differ
            low, high = (min(low, 0), max(high, 0)) if low else (0, 1)
        return float(low), float(high)


def _unsolved(program: Program, strata: int, with_forms: bool) -> Bound:
    forms = program.shared_forms if with_forms else np.empty((0, 0, 0))
    return Bound(
        np.full(strata, -np.inf), forms, len(forms), np.zeros(strata, np.int64), len(forms)
    )
