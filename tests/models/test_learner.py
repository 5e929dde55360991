"""The learners, against the truths of simulated worlds."""

import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import lightgbm
import numpy as np
import pytest
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_info, threadpool_limits

from poc_core.counts.folds import FOLDS
from poc_core.errors import InputError
from poc_core.models.features import Features
from poc_core.models.forest import LEAVES, Forest
from poc_core.models.learner import Default, Scikit, Task, restored
from poc_core.models.shrinkage import Prior
from poc_core.models.training import predicted

KINDS = ("chance", "mean", "rate")


@pytest.fixture
def rng():
    return np.random.default_rng(16)


def simulated(rng, truth, numbers, labels=None, kind="chance"):
    """A task whose targets are drawn from `truth` (arms, rows), with arms dealt at random."""
    truth = np.atleast_2d(truth)
    arms, n = truth.shape
    labels = np.zeros((n, 0), int) if labels is None else labels.reshape(n, -1)
    levels = tuple(int(codes.max()) + 2 for codes in labels.T)
    features = Features(numbers.astype(np.float32), labels.astype(np.int32), levels, ())
    arm, exposure = rng.integers(arms, size=n), None
    mean = truth[arm, np.arange(n)]
    if kind == "rate":
        time, end = rng.exponential(1 / mean), rng.exponential(1 / np.median(mean), n)
        target, exposure = time < end, np.minimum(time, end)
    else:
        target = rng.random(n) < mean if kind == "chance" else rng.normal(mean)
    fold = rng.integers(FOLDS, size=n)
    return Task(features, target.astype(float), np.ones(n), fold, kind, arm, arms, exposure)


def out_of_fold(task, learner=None):
    return (learner or Default()).fit(task).predict(task.features, task.fold)


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


def tangled(rng, kind, n=3000):
    """A world that needs every part of the learner, its trees included."""
    x, labels = rng.normal(size=(n, 4)), rng.integers([3, 40], size=(n, 2))
    score = 4 * (x[:, :4] > -0.7).all(1) + np.sin(2 * x[:, 3]) + rng.normal(size=40)[labels[:, 1]]
    score = np.stack([score - 1, score - labels[:, 0]])
    x[rng.random(n) < 0.05, 3] = np.nan
    truth = {"chance": expit(score), "mean": score, "rate": np.exp(score)}[kind]
    return simulated(rng, truth, x, labels, kind)


WORLDS = {
    "linear": lambda x: (x[0] + x[1] / 2 - x[2] / 2, x[0] + x[1] + x[3] / 2 + 0.5),
    "steps": lambda x: (2.0 * (x[0] > 0.3) - 1, 2.5 * (x[1] > -0.5) * (x[2] > 0) - (x[0] > 0.3)),
    "curves": lambda x: (1.5 * np.sin(2 * x[0]) + x[1] * x[2], x[3] ** 2 - 1 + x[1] * x[2]),
    "crossed": lambda x: (1.5 * np.sign(x[0] * x[1]), 2 * np.sin(x[2] + x[3])),
}


@pytest.mark.parametrize("world", WORLDS)
def test_the_chosen_forms_narrow_pns_nearly_as_far_as_the_truth_does(rng, world):
    x = rng.normal(size=(5000, 10))
    truth = p0, p1 = expit(np.array(WORLDS[world](x.T)))

    def width(q0, q1):
        return np.mean(np.where(q1 + q0 < 1, p1, 1 - p0) - np.where(q1 > q0, p1 - p0, 0))

    plain, learned = width(p0.mean(), p1.mean()), width(*out_of_fold(simulated(rng, truth, x)))
    assert plain - learned > 0.9 * (plain - width(p0, p1))


