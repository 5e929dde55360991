"""What a learner is asked, and what it hands back."""

from dataclasses import dataclass
from typing import Literal, Protocol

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


class Fitted(Protocol):
    def predict(self, features: Features, fold: Ints) -> Floats:
        """(arms, rows) row `i` by the model that never saw the targets of `fold[i]`."""


class Learner(Protocol):
    def fit(self, task: Task) -> Fitted: ...
