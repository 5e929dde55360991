"""The tests for conflict, on a list of the cells that occur, for tables too wide to be made.

They are for independent records. If those weigh alike, dense tables give the same results.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from poc_core.counts.cells import SQUARES
from poc_core.counts.entries import Entries
from poc_core.counts.layout import REGISTRY
from poc_core.counts.tables import TOLERANCE
from poc_core.inference.conflict import Comparison, Excess, excess_terms, tails
from poc_core.lazy import lazy
from poc_core.model import Flags, Floats, Ints, quotient, sums


@dataclass(frozen=True)
class ListedCells:
    """Each (stratum, treatment, outcome) that either source has, in that order."""

    stratum: Ints
    arm: Ints
    outcome: Ints
    in_arm: Floats
    in_registry: Floats
    effects: Floats
    """(2, cells) the design effect of the cell's share in each of those, from 1 up."""
    blanks: Floats
    """(m, strata) each arm's records without an outcome."""
    sizes: Floats
    """(samples, strata)"""
    n: int

    @classmethod
    def of(cls, entries: Entries) -> Self:
        m, n, strata, mass = entries.layout.m, entries.layout.n, len(entries.ids), entries.mass
        is_known = (entries.column < n) & (entries.row < entries.layout.untold[REGISTRY])
        keys = (entries.stratum * m + entries.row % m) * n + entries.column
        keys, cell = np.unique(keys[is_known], return_inverse=True)
        places = cell + len(keys) * ~entries.is_trial[is_known]
        counts = sums(places, mass[is_known], 2 * len(keys)).reshape(2, -1)
        effects = _design_effects(entries, is_known, places, counts.size).reshape(2, -1)
        sizes, blanks = (
            sums(entries.sample, each, entries.samples).reshape(-1, strata)
            for each in (mass, mass * ~is_known)
        )
        place, outcome = np.divmod(keys, n)
        return cls(
            place // m, place % m, outcome, counts[0], counts[1], effects, blanks[:m], sizes, n
        )

    def _by_arm(self, values: Floats) -> Floats:
        """(m, strata) the sums over each treatment's outcomes."""
        m, strata = self.blanks.shape
        return sums(self.arm * strata + self.stratum, values, m * strata).reshape(m, strata)

    @lazy
    def _shares(self) -> tuple[Floats, Floats, Floats]:
        """Of each cell in its arm and in the registry, and of each arm's blanks."""
        arms = self.sizes[:REGISTRY]
        return (
            quotient(self.in_arm, arms[self.arm, self.stratum]),
            quotient(self.in_registry, self.sizes[REGISTRY, self.stratum]),
            quotient(self.blanks, arms) + (arms == 0),
        )

    def effect_limits(self) -> dict[str, Floats]:
        """As in `conflict`. A cell that does not occur is within them."""
        (effect, joint, blank), own = self._shares, (self.arm, self.stratum)
        needed = np.maximum(joint - effect, 0)
        most = effect + np.maximum(blank[own] - (self._by_arm(needed)[own] - needed), 0)
        treated = self._by_arm(joint)[own]
        return {"joint": joint, "treated": treated, "effect_least": effect, "effect_most": most}

    def least_distance(self) -> Floats:
        effect, joint, blank = self._shares
        needed = self._by_arm(np.maximum(joint - effect, 0))
        return np.asarray(np.maximum(needed - blank, 0).sum(axis=0))

    def _compared(self, tolerance: float) -> tuple[Comparison, Comparison]:
        """Of the cells, and of any cell of each (m, strata) that does not occur."""
        arms, registry, own = self.sizes[:REGISTRY], self.sizes[REGISTRY], (self.arm, self.stratum)
        doubt = self.blanks + tolerance * arms
        hits, size = np.array([self.in_registry, registry[self.stratum]]) / self.effects[1]
        most, of = np.array([self.in_arm + doubt[own], arms[own]]) / self.effects[0]
        return (hits, size, most, of), (np.zeros(1), registry, doubt, arms)

    def test(self, tolerance: float, tested: Ints) -> tuple[Floats, Ints]:
        """Some strata's p-values, and their cells."""
        (m, strata), (p, over) = self.blanks.shape, tails(*self._compared(tolerance)[0])
        order = np.flatnonzero(over)[np.lexsort(((p - 1)[over], self.stratum[over]))]
        worst = order[np.diff(self.stratum[order], prepend=-1) != 0]
        least, cell = np.ones(strata), np.zeros(strata, dtype=np.int64)
        np.minimum.at(least, self.stratum, p)
        cell[self.stratum[worst]] = self.arm[worst] * self.n + self.outcome[worst]
        return np.minimum(1, m * self.n * least[tested]), cell[tested]

    def excess(self, tolerance: float, is_counted: Flags) -> Excess:
        """The sums as if no cell occurred, and then what each that does adds to that."""
        listed, absent = self._compared(tolerance)
        m, cell = len(self.blanks), self.arm * self.n + self.outcome
        pairs = zip(
            excess_terms(listed, is_counted[self.stratum])[:2],
            excess_terms(absent, is_counted)[:2],
            strict=True,
        )
        excess, variance = (
            sums(cell, own - base[self.arm, self.stratum], m * self.n).reshape(m, self.n)
            + base.sum(axis=1, keepdims=True)
            for own, base in pairs
        )
        return Excess(excess, variance)


def _design_effects(entries: Entries, is_known: Flags, cell: Ints, cells: int) -> Floats:
    """A cell with a share `p` of its sample's weights, and `q` of their squares, has

    (q * (1 - p)^2 + (1 - q) * p^2) / (p * (1 - p))
    """
    if entries.cells.weights is None:
        return np.ones(cells)
    squares = entries.cells.sums(SQUARES) * (entries.lost.factor**2 if entries.lost else 1)

    def shares(values: Floats) -> Floats:
        totals = sums(entries.sample, values, entries.samples)[entries.sample]
        return sums(cell, quotient(values, totals)[is_known], cells)

    p, q = shares(entries.weight), shares(squares)
    spread = p * (1 - p) * (p < 1 - TOLERANCE)
    return np.maximum(quotient(q * (1 - p) ** 2 + (1 - q) * p**2, spread), 1)
