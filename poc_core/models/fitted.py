"""The default learner's fitted models: only arrays, which predict without LightGBM."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from poc_core.model import Floats, Ints
from poc_core.models.features import Features
from poc_core.models.forest import Forest
from poc_core.models.task import Kind
from poc_core.models.terms import add_terms, contiguous, evaluated
from poc_core.models.training import BLOCK, predicted


@dataclass(frozen=True)
class Model:
    """prediction = origin + unit * link^-1(slopes @ terms + effects of levels + trees)"""

    kind: Kind
    origin: float
    unit: float
    terms: Floats
    """A `table` of them."""
    slopes: Floats
    """(arms, terms)"""
    effects: dict[int, Floats]
    """For each label with many levels, (arms, levels), or (1, levels) if the arms are alike."""
    forest: Forest

    def predict(self, features: Features, rows: Ints) -> Floats:
        values = evaluated(self.terms, features, rows)
        score = np.zeros((len(self.slopes), len(rows)))
        for slopes, total in zip(self.slopes, score, strict=True):
            add_terms(slopes, values, 0, total)
        for label, effects in self.effects.items():
            score += effects.take(features.labels[rows, label], axis=1)
        self.forest.add(values, score)
        return self.origin + self.unit * predicted(self.kind, score)

    def stored(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "origin": float(self.origin),
            "unit": float(self.unit),
            "terms": self.terms.tolist(),
            "slopes": self.slopes.tolist(),
            "effects": {str(label): each.tolist() for label, each in self.effects.items()},
            "forest": {f.name: getattr(self.forest, f.name).tolist() for f in fields(Forest)},
        }

    @classmethod
    def restored(cls, stored: dict[str, Any]) -> "Model":
        return cls(
            stored["kind"],
            stored["origin"],
            stored["unit"],
            np.array(stored["terms"]),
            np.array(stored["slopes"]),
            {int(label): np.array(each) for label, each in stored["effects"].items()},
            Forest(**{name: np.array(each) for name, each in stored["forest"].items()}),
        )


@dataclass(frozen=True)
class CrossFitted:
    models: tuple[Model, ...]
    """For each fold, the one fitted without it."""

    def predict(self, features: Features, fold: Ints) -> Floats:
        features = contiguous(features)
        predictions = np.empty((len(self.models[0].slopes), len(features)))
        for k, model in enumerate(self.models):
            in_fold = np.flatnonzero(fold == k)
            for start in range(0, len(in_fold), BLOCK):
                rows = in_fold[start : start + BLOCK]
                for whole, part in zip(predictions, model.predict(features, rows), strict=True):
                    whole[rows] = part
        return predictions

    def stored(self) -> dict[str, Any]:
        """Text, numbers and lists, which JSON keeps to the last bit."""
        return {"models": [model.stored() for model in self.models]}


def restored(stored: dict[str, Any]) -> CrossFitted:
    return CrossFitted(tuple(Model.restored(model) for model in stored["models"]))
