"""Which terms a model lacks, by score tests on its residuals.

A term is admitted when its log Bayes factor clears a hurdle, which rises with the number of its
kind that were tried. So noise admits next to nothing, and a linear world keeps a small model.
"""

from collections.abc import Callable, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from poc_core.jit import kernel
from poc_core.model import Floats, Ints, quotient
from poc_core.models.basis import BINS, SHAPES, Basis, Number
from poc_core.models.features import Features
from poc_core.models.shrinkage import evidence, hurdle
from poc_core.models.terms import MOST_FACTORS, Singles, Term, evaluated, table
from poc_core.models.training import FEW_RECORDS, Residuals, Training

_CUTS = 10
"""The steps of one number overlap, and count as this many tries."""

_MOST_PRODUCTS = 12
"""In one round. Correlated covariates make many look needed, until the best are in."""

_MOST_SURFACES = 3
"""In one round. Each costs sixteen terms."""

_SURFACE_SHAPES = [0, 2, 3, 4]
"""Of a number: its slope, and its spline's three smoothest shapes."""

_ABSENT = 3.0
"""Expected records of a class, beyond the hurdle, for none to be no accident."""


class Finding(NamedTuple):
    terms: tuple[Term, ...]
    """They share one prior variance."""
    absent: int = 0
    """Where the term is 1 there is no record of class 1 (-1), or none of class 0 (+1)."""


class Search:
    def __init__(self, training: Training, residuals: Residuals, dispersion: float) -> None:
        self.training = training
        self.paired: set[tuple[int, ...]] = set()
        self.gradient = training.weights * residuals.values
        # Half the model's variance and half the one seen: no single row can pass a test.
        self.variance = (dispersion * residuals.curvature + self.gradient * residuals.values) / 2

    def bends(self, basis: Basis) -> Iterator[Finding]:
        """For each number, the best of an empty tail, a square, a spline and a step."""
        if not basis.numbers:
            return
        training = self.training
        totals = np.zeros((training.arms, len(basis.numbers), BINS + 1, 4))
        each = (self.gradient, self.variance, training.weights, training.target)
        _add_by_bin(basis.bins, training.rows, training.arm, *each, totals)
        totals = np.moveaxis(totals[:, :, :BINS], -1, 0)
        pooled = totals.sum(1, keepdims=True)
        gains = _bend_gains(basis.shapes, pooled[0], pooled[1])
        if training.arms > 1:
            gains = np.maximum(gains, _bend_gains(basis.shapes, totals[0], totals[1]))
        tried = hurdle(len(basis.numbers))
        for j, number in enumerate(basis.numbers):
            best = int(gains[j].argmax())
            tails = (
                _empty_tails(number, pooled[:, 0, j], tried) if training.kind == "chance" else []
            )
            if tails:
                yield from tails
            elif gains[j, best] > tried:
                yield Finding(_bend(number, best))

    def products(self, terms: list[Term], features: Features) -> Iterator[Finding]:
        """The best products of two of `terms`, at most one for each set of covariates."""
        arrays = table(terms)
        score, variance = self._pairs(len(terms), lambda rows: evaluated(arrays, features, rows))
        pooled = _gain(score.sum(0, keepdims=True), variance.sum(0, keepdims=True))
        first, second = np.triu_indices(len(terms), 1)
        degree = np.array([len(term) for term in terms])
        columns = np.where(arrays[..., 0] < 0, np.nan, arrays[..., 0])
        is_repeat = (columns[first, :, None] == columns[second, None]).any((1, 2))
        may = ~is_repeat & (degree[first] + degree[second] <= MOST_FACTORS)
        first, second = first[may], second[may]
        gains = np.maximum(pooled, _gain(score, variance))[first, second]
        for pair in _best(gains, _MOST_PRODUCTS):
            term = tuple(sorted(terms[first[pair]] + terms[second[pair]]))
            if (covariates := tuple(factor.column for factor in term)) not in self.paired:
                self.paired.add(covariates)
                yield Finding((term,))

    def surfaces(self, basis: Basis, among: list[int]) -> Iterator[Finding]:
        """Two numbers that act together, in a way that none of this round's products explains."""
        shapes = np.zeros((len(among), len(_SURFACE_SHAPES), BINS + 1), np.float32)  # 0 if blank
        shapes[..., :BINS] = basis.shapes[among][:, _SURFACE_SHAPES]
        size, chosen = shapes.shape[:2], np.array(among, np.intp)
        tests = self._pairs(
            size[0] * size[1], lambda rows: _by_bin(shapes, basis.bins, chosen, rows)
        )
        first, second = np.triu_indices(len(among), 1)
        score, variance = (t.reshape(len(t), *size, *size)[:, first, :, second] for t in tests)
        gains = np.zeros(len(first))
        for s, v in ((score, variance), (score.sum(1)[:, None], variance.sum(1)[:, None])):
            chi_square = quotient(s**2, v).sum(1).cumsum(1).cumsum(2).diagonal(0, 1, 2)
            freedom = (v > 0).sum(1).cumsum(1).cumsum(2).diagonal(0, 1, 2)
            gains = np.maximum(gains, evidence(chi_square, freedom)[:, 1:].max(1) - np.log(2))
        for pair in _best(gains, _MOST_SURFACES):
            one, other = basis.numbers[among[first[pair]]], basis.numbers[among[second[pair]]]
            if (one.slope.column, other.slope.column) not in self.paired:
                yield Finding(tuple(product(one.stretches, other.stretches)))

    def _pairs(self, size: int, values: Callable[[Ints], Singles]) -> tuple[Floats, Floats]:
        """(arms, size, size) the score of the product of each two `values`, and its variance."""
        score, variance = np.zeros((2, self.training.arms, size, size))
        for arm, rows in self.training.blocks:
            block = values(self.training.rows[rows])
            score[arm] += (block * self.gradient[rows].astype(np.float32)) @ block.T
            block *= block
            variance[arm] += (block * self.variance[rows].astype(np.float32)) @ block.T
        return score, variance


