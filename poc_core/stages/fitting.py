"""Fits models, and remembers them by their tasks, so that equal records are not fitted twice."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from poc_core import __version__
from poc_core.models.learner import Default, Fitted, Learner, Task, restored
from poc_core.models.nuisance import held_out_fit
from poc_core.runner import Runner


@dataclass(frozen=True)
class Model:
    fitted: Fitted
    kind: str
    records: float
    losses: tuple[float, float]
    """Held out, and of a constant."""


@dataclass
class Models:
    """Each is known by a digest of all that it was fitted on."""

    learner: Learner = field(default_factory=Default)
    known: dict[str, Model] = field(default_factory=dict)
    used: dict[str, Model] = field(default_factory=dict)

    @classmethod
    def of(cls, estimator: object) -> "Models":
        """With the default learner, or else a scikit-learn estimator."""
        if estimator is None:
            return cls()
        from poc_core.models.scikit import Scikit

        return cls(Scikit(estimator))

    def fit(self, runner: Runner, tasks: Mapping[str, Task]) -> dict[str, Model]:
        digests = {name: _digest(task) for name, task in tasks.items()}
        new = {
            digests[name]: task for name, task in tasks.items() if digests[name] not in self.known
        }
        if new:
            fitted = runner.map("fit", partial(_fit, self.learner), list(new.values()))
            self.known |= zip(new, fitted, strict=True)
        self.used |= {digest: self.known[digest] for digest in digests.values()}
        return {name: self.known[digest] for name, digest in digests.items()}

    @property
    def is_storable(self) -> bool:
        """A user's own estimator could only be pickled, so it is never stored."""
        return isinstance(self.learner, Default)

    def stored(self) -> dict[str, Any]:
        fitted: dict[str, Any] = {digest: model.fitted for digest, model in self.used.items()}
        return {
            digest: {**vars(model), "fitted": fitted[digest].stored()}
            for digest, model in self.used.items()
            if self.is_storable
        }

    def recall(self, stored: Mapping[str, Any]) -> None:
        for digest, model in stored.items() if self.is_storable else ():
            self.known[digest] = Model(**{**model, "fitted": restored(model["fitted"])})

    def recall_file(self, path: Path) -> None:
        """If the lake's copy is absent or damaged, the models are fitted again."""
        try:
            self.recall(json.loads(path.read_bytes())["models"])
        except (OSError, ValueError, LookupError, TypeError):
            self.known.clear()


def _fit(learner: Learner, task: Task) -> Model:
    fitted = learner.fit(task)
    return Model(fitted, task.kind, float(task.weights.sum()), held_out_fit(task, fitted))


def _digest(task: Task) -> str:
    features = task.features
    digest = hashlib.sha256(repr((__version__, task.kind, task.arms, features.levels)).encode())
    arrays = task.target, task.weights, task.fold, task.arm, task.exposure
    for array in (features.numbers, features.labels, *arrays):
        digest.update(np.ascontiguousarray(array if array is not None else 0).tobytes())
    return digest.hexdigest()
