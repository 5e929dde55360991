"""Solves one linear program for many right-hand sides, and checks every answer."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from poc_core.bounds import simplex
from poc_core.errors import PocError
from poc_core.highs import program
from poc_core.model import Flags, Floats, Ints

_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Solution:
    """One row for each right-hand side."""

    columns: Ints
    values: Floats
    """With `columns`, the solution's entries that are not 0."""
    duals: Floats
    solved: Flags

    def total(self, rows: Floats) -> Floats:
        """(rows, solutions) each row times each solution."""
        return np.array([np.einsum("si,si->s", row[self.columns], self.values) for row in rows])

    def put(self, at: Ints, other: "Solution") -> None:
        for name in ("columns", "values", "duals", "solved"):
            getattr(self, name)[at] = getattr(other, name)


class Solver:
    """Minimizes `(weights @ costs) @ x` where `matrix @ x = rhs` and `x >= 0`.

    Costs are of order 1. `generic` is a positive `x` with no special structure, and `usual` the
    weights that the starting basis should suit.
    """

    def __init__(self, matrix: Floats, costs: Floats, usual: Floats, generic: Floats) -> None:
        self.matrix, self.costs, self.usual = matrix, np.ascontiguousarray(costs), usual
        self.generic = matrix @ generic
        self.rows, self._any_basis = _independent(matrix)
        self._packed = simplex.packed(matrix[self.rows])

    def solve(self, rhs: Floats, weights: Floats, *, feasible: bool = False) -> Solution:
        """Rows of `rhs` that no solution fits are left unsolved, unless `feasible` denies that."""
        rhs, weights = np.ascontiguousarray(rhs), np.ascontiguousarray(weights)
        solution, doubtful = self._simplex(self._start, rhs, weights)
        if len(again := np.flatnonzero(~solution.solved if feasible else doubtful)):
            solution.put(again, self._highs(rhs[again], weights[again]))
        if feasible and not solution.solved.all():
            raise PocError("A linear program could not be solved accurately. Simplify the query.")
        return solution

    @cached_property
    def _start(self) -> tuple[Floats, Ints, Floats]:
        """The optimal tableau for the generic table, with ties between costs broken."""
        cold = self._tableau(self._any_basis)
        solution, _ = self._simplex(cold, self.generic[None], self.usual[None])
        return self._tableau(solution.columns[0])

    def _tableau(self, basis: Ints) -> tuple[Floats, Ints, Floats]:
        matrix = self.matrix[self.rows]
        inverse = np.linalg.inv(matrix[:, basis])
        inverse[np.abs(inverse) < 1e-13] = 0
        cost = self.usual @ self.costs
        ties = np.random.default_rng(0).uniform(1e-7, 2e-7, len(cost))
        reduced = np.maximum(cost - cost[basis] @ inverse @ matrix, 0) + ties
        reduced[basis] = 0
        tableau = np.column_stack([inverse, 0 * basis, inverse @ self.generic[self.rows]])
        return np.ascontiguousarray(tableau), basis.copy(), reduced

    def _simplex(
        self, start: tuple[Floats, Ints, Floats], rhs: Floats, weights: Floats
    ) -> tuple[Solution, Flags]:
        """The checked answers, and which of the others may have a solution all the same."""
        shape = len(rhs), len(self.rows)
        columns, values, basic_duals = np.empty(shape, np.int64), np.empty(shape), np.empty(shape)
        outcomes, duals = np.empty(len(rhs), np.int64), np.zeros(rhs.shape)
        out = columns, values, basic_duals, outcomes
        simplex.solve(self._packed, start, self.costs, weights, rhs.take(self.rows, axis=1), out)
        duals[:, self.rows] = basic_duals
        fits, optimal = simplex.verify(
            self.matrix, self.costs, weights, rhs, (columns, values, duals), _TOLERANCE
        )
        doubtful = (outcomes == simplex.STUCK) | ((outcomes == simplex.SOLVED) & ~optimal)
        solved = fits & optimal
        return Solution(columns, values, duals, solved), doubtful & ~solved

    def _highs(self, rhs: Floats, weights: Floats) -> Solution:
        """The slow path, one program at a time, each from the generic table's basis."""
        model = self._model()
        rows, every = np.arange(len(self.rows)), np.arange(self.matrix.shape[1])
        start = model.getBasis()
        columns = np.zeros((len(rhs), len(rows)), np.int64)
        values, duals = np.zeros(columns.shape), np.zeros(rhs.shape)
        for s, exact in enumerate(rhs[:, self.rows]):
            model.clearSolver()
            model.changeColsCost(len(every), every, weights[s] @ self.costs)
            model.setBasis(start)
            for target in (exact + simplex.NUDGE * self.generic[self.rows], exact):
                model.changeRowsBounds(len(rows), rows, target, target)
                model.run()
            found = model.getSolution()
            x = np.array(found.col_value)
            columns[s] = np.argsort(-np.abs(x), kind="stable")[: len(rows)]
            values[s], duals[s, self.rows] = x[columns[s]], found.row_dual
        answer = columns, values, duals
        fits, optimal = simplex.verify(
            self.matrix, self.costs, weights, rhs, answer, 20 * _TOLERANCE
        )
        return Solution(*answer, fits & optimal)

    def _model(self) -> Any:
        matrix, target = self.matrix[self.rows], self.generic[self.rows]
        row, column = np.nonzero(matrix)
        entries = row, column, matrix[row, column]
        # Presolve calls some feasible tables with tiny cells infeasible.
        return program(self.usual @ self.costs, entries, target, target, presolve="off")


def _independent(matrix: Floats) -> tuple[Ints, Ints]:
    """Rows that span the others, and a basis for them, by Gaussian elimination."""
    rest, rows, columns = matrix.copy(), [], []
    for row in range(len(rest)):
        column = int(np.abs(rest[row]).argmax())
        if abs(rest[row, column]) > 1e-9:
            below = row + 1 + np.flatnonzero(rest[row + 1 :, column])
            rest[below] -= np.outer(rest[below, column] / rest[row, column], rest[row])
            rows.append(row)
            columns.append(column)
    return np.array(rows), np.array(columns)
