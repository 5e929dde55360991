"""A small version of `benchmarks/precision.py`."""

import pytest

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