def test_noise_is_next_to_a_constant(rng):
    x, labels = rng.normal(size=(500, 40)), rng.integers(3, size=(500, 10))
    predictions = out_of_fold(simulated(rng, np.full((2, 500), [[0.3], [0.6]]), x, labels))
    assert predictions.std(1).max() < 0.06  # without a penalty it is above 0.25
    assert predictions.mean(1) == pytest.approx([0.3, 0.6], abs=0.07)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("learner", [Default(), Scikit(LinearRegression())], ids=["ours", "scikit"])
def test_a_folds_own_outcomes_have_no_say(rng, kind, learner):
    task = tangled(rng, kind)
    own = task.fold == 4
    changed = replace(
        task,
        target=np.where(own, 1e6 if kind == "mean" else 1 - task.target, task.target),
        weights=np.where(own, 3.0, 1.0),
        exposure=None if task.exposure is None else np.where(own, 9, task.exposure),
    )
    before, after = out_of_fold(task, learner), out_of_fold(changed, learner)
    assert np.array_equal(before[:, own], after[:, own])
    assert (before[:, ~own] != after[:, ~own]).any()


@pytest.mark.parametrize("kind", KINDS)
def test_storing_pickling_and_batches_change_no_bit(rng, kind):
    task = tangled(rng, kind)
    fitted = Default().fit(task)
    assert any(len(model.forest.leaves) and model.effects for model in fitted.models)
    expected = fitted.predict(task.features, task.fold)
    text = json.dumps(fitted.stored(), allow_nan=False)
    for copy in (restored(json.loads(text)), pickle.loads(pickle.dumps(fitted))):
        assert np.array_equal(copy.predict(task.features, task.fold), expected)
    for rows in (rng.permutation(3000)[:37], np.arange(0)):
        batch = fitted.predict(task.features.take(rows), task.fold[rows])
        assert np.array_equal(batch, expected[:, rows])


def test_threads_change_no_bit_and_keep_their_limits(rng):
    task = tangled(rng, "chance")
    with threadpool_limits(1):
        expected = out_of_fold(task)
    with threadpool_limits(3):
        with ThreadPoolExecutor(3) as pool:
            assert all(np.array_equal(each, expected) for each in pool.map(out_of_fold, [task] * 3))
        assert {library["num_threads"] for library in threadpool_info()} == {3}


def test_a_row_counts_as_its_weight_in_records(rng):
    level = rng.integers(6, size=4000)
    task = simulated(rng, expit([level / 3 - 1, level % 2]), level[:, None] % 3, level)
    cells = np.column_stack([level, task.arm, task.fold, task.target])
    _, rows, counts = np.unique(cells, axis=0, return_index=True, return_counts=True)
    counted = Task(
        task.features.take(rows), task.target[rows], counts, task.fold[rows], "chance",
        task.arm[rows], 2,
    )  # fmt: skip
    # Not equal, since the covariates are scaled by rows. Without the weights, all would be 0.5.
    assert out_of_fold(counted) == pytest.approx(out_of_fold(task)[:, rows], abs=0.02)


@pytest.mark.parametrize("others", [500, 5000])
@pytest.mark.parametrize("column", ["number", "few levels", "many levels"])
def test_a_class_that_is_absent_gets_next_to_no_chance(rng, others, column):
    n = 500 + others
    in_sample, x = np.arange(n) < 500, rng.normal(size=(n, 5))
    age = np.where(in_sample, rng.uniform(20, 60, n), rng.uniform(20, 80, n))
    if column == "number":
        task = simulated(rng, np.zeros(n), np.column_stack([x, age]))
    else:
        levels = 4 if column == "few levels" else 30
        task = simulated(rng, np.zeros(n), x, np.where(age > 60, levels, np.arange(n) % levels))
    (chance,) = out_of_fold(replace(task, target=in_sample.astype(float)))
    assert np.quantile(chance[age > 61], 0.99) < 0.004
    assert np.quantile(chance[age < 59], 0.01) > 250 / n


