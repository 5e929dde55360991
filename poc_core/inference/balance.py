"""Standardized differences: how far a sample's covariates are from the target's."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from poc_core.model import Floats, Ints, quotient, sums


@dataclass(frozen=True)
class Spread:
    """The weighted mean and variance of each of a covariate's terms. NaN if nothing weighs."""

    mean: Floats
    variance: Floats

    @classmethod
    def of_number(cls, values: Floats, weights: Floats) -> Self:
        """One term, among the values that are not blank."""
        is_seen = ~np.isnan(values)
        values, weights = values[is_seen], weights[is_seen]
        if not (total := weights.sum()):
            return cls(*np.full((2, 1), np.nan))
        mean = (weights * values).sum(keepdims=True) / total
        return cls(mean, (weights * (values - mean) ** 2).sum(keepdims=True) / total)

    @classmethod
    def of_levels(cls, codes: Ints, levels: int, weights: Floats) -> Self:
        """A term for each level: whether a unit has it."""
        totals = sums(codes, weights, levels)
        shares = totals / (totals.sum() or np.nan)
        return cls(shares, shares * (1 - shares))


def standardized(before: tuple[Spread, Spread], after: tuple[Spread, Spread]) -> Floats:
    """(2, terms) the sample's mean less the target's, from pairs in that order.

    Both are over the pooled deviation before weighting, so that only the means can move them.
    NaN where a difference has no deviation to be measured in.
    """
    deviation = np.sqrt((before[0].variance + before[1].variance) / 2)
    apart = np.array([sample.mean - target.mean for sample, target in (before, after)])
    noise = 1e-9 * (np.abs(before[0].mean) + np.abs(before[1].mean))
    scaled = np.where(deviation > noise, quotient(apart, np.nan_to_num(deviation)), np.nan)
    return np.where(np.abs(apart) <= noise, 0, scaled)
