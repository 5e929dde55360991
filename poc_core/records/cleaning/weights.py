"""What each record adds to its cell's weights. A series that repeats another is not summed."""

import numpy as np

from poc_core.model import Floats, Ints
from poc_core.records.counting.grid import Weights
from poc_core.records.recipe import Recipe


def weight_terms(weight: Floats | None, propensity: Floats | None, units: Weights) -> Floats | None:
    """(rows, series): the weight if any, that over the propensity if any, and the last squared."""
    series = [] if weight is None else [weight]
    if propensity is not None:
        series.append((1 if weight is None else weight) / propensity)
    if not series:
        return None
    terms = np.stack([*series, np.square(series[-1])])
    return (terms if units is None else terms * units).T


def cell_weights(recipe: Recipe, n: Ints, sums: Floats) -> Floats:
    """`Cells.weights`, from the (series, cells) sums of the terms."""
    return np.stack([sums[0] if recipe.source.weight else n, *sums[-2:]])
