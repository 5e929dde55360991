"""Each stratum's gain with its noise shrunk away: its mean under a prior that the strata estimate.

The prior is what the strata columns predict, plus a residual of any shape. A normal one would
shrink a few large effects as hard as the many small. It is a mixture of narrow normals on a grid,
whose weights are the likeliest (Kiefer and Wolfowitz's estimate, by EM).
"""

import numpy as np

from poc_core.inference.shrinkage import effects
from poc_core.jit import kernel
from poc_core.model import Floats, Ints, quotient, sums

_GRID, _ROUNDS, _MOST_FITTED = 40, 100, 4000

_TELLING_EVENTS = 25
"""With fewer expected events, a stratum's own variance has no say. It would tell of the outcomes of
the records that are to judge the choice."""


def moderated(variance: Floats, step: Floats, base: Floats) -> Floats:
    """A stratum that happens to have no events shows no variance, and would seem certain.

    `step` is the most that one record moves the value, and the variance is expected to follow
    `base`, which is the sum of one over each sample's size.
    """
    pooled = base * quotient(variance, base).mean()
    events = quotient(pooled, step**2)
    own = quotient(np.maximum(events - _TELLING_EVENTS, 0), events)
    return np.asarray(pooled + (variance - pooled) * own)


def shrunk(values: Floats, variance: Floats, levels: Ints) -> Floats:
    """`levels` is (strata columns, strata)."""
    if len(values) < 2 or not (variance.max() > 0 and np.ptp(values) > 0):
        return values
    unit = np.sqrt(np.median(variance[variance > 0]))
    values, variance = values / unit, np.maximum(variance / unit**2, 1e-12)
    centre = _by_columns(values, variance, levels)
    residuals = values - centre
    low, high = np.arcsinh([min(residuals.min(), -1), max(residuals.max(), 1)])
    grid = np.sinh(np.linspace(low, high, _GRID))
    widths = (0.6 * np.gradient(grid)) ** 2
    some = slice(None, None, -(-len(values) // _MOST_FITTED))
    weights = _likeliest(residuals[some], variance[some], grid, widths)
    return np.asarray(unit * (centre + _posterior(residuals, variance, grid, widths, weights)))


def _between(residuals: Floats, variance: Floats) -> float:
    """The variance beyond noise, by DerSimonian and Laird's moments."""
    return max(float((residuals**2 / variance - 1).sum() / (1 / variance).sum()), 0)


def _by_columns(values: Floats, variance: Floats, levels: Ints) -> Floats:
    noise = variance + _between(values - np.average(values, weights=1 / variance), variance)
    fit = np.full(len(values), np.average(values, weights=1 / noise))
    for codes in levels:
        if 3 * np.count_nonzero(np.bincount(codes)) <= len(values):
            precision, found = sums(codes, 1 / noise, 0), np.empty(codes.max() + 1)
            effects(sums(codes, (values - fit) / noise, 0), precision, precision, found)
            fit += found[codes]
    return fit


def _likeliest(residuals: Floats, variance: Floats, grid: Floats, widths: Floats) -> Floats:
    """EM creeps, so it starts from the best normal prior."""
    spread = variance[:, None] + widths
    log = -((residuals[:, None] - grid) ** 2 / spread + np.log(spread)) / 2
    likelihood = np.exp(log - log.max(axis=1, keepdims=True)) + 1e-100
    normal = widths + _between(residuals, variance)
    weights = np.sqrt(widths / normal) * np.exp(-(grid**2) / normal / 2)
    weights = 0.99 * weights / weights.sum() + 0.01 / len(grid)
    return _em(likelihood, weights)


@kernel
def _em(likelihood: Floats, weights: Floats) -> Floats:
    for _ in range(_ROUNDS):
        pulls = np.zeros(len(weights))
        for row in likelihood:
            total = 0.0
            for at in range(len(row)):
                total += row[at] * weights[at]
            for at in range(len(row)):
                pulls[at] += row[at] / total
        weights = weights * pulls / len(likelihood)
    return weights + 1e-3 / len(likelihood) / len(weights)


@kernel
def _posterior(x: Floats, variance: Floats, grid: Floats, widths: Floats, prior: Floats) -> Floats:
    means = np.empty(len(x))
    for s in range(len(x)):
        above = below = 0.0
        for at in range(len(grid)):
            spread, gap = variance[s] + widths[at], x[s] - grid[at]
            weight = prior[at] * np.exp(-gap * gap / spread / 2) / np.sqrt(spread)
            above, below = above + weight * (grid[at] + gap * widths[at] / spread), below + weight
        means[s] = above / below
    return means
