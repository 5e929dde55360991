"""Ratios whose condition no sample records, such as being a complier."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from poc_core.bounds import forms as linear
from poc_core.bounds.forms import Bound
from poc_core.bounds.polytope import Kind
from poc_core.bounds.program import Program
from poc_core.bounds.query import Event
from poc_core.bounds.solver import Solution
from poc_core.bounds.space import SMALL
from poc_core.counts.tables import Tables
from poc_core.model import Floats

_SHORTEST = 1e-6
"""Of the range. A shorter chord is all rounding error, and adds nothing to the range's end."""


class ChordProgram(Program):
    """The denominator has no form, so each knot needs a dual solution of its own.

        g(t) = the least of numerator - t * denominator

    is concave, and the bound is its last root. A chord of `g` is below it between its two ends
    only. A sum over strata may ask for any `t`, so it gets the chord over the whole range. That
    crosses 0 early where `g` bends, so a stratum's own interval gets the chord up to its root.
    """

    def _dual(self, kind: Kind, tables: Tables, t: Floats) -> Floats:
        """(strata, known rows, n) the form whose value is `g(t)`."""
        constraints = self.polytope.constraints(kind)
        weights = self._weights(self.mix(tables), t / self.scale)
        solution = self._solved(kind, tables, constraints.rhs(tables), weights)
        return self.scale * constraints.forms(solution.duals)

    def _chords(self, kind: Kind, tables: Tables, until: Floats) -> Floats:
        """(strata, knots, cells) the lines through `g` at the first knot and at `until`."""
        low, high = self.span
        start, end = (self._dual(kind, tables, t) for t in (0 * until + low, until))
        start, end = (linear.fill_worst(each, tables.layout.m) for each in (start, end))
        return np.stack([start, start + (end - start) * ((high - low) / (until - low))[:, None]], 1)

    def _forms(self, kind: Kind, tables: Tables, solution: Solution, t: Floats) -> Floats:
        return self._chords(kind, tables, np.full(len(tables), self.span[1]))

    def for_rows(self, bound: Bound, tables: Tables) -> Bound:
        is_long = bound.value > self.span[0] + _SHORTEST * (self.span[1] - self.span[0])
        strata, forms = np.flatnonzero((bound.best >= bound.shared) & is_long), bound.forms.copy()
        part = tables.take(strata)
        for kind, some in self.polytope.kinds(part):
            at = strata[some]
            forms[bound.best[at]] = self._chords(kind, part.take(some), bound.value[at])
        return replace(bound, forms=forms, is_local=True)

    @cached_property
    def shared_forms(self) -> Floats:
        """The denominator is at most 1, which gives the first. The rest are frequent chords."""
        floor = [self.space.form({Event(): self.span[0] - t}) for t in self.span]
        known = [np.array([floor])]
        if self.space.size <= SMALL:
            for registry in (False,) if self.polytope.unconfounded else (True, False):
                known.append(self.scale * self._frequent((registry, False), np.array(self.span)))
        return linear.fill_worst(np.concatenate(known), self.space.layout.m)
