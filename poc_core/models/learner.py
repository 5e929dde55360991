"""The default learner."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from poc_core.counts.folds import FOLDS
from poc_core.model import Floats, Ints
from poc_core.models.features import Features
from poc_core.models.task import Fitted, Kind, Learner, Task

__all__ = ["Default", "Fitted", "Kind", "Learner", "Task", "restored"]


@dataclass(frozen=True)
class CrossFitted:
    kind: Kind
    scaling: Floats
    slopes: Floats

    def predict(self, features: Features, fold: Ints) -> Floats:
        scores = np.einsum("nap,np->an", self.slopes[fold], _design(features, self.scaling))
        return _mean(self.kind, scores)

    def stored(self) -> dict[str, Any]:
        return {"kind": self.kind, "scaling": self.scaling.tolist(), "slopes": self.slopes.tolist()}


def restored(stored: dict[str, Any]) -> CrossFitted:
    return CrossFitted(stored["kind"], np.array(stored["scaling"]), np.array(stored["slopes"]))


class Default:
    def fit(self, task: Task) -> CrossFitted:
        numbers = np.nan_to_num(task.features.numbers.astype(float))
        scaling = np.stack([numbers.mean(0), numbers.std(0) + 1e-9])
        design = _design(task.features, scaling)
        arm = np.zeros_like(task.fold) if task.arm is None else task.arm
        slopes = [
            [_ridge(task, design, (task.fold != k) & (arm == a)) for a in range(task.arms)]
            for k in range(FOLDS)
        ]
        return CrossFitted(task.kind, scaling, np.array(slopes))


def _design(features: Features, scaling: Floats) -> Floats:
    numbers = np.nan_to_num((features.numbers - scaling[0]) / scaling[1]).clip(-4, 4)
    labels = zip(features.labels.T, features.levels, strict=True)
    marks = [codes[:, None] == np.arange(min(levels, 50)) for codes, levels in labels]
    return np.column_stack([np.full(len(features), 10.0), numbers, *marks])


def _mean(kind: Kind, score: Floats) -> Floats:
    mean: Floats = expit(score) if kind == "chance" else np.exp(score) if kind == "rate" else score
    return mean


def _ridge(task: Task, design: Floats, rows: Any) -> Floats:
    x, y, w = design[rows], task.target[rows], task.weights[rows]
    slopes = np.zeros(x.shape[1])
    for _ in range(1 if task.kind == "mean" else 12):
        mean = _mean(task.kind, x @ slopes) * (1 if task.exposure is None else task.exposure[rows])
        curve = w * {"chance": mean * (1 - mean), "rate": mean, "mean": 1}[task.kind]
        hessian = (x.T * curve) @ x + 5 * np.eye(len(slopes))
        slopes += np.linalg.solve(hessian, x.T @ (w * (y - mean)) - 5 * slopes)
    return slopes
