"""The learners. The default one is a penalized linear model, with small trees boosted from it."""

from dataclasses import replace
from functools import partial

from poc_core.counts.folds import FOLDS
from poc_core.models.basis import Basis
from poc_core.models.boosting import Boosting
from poc_core.models.fitted import CrossFitted, Model, restored
from poc_core.models.linear import Linear
from poc_core.models.scikit import Scikit
from poc_core.models.task import Fitted, Kind, Learner, Task
from poc_core.models.terms import contiguous, table
from poc_core.models.threads import one_thread
from poc_core.models.training import Training
from poc_core.runner import Threads

__all__ = ["CrossFitted", "Default", "Fitted", "Kind", "Learner", "Scikit", "Task", "restored"]

_THREADED_ROWS = 5000
"""With fewer, a fold is mostly Python's own work, which threads cannot share."""


class Default:
    """Needs no tuning. Each fold's model makes every choice anew, from the other folds."""

    def fit(self, task: Task) -> CrossFitted:
        task = replace(task, features=contiguous(task.features))
        with one_thread():
            basis = Basis.of(task.features)
            work = partial(_model, task, basis, Boosting(task, basis))
            is_large = len(task.fold) >= _THREADED_ROWS
            folds = Threads().map("", work, range(FOLDS)) if is_large else map(work, range(FOLDS))
            return CrossFitted(tuple(folds))


def _model(task: Task, basis: Basis, boosting: Boosting, fold: int) -> Model:
    training = Training.without(task, fold).standardized()
    linear = Linear(task.features, basis, training)
    linear.learn()
    slopes = linear.fit.slopes
    slopes[:, 0] += training.start
    effects = {
        label: levels.effects if (levels.effects != levels.effects[0]).any() else levels.effects[:1]
        for label, levels in linear.levels.items()
        if levels.effects.any()
    }
    forest = boosting.forest(training, linear.score, linear.dispersion)
    unit, terms = training.unit, table(linear.terms)
    return Model(task.kind, training.origin, unit, terms, slopes, effects, forest)
