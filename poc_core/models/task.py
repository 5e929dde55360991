"""What a learner is asked, and what it hands back."""

from dataclasses import dataclass, replace
from typing import Literal, Protocol

import numpy as np

from poc_core.counts.cells import Cells
from poc_core.model import Floats, Ints
from poc_core.models.features import Features

Kind = Literal["chance", "mean", "rate"]


@dataclass(frozen=True)
class Task:
    features: Features
    target: Floats
    """Of a chance, 0 or 1. Of a mean, any number. Of a rate, the events."""
    weights: Floats
    """A row counts as this many records."""
    fold: Ints
    """From 0 to below `FOLDS`. A fold may be empty, or lack an arm or a class."""
    kind: Kind
    arm: Ints | None = None
    arms: int = 1
    """A prediction is wanted under each of them, whether or not it has rows."""
    exposure: Floats | None = None
    """Events are Poisson, with mean `exposure * rate`."""

    def discounted(self, cells: Cells) -> "Task":
        """A learner takes records as independent, so alike ones in a cluster must count for less:
        by the median, over the numbers, of the design effect of the score for a slope."""
        if cells.cluster is None or not self.weights.any():
            return self
        residual = self.weights * (self.target - np.average(self.target, weights=self.weights))
        is_alone, effects = cells.cluster < 0, []
        for values in self.features.numbers.T.astype(np.float64):
            is_known = ~np.isnan(values)
            score = residual * np.nan_to_num(
                values - values[is_known].sum() / max(is_known.sum(), 1)
            )
            score -= self.weights * score.sum() / self.weights.sum()
            if (simple := score**2 / cells.n).any():
                together = np.bincount(cells.cluster + 1, score)[1:]
                effects.append((together @ together + simple[is_alone].sum()) / simple.sum())
        return replace(self, weights=self.weights / max(float(np.median(effects or [1])), 1.0))


class Fitted(Protocol):
    def predict(self, features: Features, fold: Ints) -> Floats:
        """(arms, rows) row `i` by the model that never saw the targets of `fold[i]`."""


class Learner(Protocol):
    def fit(self, task: Task) -> Fitted: ...
