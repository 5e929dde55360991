"""Queries about the treatment taken, where it is independent of the responses."""

from functools import cached_property

import numpy as np

from poc_core.bounds import forms as linear
from poc_core.bounds.polytope import Kind
from poc_core.bounds.program import Program
from poc_core.bounds.solver import Solution
from poc_core.bounds.tolerance import among_takers
from poc_core.counts.layout import REGISTRY
from poc_core.counts.tables import Tables
from poc_core.model import Floats, quotient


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

    def mix(self, tables: Tables) -> Floats:
        return np.asarray(tables.shares[tables.layout.registry].sum(axis=1).T)

    def solve(self, tables: Tables, *, with_forms: bool) -> tuple[Floats, Floats | None]:
        """With a tolerance, each treatment's takers have their own responses, as in the forms."""
        value, forms = super().solve(tables, with_forms=with_forms)
        if self.space.setting.tolerance and forms is not None:
            value = np.minimum(value, linear.own_scores(forms, tables.observed, self.span))
        return value, forms

    def _forms(self, kind: Kind, tables: Tables, solution: Solution, t: Floats) -> Floats:
        """The sum of `P(x) * f[x] @ arms` is a product of two samples' shares. With `v[x]` for
        `f[x] @ arms` as recorded, and `p` for `P` as recorded, its tangent there is

            sum of p(x) * f[x] @ arms + sum of (P(x) - p(x)) * v[x]
        """
        layout = tables.layout
        p = tables.observed[layout.registry].sum(axis=1).T
        f = np.stack([self._alone(kind, tables, x, t) for x in range(layout.m + 1)])
        if (setting := self.space.setting).tolerance:
            f = np.stack([among_takers(each, x, layout, setting) for x, each in enumerate(f)])
        v = np.stack([linear.own_values(each, tables.observed).T for each in f], axis=-1)
        forms = np.einsum("sx,xskc->skc", p, f).reshape(*v.shape[:2], *layout.shape)
        forms[:, :, layout.registry] += (v - (v * p[:, None]).sum(axis=-1, keepdims=True))[
            ..., None
        ]
        return np.reshape(forms, f.shape[1:])

    def _alone(self, kind: Kind, tables: Tables, x: int, t: Floats) -> Floats:
        """(strata, knots, cells) the forms for those who take `x`. The last `x` is the blank."""
        layout, condition = tables.layout, self.query.condition
        constraints, alone = self.polytope.constraints(kind), np.eye(layout.m + 1)[[x] * len(t)]
        solution = self._solved(kind, tables, constraints.rhs(tables), self._weights(alone, t))
        known = constraints.forms(solution.duals)
        if condition is None:
            return self._at_knots(known, None, t)
        if x == layout.m:  # anything from none of them to all may meet the condition
            start = self._at_knots(known, None, t)
            return np.hstack([start, linear.less(start, self.span[1] - self.scale * t, layout)])
        given = self.space.form({condition: 1})
        if condition.is_factual:  # for them, Y is Y[x]
            given = np.eye(len(given))[x][:, None] * given[x - layout.m]
        return self._at_knots(known, given, t)

    def curvature(self, tables: Tables) -> Floats:
        """What a tangent leaves out: the product of the two factors' standard errors."""
        takers, size = tables.counts[tables.layout.takers].sum(axis=1), tables.sizes[REGISTRY]
        share = (takers + 2) / (size + 4)
        of_mix = np.sqrt(share * (1 - share) / (size + 4)).sum(axis=0) * (size > 0)
        spread = np.full(tables.sizes.shape, 1 / 4)
        spread[tables.layout.arms] = _most_spread(tables)
        variances = (tables.sizes > 0) * spread / (tables.sizes + 4)
        of_arms = np.sqrt(variances[self.space.randomized].sum(axis=0))
        return np.asarray((self.span[1] - self.span[0]) * of_mix * of_arms)


def _most_spread(tables: Tables) -> Floats | float:
    """(arms, strata) the variance of a record's outcome, from 0 to 1, on the high side."""
    if tables.squares is None or tables.extremes is None:
        return 1 / 4
    arms, (least, most) = tables.layout.arms, tables.extremes
    bottom, top, blank = tables.counts[arms].transpose(1, 0, 2)
    squares = tables.squares[arms] - quotient((top - (bottom + top) * least) ** 2, bottom + top)
    size = np.maximum(tables.sizes[arms], 1)
    return np.asarray(np.clip((squares + blank + (most - least) ** 2) / size, 0, 1 / 4))
