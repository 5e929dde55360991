"""What the covariates alone say about which terms to try. No target is read, so folds share it."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from poc_core.jit import kernel
from poc_core.lazy import lazy
from poc_core.model import Floats, Ints
from poc_core.models.features import Features
from poc_core.models.terms import ONE, Factor, Singles, ramp

BINS = 255
"""Of a number, by quantile. One more holds its blanks."""

SHAPES = 6
"""A spline's smoothest shapes, in which it is tested. They reach to three waves of a sine."""

_KNOTS = (0.025, 0.1, 0.22, 0.36, 0.5, 0.64, 0.78, 0.9, 0.975)
"""Quantiles about half a standard deviation apart, for a normal covariate."""

_SURFACE_KNOTS = (0.02, 0.2, 0.5, 0.8, 0.98)
"""Half as many, since a surface has a term for each pair."""

_FEW_LEVELS = 12
"""A label with more gets a table of effects, which costs far less than a term for each level."""


@dataclass(frozen=True)
class Number:
    """A covariate that takes three values or more, so that its effect may bend."""

    slope: Factor
    hinges: list[Factor]
    lows: Floats
    highs: Floats
    """The extremes of each bin."""
    shares: Floats
    """Of the rows in each bin."""

    def step(self, after: int) -> Factor:
        """0 up to the bin `after`, and 1 beyond it."""
        low, high = self.highs[after], self.lows[after + 1]
        return ramp(self.slope.column, low, high, low, high - low)

    def centred(self, factor: Factor) -> Factor:
        mean = self.shares @ factor(self.lows / 2 + self.highs / 2)
        return factor._replace(offset=factor.offset - float(mean))

    def bin_at(self, share: float) -> int:
        """The bin that has this share of the rows below it, but never the last."""
        return min(int(np.abs(self.shares.cumsum() - share).argmin()), len(self.lows) - 2)

    @lazy
    def halves(self) -> Factor:
        return self.centred(self.step(self.bin_at(0.5)))

    @lazy
    def stretches(self) -> list[Factor]:
        """Ramps from end to end. Their products with another number's make a surface."""
        knots = np.unique([self.lows[self.bin_at(share) + 1] for share in _SURFACE_KNOTS[1:]])
        knots = np.union1d(knots, self.lows[self.bin_at(_SURFACE_KNOTS[0])])
        column = self.slope.column
        return [self.centred(ramp(column, a, b, a, b - a)) for a, b in pairwise(knots)]

    def shapes(self) -> Floats:
        """(2 + SHAPES, BINS) the slope, its square, and what the hinges add to the slope."""
        middles, root = self.lows / 2 + self.highs / 2, np.sqrt(self.shares)[:, None]
        line = self.slope(middles)
        flat = np.linalg.qr(root * np.column_stack([np.ones_like(line), line])).Q
        bends = root * np.column_stack([hinge(middles) for hinge in self.hinges])
        shapes, sizes, _ = np.linalg.svd(bends - flat @ (flat.T @ bends), full_matrices=False)
        found = np.vstack([line, line**2, (shapes / root).T[sizes > 1e-6][:SHAPES]])
        return np.pad(found, ((0, 2 + SHAPES - len(found)), (0, BINS - len(line))))


