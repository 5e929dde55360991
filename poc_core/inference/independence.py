"""A test that two variables are independent within groups, on cells of any sparseness and design.

For an event of each variable, a group's count of units with both is hypergeometric given the
margins. Its excess over the expectation is judged summed over the groups (Cochran, Mantel and
Haenszel), and in each large group alone, since opposite associations would cancel in the sum.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.special import ndtr

from poc_core.counts.cells import BUCKETS, MASS, SQUARES, Cells
from poc_core.model import Flags, Floats, Ints, quotient, sums

LEAST_VARIANCE = 5.0
"""A group is tested alone if its count has this variance. Smaller ones would only cost power."""

LEAST_WEIGHTED = 10.0
"""Where weights differ, the excess of a group that is worth fewer records than this is biased."""


@dataclass(frozen=True)
class Dependence:
    p: float
    """Allowing for all the events and groups that were tried."""
    p_despite_blanks: float
    """If every unit with a blank did its utmost to undo the excess."""


def dependence(
    cells: Cells, group: Ints, lefts: Sequence[Flags], rights: Sequence[Flags], blank: float
) -> Dependence | None:
    """None if no group has units both with and without an event of each variable.

    The cells are complete, and `blank` is the weight of those that were not.
    """
    groups = _Groups(cells, group)
    found = [groups.excesses(left, right) for left, right in product(lefts, rights)]
    excess, variance, unit = np.hstack([np.zeros((3, 0)), *found])
    if not len(excess):
        return None
    tails = (_tail(np.abs(excess) - spared, variance, unit).min() for spared in (0, blank))
    return Dependence(*(min(1.0, float(2 * len(excess) * tail)) for tail in tails))


def covariance_p(cells: Cells, lefts: Sequence[Floats], rights: Sequence[Floats]) -> float | None:
    """Whether the residuals of two variables' models covary (Shah and Peters 2020).

    Each residual lies between -1 and 1. None if one of the variables does not vary.
    """
    groups, tails = _Groups(cells, np.zeros(len(cells.n), dtype=np.int64)), []
    for left, right in product(lefts, rights):
        residual = left * right
        # The second is the variance if spreads do not vary together. It guards against rare events.
        pooled = np.prod([np.average(each**2, weights=groups.mass) for each in (left, right)])
        variance = max(groups.empirical(residual)[1], pooled * groups.squares.sum())
        if variance > 0 and (unit := (groups.mass / cells.n * np.abs(residual)).max()) > 0:
            tails.append(float(_tail(np.abs(groups.mass @ residual), np.array(variance), unit)))
    return min(1.0, 2 * len(tails) * min(tails)) if tails else None


class _Groups:
    def __init__(self, cells: Cells, group: Ints) -> None:
        self.cells, self.group, self.count = cells, group, int(group.max(initial=-1)) + 1
        self.mass, self.squares = cells.sums(MASS), cells.sums(SQUARES)
        self.total = self._sum(self.mass)
        self.size = quotient(self.total**2, self._sum(self.squares))
        is_even = np.isclose(self.size, sums(group, cells.n, self.count))
        self.is_used = np.where(is_even, self.size > 1.5, self.size >= LEAST_WEIGHTED)

    def _sum(self, values: Floats) -> Floats:
        return sums(self.group, values, self.count)

    def excesses(self, left: Flags, right: Flags) -> Floats:
        """(3, tests) the excess, its variance, and what one independent unit weighs in it."""
        p, q = (quotient(self._sum(self.mass * event), self.total) for event in (left, right))
        residual = (left - p[self.group]) * (right - q[self.group]) * self.is_used[self.group]
        spread = np.maximum(p * (1 - p) * q * (1 - q), 0) * self.is_used
        in_records = quotient(spread * self.size**2, self.size - 1)
        alone = np.flatnonzero(in_records >= LEAST_VARIANCE)

        def tested(values: Floats) -> Floats:
            return np.append(values.sum(), values[alone])

        weight = quotient(self.total, self.size)
        variance = tested(in_records * weight**2)
        if self.cells.weights is not None or self.cells.cluster is not None:
            each, together = self.empirical(residual)
            variance = np.maximum(variance, np.append(together, each[alone]))
        plain = tested(in_records)
        found = np.array([tested(self._sum(self.mass * residual)), variance, variance])
        heaviest = np.append((weight * self.is_used).max(initial=0), weight[alone])
        found[2] = np.maximum(np.sqrt(quotient(variance, plain)), heaviest)
        return found[:, plain > 1e-9]

    def empirical(self, residual: Floats) -> tuple[Floats, float]:
        """The squared influence of independent units: in each group, and in their sum."""
        if (cluster := self.cells.cluster) is None:
            each = self._sum(self.squares * residual**2)
            return each, float(each.sum())
        keys, pair = np.unique(self.group * BUCKETS + cluster, return_inverse=True)
        influence = sums(pair, self.mass * residual, len(keys))
        together = (sums(keys % BUCKETS, influence, BUCKETS) ** 2).sum()
        return sums(keys // BUCKETS, influence**2, self.count), float(together)


def _tail(excess: Floats, variance: Floats, unit: Floats) -> Floats:
    """The signed root of a Poisson count's deviance, whose skew is the most that such a count has.

    The normal tail would raise false alarms where events are rare.
    """
    mean = variance / unit**2
    ratio = np.maximum(excess / unit - 0.5, 0) / mean
    return np.asarray(
        ndtr(-np.sqrt(np.maximum(2 * mean * ((1 + ratio) * np.log1p(ratio) - ratio), 0)))
    )
