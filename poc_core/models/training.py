"""The rows that one model learns from, and their likelihood."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from poc_core.jit import kernel
from poc_core.lazy import lazy
from poc_core.model import Floats, Ints
from poc_core.models.task import Kind, Task

FEW_RECORDS = 30
"""Fewer say nothing about a covariate."""

BLOCK = 4096

_FURTHEST = 30.0
"""Of log odds: a chance is never quite 0 or 1, so that callers may divide by it."""

_SERIES = 1 / np.cumprod([1.0, *range(1, 12)])


def predicted(kind: Kind, score: Floats) -> Floats:
    """The inverse of the link, which is the logit, the identity or the log."""
    if kind == "mean":
        return score
    return _odds(score.ravel(), kind == "chance").reshape(score.shape)


@kernel
def _odds(score: Floats, as_chance: bool) -> Floats:
    """exp(x) as exp(x / 128) ** 128, by Taylor's series, to 1e-13 of itself. Unlike the C
    library's, it takes several rows at a time, and every processor rounds it alike."""
    found = np.empty(len(score))
    for i in range(len(score)):
        x, odds = min(max(score[i], -_FURTHEST), _FURTHEST) / 128, 0.0
        for power in range(len(_SERIES) - 1, -1, -1):
            odds = odds * x + _SERIES[power]
        for _ in range(7):
            odds *= odds
        found[i] = odds / (1 + odds * as_chance)
    return found


@dataclass(frozen=True)
class Training:
    """Rows in order of arm, in units that leave no scale: prediction = origin + unit * fit."""

    kind: Kind
    rows: Ints
    """Their places in the task."""
    arm: Ints
    arms: int
    target: Floats
    weights: Floats
    exposure: Floats
    origin: float = 0.0
    unit: float = 1.0

    @classmethod
    def without(cls, task: Task, fold: int) -> "Training":
        arm = np.zeros_like(task.fold) if task.arm is None else task.arm
        rows = np.flatnonzero((task.fold != fold) & (task.weights > 0))
        rows = rows[np.argsort(arm[rows].astype(np.min_scalar_type(task.arms)), kind="stable")]
        exposure = np.ones(len(rows)) if task.exposure is None else task.exposure[rows]
        target, weights = task.target[rows].astype(float), task.weights[rows].astype(float)
        return cls(task.kind, rows, arm[rows], task.arms, target, weights, exposure)

    def standardized(self) -> Self:
        if self.kind == "rate" and (time := float(self.weights @ self.exposure)) > 0:
            rate = max(float(self.weights @ self.target), 0.5) / time
            return replace(self, exposure=self.exposure * rate, unit=rate)
        if self.kind != "mean" or not len(self.rows):
            return self
        if not self.varies:
            return replace(self, origin=self.target[0], target=np.zeros_like(self.target))
        target = _fenced(self.target)
        origin = np.average(target, weights=self.weights)
        reach = np.abs(target - origin).max()  # or the squares could overflow
        unit = reach * np.sqrt(np.average(((target - origin) / reach) ** 2, weights=self.weights))
        return replace(self, target=(target - origin) / unit, origin=origin, unit=unit)

    @lazy
    def records(self) -> float:
        return float(self.weights.sum())

    @lazy
    def blocks(self) -> list[tuple[int, slice]]:
        """Runs of rows of one arm, short enough to stay in the processor's cache."""
        ends = np.searchsorted(self.arm, np.arange(self.arms + 1)).tolist()
        return [
            (arm, slice(start, min(start + BLOCK, end)))
            for arm, (first, end) in enumerate(pairwise(ends))
            for start in range(first, end, BLOCK)
        ]

    @property
    def varies(self) -> bool:
        if self.kind == "rate":
            return bool(self.target.any() and self.exposure.any())
        return bool((self.target != self.target[:1]).any())

    @property
    def start(self) -> float:
        """The constant score. A chance has half a record of each class added."""
        if self.kind != "chance":
            return 0.0
        ones, zeros = self.weights @ self.target, self.weights @ (1 - self.target)
        return float(np.log((ones + 0.5) / (zeros + 0.5)))

    def at(self, score: Floats) -> "Residuals":
        mean = predicted(self.kind, score)
        if self.kind == "mean":
            residual = self.target - mean
            return Residuals(residual, self.weights, float(self.weights @ residual**2) / 2)
        if self.kind == "rate":
            mean *= self.exposure
            loss = float(self.weights @ (mean - self.target * score))
            return Residuals(self.target - mean, self.weights * mean, loss)
        residual = self.target - mean
        loss = -float(self.weights @ np.log1p(-np.abs(residual)))
        return Residuals(residual, self.weights * mean * (1 - mean), loss)


@dataclass(frozen=True)
class Residuals:
    values: Floats
    curvature: Floats
    """Each row's second derivative of the loss in its score. The first is -weights * values."""
    loss: float
    """Minus the log likelihood, at a dispersion of 1."""


def _fenced(target: Floats) -> Floats:
    """Wild values are pulled in to twice the distance of the last few that are not.

    Rows at the median do not count, since most amounts may be 0.
    """
    middle = np.median(target)
    distances = np.abs(target[target != middle] - middle)
    wild = 2 + len(distances) // 200
    if len(distances) <= 2 * wild:
        return target
    reach = 2 * np.partition(distances, -wild - 1)[-wild - 1]
    fenced: Floats = target.clip(middle - reach, middle + reach)
    return fenced
