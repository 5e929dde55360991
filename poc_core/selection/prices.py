"""The prices at which units, each choosing for itself, make the best use of the limits.

This is the linear program of all the menus, by Dantzig and Wolfe's decomposition. A small program
finds the best lottery among the prices tried so far, and its duals are the next to try. Each try
is one pass over the units. Under a budget alone, it gives what filling the steps of each menu's
convex hull in order of gain per cost would give.
"""

import numpy as np

from poc_core.highs import program
from poc_core.model import Floats
from poc_core.selection.menus import CAPS, UNITS, Passes, Policy

EXACT, ROUGH = 1e-9, 3e-4
"""How far a policy's score may be from the best, as a share of it."""

_MOST_TRIES = 2000


class Market:
    """Remembers what each try found, so that other limits need few more."""

    def __init__(self, over: Passes, actions: int) -> None:
        self.over = over
        free = np.zeros(CAPS + actions)
        self.unlimited = self._totals(free)
        """The score and the usage if nothing is scarce."""
        prohibitive = free + 1e3 * self.unlimited[0] * (np.arange(len(free)) == UNITS)
        self.prices, self.totals = [free, prohibitive], [self.unlimited, 0 * self.unlimited]

    def _totals(self, prices: Floats) -> Floats:
        parts = self.over(lambda menus: menus.totals(menus.choices(prices)))
        return sum(parts, np.zeros(1 + len(prices)))

    def attempt(self, prices: Floats) -> bool:
        """Whether these prices lead to new choices."""
        totals = self._totals(prices)
        if is_new := not any(np.array_equal(totals, known) for known in self.totals):
            self.prices.append(prices)
            self.totals.append(totals)
        return is_new

    def solve(self, limits: Floats, tolerance: float) -> tuple[Policy, Floats]:
        """The best policy, and its totals."""
        if (self.unlimited[1:] <= limits).all():
            return Policy(self.prices[0][None], np.ones(1)), self.unlimited
        finite = np.where(np.isfinite(limits), limits, 0)
        for _ in range(_MOST_TRIES):
            shares, duals = self._lottery(limits)
            prices, totals = np.array(self.prices), np.array(self.totals)
            # At any prices, the units' surplus plus the limits' worth is at least the best score.
            ceilings = totals[:, 0] + (prices * (finite - totals[:, 1:])).sum(axis=1)
            ceilings[1] = np.inf
            score, best = shares @ totals[:, 0], ceilings.argmin()
            if ceilings[best] - score <= tolerance * score:
                break
            # With several limits the duals swing widely, so halfway to the best is tried first.
            is_damped = np.count_nonzero(duals + prices[best]) > 1
            is_new = is_damped and self.attempt((duals + prices[best]) / 2)
            gains = is_new and (self.totals[-1] - shares @ totals) @ np.append(1, -duals) > 0
            if not (gains or self.attempt(duals) or is_new):
                break
        used = np.flatnonzero(shares > 1e-13)
        used = used[np.argsort(-totals[used, 0], kind="stable")]
        vectors = [
            self._near(duals, at) if tolerance == EXACT else prices[at] for at in used.tolist()
        ]
        return Policy(np.array(vectors), shares[used] / shares[used].sum()), shares @ totals

    def _lottery(self, limits: Floats) -> tuple[Floats, Floats]:
        """The best shares for the tries so far, and each limit's dual."""
        totals, rows = np.array(self.totals), np.flatnonzero(np.isfinite(limits))
        most = totals.max(axis=0)
        units = np.maximum(limits[rows], 1e-6 * most[1 + rows] + 1e-300)
        unit = most[0] * max(min(1, (limits[rows] / (most[1 + rows] + 1e-300)).min()), 1e-4)
        matrix = np.vstack([totals.T[1 + rows] / units[:, None], np.ones(len(totals))])
        (row, column), tops = np.nonzero(matrix), np.append(limits[rows] / units, 1)
        least = np.append(np.full(len(rows), -np.inf), 1)
        entries = row, column, matrix[row, column]
        model = program(-totals[:, 0] / unit, entries, least, tops, presolve="off")
        found, duals = model.getSolution(), np.zeros(len(limits))
        duals[rows] = np.maximum(-np.array(found.row_dual[:-1]), 0) * unit / units
        return np.maximum(found.col_value, 0), duals

    def _near(self, duals: Floats, at: int) -> Floats:
        """Prices that make the same choices as try `at`, but lie beside the duals. New units, whose
        scores may fall between those of today's, then meet one threshold."""
        for step in (1e-12, 1e-9, 1e-6, 1e-3):
            prices = duals + step * (self.prices[at] - duals)
            if np.array_equal(self._totals(prices), self.totals[at]):
                return prices
        return self.prices[at]
