"""The planner: shrinks a query, and picks the closed form or the linear program for it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from poc_core.bounds import closed, ordered, theorems
from poc_core.bounds.chords import ChordProgram
from poc_core.bounds.constraints import allowed
from poc_core.bounds.forms import Bound, scores
from poc_core.bounds.polytope import Polytope
from poc_core.bounds.program import Program
from poc_core.bounds.query import Assumption, Event, Query, Setting
from poc_core.bounds.space import SMALL
from poc_core.bounds.tolerance import tolerant
from poc_core.bounds.unconfounded import UnconfoundedProgram
from poc_core.bounds.wald import WaldForms
from poc_core.counts.layout import BLANK, REGISTRY
from poc_core.counts.tables import TOLERANCE, Tables
from poc_core.errors import InputError
from poc_core.model import SIGNS, Flags, Floats, Range, quotient, spans

MOST_TARGETS = 100
_MOST_CLASSES = 200


class BoundedQuery:
    """A compiled query."""

    def __init__(
        self,
        name: str,
        query: Query,
        setting: Setting,
        method: str = "sharp",
        span: Range | None = None,
    ) -> None:
        self.name, self.query, self.setting = name, query, setting
        self.paper = theorems.quantities(query) if method == "li-pearl" else None
        self.named = frozenset[int]().union(*(event.treatments for event in query.events))
        self.is_factual = any(event.is_factual for event in query.events)
        self.arms = frozenset[int]().union(*(event.arms for event in query.events))
        if len(self.named) > MOST_TARGETS:
            raise InputError(f"a query may name {MOST_TARGETS} treatments, not {len(self.named)}.")
        assumptions = setting.assumptions_of(query.events)
        self.polytope = Polytope(query.events, assumptions, setting)
        self.space = self.polytope.space
        averaged = setting.unconfounded and self.is_factual
        is_loose = bool(setting.k and query.condition and not query.condition.is_recorded)
        if averaged and (self.arms or (query.condition and not query.condition.is_identified)):
            raise InputError(
                "'unconfounded' does not say how X goes with X[arm]. Beside it, a query about X or "
                "Y may name no arm, and its condition is on X and Y, or on one Y[x]."
            )
        if (
            averaged
            and setting.tolerance
            and (setting.k or any(a.at_most_zero for a in assumptions))
        ):
            raise InputError(
                "beside 'unconfounded' and a `tolerance`, a query about X or Y takes no `assigned` "
                "and no assumed limit: those speak of everyone, and not of a treatment's takers."
            )
        self._sides = [query.on_bands(sign) if setting.is_banded else query for sign in SIGNS]
        """What each end bounds."""
        first = None if averaged or is_loose else self._split(self._sides[0])
        splits = [first, self._split(self._sides[1]) if first and setting.is_banded else first]
        self.split = splits[0] if all(splits) else None
        if assumptions and self.split and self.split.conjunction:
            self.split = None
        if self.split is None or assumptions:
            self.polytope.check_size()
        self.range = span or _apart(self._range(()), query)
        """The least and the most that the query could be in any population."""
        self.allowed = self._range(assumptions) if assumptions else self.range
        """The same, in one that meets the assumptions."""
        is_loose |= bool(setting.tolerance and query.condition and query.condition.is_factual)
        kind = UnconfoundedProgram if averaged else ChordProgram if is_loose else Program
        ends = list(zip(SIGNS, spans(self.range), strict=True))
        sides = zip(self._sides, ends, strict=True)
        self._programs = [kind(side, self.polytope, *end) for side, end in sides]
        self._closed = [
            self._closed_form(parts, *end)
            for parts, end in zip(splits, ends, strict=True)
            if parts and self.split
        ]
        self._wald = None
        if setting.k and not (self.split or averaged) and self._sides[0] == self._sides[1]:
            self._wald = WaldForms.of(query, self.polytope, self.range)
        self._relaxed: list[BoundedQuery] = []
        if any(each.at_most_zero for each in assumptions):  # they narrow it with no record at all
            nothing = Tables(self.space.layout, np.zeros((*self.space.layout.shape, 1)))
            low, high = (end.solve(nothing, with_forms=False)[0].item() for end in self._programs)
            self.allowed = (
                (round(low, 12), round(-high, 12)) if low <= 1e-9 - high else self.allowed
            )

    def _split(self, side: Query) -> closed.Split | None:
        """With two outcomes, a comparison is a conjunction."""
        is_banded = self.setting.is_banded and any(event.comparisons for event in side.events)
        found = ordered.split(side.numerator, self.space)
        if is_banded or (found and self.setting.n > 2):
            return found
        return closed.split(side.numerator, self.space) or found

    def _closed_form(
        self, parts: closed.Split, sign: int, span: Range
    ) -> closed.ClosedForm | ordered.OrderedForm:
        if parts.is_ordered:
            return ordered.OrderedForm(parts, self.space, sign)
        return closed.ClosedForm(parts, self.query.condition, self.space, sign, span)

    def under(self, setting: Setting) -> "BoundedQuery":
        """The same query with fewer assumptions. Its forms can be added to this one's."""
        for known in (self, *self._relaxed):
            if known.setting == setting:
                return known
        self._relaxed.append(BoundedQuery(self.name, self.query, setting, span=self.range))
        return self.under(setting)

    def view(self, tables: Tables) -> Tables:
        return self.polytope.view(tables)

    def bounds(
        self, view: Tables, *, with_forms: bool, ends: int = 2, shared: bool = True
    ) -> list[Bound]:
        """The lower bounds of the query and of minus the query; or only the first.

        Without `shared`, a program gives only each stratum's own form, which is far quicker.
        """
        shared &= with_forms
        with_forms |= self.setting.tolerance > 0
        if self._has_doubtful_arms:
            found = self._bounds(view.without_registry, with_forms, ends, shared=True)
            return self._tolerant(found, view)
        return self._bounds(view, with_forms, ends, shared=shared)

    @property
    def _has_doubtful_arms(self) -> bool:
        """Whether it reads the registry only to know what the arms lose to the tolerance."""
        return bool(self.setting.tolerance and self.setting.unconfounded and not self.is_factual)

    def _tolerant(self, bounds: list[Bound], view: Tables) -> list[Bound]:
        both = zip(bounds, spans(self.range), strict=False)
        return [tolerant(bound, view, span, self.setting) for bound, span in both]

    def _bounds(self, view: Tables, with_forms: bool, ends: int, *, shared: bool) -> list[Bound]:
        quick, programs = self._closed[:ends], self._programs[:ends]
        bounds = [end.bound(view, with_forms=with_forms) for end in quick]
        bounds = self._wald.bounds(view)[:ends] if self._wald else bounds
        if self.setting.tolerance and not self.setting.unconfounded:  # a program allows for it
            bounds = self._tolerant(bounds, view)
        needs_program = self._needs_program(view)
        if view.fitted is not None and self.split and not self.split.conjunction:
            # What complete samples identify is as they were recorded, whatever else needs repair.
            is_known = ~view.unknown[self._read].any(axis=0)
            needs_program &= ~is_known
            for bound, span in zip(bounds, spans(self.range), strict=False):
                bound.value[is_known] = scores(bound.forms, view.observed, span)[0, is_known]
        strata = np.flatnonzero(needs_program)
        if bounds and not len(strata):
            return bounds
        part = view.take(strata)
        freedom = self.polytope.freedom(view) if with_forms else None
        if freedom is not None and (self._wald or (self.split and self.split.is_ordered)):
            freedom[~needs_program] = bool(self._wald)
        bounds = bounds or [_unsolved(end, view, shared) for end in programs]
        for at, end in enumerate(programs):
            bound = bounds[at].improved(strata, *end.solve(part, with_forms=with_forms))
            bounds[at] = replace(bound, freedom=freedom, curvature=end.curvature(view))
        return bounds

    def for_rows(self, at: int, bound: Bound, view: Tables) -> Bound:
        """One of those, with the forms that suit each stratum's own interval."""
        if self._closed and isinstance(end := self._closed[at], ordered.OrderedForm):
            read = view.without_registry if self._has_doubtful_arms else view
            return replace(bound, chain=end.chain(read))
        if self._closed or self._has_doubtful_arms:
            return bound
        return self._programs[at].for_rows(bound, view)

    @cached_property
    def _read(self) -> list[int]:
        """The samples that the query speaks of, in its view."""
        arms = (self.setting.m + arm for arm in sorted(self.arms))
        return [*self.space.group_of[sorted(self.named)], *arms, *[REGISTRY] * self.is_factual]

    @cached_property
    def _is_by_intention(self) -> bool:
        """Whether it asks only for the outcomes of arms that assign, whatever was taken there."""
        takes = any(shown.taken for event in self.query.events for _, shown in event.assigned)
        return bool(self.split and self.arms) and not (takes or self.is_factual)

    def _needs_program(self, view: Tables) -> Flags:
        """The closed form is always valid. Blanks and missing samples can leave it not sharp."""
        if self.split is None:
            return ~self._wald.settle(view) if self._wald else np.ones(len(view), dtype=np.bool_)
        needed, has_registry = np.asarray(view.open[self._read].any(axis=0)), view.sizes[REGISTRY]
        if self.polytope.assumptions:
            return needed
        is_bare = set(self.split.identified) <= {Event()} and not self.query.condition
        is_large = self.space.size > SMALL or sum(self.space.shape) > _MOST_CLASSES
        if self.setting.k:  # an effect of assignment does not rest on how the arm acts
            return needed & (not (is_large or self._is_by_intention))
        is_large |= self.setting.is_banded and self.split.is_ordered  # bands are not sharp anyway
        if is_bare and self.split.is_ordered and not is_large:
            return np.asarray((needed | view.open[REGISTRY]) & (has_registry > 0))
        if is_large or (is_bare and not self.is_factual):
            return np.zeros(len(view), dtype=np.bool_)
        if self.split.conjunction:
            needed |= view.open[REGISTRY] & (has_registry > 0)
        elif not (self.is_factual or self.query.condition):
            needed &= has_registry > 0  # only a registry can say more of an arm than its records
        return needed & ~self._is_unbounded(view)

    def _is_unbounded(self, view: Tables) -> Flags:
        """Where nothing says how many took the treatments of a condition, they may be very few,
        and of any type that the arms allow. If those allow all, the bounds are the whole range."""
        taken = self.query.condition and self.query.condition.taken
        if not taken or len(taken) == self.setting.m or view.sizes[REGISTRY].all():
            return np.zeros(len(view), dtype=np.bool_)
        arms = view.shares[view.layout.arms]
        allows_all = (arms[:, :BLANK] + arms[:, BLANK:] > TOLERANCE).all(axis=(0, 1))
        return np.asarray(allows_all & (view.sizes[REGISTRY] == 0))

    def unknown_share(self, tables: Tables, *, has_registry: bool) -> Floats:
        """The mean blank share of the samples that the answer reads. An empty one counts as 1."""
        samples, layout = sorted(self.named), tables.layout
        if self.setting.unconfounded and self.is_factual:
            samples = [self.space.groups[arm][0] for arm in self.space.arms]
        elif layout.k:
            named = [layout.m + arm for arm in sorted(self.arms)]
            samples = self.space.randomized if self.split is None and not named else named
        is_joint = self.split is None or self.split.conjunction is not None
        shares = list(tables.unknown[samples])
        if self._is_by_intention:
            shares = list(layout.per_sample(tables.observed[:, BLANK])[samples])
        if self.setting.unconfounded:  # its outcomes are in the arms, so only treatments count
            shares += [tables.observed[BLANK].sum(axis=0)] if self.is_factual else []
        elif self.is_factual or (has_registry and is_joint):
            shares.append(tables.unknown[REGISTRY])
        return sum(shares, np.zeros(len(tables))) / max(1, len(shares))

    def records(self, tables: Tables, *, has_trial: bool) -> Floats:
        """(strata,) one over the sum of one over the outcomes seen under each treatment or arm
        that it names. It is 0 where one was never tried."""
        layout, seen = tables.layout, tables.counts[:, :BLANK].sum(axis=1)
        arms = layout.per_sample(seen)[layout.assigned][sorted(self.arms)]
        if layout.k or not (has_trial or self.setting.unconfounded):
            seen = layout.joint(seen).sum(axis=0)
        sizes = np.vstack([seen[sorted(self.named)], arms, tables.sizes.sum(axis=0)[None] * 1e9])
        return quotient(
            np.where(sizes.all(axis=0), 1.0, 0), quotient(np.ones(1), sizes).sum(axis=0)
        )

    def printed(self, tables: Tables) -> tuple[Floats, Floats, Flags]:
        """The paper's bounds, and where they apply: in strata with complete tables."""
        assert self.paper
        known = tables.shares[:, :BLANK]
        paper = theorems.Theorems(known[tables.layout.arms], known[tables.layout.takers])
        (lower, upper), (given, _) = map(paper.bounds, self.paper)
        applies = ~tables.open.any(axis=0) & (given > TOLERANCE)
        given = np.where(applies, given, 1)
        return lower / given, upper / given, applies

    def _range(self, assumptions: Sequence[Assumption]) -> Range:
        query, space = self.query, self.space
        if self.split is None or assumptions or space.size <= SMALL:
            possible = allowed(space, assumptions)
            possible &= space.holds(query.condition or Event())
            least, most = (space.payoff(side.numerator)[possible] for side in self._sides)
            low, high = (least.min(), most.max()) if possible.any() else (0, 0)
        elif query.condition:
            weights = np.array([w for event, w in query.weights.items() if event != Event()])
            base = query.weights.get(Event(), 0)
            low, high = base + weights.clip(max=0).sum(), base + weights.clip(min=0).sum()
        else:
            form = space.form(self.split.identified)
            arms, joint = (
                form[: space.layout.m],
                form[space.layout.m :].reshape(self.setting.k + 1, -1),
            )
            low = arms.min(axis=1).sum() + joint.min(axis=1).sum() + min(0, self.split.weight)
            high = arms.max(axis=1).sum() + joint.max(axis=1).sum() + max(0, self.split.weight)
        return float(low), float(high)


def _apart(span: Range, query: Query) -> Range:
    """A ratio's knots must differ."""
    low, high = span
    if query.condition and low == high:
        return (min(low, 0), max(high, 0)) if low else (0, 1)
    return span


def _unsolved(program: Program, view: Tables, shared: bool) -> Bound:
    strata, knots = len(view), 2 if program.query.condition else 1
    forms = program.shared_forms if shared else np.empty((0, knots, view.layout.cells))
    return Bound(
        np.full(strata, -np.inf), forms, len(forms), np.zeros(strata, np.int64), len(forms)
    )
