"""Whether a trial and a registry can describe one population."""

from dataclasses import dataclass

import numpy as np

from poc_core.counts.entries import Entries
from poc_core.counts.layout import BLANK, REGISTRY
from poc_core.counts.tables import Tables
from poc_core.inference.fisher import fisher_tail
from poc_core.model import Flags, Floats, Ints

Comparison = tuple[Floats, Floats, Floats, Floats]
"""`hits, size, most, of`, for the claim that in no cell `hits / size` exceeds `most / of`. The
arrays broadcast to (..., strata)."""


def effect_limits(tables: Tables) -> dict[str, Floats]:
    """What the consistency check compares in each cell, each (m, n, strata).

    Blanks leave `P(y_x)` a range. Those that the arm's other cells need are not this cell's to use.
    """
    layout, shares = tables.layout, tables.observed
    effect, joint = shares[layout.arms, :BLANK], shares[layout.takers, :BLANK]
    most = effect
    if (blank := shares[layout.arms, BLANK:]).any():
        needed = np.maximum(joint - effect, 0)
        most = effect + np.maximum(blank - (needed.sum(axis=1, keepdims=True) - needed), 0)
    treated = np.broadcast_to(joint.sum(axis=1, keepdims=True), joint.shape)
    return {"joint": joint, "treated": treated, "effect_least": effect, "effect_most": most}


def excess_test(hits: Floats, size: Floats, most: Floats, of: Floats) -> tuple[Floats, Ints]:
    """Fisher's test of a comparison, by Bonferroni's rule: each stratum's p-value, and its cell."""
    # A numeric outcome's counts are fractions, and round towards agreement.
    parts = np.floor(hits + 1e-9), size.round(), np.ceil(most - 1e-9), of.round()
    hits, size, most, of = np.broadcast_arrays(*parts)
    over = hits * of > most * size
    p = np.ones(hits.shape)
    p[over] = fisher_tail(hits[over], size[over], most[over], of[over])
    by_cell = p.reshape(-1, hits.shape[-1])
    worst = (by_cell - over.reshape(by_cell.shape)).argmin(axis=0)
    return np.minimum(1, len(by_cell) * by_cell.min(axis=0)), worst


def against_arms(entries: Entries) -> Comparison:
    """The registry's cells, and the arms' with every blank placed in their favour."""
    layout, counts, sizes = entries.layout, entries.tables.counts, entries.tables.sizes
    of_arms, of_takers = entries.cell_effects[layout.arms], entries.cell_effects[layout.takers]
    hits, most = (
        counts[layout.takers, :BLANK],
        counts[layout.arms, :BLANK] + counts[layout.arms, BLANK:],
    )
    return (
        hits / of_takers,
        sizes[REGISTRY] / of_takers,
        most / of_arms,
        sizes[layout.arms, None] / of_arms,
    )


def among(compared: Comparison, strata: Ints | Flags) -> Comparison:
    hits, size, most, of = (part[..., strata] for part in compared)
    return hits, size, most, of


@dataclass(frozen=True)
class Excess:
    """Each cell's hits less their hypergeometric mean, and its variance, summed over strata.

    Counts themselves are never pooled: a trial with another mix of strata would raise alarms.
    """

    excess: Floats
    variance: Floats
    step: float = 1.0
    """The most that one record can add."""

    @classmethod
    def of(
        cls, compared: Comparison, interior: Floats | float = 0.0, step: float = 1.0
    ) -> "Excess":
        """Numeric values vary less than hits and misses would, by their `interior`."""
        hits, size, most, of = compared
        total = np.maximum(size + of, 2)
        share = (hits + most) / total
        excess = (hits - size * share) * ((of > 0) & (size > 0))
        spread = np.maximum(share * (1 - share) - interior / total, 0) + 1e-15 * share
        return cls(excess.sum(axis=-1), (size * of / (total - 1) * spread).sum(axis=-1), step)

    def __add__(self, other: "Excess") -> "Excess":
        step = max(self.step, other.step)
        return Excess(self.excess + other.excess, self.variance + other.variance, step)

    @property
    def surprise(self) -> Floats:
        """Minus the logarithm of Bennett's bound on each cell's p-value: about `z^2 / 2`."""
        d = np.maximum(self.excess, 0) / self.step
        v = np.maximum(self.variance / self.step**2, 1e-12)
        return np.asarray((v + d) * np.log1p(d / v) - d)

    def test(self) -> tuple[float, int]:
        """The p-value by Bonferroni's rule, and the cell that has it."""
        p = np.exp(-self.surprise)
        return min(1.0, float(p.size * p.min())), int(p.argmin())
