"""The trial alone, against Fréchet's bounds and against a study that has no registry."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from report.studies import PNS, analyzed, counts, study, table

import poc_core as poc
from poc_core.stages import comparisons

# In the trial, PNS is 0.6 to 0.8 at site a and 0 to 0.5 at b. The sites are 1 to 10 there, and
# 9 to 1 in the registry.
TRIAL = table(a=[10, 10, 80, 40, 40, 20], b=[250, 250, 500, 250, 250, 500])
REGISTRY = table(a=[45, 45, 360, 180, 180, 90], b=[12, 13, 25, 12, 13, 25])
LIFT = "P(Y[drug] = cured) - P(Y[placebo] = cured)"


def test_it_has_the_trials_own_weights():
    result = analyzed(study(confidence=False), TRIAL, REGISTRY)
    assert result.trial_alone.schema == result.rollups.schema
    assert result.trial_alone["lower", "upper"].row(0) == pytest.approx((0.6 / 11, 5.8 / 11))
    assert result.trial_alone_bounds["lower"].to_list() == pytest.approx([0.6, 0])
    assert result.manifest["quality"]["trial_mix_distance"] == pytest.approx(0.9 - 1 / 11)


def test_a_population_weighs_it():
    people = pl.DataFrame({"site": ["a", "b"]})
    result = analyzed(study(confidence=False), TRIAL, REGISTRY, population=people)
    assert result.trial_alone["lower", "upper"].row(0) == pytest.approx((0.3, 0.65))
    assert result.manifest["quality"]["trial_mix_distance"] == 0


@pytest.mark.parametrize(
    ("keys", "kept"),
    [
        ({"method": "li-pearl", "queries": {"q": "P(Y[drug] = cured, Y[placebo] = same)"}}, []),
        ({"assume": ["unconfounded", "P(Y[drug] < Y[placebo]) <= 0.2"]}, [1]),
        ({"selection": {"actions": {"give": {"gain": LIFT, "cost": 0.1}}}}, []),
        ({"queries": {"q": "PN(drug, placebo, cured)"}, "missing": "drop"}, []),
    ],
)
def test_it_is_the_study_without_its_registry(keys, kept):
    keys = study(rollups=[["site"]], **keys)
    without = {"registry": None, "method": "sharp", "assume": [keys["assume"][at] for at in kept]}
    both, alone = analyzed(keys), analyzed(keys | without)
    assert_frame_equal(both.trial_alone, alone.rollups)
    assert_frame_equal(both.trial_alone_bounds.filter(query="q"), alone.bounds)
    assert "trial_alone" not in alone.tables


def test_a_large_run_has_the_roll_ups_only(monkeypatch):
    monkeypatch.setattr(comparisons, "MOST_STRATA", 1)
    assert {"trial_alone", "trial_alone_bounds"} & set(analyzed(study()).tables) == {"trial_alone"}


def test_ask_gets_it_too():
    result = analyzed(study(queries={"answer": PNS}))
    assert_frame_equal(poc.ask(result, PNS).trial_alone, result.trial_alone)


def test_the_share_of_the_trial_that_has_no_weight():
    by_registry = analyzed(study(), TRIAL, counts("b"))
    by_population = analyzed(study(), TRIAL, REGISTRY, population=pl.DataFrame({"site": ["a"]}))
    assert by_registry.manifest["quality"]["trial_share_left_out"] == pytest.approx(1 / 11)
    assert by_population.manifest["quality"]["trial_share_left_out"] == pytest.approx(10 / 11)
