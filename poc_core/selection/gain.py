"""The total gain of a selection, free of the winner's curse.

Strata are selected partly for their luck, so the sum of their bounds is too high. Each half of the
records repeats the selection against the same thresholds, and the other half shows how much luck
it took in. Half the records have `sqrt(2)` times the error, and at least that many times the luck.
"""

import math

import numpy as np

from poc_core.inference.intervals import bonferroni
from poc_core.model import Estimate, Floats, Ints
from poc_core.selection.choice import Choice, Policy


def total_gain(
    policy: Policy,
    choice: Choice,
    gains: Estimate,
    scores: Floats,
    folds: Floats | None,
    units: Ints,
    alpha: float | None,
) -> tuple[float, float, float, float]:
    """`lower`, `upper`, `ci_lower` and `ci_upper` of the gain from the units that were selected.

    `gains` and `scores` are (actions, strata). `folds` is (actions, ends, 2, halves, strata): the
    value of each half's best form in that half, and in the other. Exact tables have none.
    """
    strata = np.flatnonzero(choice.selected)
    at, weights = (choice.action[strata], strata), choice.selected[strata].astype(np.float64)
    ends = np.array([gains.lower[at], -gains.upper[at]])
    plain = least = ends @ weights
    if alpha is not None and folds is not None:
        z = bonferroni(alpha, 1)
        margins = ends - np.array([gains.ci_lower[at], -gains.ci_upper[at]])
        error = np.linalg.norm(margins * weights, axis=1)
        luck = _luck(policy, choice, gains, scores, folds) * np.minimum(units, weights.sum())
        fair = plain - np.maximum(luck.sum(axis=1), 0)
        margin = np.hypot(error, z * np.linalg.norm(luck, axis=1))
        # Where few strata of many are selected, it is tighter to allow for every such selection.
        anyhow = plain - error / z * _union_z(len(scores), len(units), len(strata), alpha)
        least = np.maximum(fair - margin, anyhow)
        plain = np.maximum(np.minimum(plain, fair + margin), least)
    return float(plain[0]), float(-plain[1] + 0.0), float(least[0]), float(-least[1] + 0.0)


def _luck(policy: Policy, choice: Choice, gains: Estimate, scores: Floats, folds: Floats) -> Floats:
    """(ends, strata) at least the bias that choosing adds to a unit's bounds, on average."""
    luck, strata = np.zeros((2, scores.shape[1])), np.arange(scores.shape[1])
    for half in range(2):
        home, abroad = folds[:, :, 0, half], folds[:, :, 1, half]
        shift = home[:, 0] - gains.lower
        if policy.rule == "midpoint":
            shift = (shift - home[:, 1] - gains.upper) / 2
        action, score, priority = policy.best(scores + shift)
        is_selected = (score > 0) & (priority >= choice.cutoff)
        luck += is_selected * (home - abroad)[action, :, strata].T
    return luck / 2 / math.sqrt(2)


def _union_z(actions: int, strata: int, selected: int, alpha: float) -> float:
    """A critical value that holds at once for all ways to give some strata an action each."""
    ways = math.lgamma(strata + 2) - math.lgamma(selected + 1) - math.lgamma(strata - selected + 1)
    return math.sqrt(2 * (ways + selected * math.log(actions) + math.log(2 / alpha)))
