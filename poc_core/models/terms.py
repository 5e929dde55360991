"""The linear model's columns. A term is a product of factors, and a factor reads one covariate.

One ramp, flat outside its two ends, serves as a slope that outliers cannot lever, as a spline's
hinge, and as a step.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from poc_core.jit import kernel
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
    columns = np.empty((first_label + labels.shape[1], _BLOCK), np.float32)
    for start in range(0, len(rows), _BLOCK):
        size = min(_BLOCK, len(rows) - start)
        for i in range(size):
            row = rows[start + i]
            for j in range(first_label):
                columns[j, i] = numbers[row, j]
            for j in range(labels.shape[1]):
                columns[first_label + j, i] = labels[row, j]
        for t in range(len(terms)):
            value = values[t, start : start + size]
            value[:] = 1
            for side in range(MOST_FACTORS):
                column, low, high, offset, scale, blank, level = terms[t, side]
                if column < 0:
                    continue
                x = columns[int(column)]
                if level >= 0:
                    for i in range(size):
                        value[i] *= offset + scale * (x[i] == level)
                else:
                    for i in range(size):
                        inside = offset + scale * min(max(x[i], low), high)
                        value[i] *= blank if np.isnan(x[i]) else inside


@kernel
def add_terms(slopes: Floats, values: Singles, first: int, score: Floats) -> None:
    """score += slopes @ values[:, first:], in an order that no other row has a say in."""
    for t in range(len(slopes)):
        slope, value = slopes[t], values[t, first:]
        for i in range(len(score)):
            score[i] += slope * value[i]