@dataclass(frozen=True)
class Basis:
    factors: list[Factor]
    """Of every model: the constant, the slopes, and marks for blanks and for levels."""
    many_levels: list[int]
    """The labels that have no marks."""
    numbers: list[Number]
    shapes: Floats
    """(numbers, 2 + SHAPES, BINS)"""
    bins: NDArray[np.uint8]
    """(rows, numbers)"""

    @classmethod
    def of(cls, features: Features) -> "Basis":
        factors, many_levels, numbers = [ONE], [], []
        for column, x in enumerate(features.numbers.T):
            ordered = np.sort(x[np.isfinite(x)]).astype(float)
            if 0 < (blanks := np.isnan(x).mean() if len(x) else 0) < 1:
                factors.append(Factor(column, offset=-2 * blanks, blank=2 - 2 * blanks))
            if len(ordered) and ordered[0] < ordered[-1]:
                slopes = _slopes(column, ordered)
                factors += slopes
                if len((number := _number(slopes[0], ordered)).lows) > 2:
                    numbers.append(number)
        for label, codes in enumerate(features.labels.T):
            shares = np.bincount(codes) / max(len(codes), 1)
            if np.count_nonzero(shares) > _FEW_LEVELS:
                many_levels.append(label)
            else:
                factors += _marks(features.numbers.shape[1] + label, shares)
        shapes = np.array([number.shapes() for number in numbers]).reshape(-1, 2 + SHAPES, BINS)
        bins = np.empty((len(features), len(numbers)), np.uint8)
        for j, number in enumerate(numbers):
            edges = np.pad(number.lows, (0, BINS + 1 - len(number.lows)), constant_values=np.nan)
            bins[:, j] = _binned(features.numbers[:, number.slope.column].copy(), edges)
        return cls(factors, many_levels, numbers, shapes, bins)


def _quantiles(ordered: Floats, shares: Floats | tuple[float, ...]) -> Floats:
    places: Ints = np.rint(np.multiply(shares, len(ordered) - 1)).astype(np.int64)
    return ordered[places]


def _slopes(column: int, ordered: Floats) -> list[Factor]:
    """A slope that stops short of outliers. With heavy tails, a second covers only the bulk."""
    first, lower, upper, last = _quantiles(ordered, (0.01, 0.25, 0.75, 0.99))
    margin = (last - first) / 2 or np.inf
    ends = [(first - margin, last + margin)]
    if last - first > 6 * (upper - lower) > 0:  # 3.4 for a normal covariate
        ends.append((2 * lower - upper, 2 * upper - lower))
    slopes = []
    for low, high in ends:
        x = ordered.clip(low, high)
        unit = max(x.std(), (x[-1] - x[0]) / 8)  # or a rare value would be a long lever
        slopes.append(ramp(column, x[0], x[-1], x.mean(), unit))
    return slopes


def _marks(column: int, shares: Floats) -> list[Factor]:
    """Scaled so that two levels differ by 2, as a standardized coin's sides do."""
    levels = np.flatnonzero(shares).tolist()
    levels, scale = (levels[1:], 2.0) if len(levels) <= 2 else (levels, 2**0.5)
    return [Factor(column, offset=-scale * shares[k], scale=scale, level=k) for k in levels]


def _number(slope: Factor, ordered: Floats) -> Number:
    lows = ordered[np.append(True, ordered[1:] > ordered[:-1])]
    if len(lows) > BINS:
        lows = np.unique(_quantiles(ordered, np.arange(BINS) / BINS))
    ends = np.append(np.searchsorted(ordered, lows), len(ordered))
    shares = np.diff(ends) / len(ordered)
    return Number(slope, _hinges(slope, ordered), lows, ordered[ends[1:] - 1], shares)


def _hinges(slope: Factor, ordered: Floats) -> list[Factor]:
    """Each points away from the median. Its unit is the knots' spacing, which allows for skew."""
    knots = np.unique([slope.low, *_quantiles(ordered, _KNOTS), slope.high])
    middle, hinges = ordered[len(ordered) // 2], []
    for knot, spacing in zip(knots, np.gradient(knots), strict=True):
        if slope.low < knot <= middle:
            hinges.append(ramp(slope.column, slope.low, knot, knot, 4 * spacing))
        if middle <= knot < slope.high:
            hinges.append(ramp(slope.column, knot, slope.high, knot, 4 * spacing))
    return hinges


@kernel
def _binned(x: Singles, lows: Floats) -> NDArray[np.uint8]:
    """A binary search without branches, several times as fast as NumPy's."""
    bins = np.empty(len(x), np.uint8)
    for i in range(len(x)):
        found = 0
        for stride in (128, 64, 32, 16, 8, 4, 2, 1):
            found += stride * (x[i] >= lows[found + stride])
        bins[i] = BINS if np.isnan(x[i]) else found
    return bins
