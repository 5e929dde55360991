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

    Units with a blank treatment take whichever is worst.

    The bound is concave in `P(x)`, so its own tangent would be too high. Its forms come instead
    from the sum of `P(x)` times the bound of `x`'s payoff alone, which is never above it, and is
    equal to it unless the treatments' payoffs pull against each other.
    """

    @cached_property
    def payoffs(self) -> Floats:
        groups = (np.full(self.space.size, g) for g in range(len(self.space.groups)))
        return np.stack([*map(self._payoffs, groups), self._payoffs(None)], axis=1)

    def _mix(self, tables: Tables) -> Floats:
        return np.asarray(tables.shares[tables.m :].sum(axis=1).T)

    def _forms(self, kind: Kind, tables: Tables, solution: Solution, t: Floats) -> Floats:
        """The tangent of that sum, which is a product of the registry's shares and the arms'."""
        count, mix, condition = tables.m, self._mix(tables), self.query.condition
        constraints, solver = self.population.constraints(kind), self._solver(kind)
        rhs = constraints.rhs(tables)
        known, totals = np.zeros((len(t), 2 * count, self.space.n)), []
        for taken in range(count):
            alone = np.tile(np.eye(count + 1)[taken], (len(t), 1))
            part = self._solved(kind, tables, rhs, self._weights(alone, t))
            known += mix[:, taken, None, None] * constraints.forms(part.duals)
            totals.append(part.total(solver.costs[taken :: count + 1]))
        numerators, *denominators = np.stack(totals, axis=-1)
        slopes = numerators - t[:, None] * denominators[0] if condition else numerators
        known[:, count:] += _centred(slopes, mix)
        if condition is None:
            return self._at_knots(known, None, t)
        denominator = np.tile(self.space.form({condition: 1}), (len(t), 1, 1))
        if condition.is_factual:  # P(x, y) is P(x) P(Y[x] = y)
            denominator[:, :count] = denominator[:, count:] * mix[:, :-1, None]
        else:
            denominator *= mix[:, :-1].sum(axis=1)[:, None, None]
        denominator[:, count:] = _centred(denominators[0], mix)
        return self._at_knots(known, denominator, t)

    def curvature(self, tables: Tables) -> Floats:
        """What a tangent leaves out: the product of the two factors' standard errors."""
        takers, sizes = tables.counts[tables.m :].sum(axis=1), tables.sizes
        share = (takers[:-1] + 2) / (sizes[-1] + 4)
        of_mix = np.sqrt(share * (1 - share) / (sizes[-1] + 4)).sum(axis=0) * (sizes[-1] > 0)
        arms = sizes[self.space.arms]
        of_arms = np.sqrt(((arms > 0) / (arms + 4)).sum(axis=0)) / 2
        return np.asarray((self.span[1] - self.span[0]) * of_mix * of_arms)


def _centred(slopes: Floats, mix: Floats) -> Floats:
    """(strata, groups, 1) coefficients on `P(x)`, less their value at the known `P(x)`."""
    return np.asarray(slopes - (slopes * mix[:, :-1]).sum(axis=1, keepdims=True))[..., None]
