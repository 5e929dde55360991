"""A dense simplex method for many small programs that share their matrix.

Each is: minimize `cost @ x` where `matrix @ x = rhs` and `x >= 0`. Every program starts from the
same basis with a fresh tableau, so none drifts, and none depends on the others.
"""

import numpy as np

from poc_core.jit import kernel
from poc_core.model import Flags, Floats, Ints

NUDGE = 1e-3
"""How much of a generic right-hand side is mixed in at first. Tables with zeros have many optimal
duals. This settles on one that stays optimal as the zeros fill, and keeps pivots from stalling."""

SOLVED, INFEASIBLE, STUCK = 0, 1, 2
_PIVOT = 1e-9
_ZERO = 1e-11


@kernel
def _pivot(tableau: Floats, basis: Ints, row: int, column: int) -> None:
    lead = tableau[row]
    scale = 1 / lead[column]
    for j in range(len(lead)):
        lead[j] *= scale
    for i in range(len(tableau)):
        factor = tableau[i, column]
        if i != row and factor != 0:
            line = tableau[i]
            for j in range(len(line)):
                line[j] -= factor * lead[j]
    basis[row] = column


@kernel
def _dual_steps(tableau: Floats, basis: Ints, nudge: float, ratios: Floats) -> int:
    """Keep the reduced costs, the last row, at least 0, until the solution is too."""
    costs = tableau[-1]
    for _ in range(50 * len(tableau)):
        row, least = -1, -_ZERO
        for i in range(len(basis)):
            value = tableau[i, -2] + nudge * tableau[i, -1]
            if value < least:
                row, least = i, value
        if row < 0:
            return SOLVED
        line = tableau[row]
        for j in range(len(ratios)):
            ratios[j] = costs[j] / -line[j] if line[j] < -_PIVOT else np.inf
        column, least = -1, np.inf
        for j in range(len(ratios)):
            if ratios[j] < least:
                column, least = j, ratios[j]
        if column < 0:
            return INFEASIBLE
        _pivot(tableau, basis, row, column)
    return STUCK


@kernel
def _primal_steps(tableau: Floats, basis: Ints, cost: Floats) -> int:
    """Change to `cost`, and keep the solution at least 0 until the reduced costs are too."""
    reduced = tableau[-1]
    for j in range(len(cost)):
        reduced[j] = cost[j]
    for i in range(len(basis)):
        factor, line = cost[basis[i]], tableau[i]
        for j in range(len(cost)):
            reduced[j] -= factor * line[j]
    for _ in range(50 * len(tableau)):
        column, least = -1, -_ZERO
        for j in range(len(cost)):
            if reduced[j] < least:
                column, least = j, reduced[j]
        if column < 0:
            return SOLVED
        row, least = -1, np.inf
        for i in range(len(basis)):
            if tableau[i, column] > _PIVOT:
                ratio = (tableau[i, -2] + NUDGE * tableau[i, -1]) / tableau[i, column]
                if ratio < least:
                    row, least = i, ratio
        if row < 0:
            break
        _pivot(tableau, basis, row, column)
    return STUCK


@kernel
def _blend(total: Floats, weights: Floats, rows: Floats) -> None:
    """`total = weights @ rows`."""
    for j in range(len(total)):
        total[j] = 0
    for i in range(len(rows)):
        weight, line = weights[i], rows[i]
        if weight != 0:
            for j in range(len(total)):
                total[j] += weight * line[j]


@kernel
def solve(
    start: Floats,
    first: Ints,
    inverse: Floats,
    costs: Floats,
    weights: Floats,
    rhs: Floats,
    out: tuple[Ints, Floats, Floats, Ints],
) -> None:
    """Solve for each row of `rhs`, with the cost `weights[s] @ costs`.

    `start` is the tableau at the basis `first`, whose inverse is `inverse`. Its last row holds any
    reduced costs of at least 0, and its last two columns the solution, and the generic solution.
    Fills `out` with the bases, their values, the duals and the outcomes.
    """
    bases, values, duals, outcomes = out
    tableau, cost, ratios = start.copy(), np.empty(costs.shape[1]), np.empty(costs.shape[1])
    fresh, used, scratch = start.ravel(), tableau.ravel(), np.empty(len(first))
    transposed = inverse.T.copy()
    for s in range(len(rhs)):
        basis = bases[s]
        for j in range(len(fresh)):
            used[j] = fresh[j]
        _blend(scratch, rhs[s], transposed)
        for i in range(len(first)):
            basis[i], tableau[i, -2] = first[i], scratch[i]
        _blend(cost, weights[s], costs)
        outcomes[s] = (
            _dual_steps(tableau, basis, NUDGE, ratios)
            or _primal_steps(tableau, basis, cost)
            or _dual_steps(tableau, basis, 0.0, ratios)
        )
        for i in range(len(first)):
            values[s, i] = tableau[i, -2]
            scratch[i] = cost[first[i]] - tableau[-1, first[i]]
        _blend(duals[s], scratch, inverse)


@kernel
def verify(
    matrix: Floats,
    costs: Floats,
    weights: Floats,
    rhs: Floats,
    answer: tuple[Ints, Floats, Floats],
    tolerance: float,
) -> tuple[Flags, Flags]:
    """From the original data: whether each solution is feasible, and its dual proves it optimal."""
    bases, values, duals = answer
    feasible, optimal = np.ones(len(rhs), np.bool_), np.ones(len(rhs), np.bool_)
    cost, priced, residual = np.empty(costs.shape[1]), np.empty(costs.shape[1]), rhs[0].copy()
    columns = matrix.T.copy()
    for s in range(len(rhs)):
        _blend(cost, weights[s], costs)
        _blend(priced, duals[s], matrix)
        gap, primal_faults, dual_faults = 0.0, 0, 0
        for j in range(len(cost)):
            dual_faults += not cost[j] - priced[j] >= -tolerance
        for i in range(len(residual)):
            residual[i] = rhs[s, i]
            gap -= duals[s, i] * rhs[s, i]
        for at in range(bases.shape[1]):
            value, column = values[s, at], columns[bases[s, at]]
            primal_faults += not value >= -tolerance
            gap += value * cost[bases[s, at]]
            for i in range(len(residual)):
                residual[i] -= value * column[i]
        for i in range(len(residual)):
            primal_faults += not abs(residual[i]) <= tolerance
        feasible[s] = primal_faults == 0
        optimal[s] = dual_faults == 0 and abs(gap) <= tolerance
    return feasible, optimal
