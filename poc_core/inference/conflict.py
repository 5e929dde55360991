"""Whether a trial and a registry can describe one population."""

from dataclasses import dataclass

import numpy as np

from poc_core.bounds.tables import Tables
from poc_core.inference.hypergeometric import fisher_tail
from poc_core.model import Floats, Ints

LEVEL = 0.001
"""Of every test that can withhold an answer."""


def effect_limits(tables: Tables) -> dict[str, Floats]:
    """What the consistency check compares in each cell, each (m, n, strata).

    Blanks leave `P(y_x)` a range. Those that the arm's other cells need are not this cell's to use.
    """
    m, shares = tables.m, tables.observed
    effect, joint = shares[:m, :-1], shares[m:-1, :-1]
    most = effect
    if (blank := shares[:m, -1:]).any():
        needed = np.maximum(joint - effect, 0)
        most = effect + np.maximum(blank - (needed.sum(axis=1, keepdims=True) - needed), 0)
    treated = np.broadcast_to(joint.sum(axis=1, keepdims=True), joint.shape)
    return {"joint": joint, "treated": treated, "effect_least": effect, "effect_most": most}


def excess_test(hits: Floats, size: Floats, most: Floats, of: Floats) -> tuple[Floats, Ints]:
    """Fisher's test that in some cell `hits / size` exceeds `most / of`, with Bonferroni's rule.

    The arrays broadcast to (..., strata). Gives each stratum's p-value, and the cell that has it.
    """
    # A numeric outcome's counts are fractions, and round towards agreement.
    parts = np.floor(hits + 1e-9), size.round(), np.ceil(most - 1e-9), of.round()
    hits, size, most, of = np.broadcast_arrays(*parts)
    over = hits * of > most * size
    p = np.ones(hits.shape)
    p[over] = fisher_tail(hits[over], size[over], most[over], of[over])
    by_cell = p.reshape(-1, hits.shape[-1])
    worst = (by_cell - over.reshape(by_cell.shape)).argmin(axis=0)
    return np.minimum(1, len(by_cell) * by_cell.min(axis=0)), worst


def _against_arms(tables: Tables) -> tuple[Floats, Floats, Floats, Floats]:
    """The registry's cells, and the arms' with every blank placed in their favour."""
    m, counts = tables.m, tables.counts
    most = counts[:m, :-1] + counts[:m, -1:]
    return counts[m:-1, :-1], tables.sizes[m], most, tables.sizes[:m, None]


def conflict_test(tables: Tables) -> tuple[Floats, Ints]:
    return excess_test(*_against_arms(tables))


@dataclass(frozen=True)
class Pooled:
    """Each cell's registry count less its hypergeometric mean, and its variance, over strata.

    Counts themselves are never pooled: a trial with another mix of strata would raise alarms.
    """

    excess: Floats
    variance: Floats

    @classmethod
    def of(cls, tables: Tables) -> "Pooled":
        hits, size, most, of = _against_arms(tables)
        total = np.maximum(size + of, 2)
        share = (hits + most) / total
        excess = (hits - size * share) * ((of > 0) & (size > 0))
        variance = size * of / (total - 1) * share * (1 - share)
        return cls(excess.sum(axis=-1), variance.sum(axis=-1))

    def __add__(self, other: "Pooled") -> "Pooled":
        return Pooled(self.excess + other.excess, self.variance + other.variance)

    def test(self) -> tuple[float, int]:
        """Bennett's bound on the p-value, with Bonferroni's rule, and the cell that has it."""
        d, v = np.maximum(self.excess, 0), np.maximum(self.variance, 1e-12)
        p = np.exp(d - (v + d) * np.log1p(d / v))
        return min(1.0, float(p.size * p.min())), int(p.argmin())
