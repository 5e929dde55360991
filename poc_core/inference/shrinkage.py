"""Predicts each stratum's table, for choosing its forms. A poor prediction costs only width.

A row's share of an outcome is its mean over the strata, plus an effect of each strata column, plus
the stratum's own. Each effect has a part that all rows share, as a baseline risk is, and a part for
each row. For a level with `N` records whose residuals add up to `R`, with noise `var(R) = V`,

    effect = t * N * R / (t * N^2 + V),    t = max(0, sum of (R^2 - V) / N) / sum of N

where `t` is the effects' variance beyond noise. So a useless column has next to no effect.
"""

import math

import numpy as np

from poc_core.counts.layout import BLANK
from poc_core.counts.tables import Tables
from poc_core.jit import kernel
from poc_core.model import Floats, Ints, quotient
from poc_core.tuning import FURTHEST_PREDICTION


def predicted(training: Tables, whole: Tables, levels: Ints) -> Floats:
    """The shares for each fold's `training` tables. `levels` is (strata columns, strata).

    `whole` says only which samples are empty. Blanks are expected only where some were seen, since
    they cost the quick closed form.
    """
    layout, strata = training.layout, levels.shape[1]
    factors = np.vstack([levels, np.arange(strata)])

    def shrunk(counts: Floats) -> Floats:
        shares = _shrunk(np.ascontiguousarray(counts), factors, FURTHEST_PREDICTION)
        shares[:, BLANK] *= counts[:, BLANK] > 0
        shares[:, BLANK] += ~shares.any(axis=1)
        return quotient(shares, shares.sum(axis=1, keepdims=True))

    shares = shrunk(training.counts)
    layout.joint(shares)[:] *= shrunk(layout.joint(training.counts).sum(axis=2))[:, :, None]
    return layout.shares(shares * (whole.sizes > 0)[layout.sample, None])


@kernel
def effects(residual: Floats, size: Floats, noise: Floats, out: Floats) -> None:
    """Fill `out` by the formula above."""
    beyond = total = 0.0
    for level in range(len(size)):
        if size[level] > 0:
            beyond += (residual[level] ** 2 - noise[level]) / size[level]
            total += size[level]
    variance = max(beyond, 0.0) / max(total, 1e-300)
    for level in range(len(size)):
        signal = variance * size[level]
        out[level] = signal * residual[level] / max(signal * size[level] + noise[level], 1e-300)


@kernel
def _add_factor(fit: Floats, hits: Floats, sizes: Floats, noise: Floats, codes: Ints) -> None:
    """Add one column's effects to `fit`. The first three arrays are (rows, strata)."""
    levels, live = codes.max() + 1, np.flatnonzero(noise)
    residual, size = np.zeros((len(live) + 1, levels)), np.zeros((len(live) + 1, levels))
    variance, shared, own = np.zeros(levels), np.empty(levels), np.empty(levels)
    for s in range(len(codes)):  # the rows take turns, so that no sum waits for its last term
        code = np.uint64(codes[s])
        for at in range(len(live)):
            r = np.uint64(live[at])
            residual[at, code] += hits[r, s] - sizes[r, s] * fit[r, s]
            size[at, code] += sizes[r, s]
    for at, row in enumerate(live):
        for level in range(levels):
            residual[-1, level] += residual[at, level]
            size[-1, level] += size[at, level]
            variance[level] += size[at, level] * noise[row]
    effects(residual[-1], size[-1], variance, shared)
    for at, row in enumerate(live):
        for level in range(levels):
            residual[at, level] -= size[at, level] * shared[level]
            variance[level] = size[at, level] * noise[row]
        effects(residual[at], size[at], variance, own)
        own += shared
        for s in range(len(codes)):
            fit[row, s] += own[np.uint64(codes[s])]


@kernel
def _shrunk(counts: Floats, factors: Ints, furthest: float) -> Floats:
    """(rows, columns, folds * strata) each column's share of its row."""
    (rows, columns, width), strata = counts.shape, factors.shape[1]
    shares, fit, noise = np.zeros(counts.shape), np.empty((rows, strata)), np.empty(rows)
    for start in range(0, width, strata):
        sizes = np.zeros((rows, strata))
        for column in range(columns):
            sizes += counts[:, column, start : start + strata]
        for column in range(columns):
            hits = counts[:, column, start : start + strata].copy()
            if not hits.any():
                continue
            for row in range(rows):
                mean = hits[row].sum() / max(sizes[row].sum(), 1e-300)
                fit[row], noise[row] = mean, mean * (1 - mean)
            for codes in factors:
                _add_factor(fit, hits, sizes, noise, codes)
            for row in range(rows):
                for s in range(strata):
                    share, size = fit[row, s], sizes[row, s]
                    if size > 0:
                        reach = furthest * math.sqrt(max(noise[row], 0.0) * size) + 1
                        share = min(max(share * size, hits[row, s] - reach), hits[row, s] + reach)
                        share /= size
                    shares[row, column, start + s] = max(share, 0.0)
    return shares
