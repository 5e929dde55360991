"""Predicts each stratum's table, for choosing its forms. A poor prediction costs only width.

A row's share of an outcome is its mean over the strata, plus an effect of each strata column, plus
the stratum's own. Each effect has a part that all rows share, as a baseline risk is, and a part for
each row. For a level with `N` records whose residuals add up to `R`, with noise `var(R) = V`,

    effect = t * N * R / (t * N^2 + V),    t = max(0, sum of (R^2 - V) / N) / sum of N

where `t` is the effects' variance beyond noise. So a useless column has next to no effect.
"""

import math

import numpy as np

from poc_core.counts.layout import BLANK, normalized
from poc_core.counts.tables import Tables
from poc_core.jit import kernel, subroutine
from poc_core.model import Flags, Floats, Ints, quotient
from poc_core.tuning import FURTHEST_PREDICTION


def predicted(training: Tables, has_records: Flags, levels: Ints) -> Floats:
    """The shares for each fold's `training` tables. `levels` is (strata columns, strata).

    A sample stays empty unless it `has_records`. Blanks are expected only where some were seen,
    since they cost the quick closed form.
    """
    layout, strata = training.layout, levels.shape[1]
    factors = np.vstack([levels, np.arange(strata)])

    def shrunk(counts: Floats) -> Floats:
        by_fold = np.ascontiguousarray(counts).reshape(*counts.shape[:2], -1, strata)
        shares, totals = np.zeros(counts.shape), by_fold.sum(axis=-1)
        means = quotient(totals, totals.sum(axis=1, keepdims=True))
        given = by_fold, by_fold.sum(axis=1), means, factors, factors.max(axis=1) + 1
        _shrink(*given, FURTHEST_PREDICTION, shares.reshape(by_fold.shape))
        if totals[:, BLANK].any():
            shares[:, BLANK] *= counts[:, BLANK] > 0
        return normalized(shares, np.arange(len(counts) + 1), in_place=True)

    shares = shrunk(training.counts)
    if has_records[layout.m :].any():
        layout.joint(shares)[:] *= shrunk(layout.joint(training.counts).sum(axis=2))[:, :, None]
    for sample in np.flatnonzero(~has_records.all(axis=1)):
        shares[slice(*layout.edges[sample : sample + 2])] *= has_records[sample]
    return layout.shares(shares, in_place=True)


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


@subroutine
def _add_factor(table: Floats, noise: Floats, codes: Ints, sums: Floats, work: Floats) -> None:
    """Add one column's effects to the fit. `table` is (3, rows, strata): hits, sizes and that fit.

    `sums`, (2, rows + 1, levels), and `work`, (3, levels), come zeroed.
    """
    hits, sizes, fit, residual, size = table[0], table[1], table[2], sums[0], sums[1]
    variance, shared, own = work[0], work[1], work[2]
    for s in range(len(codes)):  # the rows take turns, so that no sum waits for its last term
        code = np.uint64(codes[s])
        for row in range(len(noise)):
            residual[row, code] += hits[row, s] - sizes[row, s] * fit[row, s]
            size[row, code] += sizes[row, s]
    for row in range(len(noise)):
        for level in range(len(own)):
            residual[-1, level] += residual[row, level]
            size[-1, level] += size[row, level]
            variance[level] += size[row, level] * noise[row]
    effects(residual[-1], size[-1], variance, shared)
    for row in range(len(noise)):
        for level in range(len(own)):
            residual[row, level] -= size[row, level] * shared[level]
            variance[level] = size[row, level] * noise[row]
        effects(residual[row], size[row], variance, own)
        for level in range(len(own)):
            own[level] += shared[level]
        for s in range(len(codes)):
            fit[row, s] += own[np.uint64(codes[s])]


@kernel
def _shrink(
    counts: Floats,
    sizes: Floats,
    means: Floats,
    factors: Ints,
    levels: Ints,
    furthest: float,
    shares: Floats,
) -> None:
    """Fill in each column's share of its row, (rows, columns, folds, strata) like the `counts`.

    `means` lacks the last axis, `sizes` the second, and `levels` counts each factor's codes.
    """
    rows, columns, folds, strata = counts.shape
    table, noise, live = np.zeros((3, rows, strata)), np.zeros(rows), np.zeros(rows, np.int64)
    for fold in range(folds):
        for column in range(columns):
            varied = 0
            for row in range(rows):
                mean = means[row, column, fold]
                for s in range(strata if mean > 0 else 0):
                    shares[row, column, fold, s] = table[2, varied, s] = mean
                    table[0, varied, s] = counts[row, column, fold, s]
                    table[1, varied, s] = sizes[row, fold, s]
                live[varied], noise[varied] = row, mean * (1 - mean)
                varied += 0 < mean < 1
            for at in range(len(factors) if varied else 0):
                sums, work = np.zeros((2, varied + 1, levels[at])), np.zeros((3, levels[at]))
                _add_factor(table, noise[:varied], factors[at], sums, work)
            for at in range(varied):
                out = shares[live[at], column, fold]
                for s in range(strata):
                    hits, size, share = table[0, at, s], table[1, at, s], table[2, at, s]
                    reach = furthest * math.sqrt(noise[at] * size) + 1
                    limited = min(max(share * size, hits - reach), hits + reach)
                    out[s] = max(limited / size if size > 0 else share, 0.0)
