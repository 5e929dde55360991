"""The most likely tables that are consistent."""

import numpy as np

from poc_core.bounds.tables import TOLERANCE, Tables
from poc_core.jit import kernel
from poc_core.model import Floats

_MOST_ROUNDS = 2000


def repaired(tables: Tables) -> Floats:
    """Maximum-likelihood shares under `P(x, y) <= P(y_x)`, for tables that have a registry."""
    m, shares = tables.m, tables.observed.copy()
    # Blanks give way before records do.
    needed = np.maximum(shares[m:-1, :-1] - shares[:m, :-1], 0)
    spent = np.minimum(shares[:m, -1], total := needed.sum(axis=1))
    shares[:m, :-1] += needed * (spent / np.maximum(total, TOLERANCE))[:, None]
    shares[:m, -1] -= spent
    by_stratum = np.ascontiguousarray(shares.transpose(2, 0, 1))
    _fit(by_stratum, np.ascontiguousarray(tables.sizes.T))
    shares = by_stratum.transpose(1, 2, 0)
    # This makes them consistent even where the fit stopped short. What is left over is blank.
    unseen = tables.sizes[:m] == 0
    shares[:m, -1] += unseen
    shares[:m] /= shares[:m].sum(axis=1, keepdims=True)
    shares[m:] /= np.maximum(1, shares[m:].sum(axis=(0, 1)))
    shares[m:-1, :-1] = np.minimum(shares[m:-1, :-1], shares[:m, :-1] + unseen[:, None])
    shares[-1, -1] += np.maximum(0, 1 - shares[m:].sum(axis=(0, 1)))
    return shares


@kernel
def _fit(shares: Floats, sizes: Floats) -> None:
    """Scale each sample's Lagrange multiplier by its sum, until every sum is 1.

    A cell that would break the constraint pools its two counts, and has one share in both tables.
    """
    rows, columns = shares.shape[1:]
    m = rows // 2
    counts, multiplier = np.empty((rows, columns)), np.empty(m + 1)
    for s in range(len(shares)):
        fit = shares[s]
        for row in range(rows):
            multiplier[min(row, m)] = max(sizes[s, min(row, m)], 1e-300)
            for i in range(columns):
                counts[row, i] = fit[row, i] * sizes[s, min(row, m)]
        for _ in range(_MOST_ROUNDS):
            per_record, registry, off = 1 / multiplier[m], 0.0, 0.0
            for i in range(columns):
                fit[-1, i] = counts[-1, i] * per_record
                registry += fit[-1, i]
            for j in range(m):
                per_unit, pooled = 1 / multiplier[j], 1 / (multiplier[j] + multiplier[m])
                arm = 0.0
                for i in range(columns):
                    e, o = counts[j, i] * per_unit, counts[m + j, i] * per_record
                    if o > e and i < columns - 1 and sizes[s, j] > 0:
                        e = o = (counts[j, i] + counts[m + j, i]) * pooled
                    fit[j, i], fit[m + j, i] = e, o
                    arm += e
                    registry += o
                if arm > 0:
                    multiplier[j] *= arm
                    off = max(off, abs(arm - 1))
            multiplier[m] *= registry
            if max(off, min(abs(registry - 1), multiplier[m])) < 1e-13:
                break


def placeable(shares: Floats) -> Floats:
    """Forget the outcomes of blank treatments, in strata whose arms may have no room for them."""
    m, stray = len(shares) // 2, shares[-1, :-1]
    if not stray.any():
        return shares
    effect, joint, unsorted = shares[:m, :-1], shares[m:-1, :-1], shares[m:-1, -1]
    room = np.maximum(effect - joint - unsorted[:, None], 0).sum(axis=0)
    spare = np.maximum(1 - np.maximum(effect, joint).sum(axis=1) - unsorted, 0).sum(axis=0)
    crowded = np.maximum(stray - room, 0).sum(axis=0) > spare + TOLERANCE
    shares = shares.copy()
    shares[-1, -1] += crowded * stray.sum(axis=0)
    shares[-1, :-1] *= ~crowded
    return shares