def _best(gains: Floats, most: int) -> Ints:
    best = np.argsort(-gains, kind="stable")[:most]
    return best[gains[best] > hurdle(len(gains))]


def _gain(score: Floats, variance: Floats) -> Floats:
    """The evidence of the scores along the first axis, together."""
    return evidence(quotient(score**2, variance).sum(0), (variance > 0).sum(0))


def _bend_gains(shapes: Floats, gradient: Floats, variance: Floats) -> Floats:
    """(numbers, 2 + BINS) for the square, the spline and each step, beyond a straight line."""
    line = shapes[:, 0]
    total = variance.sum(-1, keepdims=True)
    line = line - quotient((variance * line).sum(-1, keepdims=True), total)
    spread = (variance * line**2).sum(-1, keepdims=True)
    level = quotient(gradient.sum(-1, keepdims=True), total)
    slope = quotient((gradient * line).sum(-1, keepdims=True), spread)
    gradient = gradient - variance * (level + slope * line)

    def dot(by_bin: Floats, power: int = 1) -> Floats:
        smooth = np.matvec(shapes[:, 1:] ** power, by_bin)
        return np.concatenate([smooth, by_bin.cumsum(-1)], axis=-1)

    raw = dot(variance, 2)
    left = raw - quotient(dot(variance) ** 2, total) - quotient(dot(variance * line) ** 2, spread)
    left[left < 1e-6 * raw] = 0
    chi_square, freedom = quotient(dot(gradient) ** 2, left).sum(0), (left > 0).sum(0)
    gains = evidence(chi_square, freedom)
    spline = slice(1, 1 + SHAPES)  # Neyman's smooth test: the first shape, the first two, and so on
    smooth = evidence(chi_square[:, spline].cumsum(1), freedom[:, spline].cumsum(1)).max(1)
    return np.column_stack(
        [gains[:, 0], smooth - np.log(2), gains[:, spline.stop :] - np.log(_CUTS)]
    )


def _bend(number: Number, choice: int) -> tuple[Term, ...]:
    if choice == 0:
        return ((number.slope, number.slope),)
    if choice == 1:
        return tuple((hinge,) for hinge in number.hinges)
    return ((number.centred(number.step(choice - 2)),),)


def _empty_tails(number: Number, totals: Floats, tried: float) -> list[Finding]:
    """Beyond a class's last record, where the model expects many more. No smooth term gets to 0."""
    gradient, _, records, ones = totals
    found = []
    for sign, seen in ((-1, ones), (1, records - ones)):
        if not len(held := np.flatnonzero(seen)):
            continue
        for tail, after in ((slice(held[0]), held[0] - 1), (slice(held[-1] + 1, None), held[-1])):
            if records[tail].sum() >= FEW_RECORDS and sign * gradient[tail].sum() > tried + _ABSENT:
                step = number.step(after)
                if after < held[0]:
                    step = step._replace(offset=1 - step.offset, scale=-step.scale)
                found.append(Finding(((step,),), sign))
    return found


@kernel
def _by_bin(shapes: Singles, bins: NDArray[np.uint8], numbers: Ints, rows: Ints) -> Singles:
    """(numbers * shapes, rows)"""
    each = shapes.shape[1]
    values = np.empty((len(numbers) * each, len(rows)), np.float32)
    for j, number in enumerate(numbers):
        for i in range(len(rows)):
            for s in range(each):
                values[j * each + s, i] = shapes[j, s, bins[rows[i], number]]
    return values


@kernel
def _add_by_bin(
    bins: NDArray[np.uint8],
    rows: NDArray[np.intp],
    arm: NDArray[np.intp],
    gradient: Floats,
    variance: Floats,
    weights: Floats,
    target: Floats,
    totals: Floats,
) -> None:
    for i in range(len(rows)):
        row, a = rows[i], arm[i]
        g, v, w, y = gradient[i], variance[i], weights[i], weights[i] * target[i]
        for j in range(bins.shape[1]):
            b = bins[row, j]
            totals[a, j, b, 0] += g
            totals[a, j, b, 1] += v
            totals[a, j, b, 2] += w
            totals[a, j, b, 3] += y