def test_arms_share_strength_and_one_without_rows_gets_the_common_model(rng):
    x = rng.normal(size=(4000, 5))
    truth = expit(x[:, 0] - x[:, 1] + np.linspace(-0.5, 0.5, 80)[:, None])
    predictions = out_of_fold(replace(simulated(rng, truth, x), arms=82))
    assert rms(predictions[:80] - truth) < 0.06  # an arm's 40 records alone give about 0.16
    assert rms(predictions[81] - truth.mean(0)) < 0.03


def test_thousands_of_levels_are_shrunk_as_their_true_variance_would(rng):
    level, effects = rng.integers(2000, size=10_000), rng.normal(size=2000)
    labels = np.column_stack([level, np.arange(10_000)])
    task = simulated(rng, effects[level], np.zeros((10_000, 0)), labels, "mean")
    best = np.sqrt(np.mean(1 / (1 + rng.poisson(4, 100_000))))  # the posterior's deviation
    assert rms(out_of_fold(task) - effects[level]) < 1.05 * best


def test_rates_follow_the_hazard(rng):
    x = rng.normal(size=(4000, 3))
    truth = 1e-4 * np.exp([x[:, 0] / 2, x[:, 0] / 2 + np.abs(x[:, 1]) - 1])
    assert rms(np.log(out_of_fold(simulated(rng, truth, x, kind="rate")) / truth)) < 0.15


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_outliers_blanks_dates_and_constants_are_taken_as_they_come(rng, scale):
    x = rng.normal(size=(3000, 4))
    is_blank = rng.random(3000) < 0.2
    truth = x[:, 0] + x[:, 1] + x[:, 2] + np.where(is_blank, 2, x[:, 3])
    spoiled = np.where(np.arange(3000) < 5, [[3e38], [-np.inf]], x[:, [0, 0]].T)
    odd = [
        np.exp(2 * x[:, 1]),
        20_000 + np.round(99 * x[:, 2]),
        np.where(is_blank, np.nan, x[:, 3]),
    ]
    numbers = np.column_stack([*spoiled, *odd, np.ones(3000), np.full(3000, np.nan)])
    task = simulated(rng, truth, numbers, np.zeros(3000, int), "mean")
    target = np.where(np.arange(3000) == 9, 1e9, task.target)
    predictions = out_of_fold(replace(task, target=scale * (target + 1000))) / scale - 1000
    assert rms((predictions - truth)[:, 5:]) < 0.25  # a constant gives 2


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n", [0, 1, 2, 20, 45, 400])
@pytest.mark.parametrize("learner", [Default(), Scikit(LinearRegression())], ids=["ours", "scikit"])
def test_scant_records_give_finite_predictions(rng, kind, n, learner):
    whole = tangled(rng, kind, 400)
    for target, fold in [(whole.target, whole.fold), (0 * whole.target, whole.fold % 2)]:
        exposure = None if whole.exposure is None else whole.exposure[:n]
        first = whole.features.take(slice(n)), target[:n], whole.weights[:n], fold[:n]
        fitted = learner.fit(Task(*first, kind, whole.arm[:n], 3, exposure))
        predictions = fitted.predict(whole.features, whole.fold)
        assert np.isfinite(predictions).all()
        if n < 30 or not target.any():
            assert not np.ptp(predictions[:, whole.fold == 0], axis=1).any()


def test_one_class_gets_half_a_record_of_the_other(rng):
    task = simulated(rng, np.zeros(200), rng.normal(size=(200, 2)))
    others = 200 - np.bincount(task.fold)[task.fold]
    assert out_of_fold(task)[0] == pytest.approx(0.5 / (others + 1))


