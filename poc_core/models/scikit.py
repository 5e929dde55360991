"""A user's scikit-learn estimator as the learner."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from poc_core.counts.folds import FOLDS
from poc_core.errors import InputError
from poc_core.model import Floats, Ints, quotient, sums
from poc_core.models.features import Features
from poc_core.models.task import Kind, Task
from poc_core.models.threads import one_thread
from poc_core.models.training import FEW_RECORDS, Training

_MOST_LEVELS = 50
"""Of a label, that get a column each. They are its commonest."""

_MOST_REPEATS = 1_000_000
"""Rows that are written out for an estimator that takes no weights."""

_EXAMPLE = "(HistGradientBoostingClassifier(), HistGradientBoostingRegressor())"


class Scikit:
    """A classifier, a regressor or one of each, cloned for each fold and arm.

    Chances go to the classifier if there is one. Means and rates need the regressor.
    """

    def __init__(self, estimator: Any) -> None:
        given = list(estimator) if isinstance(estimator, tuple | list) else [estimator]
        self.estimators = {_role(each): each for each in given}
        if not given or len(self.estimators) < len(given):
            raise InputError(f"A pair of learners is a classifier and a regressor: {_EXAMPLE}.")

    def fit(self, task: Task) -> "ScikitFitted":
        classifies = task.kind == "chance" and "classifier" in self.estimators
        estimator = self.estimators.get("classifier" if classifies else "regressor")
        if estimator is None:
            raise InputError(
                f"The learner is a classifier, but a {task.kind} must be predicted too. "
                f"Pass a pair, such as {_EXAMPLE}."
            )
        encoding = _Encoding.of(task.features)
        inputs = encoding(task.features)
        with one_thread():
            models = [_by_arm(estimator, inputs, Training.without(task, k)) for k in range(FOLDS)]
        return ScikitFitted(task.kind, encoding, models)


@dataclass(frozen=True)
class _Encoding:
    """Standardized numbers with the median for a blank, then marks for blanks and for levels."""

    middle: Floats
    unit: Floats
    has_blanks: Ints
    levels: list[Ints]

    @classmethod
    def of(cls, features: Features) -> "_Encoding":
        is_known = np.isfinite(features.numbers)
        known = [
            x[rows].astype(float) for x, rows in zip(features.numbers.T, is_known.T, strict=True)
        ]
        counts = [np.bincount(codes) for codes in features.labels.T]
        return cls(
            np.array([np.median(x) if len(x) else 0 for x in known]),
            np.array([(x.std() if len(x) else 0) or 1 for x in known]),
            np.flatnonzero(~is_known.all(0)),
            [
                np.argsort(-n, kind="stable")[: min(np.count_nonzero(n), _MOST_LEVELS)]
                for n in counts
            ],
        )

    def __call__(self, features: Features) -> Floats:
        is_blank = ~np.isfinite(features.numbers)
        numbers = np.where(is_blank, 0, (features.numbers - self.middle) / self.unit)
        labels = zip(features.labels.T, self.levels, strict=True)
        marks = [codes[:, None] == levels for codes, levels in labels]
        return np.hstack([numbers, is_blank[:, self.has_blanks], *marks])


@dataclass(frozen=True)
class ScikitFitted:
    kind: Kind
    encoding: _Encoding
    models: list[list[Any]]
    """By fold and arm: a fitted estimator, or a constant."""

    def predict(self, features: Features, fold: Ints) -> Floats:
        predictions = np.empty((len(self.models[0]), len(features)))
        with one_thread():
            for k in np.unique(fold):
                inputs = self.encoding(features.take(rows := np.flatnonzero(fold == k)))
                for arm, model in enumerate(self.models[k]):
                    predictions[arm, rows] = _predicted(model, inputs)
        if not np.isfinite(predictions).all():
            raise InputError("The learner predicted a blank or an infinite value. Try another.")
        if self.kind == "mean":
            return predictions
        return predictions.clip(0, 1 if self.kind == "chance" else None)


def _role(estimator: Any) -> str:
    try:
        from sklearn.base import clone, is_classifier, is_regressor

        estimator = clone(estimator)
        if is_regressor(estimator):
            return "regressor"
        if is_classifier(estimator) and hasattr(estimator, "predict_proba"):
            return "classifier"
    except (ImportError, TypeError, AttributeError):
        pass
    raise InputError(
        f"The learner {estimator!r} is not a scikit-learn regressor, or a classifier with "
        f"predict_proba. Pass one, or a pair such as {_EXAMPLE}."
    )


def _by_arm(estimator: Any, inputs: Floats, training: Training) -> list[Any]:
    """A rate is the mean of events / exposure, weighted by exposure."""
    target, weights = quotient(training.target, training.exposure), training.weights
    mass = weights * training.exposure
    totals, masses = (sums(training.arm, each, training.arms) for each in (mass * target, mass))
    prior = 0.5 if training.kind == "chance" else 0.0
    pooled = (totals.sum() + prior) / ((masses.sum() + 2 * prior) or 1)
    one_record = masses.sum() / training.records if masses.any() else 1.0
    models: list[Any] = ((totals + one_record * pooled) / (masses + one_record)).tolist()
    for arm in range(training.arms if inputs.shape[1] else 0):
        rows = np.flatnonzero((training.arm == arm) & (mass > 0))
        if weights[rows].sum() >= FEW_RECORDS and np.ptp(target[rows]) > 0:
            x = inputs[training.rows[rows]]
            models[arm] = _fitted(estimator, x, target[rows], mass[rows] / one_record)
    return models


def _fitted(estimator: Any, inputs: Floats, target: Floats, weights: Floats) -> Any:
    from sklearn.base import clone
    from sklearn.utils.validation import has_fit_parameter

    model = clone(estimator)
    unseeded = [name for name, value in model.get_params().items() if value is None]
    model.set_params(**{name: 0 for name in unseeded if name.endswith("random_state")})
    options = {}
    if has_fit_parameter(model, "sample_weight"):
        options["sample_weight"] = weights
    else:
        rows = _repeated(weights)
        inputs, target = inputs[rows], target[rows]
    try:
        return model.fit(inputs, target, **options)
    except (TypeError, ValueError) as error:
        raise InputError(f"The learner {estimator!r} could not be fitted: {error}") from error


def _repeated(weights: Floats) -> Ints:
    """Each row about as often as its weight says, by systematic sampling."""
    ends = weights.cumsum()
    size = int(np.clip(round(ends[-1]), len(weights), max(_MOST_REPEATS, len(weights))))
    rows: Ints = np.searchsorted(ends, (np.arange(size) + 0.5) * ends[-1] / size)
    return rows


def _predicted(model: Any, inputs: Floats) -> Any:
    if isinstance(model, float):
        return model
    if hasattr(model, "classes_"):
        return model.predict_proba(inputs) @ model.classes_
    return np.ravel(model.predict(inputs))
