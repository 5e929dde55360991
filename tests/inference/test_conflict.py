import numpy as np
import pytest
from reference import analyze, bound, table
from scipy import optimize, stats

from benchmarks import coverage, rollup_coverage
from benchmarks.safeguards import excessive
from poc_core.counts.layout import Layout
from poc_core.counts.tables import Tables
from poc_core.inference.repair import repaired
from poc_core.simulate.world import random_world

PNS = ["PNS(x1, x2, y1)"]


def tables_of(trial, registry):
    rows = np.concatenate([trial, registry], axis=1).transpose(1, 2, 0) * 1.0
    return Tables(Layout(*trial.shape[1:]), np.pad(rows, ((0, 1), (0, 1), (0, 0))))


def test_the_p_value_is_fishers():
    result = analyze(PNS, table("20,80 / 50,50"), table("33,17 / 25,25"), 2, 2)
    expected = 4 * stats.fisher_exact([[33, 67], [20, 80]], alternative="greater").pvalue
    assert result.strata["p_conflict"][0] == pytest.approx(expected)
    assert result.strata["status"][0] == "repaired"
    assert "P(X = x1, Y = y1)" in result.strata["detail"][0]


def test_a_real_excess_is_caught_in_large_strata():
    assert (
        bound(PNS, *excessive(1000, 500, 2000), confidence=0.95).status == "conflict"
    ).mean() >= 0.95


def test_the_pooled_test_catches_it_in_small_strata():
    result = analyze(PNS, *excessive(200, 5, 20), 2, 2)
    assert "conflict" not in result.strata["status"]
    assert result.manifest["status"] == "conflict"
    assert result.manifest["quality"]["p_pooled_conflict"] < 1e-6


def test_a_trial_with_another_mix_is_no_conflict():
    trial = np.array([[[9, 1], [9, 1]], [[100, 900], [100, 900]]])
    registry = np.array([[[450, 50], [450, 50]], [[1, 9], [1, 9]]])
    assert analyze(PNS, trial, registry, 2, 2).manifest["status"] == "ok"


def test_a_conflict_must_hold_however_blanks_are_filled():
    registry = table("500,100 / 200,200")
    statuses = [
        analyze(PNS, table(f"100,400,{blank} / 500,500,0"), registry, 2, 2).strata["status"][0]
        for blank in (0, 290, 400)
    ]
    assert statuses == ["conflict", "repaired", "ok"]


@pytest.mark.parametrize(("m", "n"), [(2, 2), (3, 3)])
def test_repair_is_the_constrained_maximum_likelihood(m, n):
    random = np.random.default_rng(m)
    trial, registry = random.integers(1, 9, (2, 6, m, n)) ** 2
    registry[:, 0, 0] *= 9
    shares = repaired(tables_of(trial, registry))
    for s in range(6):
        counts = np.append(trial[s], registry[s])
        sums = np.eye(m + 1)[np.minimum(np.arange(2 * m), m)].repeat(n, axis=0).T
        best = optimize.minimize(
            lambda p, counts=counts: -counts @ np.log(p) / counts.sum(),
            np.append(np.full(m * n, 1 / n), np.full(m * n, 1 / m / n)),
            bounds=[(1e-9, 1)] * len(counts),
            constraints=[
                optimize.LinearConstraint(sums, 1, 1),
                optimize.LinearConstraint(np.hstack([np.eye(m * n), -np.eye(m * n)]), 0),
            ],
            tol=1e-14,
        )
        np.testing.assert_allclose(shares[:-1, :-1, s].ravel(), best.x, atol=1e-5)


def test_repaired_tables_are_consistent_whatever_the_counts():
    random = np.random.default_rng(1)
    scales = 10 ** random.integers(0, 5, (2, 5000, 3, 1))
    trial, registry = random.integers(0, 3, (2, 5000, 3, 2)) * scales
    registry[:, 0, 0] += 1
    tables = tables_of(trial, registry)
    shares = repaired(tables)
    np.testing.assert_allclose(tables.layout.per_sample(shares.sum(axis=1)), 1, atol=1e-12)
    assert shares.min() >= 0
    assert (shares[3:-1, :-1] <= shares[:3, :-1] + shares[:3, -1:]).all()


def test_chance_is_rarely_called_conflict():
    random = np.random.default_rng(2)
    world = coverage.population("edge of consistency", 2, 2, random)
    status = bound(
        PNS, *coverage.samples(world, 2000, 2000, 20_000, random), confidence=0.95
    ).status
    assert (status == "repaired").mean() > 0.4
    assert (status == "conflict").mean() <= 0.002


def test_consistent_small_strata_pass_the_pooled_test():
    random = np.random.default_rng(3)
    world = random_world(2000, 2, 2, random, concentration=0.1)
    drawn = (rollup_coverage.draw(world, role, 10, 1, random) for role in ("trial", "registry"))
    assert rollup_coverage.analyze(*drawn).manifest["status"] == "ok"
