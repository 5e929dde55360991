"""A small version of `benchmarks/precision.py`."""

import numpy as np
import polars as pl
import pytest

import poc_core as poc
from benchmarks import precision


@pytest.mark.parametrize("name", precision.BIASES)
def test_the_populations_lower_bound_is_unbiased(name):
    bias, error = precision.bias(name, replicates=12)
    assert abs(bias) <= 0.003 + 2 * error


@pytest.mark.parametrize("strata", [1, 200])
def test_an_effects_interval_is_about_the_textbooks(strata):
    assert 1 <= precision.effect_width(strata, replicates=4)[1] <= 1.1


def test_a_useless_column_costs_pns_little():
    plain, padded = (precision.pns_margin(levels, replicates=20)[1] for levels in (1, 100))
    assert padded <= min(1.5, 1.1 * plain + 0.15)  # the second allows for so few replicates


def test_a_numeric_interval_follows_the_values_whatever_the_range():
    tight, wide = (precision.spend(10_000, top, 1, replicates=5)[1] for top in (1e4, 1e9))
    assert wide == pytest.approx(tight, rel=1e-3)
    assert 1 <= wide <= 1.4


@pytest.mark.parametrize(("name", "share"), [*zip(precision.ALARMS, (1, 0, 1, 0), strict=True)])
def test_assumptions_are_tested_over_all_strata(name, share):
    assert precision.alarms(name, replicates=4) == share


def test_a_numeric_effect_on_the_treated_follows_the_values_and_not_the_range():
    random, groups, size = np.random.default_rng(0), 400, 300
    x = 1 * (random.random(groups * size) < 0.25)
    registry = pl.DataFrame(
        {"s": np.arange(len(x)) % groups, "x": x, "y": random.normal(2 * x, 8).round(2)}
    )
    study = precision.BINARY | {"strata": ["s"], "assume": ["unconfounded"]}
    study["queries"] = {"treated": "E(Y[1] | X = 1) - E(Y[0] | X = 1)"}
    near, far = (
        poc.analyze(study | {"outcome": {"column": "y", "range": [-top, top]}}, registry=registry)
        .bounds.select("ci_lower", "ci_upper")
        .to_numpy()
        for top in (100, 10_000)
    )
    np.testing.assert_allclose(near, far, atol=0.05)
    assert ((far[:, 0] < 2) & (far[:, 1] > 2)).mean() > 0.94
    welch = 2 * precision.Z * 8 * (1 / 75 + 1 / 225) ** 0.5
    assert np.diff(far).mean() < 4.5 * welch  # a row allows for every form that it could have
