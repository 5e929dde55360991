"""The linear model's columns. A term is a product of factors, and a factor reads one covariate.

One ramp, flat outside its two ends, serves as a slope that outliers cannot lever, as a spline's
hinge, and as a step.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from poc_core.jit import inlined, kernel
from poc_core.model import Floats
from poc_core.models.features import Features

Singles = NDArray[np.float32]


class Factor(NamedTuple):
    """offset + scale * clip(x, low, high), or offset + scale * (x == level) for a label."""

    column: int
    """Among the numbers and then the labels."""
    low: float = 0.0
    high: float = 0.0
    offset: float = 0.0
    scale: float = 0.0
    blank: float = 0.0
    """The factor's value where the number is blank."""
    level: int = -1

    def __call__(self, x: Floats) -> Floats:
        value: Floats = self.offset + self.scale * x.clip(self.low, self.high)
        return value


ONE = Factor(-1)

Term = tuple[Factor, ...]

MOST_FACTORS = 3


def ramp(column: int, low: float, high: float, zero: float, unit: float) -> Factor:
    """(clip(x, low, high) - zero) / unit"""
    return Factor(column, low, high, -zero / unit, 1 / unit)


def table(terms: Sequence[Term]) -> Floats:
    """(terms, MOST_FACTORS, fields)"""
    padded = [term + (ONE,) * (MOST_FACTORS - len(term)) for term in terms]
    return np.array(padded, float).reshape(-1, MOST_FACTORS, len(ONE))


def contiguous(features: Features) -> Features:
    """In one layout, so that the kernel is compiled once and finds a row in one place."""
    numbers = np.ascontiguousarray(features.numbers, np.float32)
    return replace(
        features, numbers=numbers, labels=np.ascontiguousarray(features.labels, np.int32)
    )


def evaluated(terms: Floats, features: Features, rows: NDArray[np.intp]) -> Singles:
    """(terms, rows) the values of a `table` of terms."""
    values = np.empty((len(terms), len(rows)), np.float32)
    _evaluate(terms, features.numbers, features.labels, rows, values)
    return values


_BLOCK = 512
"""Rows whose covariates are turned into columns at once, and stay in the processor's cache."""


@kernel
def _evaluate(
    terms: Floats,
    numbers: Singles,
    labels: NDArray[np.int32],
    rows: NDArray[np.intp],
    values: Singles,
) -> None:
    first_label = numbers.shape[1]
    columns, is_read = np.empty((first_label + labels.shape[1], _BLOCK)), terms[..., 0] >= 0
    has_blank = np.zeros(len(columns), np.bool_)
    for start in range(0, len(rows), _BLOCK):
        some = rows[start : start + _BLOCK]
        for j in range(first_label):
            has_blank[j] = _gather(numbers, some, j, columns[j])
        for j in range(labels.shape[1]):
            _gather(labels, some, j, columns[first_label + j])
        for t in range(len(terms)):
            value, is_first = values[t, start : start + len(some)], True
            for side in range(MOST_FACTORS):
                if is_read[t, side]:
                    column = int(terms[t, side, 0])
                    _times(terms[t, side], columns[column], has_blank[column], is_first, value)
                    is_first = False
            if is_first:
                value.fill(1)


@inlined
def _gather(table: NDArray[Any], rows: NDArray[np.intp], column: int, out: Floats) -> bool:
    """Whether any is blank."""
    has_blank = False
    for i in range(len(rows)):
        x = out[i] = table[np.uintp(rows[i]), np.uintp(column)]
        has_blank |= x != x
    return has_blank


@inlined
def _times(factor: Floats, x: Floats, has_blank: bool, is_first: bool, value: Singles) -> None:
    """The plainest case has a loop to itself, since most factors are of it."""
    low, high, offset, scale = factor[1], factor[2], factor[3], factor[4]
    blank, level = factor[5], factor[6]
    if is_first and level < 0 and not has_blank:
        for i in range(len(value)):
            value[i] = offset + scale * min(max(x[i], low), high)
        return
    if is_first:
        value.fill(1)
    if level >= 0:
        for i in range(len(value)):
            value[i] *= offset + scale * (x[i] == level)
    else:
        for i in range(len(value)):
            inside = offset + scale * min(max(x[i], low), high)
            value[i] *= blank if np.isnan(x[i]) else inside


@kernel
def add_terms(slopes: Floats, values: Singles, first: int, score: Floats) -> None:
    """score += slopes @ values[:, first:], in an order that no other row has a say in."""
    fours = len(slopes) // 4 * 4
    for t in range(0, fours, 4):  # so that the score is loaded and stored less often
        a, b, c, d = slopes[t], slopes[t + 1], slopes[t + 2], slopes[t + 3]
        w, x = values[t, first:], values[t + 1, first:]
        y, z = values[t + 2, first:], values[t + 3, first:]
        for i in range(len(score)):
            score[i] = score[i] + a * w[i] + b * x[i] + c * y[i] + d * z[i]
    for t in range(fours, len(slopes)):
        slope, value = slopes[t], values[t, first:]
        for i in range(len(score)):
            score[i] += slope * value[i]
