"""What a table says of the response types, as linear constraints."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from poc_core.bounds import forms as linear
from poc_core.bounds.query import Assumption
from poc_core.bounds.solver import Solution, Solver
from poc_core.bounds.space import Space
from poc_core.counts.tables import Tables, flat
from poc_core.model import Flags, Floats, Ints


def allowed(space: Space, assumptions: Sequence[Assumption]) -> Flags:
    """The types that no assumption rules out."""
    holds = np.ones(space.size, dtype=np.bool_)
    for assumption in assumptions:
        holds &= space.holds(assumption.event)
    return holds


class Constraints:
    """`matrix @ x = gather @ shares`, with `x >= 0`.

    The columns of `x` are each type's share `q[t]`; each `b[cell, c]`, the part of a blank cell
    that is placed in class `c`; and the slack `s` of each assumed limit. The rows are

        sum of q                                               = 1
        sum of q over the types that show c - sum of b[., c]   = c's recorded share     each class
        sum of b[cell, .]                                      = the cell's share       each blank
        payoff @ q + s                                         = 0                      each limit

    With a tolerance, each of the registry's classes may also gain and lose a share, and one more
    row holds the gains to the tolerance.

    A dual solution prices the right-hand sides, so `gather` turns it into a form.
    """

    def __init__(
        self, space: Space, assumptions: Sequence[Assumption], *, registry: bool, blanks: bool
    ) -> None:
        self.space, count = space, len(space.groups)
        taken, classes = space.types
        self.types = np.flatnonzero(
            allowed(space, assumptions) & ((taken == 0) | registry | space.is_factual)
        )
        taken, classes = taken[self.types], classes[:, self.types]

        # Known rows come in blocks: of Y[x], of each arm that only assigns, and of the registry.
        layout, takes = space.layout, [*(x[self.types] for x, _ in space.in_arms), taken]
        table_rows = [*space.arms, *range(count, len(layout.known) - (0 if registry else count))]
        counted = [(row, c) for row in table_rows for c in range(space.shape[row % count])]
        self.samples = layout.sample[layout.known[[row for row, _ in counted]]]
        """The sample that each row of classes counts."""
        known = np.zeros((1 + len(counted), len(layout.known), space.n))
        members = np.ones((1 + len(counted), len(self.types)))
        known[0, -count:] = 1
        for at, (row, c) in enumerate(counted, 1):
            block, g = divmod(row, count)
            known[at, row] = space.classes[g] == c
            members[at] = (classes[g] == c) & (block == 0 or takes[block - 1] == g)

        # Only the total counts blank cells as they are; `fits` says where else each could go.
        gather = linear.fill_worst(known, count)
        fits = linear.fill_worst(-known, count) < 0
        is_blank = np.ones(layout.cells)
        is_blank.reshape(layout.shape)[layout.known, :-1] = 0
        gather[1:, is_blank > 0], fits[0] = 0, False
        cells = np.flatnonzero(fits.any(axis=0) & (is_blank > 0) & blanks)
        row, cell = np.nonzero(fits[:, cells])
        limits = [space.payoff(each.at_most_zero) for each in assumptions if each.at_most_zero]

        first_blank, first_limit = len(known), len(known) + len(cells)
        places = len(self.types) + np.arange(len(row))
        self.matrix = np.zeros(
            (first_limit + len(limits), len(self.types) + len(row) + len(limits))
        )
        self.matrix[:first_blank, : len(self.types)] = members
        self.matrix[row, places], self.matrix[first_blank + cell, places] = -1, 1
        for at, limit in enumerate(limits):
            scale = np.abs(limit).max() or 1
            self.matrix[first_limit + at, : len(self.types)] = limit[self.types] / scale
            self.matrix[first_limit + at, at - len(limits)] = 1
        self.gather = np.zeros((len(self.matrix), gather.shape[1]))
        self.gather[:first_blank] = gather
        self.gather[first_blank + np.arange(len(cells)), cells] = 1
        if registry and space.setting.tolerance:
            self._tolerate(1 + np.flatnonzero(self.samples == layout.samples - 1))

    def _tolerate(self, rows: Ints) -> None:
        moves = np.eye(len(self.matrix))[:, rows]
        self.matrix = np.pad(np.hstack([self.matrix, moves, -moves]), ((0, 1), (0, 1)))
        self.matrix[-1, -1 - len(rows) :] = 1
        self.gather = np.vstack([self.gather, self.space.setting.tolerance * self.gather[0]])

    def padded(self, payoffs: Floats) -> Floats:
        """Payoffs on all types, (..., types), as costs on the columns."""
        costs = np.zeros((*payoffs.shape[:-1], self.matrix.shape[1]))
        costs[..., : len(self.types)] = payoffs[..., self.types]
        return costs

    @cached_property
    def generic(self) -> Floats:
        """A point with every type present, and few blanks."""
        x = np.random.default_rng(1).uniform(0.5, 1.5, self.matrix.shape[1])
        x[len(self.types) :] /= 10 * len(x)
        x[: len(self.types)] /= x[: len(self.types)].sum()
        return x

    def rhs(self, tables: Tables) -> Floats:
        return np.ascontiguousarray(linear.apply(self.gather, flat(tables.shares)).T)

    def forms(self, duals: Floats) -> Floats:
        """Duals, (strata, rows), as forms on the known cells, (strata, known rows, n)."""
        cells = linear.apply(self.gather.T.copy(), np.ascontiguousarray(duals.T))
        layout = self.space.layout
        return cells.T.reshape(len(duals), *layout.shape)[:, layout.known, :-1]

    def nearest(self, rhs: Floats, sizes: Floats) -> tuple[Floats, Solution]:
        """The nearest right-hand sides that have a solution, counted in standard errors.

        The solution's duals are forms that are at most 0 for any table that has one.
        """
        roots = np.sqrt(sizes.T + 1)
        solution = self._elastic.solve(rhs, roots / roots.max(axis=1)[:, None], feasible=True)
        kept = np.pad(self.matrix, ((0, 0), (0, 2 * len(self.samples))))
        return solution.total(kept).T, solution

    def is_possible(self) -> bool:
        """Whether any population at all meets the assumptions."""
        if not len(self.types):
            return False
        rhs, weights = np.eye(1, len(self.matrix)), np.ones((1, self.space.layout.samples))
        return bool(self._elastic.solve(rhs, weights).solved[0])

    @cached_property
    def _elastic(self) -> Solver:
        moves = np.eye(len(self.matrix))[:, 1 : 1 + len(self.samples)]
        samples = np.arange(self.space.layout.samples)[:, None] == self.samples
        costs = np.hstack([np.zeros((len(samples), self.matrix.shape[1])), samples, samples])
        generic = np.append(
            self.generic, np.random.default_rng(2).uniform(0, 0.01, 2 * moves.shape[1])
        )
        return Solver(np.hstack([self.matrix, moves, -moves]), costs, np.ones(len(costs)), generic)
