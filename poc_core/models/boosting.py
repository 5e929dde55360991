"""LightGBM, boosted from the linear model for as long as held-out rows gain by it."""

from importlib import import_module
from threading import Lock
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from poc_core.errors import PocError
from poc_core.lazy import lazy
from poc_core.model import Flags, Floats
from poc_core.models.basis import Basis
from poc_core.models.forest import LEAVES, Forest
from poc_core.models.task import Task
from poc_core.models.terms import evaluated, table
from poc_core.models.training import Training

if TYPE_CHECKING:
    from lightgbm import Booster, Dataset

_FEWEST_RECORDS = 300
"""With fewer, the rows that are held out cannot tell a tree from luck."""

_MOST_TREES = 200
_PATIENCE = 6
"""Trees in a row that gain nothing, after which boosting stops."""

_CLEAR_GAIN = 2.0
"""In held-out log likelihood, for the trees to be kept. Less is often luck."""

_SETTINGS = {
    "num_leaves": LEAVES,
    "learning_rate": 0.3,  # high, since the linear model leaves only what is sharp and local
    "lambda_l2": 10.0,
    "min_sum_hessian_in_leaf": 5.0,
    "min_data_in_leaf": 1,  # rows have weights, and the two limits above count them
    "min_data_in_bin": 1,
    "max_bin": 63,
    "bin_construct_sample_cnt": 20_000,
    "feature_pre_filter": False,
    "use_missing": False,
    "num_threads": 1,
    "deterministic": True,
    "force_row_wise": True,
    "verbosity": -1,
}

_OBJECTIVES = {"chance": "binary", "mean": "regression", "rate": "poisson"}


class Boosting:
    """The trees of one task. They read the basis's factors and the arm, binned once."""

    def __init__(self, task: Task, basis: Basis) -> None:
        self.task, self.basis, self._lock = task, basis, Lock()

    def forest(self, training: Training, score: Floats, dispersion: float) -> Forest:
        """One of the training folds says how many trees help. All of them then grow that many."""
        fold = self.task.fold[training.rows]
        enough = training.records >= _FEWEST_RECORDS and len(self.basis.factors) > 1
        if not (enough and training.varies and fold.min() < fold.max()):
            return Forest.of([], training.arms)
        if training.kind == "rate":
            score = score + np.log(np.maximum(training.exposure, 1e-12))
        is_held = fold == fold.max()
        booster = self._booster(training, score, ~is_held)
        booster.add_valid(self._subset(training, score, is_held), "held")
        scale = training.weights[is_held].sum() / (2 * dispersion if training.kind == "mean" else 1)
        if not (count := _helpful(booster, scale)):
            return Forest.of([], training.arms)
        booster = self._booster(training, score, np.ones_like(is_held))
        for _ in range(count):
            booster.update()
        trees = booster.dump_model()["tree_info"]
        return Forest.of([tree["tree_structure"] for tree in trees], training.arms)

    def _booster(self, training: Training, score: Floats, chosen: Flags) -> "Booster":
        settings = _SETTINGS | {"objective": _OBJECTIVES[training.kind]}
        booster: Booster = _lightgbm().Booster(settings, self._subset(training, score, chosen))
        return booster

    def _subset(self, training: Training, score: Floats, chosen: Flags) -> "Dataset":
        places = np.flatnonzero(chosen)
        places = places[np.argsort(training.rows[places], kind="stable")]
        with self._lock:  # the folds share the bins
            subset = self._binned.subset(training.rows[places].tolist()).construct()
        subset.set_label(training.target[places])
        subset.set_weight(training.weights[places])
        return subset.set_init_score(score[places])

    @lazy
    def _binned(self) -> "Dataset":
        task, terms = self.task, table([(factor,) for factor in self.basis.factors])
        values = evaluated(terms, task.features, np.arange(len(task.features)))
        if task.arm is not None:
            values[0] = task.arm  # in the constant's place
        binned: Dataset = _lightgbm().Dataset(
            values.T, np.zeros(len(task.fold)), categorical_feature=[0], params=_SETTINGS
        )
        return binned.construct()


def _helpful(booster: "Booster", scale: float) -> int:
    """The number of trees that is best for the held-out rows. `scale` makes their loss a sum."""
    losses = [booster.eval_valid()[0][2]]
    best = 0
    while len(losses) <= min(best + _PATIENCE, _MOST_TREES) and not booster.update():
        losses.append(booster.eval_valid()[0][2])
        best = int(np.argmin(losses))
    return best if scale * (losses[0] - losses[best]) > _CLEAR_GAIN else 0


def _lightgbm() -> ModuleType:
    """Imported when first needed, since that can take a second."""
    try:
        return import_module("lightgbm")
    except OSError as error:
        raise PocError(
            f"LightGBM could not be loaded: {error}. It needs OpenMP. Install it with "
            "`apt-get install libgomp1`, or on macOS with `brew install libomp`."
        ) from None
