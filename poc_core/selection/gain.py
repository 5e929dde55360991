"""The total gain of a selection, free of the winner's curse.

Strata, actions and forms are all chosen partly for their luck, so the sum of their bounds is too
high. So the selection is rehearsed on each half of the records, scaled up to the whole, and the
other half shows how much luck it took in. A rehearsal is noisier, and takes in more.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from poc_core.bounds.forms import Range
from poc_core.inference.crossfit import Rehearsal
from poc_core.inference.intervals import bonferroni
from poc_core.model import Estimate, Floats, Ints
from poc_core.selection.choice import Choice, Policy


@dataclass(frozen=True)
class Offers:
    """What is known of each action. The arrays have the actions and then the strata last."""

    gains: Estimate
    scores: Floats
    ranges: list[Range]
    rehearsal: Rehearsal | None
    """Exact tables have none."""


def total_gain(
    policy: Policy, choice: Choice, offers: Offers, units: Ints, alpha: float | None
) -> tuple[float, float, float, float]:
    """`lower`, `upper`, `ci_lower` and `ci_upper` of the gain from the units that were selected."""
    strata, gains, rehearsal = np.flatnonzero(choice.selected), offers.gains, offers.rehearsal
    action, weights = choice.action[strata], choice.selected[strata].astype(np.float64)
    ends = np.array([gains.lower, -gains.upper])[:, action, strata]
    plain = least = ends @ weights
    if alpha is not None and rehearsal is not None:
        z = bonferroni(alpha, 1)
        margins = (ends - np.array([gains.ci_lower, -gains.ci_upper])[:, action, strata]) * weights
        error = np.linalg.norm(margins, axis=1)
        luck = _luck(policy, choice, offers, rehearsal) * np.minimum(units, weights.sum())
        fair = rehearsal.recorded[:, action, strata] @ weights - np.maximum(luck.sum(axis=1), 0)
        margin = np.hypot(error, z * np.linalg.norm(luck, axis=1))
        # Where few strata of many are selected, it is tighter to allow for every such selection,
        # and for each stratum's whole margin, with a quarter more for the intervals that miss.
        union = error / z * _union_z(len(offers.ranges), len(units), len(strata), alpha)
        anyhow = plain - np.maximum(union, 1.25 * margins.sum(axis=1))
        floor = weights @ (np.array(offers.ranges) * [1, -1])[action]
        least = np.max([np.minimum(fair - margin, plain), anyhow, floor], axis=0)
        plain = np.maximum(np.minimum(plain, fair + margin), least)
    return float(plain[0]), float(-plain[1] + 0.0), float(least[0]), float(-least[1] + 0.0)


def _luck(policy: Policy, choice: Choice, offers: Offers, rehearsal: Rehearsal) -> Floats:
    """(ends, strata) what choosing added to a unit's bounds, on average over the two rehearsals."""
    strata = np.arange(offers.scores.shape[1])
    luck = np.zeros((2, len(strata)))
    for home, abroad, limit in zip(rehearsal.home, rehearsal.abroad, rehearsal.limit, strict=True):
        seen = replace(offers.gains, lower=home[0], upper=-home[1], ci_lower=limit)
        action, score, priority = policy.best(policy.score(seen) + 0 * offers.scores)
        is_selected = (score > 0) & (priority >= choice.cutoff * (1 - 1e-9))
        luck += is_selected * (home - abroad)[:, action, strata] / 2
    return luck


def _union_z(actions: int, strata: int, selected: int, alpha: float) -> float:
    """A critical value that holds at once for all ways to give some strata an action each."""
    ways = math.lgamma(strata + 2) - math.lgamma(selected + 1) - math.lgamma(strata - selected + 1)
    return math.sqrt(2 * (ways + selected * math.log(actions) + math.log(2 / alpha)))
