"""The test behind the checks of allocation keeps its level, and finds what it should."""

import numpy as np
import pytest

from benchmarks.allocation import TRIALS, p_values
from poc_core.inference.association import Draws, bands, p_unrelated
from poc_core.tuning import TEST_LEVEL


@pytest.mark.parametrize("name", TRIALS)
def test_false_alarms_and_power(name):
    trial = TRIALS[name]
    assert np.mean(p_values(trial, 0, 40) < 0.05) <= 0.05
    if trial.shift:
        assert np.mean(p_values(trial, trial.shift, 10) < TEST_LEVEL) >= 0.5


def test_records_count_the_same_together_or_apart():
    arm, level, n = np.array([0, 1, 0, 1]), np.array([0, 0, 1, 1]), np.array([70, 30, 35, 65])
    together = p_unrelated(Draws(arm, 0 * arm, 1.0 * n, 1.0 * n), level)
    arm, level, ones = arm.repeat(n), level.repeat(n), np.ones(n.sum())
    assert p_unrelated(Draws(arm, 0 * arm, ones, ones), level) == pytest.approx(together)
    assert together < 0.01


def test_a_value_that_is_mostly_zero_still_has_bands():
    values, repeats = np.array([0, 5, 9, np.nan]), np.array([98, 1, 1, 50])
    assert bands(values, 4, repeats).tolist() == [0, 4, 4, 5]
