"""A bound in a shape that adds up over strata, and the confidence limit of such a sum."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any, Self

import numpy as np

from poc_core.bounds.forms import crossing
from poc_core.inference.clusters import ByCluster
from poc_core.inference.margins import BETWEEN, SCATTER, SHIFT, SIMPLE, STEP, VALUE, VARIANCE
from poc_core.model import Floats, Ints, Range, quotient, sums
from poc_core.tuning import ALLOWANCE, DISAGREEMENT

ROWS = 7


def powers_of(weights: Floats) -> Floats:
    """What each row of moments is multiplied by, when its form is multiplied by `weights`."""
    square = weights * weights
    return np.array([weights, square, square, square, weights, square, square * weights])


def totalled(rows: Floats, group: Ints, groups: int, weights: Floats | None = None) -> Floats:
    """(..., strata) times any `weights`, summed to (..., groups)."""
    if groups == 1:
        total = rows.sum(axis=-1) if weights is None else np.einsum("...s,...s", rows, weights)
        return np.asarray(total)[..., None]
    flat = (rows if weights is None else rows * weights).reshape(-1, len(group))
    return np.array([sums(group, row, groups) for row in flat]).reshape(*rows.shape[:-1], groups)


@dataclass(frozen=True)
class Moments:
    """To first order in each sample's pseudo-records, the limit of a sum of forms is

        value + e * shift / step - z * sqrt(variance + e * scatter / step),      e = z^2 / 2

    where `step` is the sum of the samples' steps, and `shift` and `scatter` are what a pair of
    pseudo-records adds to a sample's mean and to its variance, summed with the steps as weights.

    Those three, and what the folds' disagreement adds, are worked out for simple random samples.
    They are scaled by the design effect: `variance` over the `simple` one.
    """

    rows: Floats
    """(7, knots, strata). A plain quantity has one knot. A ratio has three: they hold
    `numerator - t * denominator` for `t` at the start, the middle and the end of its range."""
    clusters: ByCluster | None = None
    """The part of the variance that comes from clusters, which cannot be squared until the end."""

    @classmethod
    def exact(cls, value: Floats) -> Self:
        rows = np.zeros((ROWS, *value.shape))
        rows[VALUE] = value
        return cls(rows)

    @classmethod
    def at_knots(cls, knots: Sequence["Moments"]) -> Self:
        if len(knots) == 1:
            return cls(knots[0].rows, knots[0].clusters)
        clusters = [each.clusters for each in knots if each.clusters]
        rows = np.concatenate([each.rows for each in knots], axis=1)
        return cls(rows, ByCluster.at_knots(clusters) if clusters else None)

    @classmethod
    def joined(cls, parts: Sequence["Moments"]) -> Self:
        """The strata of one part after another's."""
        rows = np.concatenate([part.rows for part in parts], axis=-1)
        ends = np.cumsum([part.rows.shape[-1] for part in parts])
        clusters = [
            part.clusters.summed(np.arange(end - part.rows.shape[-1], end), ends[-1])
            for part, end in zip(parts, ends, strict=True)
            if part.clusters
        ]
        return cls(rows, reduce(add, clusters) if clusters else None)

    @classmethod
    def placed(cls, parts: Sequence[tuple[Ints, "Moments"]], strata: int) -> "Moments":
        """The sum of parts, each of which has its own list of strata."""
        return reduce(add, (part.summed(places, strata) for places, part in parts))

    @property
    def value(self) -> Floats:
        return np.asarray(self.rows[VALUE])

    @property
    def variance(self) -> Floats:
        return np.asarray(self.rows[VARIANCE] + (self.clusters.variance if self.clusters else 0))

    def __add__(self, other: "Moments") -> "Moments":
        """The sum of two forms that share no sample, though they may share clusters."""
        ours, theirs = self.clusters, other.clusters
        return Moments(self.rows + other.rows, ours + theirs if ours and theirs else ours or theirs)

    def __mul__(self, weights: Floats) -> "Moments":
        clusters = self.clusters and self.clusters.scaled(weights)
        return Moments(self.rows * powers_of(weights)[:, None], clusters)

    def plus(self, row: int, amount: Floats | float) -> "Moments":
        rows = self.rows.copy()
        rows[row] += amount
        return replace(self, rows=rows)

    def summed(self, group: Ints, groups: int, powers: Floats | None = None) -> "Moments":
        """With the `powers_of` some weights, the strata are weighted first."""
        clusters = self.clusters
        if clusters and powers is not None:
            clusters = clusters.scaled(powers[VALUE])
        totals = totalled(self.rows, group, groups, None if powers is None else powers[:, None])
        return Moments(totals, clusters and clusters.summed(group, groups))

    def total(self) -> "Moments":
        return self.summed(np.zeros(self.rows.shape[-1], dtype=np.int64), 1)

    @property
    def design_effect(self) -> Floats:
        """It is drawn towards 1 by a record's worth of variance, in case the records show none."""
        least = quotient(self.rows[SCATTER], self.rows[STEP]) + 1e-300
        return np.asarray((self.variance + least) / (self.rows[SIMPLE] + least))

    def critical(self, z: float | Floats) -> Floats:
        """(strata,) Student's value in place of `z`, where the variance rests on few clusters."""
        return (
            self.clusters.student(z) if self.clusters else np.broadcast_to(z, self.value[0].shape)
        )

    def bound(self, span: Range) -> Floats:
        """(strata,) the value, or where a ratio's crosses 0 in its range."""
        value = self.value
        return crossing(value[0], value[2], span) if len(value) > 1 else value[0]

    def limit_in(self, span: Range, z: float | Floats) -> Floats:
        limit = self.limit(z)
        return span[0] + (span[1] - span[0]) * limit if len(self.value) > 1 else limit

    def limit(self, z: float | Floats) -> Floats:
        """(strata,) the lower limit. A ratio's is Fieller's, from 0 to 1 between its knots."""
        z, rows = np.maximum(ALLOWANCE * z, self.critical(z)), self.rows
        effect = np.where(rows[STEP] > 0, self.design_effect, 1)
        shift, scatter = z * z / 2 * quotient(rows[[SHIFT, SCATTER]], rows[STEP])
        centre = self.value + shift * np.maximum(effect, 1)
        variance = self.variance + DISAGREEMENT * rows[BETWEEN] * effect
        variance += scatter * np.maximum(effect, 1) ** 2
        if len(centre) == 1:
            return np.asarray(centre[0] - z * np.sqrt(np.maximum(variance[0], 0)))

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
        rows = mean.rows.copy()
        rows[VALUE], rows[BETWEEN] = values.mean(axis=0), disagreement
        return cls(replace(mean, rows=rows), values[:, 0])

    @classmethod
    def unchosen(cls, moments: Moments) -> Self:
        """Of forms that no luck can have favoured."""
        return cls(moments, moments.value[:1], is_chosen=False)
