"""A bound in a shape that adds up over strata, and the confidence limit of such a sum."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from poc_core.inference.margins import SCATTER, SHIFT, STEP, VALUE, VARIANCE
from poc_core.model import Floats, Ints, quotient, sums
from poc_core.tuning import DISAGREEMENT


@dataclass(frozen=True)
class Moments:
    """To first order in each sample's pseudo-records, the limit of a sum of forms is

        value + e * shift / step - z * sqrt(variance + e * scatter / step),      e = z^2 / 2

    where `step` is the sum of the samples' steps, and `shift` and `scatter` are what a pair of
    pseudo-records adds to a sample's mean and to its variance, summed with the steps as weights.
    """

    rows: Floats
    """(5, knots, strata). A plain quantity has one knot. A ratio has three: they hold
    `numerator - t * denominator` for `t` at the start, the middle and the end of its range."""

    @classmethod
    def exact(cls, value: Floats) -> Self:
        rows = np.zeros((5, *value.shape))
        rows[VALUE] = value
        return cls(rows)

    @classmethod
    def mean(cls, each: Sequence["Moments"]) -> Self:
        return cls(np.mean([moments.rows for moments in each], axis=0))

    @property
    def value(self) -> Floats:
        return np.asarray(self.rows[VALUE])

    @property
    def variance(self) -> Floats:
        return np.asarray(self.rows[VARIANCE])

    def __add__(self, other: "Moments") -> "Moments":
        """The sum of two forms that share no sample."""
        return Moments(self.rows + other.rows)

    def __mul__(self, weights: Floats | float) -> "Moments":
        square = weights * weights
        factors = np.array([weights, square, weights, square, square * weights])
        return Moments(self.rows * factors.reshape(5, 1, -1))

    def take(self, strata: Any) -> "Moments":
        return Moments(self.rows[..., strata])

    def moved(self, value: Floats | float = 0.0, variance: Floats | float = 0.0) -> "Moments":
        rows = self.rows.copy()
        rows[VALUE] += value
        rows[VARIANCE] += variance
        return Moments(rows)

    def designed(self, effect: Floats) -> "Moments":
        """Under a design effect. One above 1 makes each sample smaller, as in `margins`."""
        rows = self.rows * np.maximum(effect, 1) ** np.array([0, 0, 1, 2, 3])[:, None, None]
        rows[VARIANCE] *= effect
        return Moments(rows)

    def summed(self, group: Ints, groups: int) -> "Moments":
        flat = self.rows.reshape(-1, len(group))
        totals = np.array([sums(group, row, groups) for row in flat])
        return Moments(totals.reshape(*self.rows.shape[:2], groups))

    def total(self) -> "Moments":
        return Moments(self.rows.sum(axis=-1, keepdims=True))

    def limit(self, z: float | Floats) -> Floats:
        """(strata,) the lower limit. A ratio's is Fieller's, from 0 to 1 between its knots."""
        extra = z * z / 2 * quotient(self.rows[[SHIFT, SCATTER]], self.rows[STEP])
        centre, variance = self.value + extra[0], self.variance + extra[1]
        if len(centre) == 1:
            return np.asarray(centre[0] - z * np.sqrt(variance[0]))

        def is_positive(at: Floats) -> Any:
            weights = np.array([(1 - at) * (1 - 2 * at), 4 * at * (1 - at), at * (2 * at - 1)])
            error = np.sqrt(np.maximum((weights * variance).sum(axis=0), 0))
            return (weights * centre).sum(axis=0) >= z * error

        low = np.zeros(centre.shape[1])
        for step in 0.5 ** np.arange(1, 41):
            low += step * is_positive(low + step)
        return np.where(is_positive(np.ones_like(low)), 1, low)


@dataclass(frozen=True)
class CrossFit:
    """A bound whose forms were chosen without the records that judge them, so that the optimism of
    choosing cannot pile up over strata."""

    moments: Moments
    folds: Floats
    """(folds, strata) each fold's value at the first knot. Their mean is the value."""
    is_chosen: bool = True
    """Whether there was anything to choose."""

    @classmethod
    def of(cls, mean: Moments, disagreement: Floats, values: Floats) -> Self:
        """From the moments of the folds' mean form, the folds' mean variance about it, and their
        (folds, knots, strata) values."""
        shift = values.mean(axis=0) - mean.value
        return cls(mean.moved(shift, DISAGREEMENT * disagreement), values[:, 0])

    @classmethod
    def unchosen(cls, moments: Moments) -> Self:
        """Of forms that no luck can have favoured."""
        return cls(moments, moments.value[:1], is_chosen=False)
