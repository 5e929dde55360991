"""Sharp bounds of any query, from the linear program over response types."""

from collections import Counter
from functools import cached_property

import numpy as np

from poc_core.bounds import forms as linear
from poc_core.bounds.forms import Bound
from poc_core.bounds.polytope import Kind, Polytope
from poc_core.bounds.query import Event, Query
from poc_core.bounds.solver import Solution, Solver
from poc_core.bounds.space import SMALL
from poc_core.counts.tables import Tables
from poc_core.errors import PocError
from poc_core.model import Floats, Ints, Range


class Program:
    """The lower bound of `sign` times a query."""

    def __init__(self, query: Query, polytope: Polytope, sign: int, span: Range) -> None:
        self.query, self.polytope, self.sign, self.span = query, polytope, sign, span
        self.space = polytope.space
        self.scale = max(map(abs, span)) or 1.0
        self._solvers: dict[Kind, Solver] = {}

    @cached_property
    def payoffs(self) -> Floats:
        """(1 or 2, parts, types) the numerator over `scale`, and any denominator."""
        return self._payoffs(None)[:, None]

    def _payoffs(self, taken: Ints | None) -> Floats:
        numerator = self.sign / self.scale * self.space.payoff(self.query.numerator, taken)
        condition = self.query.condition
        return np.array([numerator, *([self.space.holds(condition, taken)] if condition else [])])

    def mix(self, tables: Tables) -> Floats:
        """(strata, parts) each stratum's weights on the parts of the payoff."""
        return np.ones((len(tables), 1))

    def _weights(self, mix: Floats, t: Floats) -> Floats:
        return np.hstack([mix, -t[:, None] * mix]) if self.query.condition else mix

    def _solver(self, kind: Kind) -> Solver:
        if kind not in self._solvers:
            constraints = self.polytope.constraints(kind)
            costs = constraints.padded(self.payoffs.reshape(-1, self.space.size))
            even = np.full((1, self.payoffs.shape[1]), 1 / self.payoffs.shape[1])
            usual = self._weights(even, np.array([self.span[1] / self.scale]))[0]
            self._solvers[kind] = Solver(constraints.matrix, costs, usual, constraints.generic)
        return self._solvers[kind]

    def solve(self, tables: Tables, *, with_forms: bool) -> tuple[Floats, Floats | None]:
        """Each stratum's bound, and the form that proves it."""
        value = np.empty(len(tables))
        shape = len(tables), len(self.payoffs), tables.layout.cells
        forms = np.empty(shape) if with_forms else None
        for kind, strata in self.polytope.kinds(tables):
            part = tables.take(strata)
            value[strata], solution, t = self._minimize(kind, part)
            if forms is not None:
                forms[strata] = self._forms(kind, part, solution, t)
        return value * self.scale, forms

    def _minimize(self, kind: Kind, tables: Tables) -> tuple[Floats, Solution, Floats]:
        """The bound over `scale`, and the last solution: that of `numerator - t * denominator`."""
        constraints, solver = self.polytope.constraints(kind), self._solver(kind)
        rhs, mix = constraints.rhs(tables), self.mix(tables)
        t = np.full(len(tables), self.span[1] / self.scale)
        solution = self._solved(kind, tables, rhs, self._weights(mix, t))
        for _ in range(100):  # Dinkelbach's method, which needs a handful of rounds
            totals = solution.total(solver.costs).reshape(len(self.payoffs), -1, len(t))
            numerator, *denominator = (totals * mix.T).sum(axis=1)
            if not denominator:
                return numerator, solution, t
            lower = numerator - t * denominator[0] < -1e-11
            ratio = np.divide(numerator, denominator[0], out=t.copy(), where=lower)
            # Complete tables fix the denominator, unless the arms only assign or they may be off.
            is_fixed = not (self.space.layout.k or self.space.setting.tolerance)
            if (kind == (True, False) and is_fixed) or not lower.any():
                return ratio, solution, t
            off, t = np.flatnonzero(lower), ratio
            solution.put(
                off, solver.solve(rhs[off], self._weights(mix[off], t[off]), feasible=True)
            )
        raise PocError("A conditional query's bound did not settle. Simplify the query.")

    def _solved(self, kind: Kind, tables: Tables, rhs: Floats, weights: Floats) -> Solution:
        """Rows of `rhs` that have no solution are moved to the nearest that has one."""
        solver = self._solver(kind)
        solution = solver.solve(rhs, weights)
        if len(off := np.flatnonzero(~solution.solved)):
            rhs[off], _ = self.polytope.constraints(kind).nearest(rhs[off], tables.sizes[:, off])
            solution.put(off, solver.solve(rhs[off], weights[off], feasible=True))
        return solution

    def curvature(self, tables: Tables) -> Floats | None:
        """None, since this program's forms are exact."""
        return None

    def for_rows(self, bound: Bound, tables: Tables) -> Bound:
        """The bound with the forms that suit each stratum's own interval: here, the same."""
        return bound

    def _forms(self, kind: Kind, tables: Tables, solution: Solution, t: Floats) -> Floats:
        known = self.polytope.constraints(kind).forms(solution.duals)
        condition = self.query.condition
        return self._at_knots(known, self.space.form({condition: 1}) if condition else None, t)

    def _at_knots(self, known: Floats, denominator: Floats | None, t: Floats) -> Floats:
        numerator = known if denominator is None else known + t[:, None, None] * denominator
        return linear.at_knots(
            self.scale * numerator, denominator, self.span, len(self.space.groups)
        )

    @cached_property
    def shared_forms(self) -> Floats:
        """The least of the range, and the forms that most often win on made-up populations.

        No data choose these, so they need a far smaller critical value than the best of all.
        """
        condition = self.query.condition
        denominator = self.space.form({condition: 1}) if condition else None
        floor = self.space.form({Event(): 0 if condition else self.span[0] / self.scale})[None]
        forms = [self._at_knots(floor, denominator, np.array([self.span[0] / self.scale]))]
        if self.space.size <= SMALL and self.payoffs.shape[1] == 1:
            for registry in (False,) if self.polytope.unconfounded else (True, False):
                known = self._frequent((registry, False), np.array([self.span[1]]))[:, 0]
                t = np.full(len(known), self.span[1] / self.scale)
                forms.append(self._at_knots(known, denominator, t))
        return np.concatenate(forms)

    def _frequent(self, kind: Kind, knots: Floats, tries: int = 256, most: int = 10) -> Floats:
        """(forms, knots, known rows, n) of `numerator - t * denominator`, over `scale`."""
        constraints, solver = self.polytope.constraints(kind), self._solver(kind)
        random = np.random.default_rng(3)
        shares = random.uniform(0.5, 1, (tries, self.space.size))
        for classes in self.space.digits[1:]:
            shares *= random.exponential(size=(tries, classes.max() + 1))[:, classes]
        x = constraints.padded(shares)
        rhs = x / x.sum(axis=1, keepdims=True) @ constraints.matrix.T
        mix = np.ones((tries, 1))
        found = [solver.solve(rhs, self._weights(mix, mix[:, 0] * t / self.scale)) for t in knots]
        duals = np.stack([each.duals for each in found], axis=1)
        duals = duals[np.all([each.solved for each in found], axis=0)]
        keys = [dual.tobytes() for dual in duals.round(9) + 0.0]
        duals = duals[[keys.index(key) for key, _ in Counter(keys).most_common(most)]]
        return np.stack([constraints.forms(duals[:, at]) for at in range(len(knots))], axis=1)