def test_eliminating_the_arms_equals_solving_for_everything_at_once(rng):
    arms, terms = 3, 4
    x, pull = rng.normal(size=(arms, 9, terms)), rng.normal(size=(arms, terms))
    hessian, variance = x.mT @ x, rng.uniform(0.1, 2, (2, terms))
    posterior = Prior(np.ones((2, terms), int), variance).posterior(hessian, pull)
    spread = [np.kron(np.append(1, own), np.eye(terms)) for own in np.eye(arms)]
    whole = sum(s.T @ h @ s for s, h in zip(spread, hessian, strict=True))
    covariance = np.linalg.inv(whole + np.diag(1 / variance[[0, 1, 1, 1]].ravel()))
    slopes = covariance @ np.append(pull.sum(0), pull)
    assert np.append(posterior.common, posterior.own) == pytest.approx(slopes)
    freedom = np.diag(covariance @ whole).reshape(-1, terms)
    assert posterior.freedom == pytest.approx(np.stack([freedom[0], freedom[1:].sum(0)]))


def test_the_forest_predicts_as_lightgbm_does(rng):
    x = rng.normal(size=(2000, 4)).astype(np.float32)
    x[:, 0] = rng.integers(6, size=2000)
    target = x[:, 1] * (x[:, 0] % 3) + np.abs(x[:, 2])
    settings = {"num_leaves": LEAVES, "verbosity": -1, "num_threads": 1}
    booster = lightgbm.train(settings, lightgbm.Dataset(x, target, categorical_feature=[0]), 20)
    trees = [tree["tree_structure"] for tree in booster.dump_model()["tree_info"]]
    score = np.zeros((7, 2000))
    Forest.of(trees, 7).add(x.T.copy(), score)
    for arm in range(7):
        x[:, 0] = arm
        assert score[arm] == pytest.approx(booster.predict(x, num_threads=1))


def test_neither_library_is_imported_before_it_is_needed():
    code = "import sys, poc_core.models.learner; print({'lightgbm', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("kind", ["chance", "mean"])
def test_a_pair_of_estimators_is_fitted_by_fold_and_arm(rng, kind):
    x = rng.normal(size=(600, 2))
    task = simulated(rng, expit(x.T), x, kind=kind)
    pair = LogisticRegression(C=1e9, tol=1e-9), LinearRegression()
    predictions = out_of_fold(task, Scikit(pair))[1, task.fold == 2]
    rows = (task.fold != 2) & (task.arm == 1)
    model, own = pair[kind == "mean"].fit(x[rows], task.target[rows]), x[task.fold == 2]
    expected = model.predict(own) if kind == "mean" else model.predict_proba(own)[:, 1]
    assert predictions == pytest.approx(expected, abs=1e-5)


def test_an_estimator_without_weights_still_feels_them(rng):
    task = simulated(rng, np.full(500, 0.5), rng.normal(size=(500, 1)))
    task = replace(task, weights=1 + 3 * task.target)
    assert out_of_fold(task, Scikit(KNeighborsRegressor(200))).mean() == pytest.approx(
        0.8, abs=0.04
    )


def test_a_random_estimator_is_seeded(rng):
    task, learner = tangled(rng, "chance", 300), Scikit(RandomForestClassifier(3))
    assert np.array_equal(out_of_fold(task, learner), out_of_fold(task, learner))


@pytest.mark.parametrize(
    "given",
    ["forest", None, (), LinearRegression, StandardScaler(), LinearSVC(),
     (LinearRegression(), RandomForestRegressor())],
)  # fmt: skip
def test_what_is_no_estimator_is_refused(given):
    with pytest.raises(InputError, match="regressor"):
        Scikit(given)


def test_a_classifier_alone_cannot_predict_a_mean(rng):
    with pytest.raises(InputError, match="Pass a pair"):
        Scikit(LogisticRegression()).fit(tangled(rng, "mean", 100))


def test_the_inverse_links_match_the_library_functions():
    score = np.linspace(-30, 30, 10_001)
    np.testing.assert_allclose(predicted("rate", score), np.exp(score), rtol=1e-13)
    np.testing.assert_allclose(predicted("chance", score), expit(score), rtol=1e-13)
    low, high = predicted("chance", np.array([-np.inf, np.inf]))
    assert 0 < low < high < 1
