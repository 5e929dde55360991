"""The total gain of a selection, free of the winner's curse.

Strata, actions and forms are all chosen partly for their luck, so the sum of their rows is too
high. Instead each fold makes the selection from the other folds' records, and its own judge it.
"""

from collections.abc import Sequence

import numpy as np

from poc_core.inference.answer import Scale, finished
from poc_core.inference.intervals import of_sums
from poc_core.inference.margins import SIMPLE, VALUE, VARIANCE
from poc_core.inference.moments import CrossFit, Moments
from poc_core.model import Estimate, Floats
from poc_core.tuning import DISAGREEMENT


def total_gain(
    gains: Sequence[Sequence[CrossFit]],
    scale: Scale,
    units: Floats,
    by_fold: Floats,
    alpha: float | None,
) -> Estimate:
    """`gains` are by end and action. `units`, (actions, strata), get each action in the selection
    that was made, and `by_fold`, (folds, actions, strata), in those of the folds."""
    mean, ends, limits = by_fold.mean(axis=0), [], []
    for sign, fits in zip((1, -1), gains, strict=True):
        moments = Moments.joined([fit.moments for fit in fits])
        values, variances = (
            each.reshape(units.shape) for each in (moments.value, moments.variance)
        )
        value = sum((by_fold[:, at] * fit.folds).mean(axis=0).sum() for at, fit in enumerate(fits))
        ends.append(np.array([value]))
        if alpha is None:
            continue
        # The folds' selections differ from one another, and from the one that was made.
        apart = units - mean
        variance = ((DISAGREEMENT * by_fold.var(axis=0) + apart**2) * variances).sum()
        variance += ((apart * values).sum(axis=0) ** 2).sum()
        total = (moments * mean.ravel()).total()
        simple = variance / total.design_effect  # so that the design effect stays as it is
        limit = (
            total.plus(VALUE, value - total.value)
            .plus(SIMPLE, simple)
            .plus(VARIANCE, variance)
            .limit(of_sums(alpha, is_chosen=True))
        )
        # With all the records it chooses better than a fold does. Under a normal prior, by at most
        # half of its optimism times the share that it has in records beyond a fold's.
        optimism = max(sign * ((units * values).sum() - value), 0)
        limits.append(limit - (sign < 0) * optimism / (2 * (len(by_fold) - 1)))
    return finished(ends, limits or None, scale, np.zeros(1, dtype=np.uint8), np.zeros(1))
