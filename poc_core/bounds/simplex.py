"""The revised simplex method, for many programs that share a wide and sparse matrix.

Each is: minimize `cost @ x` where `matrix @ x = rhs` and `x >= 0`. Every program starts from the
same basis with a fresh inverse, so none drifts, and none depends on the others.

A *tableau* has a row for each basic column. It holds the basis's inverse, then the solution, and
then the generic solution.
"""

import numpy as np
from numpy.typing import NDArray

from poc_core.jit import inlined, kernel
from poc_core.model import Flags, Floats, Ints

NUDGE = 1e-3
"""How much of a generic right-hand side is mixed in at first. Tables with zeros have many optimal
duals. This settles on one that stays optimal as the zeros fill, and keeps pivots from stalling."""

SOLVED, INFEASIBLE, STUCK = 0, 1, 2
_PIVOT = 1e-9
_ZERO = 1e-11
_CACHED = 40_000
"""Up to this many entries, it is quicker to multiply by a matrix's zeros than to skip them."""

Matrix = tuple[Floats, NDArray[np.uint32], Floats]
"""A matrix, and then the rows and the values of its entries, each (depth, columns)."""

Work = tuple[Floats, Floats]
"""Room for a row of the matrix, and for a column."""


def packed(matrix: Floats) -> Matrix:
    column, row = np.nonzero(matrix.T)
    depth = np.arange(len(row)) - np.searchsorted(column, column)
    shape = depth.max() + 1, matrix.shape[1]
    rows, entries = np.zeros(shape, np.uint32), np.zeros(shape)
    rows[depth, column], entries[depth, column] = row, matrix[row, column]
    return matrix, rows, entries


@inlined
def _times(total: Floats, prices: Floats, matrix: Matrix) -> None:
    """`total = prices @ matrix`."""
    dense, rows, entries = matrix
    for j in range(len(total)):
        total[j] = 0
    if dense.size <= _CACHED:
        for i in range(len(dense)):
            price = prices[i]
            if price != 0:
                for j in range(len(total)):
                    total[j] += price * dense[i, j]
    else:
        for depth in range(len(rows)):
            for j in range(len(total)):
                total[j] += prices[rows[depth, j]] * entries[depth, j]


@inlined
def _in_basis(entering: Floats, tableau: Floats, matrix: Matrix, column: int) -> None:
    """`entering` becomes a column of the matrix, as a sum of the basic columns."""
    _, rows, entries = matrix
    for i in range(len(tableau)):
        total = 0.0
        for depth in range(len(rows)):
            total += tableau[i, rows[depth, column]] * entries[depth, column]
        entering[i] = total


@inlined
def _pivot(tableau: Floats, entering: Floats, row: int) -> None:
    scale = 1 / entering[row]
    for j in range(tableau.shape[1]):
        tableau[row, j] *= scale
    for i in range(len(tableau)):
        factor = entering[i]
        if i != row and factor != 0:
            for j in range(tableau.shape[1]):
                tableau[i, j] -= factor * tableau[row, j]


@inlined
def _steepest(tableau: Floats, nudge: float) -> int:
    """The row whose value is furthest below 0 for the length of its edge, or -1."""
    row, most, size = -1, 0.0, len(tableau)
    for i in range(size):
        value = tableau[i, size] + nudge * tableau[i, size + 1]
        if value < -_ZERO:
            length = 0.0
            for j in range(size):
                length += tableau[i, j] * tableau[i, j]
            if value * value > most * length:
                row, most = i, value * value / length
    return row


@kernel
def _dual_steps(
    matrix: Matrix, tableau: Floats, basis: Ints, reduced: Floats, nudge: float, work: Work
) -> int:
    """Keep the reduced costs at least 0, until the solution is too."""
    line, entering = work
    for _ in range(50 * len(tableau)):
        row = _steepest(tableau, nudge)
        if row < 0:
            return SOLVED
        for i in range(len(entering)):
            entering[i] = tableau[row, i]
        _times(line, entering, matrix)
        column, step = -1, 1e100
        for j in range(len(line)):
            if reduced[j] + step * line[j] < 0 and line[j] < -_PIVOT:
                column, step = j, reduced[j] / -line[j]
        if column < 0:
            return INFEASIBLE
        for j in range(len(line)):
            reduced[j] += step * line[j]
        _in_basis(entering, tableau, matrix, column)
        _pivot(tableau, entering, row)
        basis[row] = column
    return STUCK


@inlined
def _prices(duals: Floats, tableau: Floats, basis: Ints, cost: Floats) -> None:
    for j in range(len(duals)):
        duals[j] = 0
    for i in range(len(basis)):
        factor = cost[basis[i]]
        if factor != 0:
            for j in range(len(duals)):
                duals[j] += factor * tableau[i, j]


@kernel
def _primal_steps(
    matrix: Matrix, tableau: Floats, basis: Ints, reduced: Floats, cost: Floats, work: Work
) -> int:
    """Change to `cost`, and keep the solution at least 0 until the reduced costs are too."""
    (line, entering), size = work, len(tableau)
    for _ in range(50 * size):
        _prices(entering, tableau, basis, cost)
        _times(line, entering, matrix)
        column, least = -1, -_ZERO
        for j in range(len(cost)):
            reduced[j] = cost[j] - line[j]
            if reduced[j] < least:
                column, least = j, reduced[j]
        if column < 0:
            return SOLVED
        _in_basis(entering, tableau, matrix, column)
        row, least = -1, np.inf
        for i in range(size):
            if entering[i] > _PIVOT:
                ratio = (tableau[i, size] + NUDGE * tableau[i, size + 1]) / entering[i]
                if ratio < least:
                    row, least = i, ratio
        if row < 0:
            break
        _pivot(tableau, entering, row)
        basis[row] = column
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
    matrix: Matrix,
    start: tuple[Floats, Ints, Floats],
    costs: Floats,
    weights: Floats,
    rhs: Floats,
    out: tuple[Ints, Floats, Floats, Ints],
) -> None:
    """Solve for each row of `rhs`, with the cost `weights[s] @ costs`.

    `start` is a tableau, its basis, and any reduced costs of at least 0 that are 0 in the basis.
    Fills `out` with the bases, their values, the duals and the outcomes.
    """
    (fresh, first, usual), (bases, values, duals, outcomes) = start, out
    size, columns = len(first), len(usual)
    tableau, reduced, cost = np.empty((size, size + 2)), np.empty(columns), np.empty(columns)
    work = np.empty(columns), np.empty(size)
    for s in range(len(rhs)):
        basis = bases[s]
        for i in range(size):
            value = 0.0
            for j in range(size):
                tableau[i, j] = fresh[i, j]
                value += fresh[i, j] * rhs[s, j]
            basis[i], tableau[i, size], tableau[i, size + 1] = first[i], value, fresh[i, size + 1]
        for j in range(columns):
            reduced[j] = usual[j]
        _blend(cost, weights[s], costs)
        outcomes[s] = (
            _dual_steps(matrix, tableau, basis, reduced, NUDGE, work)
            or _primal_steps(matrix, tableau, basis, reduced, cost, work)
            or _dual_steps(matrix, tableau, basis, reduced, 0.0, work)
        )
        for i in range(size):
            values[s, i] = tableau[i, size]
        _prices(duals[s], tableau, basis, cost)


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
