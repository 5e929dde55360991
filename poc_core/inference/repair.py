"""The most likely tables that are consistent, for a stratum's own row.

With `e` and `o` the counts of a cell in an arm and in the registry, and `a` and `r` the two
samples' Lagrange multipliers, the likelihood under `P(x, y) <= P(y_x)` is greatest at

    P(y_x) = e / a  and  P(x, y) = o / r      where those meet the constraint
    P(y_x) = P(x, y) = (e + o) / (a + r)      elsewhere

and the multipliers are those under which each sample's shares add up to 1.
"""

import numpy as np

from poc_core.counts.layout import BLANK, Layout
from poc_core.counts.tables import TOLERANCE, Tables
from poc_core.jit import kernel
from poc_core.model import Floats

_MOST_ROUNDS = 2000


def repaired(tables: Tables) -> Floats:
    """The shares, for tables that have a registry."""
    layout, shares = tables.layout, tables.observed.copy()
    arms, registry = layout.arms, layout.registry
    # Blanks give way before records do.
    needed = np.maximum(shares[layout.takers, :BLANK] - shares[arms, :BLANK], 0)
    spent = np.minimum(shares[arms, BLANK], total := needed.sum(axis=1))
    shares[arms, :BLANK] += needed * (spent / np.maximum(total, TOLERANCE))[:, None]
    shares[arms, BLANK] -= spent
    by_stratum = np.ascontiguousarray(shares.transpose(2, 0, 1))
    _fit(by_stratum, np.ascontiguousarray(tables.sizes.T))
    shares = by_stratum.transpose(1, 2, 0)
    # This makes them consistent even where the fit stopped short. What is left over is blank.
    unseen, joint = tables.sizes[arms] == 0, shares[layout.takers, :BLANK]
    shares[arms, BLANK] += unseen
    shares[arms] /= shares[arms].sum(axis=1, keepdims=True)
    shares[registry] /= np.maximum(1, shares[registry].sum(axis=(0, 1)))
    np.minimum(joint, shares[arms, :BLANK] + unseen[:, None], out=joint)
    shares[BLANK, BLANK] += np.maximum(0, 1 - shares[registry].sum(axis=(0, 1)))
    return shares


@kernel
def _fit(shares: Floats, sizes: Floats) -> None:
    """Scale each sample's multiplier by the sum of its shares, until every sum is 1."""
    (rows, columns), m = shares.shape[1:], sizes.shape[1] - 1
    multiplier, first = np.empty(m + 1), np.zeros(m + 1, np.int64)
    # The cells that occur, arm after arm: their columns, and their counts in both samples.
    column, counts = np.empty(m * columns, np.int64), np.empty((m * columns, 2))
    for s in range(len(shares)):
        fit, size, listed = shares[s], sizes[s], 0
        for j in range(m):
            for i in range(columns):
                if fit[j, i] or fit[m + j, i]:
                    column[listed] = i
                    counts[listed, 0] = fit[j, i] * size[j]
                    counts[listed, 1] = fit[m + j, i] * size[m]
                    listed += 1
            first[j + 1], multiplier[j] = listed, max(size[j], 1e-300)
        multiplier[m], untold, per_record = max(size[m], 1e-300), fit[rows - 1].sum() * size[m], 0.0
        for _ in range(_MOST_ROUNDS):
            per_record = 1 / multiplier[m]
            registry, off = untold * per_record, 0.0
            for j in range(m):
                per_unit, pooled = 1 / multiplier[j], 1 / (multiplier[j] + multiplier[m])
                arm = 0.0
                for at in range(first[j], first[j + 1]):
                    e, o, i = counts[at, 0] * per_unit, counts[at, 1] * per_record, column[at]
                    if o > e and i < columns - 1 and size[j] > 0:
                        e = o = (counts[at, 0] + counts[at, 1]) * pooled
                    fit[j, i], fit[m + j, i] = e, o
                    arm += e
                    registry += o
                if arm > 0:
                    multiplier[j] *= arm
                    off = max(off, abs(arm - 1))
            multiplier[m] *= registry
            if max(off, min(abs(registry - 1), multiplier[m])) < 1e-13:
                break
        for i in range(columns):
            fit[rows - 1, i] = fit[rows - 1, i] * size[m] * per_record


def placeable(shares: Floats, layout: Layout) -> Floats:
    """Forget the outcomes of blank treatments, in strata whose arms may have no room for them."""
    stray = shares[BLANK, :BLANK]
    if not stray.any():
        return shares
    effect, joint = shares[layout.arms, :BLANK], shares[layout.takers, :BLANK]
    unsorted = shares[layout.takers, BLANK]
    room = np.maximum(effect - joint - unsorted[:, None], 0).sum(axis=0)
    spare = np.maximum(1 - np.maximum(effect, joint).sum(axis=1) - unsorted, 0).sum(axis=0)
    crowded = np.maximum(stray - room, 0).sum(axis=0) > spare + TOLERANCE
    shares = shares.copy()
    shares[BLANK, BLANK] += crowded * stray.sum(axis=0)
    shares[BLANK, :BLANK] *= ~crowded
    return shares
