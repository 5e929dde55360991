"""Whether a trial and a registry can describe one population."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from statistics import NormalDist

import numpy as np

from poc_core.counts.layout import BLANK, REGISTRY
from poc_core.counts.tables import Tables
from poc_core.inference.fisher import fisher_tail
from poc_core.inference.margins import SIMPLE
from poc_core.inference.moments import Moments
from poc_core.inference.variance import Linearized
from poc_core.model import SIGNS, Flags, Floats, Ints
from poc_core.tuning import TEST_LEVEL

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


def tails(hits: Floats, size: Floats, most: Floats, of: Floats) -> tuple[Floats, Flags]:
    """Fisher's test in each cell of a comparison, and whether the cell breaks the claim."""
    # A numeric outcome's counts are fractions, and round towards agreement.
    parts = np.floor(hits + 1e-9), size.round(), np.ceil(most - 1e-9), of.round()
    hits, size, most, of = np.broadcast_arrays(*parts)
    over = hits * of > most * size
    p = np.ones(hits.shape)
    p[over] = fisher_tail(hits[over], size[over], most[over], of[over])
    return p, over


def excess_test(hits: Floats, size: Floats, most: Floats, of: Floats) -> tuple[Floats, Ints]:
    """The same by Bonferroni's rule: each stratum's p-value, and its cell."""
    p, over = tails(hits, size, most, of)
    by_cell = p.reshape(-1, p.shape[-1])
    worst = (by_cell - over.reshape(by_cell.shape)).argmin(axis=0)
    return np.minimum(1, len(by_cell) * by_cell.min(axis=0)), worst


def least_distance(tables: Tables) -> Floats:
    """(strata,) the share of the registry that must move before the arms have room for it."""
    layout, shares = tables.layout, tables.observed
    needed = np.maximum(shares[layout.takers, :BLANK] - shares[layout.arms, :BLANK], 0).sum(axis=1)
    return np.asarray(np.maximum(needed - shares[layout.arms, BLANK], 0).sum(axis=0))


def against_arms(entries: Linearized, tolerance: float = 0.0) -> Comparison:
    """The registry's cells, and the arms' with every blank and the tolerance in their favour."""
    layout, counts, sizes = entries.layout, entries.tables.counts, entries.tables.sizes
    of_arms, of_takers = entries.cell_effects[layout.arms], entries.cell_effects[layout.takers]
    hits, most = (
        counts[layout.takers, :BLANK],
        counts[layout.arms, :BLANK] + counts[layout.arms, BLANK:],
    )
    return (
        hits / of_takers,
        sizes[REGISTRY] / of_takers,
        (most + tolerance * sizes[layout.arms, None]) / of_arms,
        sizes[layout.arms, None] / of_arms,
    )


def among(compared: Comparison, strata: Ints | Flags) -> Comparison:
    hits, size, most, of = (part[..., strata] for part in compared)
    return hits, size, most, of


def excess_terms(
    compared: Comparison, is_counted: Flags, interior: Floats | float = 0.0
) -> tuple[Floats, Floats, Floats]:
    """Each cell's part of an `Excess` and of its variance, and the weight of its two shares.

    Numeric values vary less than hits and misses would, by their mean `interior`.
    """
    hits, size, most, of = compared
    total = np.maximum(size + of, 1e-300)
    share, weight = (hits + most) / total, size * of / total * is_counted
    spread = np.maximum(share * (1 - share) - interior, 0) + 1e-15 * share
    variance = weight * spread * np.maximum(total, 2) / np.maximum(total - 1, 1)
    return (hits - size * share) * (weight > 0), variance, weight


@dataclass(frozen=True)
class Excess:
    """Each cell's hits less their hypergeometric mean, and its variance, summed over strata.

    Counts themselves are never pooled: a trial with another mix of strata would raise alarms.
    """

    excess: Floats
    variance: Floats
    step: float = 1.0
    """The most that one record can add."""
    clustered: Moments | None = None
    """For each cell, the same sum with its clusters, which may span the strata."""

    @classmethod
    def of(
        cls,
        compared: Comparison,
        is_counted: Flags,
        sides: Sequence[tuple[Linearized, slice]],
        interior: Floats | float = 0.0,
        step: float = 1.0,
    ) -> "Excess":
        """`sides` are the rows that are compared."""
        excess, variance, weight = excess_terms(compared, is_counted, interior)
        weight = np.broadcast_to(weight, excess.shape).reshape(-1, *excess.shape[-3:])[0]
        parts = [
            entries.summed_cells(rows, sign * weight)
            for sign, (entries, rows) in zip(SIGNS, sides, strict=True)
            if entries.cells.cluster is not None
        ]
        clustered = reduce(add, parts) if parts else None
        return cls(excess.sum(axis=-1), variance.sum(axis=-1), step, clustered)

    def __add__(self, other: "Excess") -> "Excess":
        ours, theirs, step = self.clustered, other.clustered, max(self.step, other.step)
        clustered = ours + theirs if ours and theirs else ours or theirs
        return Excess(self.excess + other.excess, self.variance + other.variance, step, clustered)

    @property
    def surprise(self) -> Floats:
        """Minus the logarithm of Bennett's bound on each cell's p-value: about `z^2 / 2`."""
        d = np.maximum(self.excess, 0) / self.step
        v = np.maximum(self.variance / self.step**2, 1e-12)
        effect = 1.0
        if self.clustered:
            z, shape = NormalDist().inv_cdf(1 - TEST_LEVEL / d.size), d.shape[-2:]
            added = self.clustered.variance[0] * (self.clustered.critical(z) / z) ** 2
            added -= self.clustered.rows[SIMPLE, 0]
            effect += np.maximum(added.reshape(shape), 0) / self.step**2 / v
        return np.asarray(((v + d) * np.log1p(d / v) - d) / effect)

    def test(self) -> tuple[float, int]:
        """The p-value by Bonferroni's rule, and the cell that has it."""
        p = np.exp(-self.surprise)
        return min(1.0, float(p.size * p.min())), int(p.argmin())
