"""Queries about the treatment taken, where it is independent of the responses."""

from functools import cached_property

import numpy as np

from poc_core.bounds.population import Kind
from poc_core.bounds.program import Program
from poc_core.bounds.solver import Solution
from poc_core.bounds.tables import Tables
from poc_core.model import Floats


class UnconfoundedProgram(Program):
    """Averages the payoff over `X`, so that the arms alone constrain the types.

    Units with a blank treatment take whichever is worst. The bound is not linear in the table, so
    its forms are tangents.
    """

    @cached_property
    def payoffs(self) -> Floats:
        groups = (np.full(self.space.size, g) for g in range(len(self.space.groups)))
        return np.stack([*map(self._payoffs, groups), self._payoffs(None)], axis=1)

    def _mix(self, tables: Tables) -> Floats:
        return np.asarray(tables.shares[tables.m :].sum(axis=1).T)

    def _forms(self, kind: Kind, tables: Tables, solution: Solution, t: Floats) -> Floats:
        count, mix, condition = tables.m, self._mix(tables), self.query.condition
        totals = solution.total(self._solver(kind).costs).reshape(len(self.payoffs), -1, len(t))
        slopes = totals[0] - t * totals[1] if condition else totals[0]
        known = self.population.constraints(kind).forms(solution.duals)
        known[:, count:] += _centred(slopes, mix)
        if condition is None:
            return self._at_knots(known, None, t)
        denominator = np.tile(self.space.form({condition: 1}), (len(t), 1, 1))
        if condition.is_factual:  # P(x, y) is P(x) P(Y[x] = y)
            denominator[:, :count] = denominator[:, count:] * mix[:, :-1, None]
            denominator[:, count:] = _centred(totals[1], mix * (np.arange(count + 1) < count))
        return self._at_knots(known, denominator, t)


def _centred(slopes: Floats, mix: Floats) -> Floats:
    """(strata, groups, 1) coefficients on `P(x)`, less their value at the observed `P(x)`."""
    slopes = np.vstack([slopes[:-1], slopes[:-1].min(axis=0)]).T
    return np.asarray(slopes[:, :-1] - (slopes * mix).sum(axis=1, keepdims=True))[..., None]
