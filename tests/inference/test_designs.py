"""Weights, clusters, allocation and censoring, with each other and with the rest of a study."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import poc_core as poc
from benchmarks import designs
from benchmarks.precision import BINARY, EFFECT

ENDS = ["lower", "upper", "ci_lower", "ci_upper"]
QUERIES = {"effect": EFFECT, "pns": "PNS(1, 0, 1)", "pn": "PN(1, 0, 1)", "lp": "P(Y[1] > Y[0])"}


def analyze(keys, **frames):
    return poc.analyze(BINARY | {"queries": {"effect": EFFECT}} | keys, **frames)


@pytest.mark.parametrize("name", designs.DESIGNS)
def test_each_design_covers_at_about_the_standard_width(name):
    design = designs.DESIGNS[name]
    found = designs.simulate(replace(design, records=2000), replicates=100)
    assert (
        np.nanmin([found["coverage"], found["as an effect"], found["pns"]]) >= 0.9
    )  # of 100 replicates
    assert abs(found["bias"]) < 0.015
    assert not found["width"] > 1.2


def test_many_strata_cost_one_coin_little():
    assert 0.95 < designs.many_strata(1) < 1.2


def test_weights_that_are_no_counts_give_the_weighted_mean():
    trial = pl.DataFrame({"x": [1, 1, 0, 0], "y": [1, 0, 1, 0], "w": [3.0, 1.0, 0.5, 1.5]})
    result = analyze({"trial": {"weight": "w"}}, trial=trial)
    assert result.rollups["lower"].item() == 0.5
    assert result.rollups["ci_lower"].item() < -0.3
    assert result.strata.select("n_trial", "units").row(0) == (4, 6)
    assert result.counts["probability"].to_list() == [0.75, 0.25, 0.25, 0.75]


@pytest.mark.parametrize("weight", [1e-6, 1000.0])
def test_equal_weights_change_no_row(weight):
    records = designs.Design(600, 3).draw(1, np.random.default_rng(0)).with_columns(w=weight)
    keys, frames = {"strata": ["s"], "queries": QUERIES}, {"trial": records, "registry": records}
    plain = analyze(keys, **frames)
    weighed = analyze(keys | {role: {"weight": "w"} for role in frames}, **frames)
    np.testing.assert_allclose(weighed.bounds[ENDS], plain.bounds[ENDS], atol=1e-7)
    np.testing.assert_allclose(weighed.rollups[ENDS], plain.rollups[ENDS], atol=0.005)


@pytest.mark.parametrize("missing", ["bound", "drop"])
def test_a_wave_that_lacks_an_arm_is_bounded(missing):
    rows = [(1, 0, 0, 80), (1, 0, 1, 20), (1, 1, 0, 100), (1, 1, 1, 100), (2, 0, 1, 100)]
    trial = pl.DataFrame(rows, schema=["wave", "x", "y", "n"], orient="row")
    keys = {"trial": {"count": "n", "randomized_by": ["wave"]}, "missing": missing}
    keys |= {"graph": {"dag": "dag { x -> y }"}, "effects": {"te": "TE(1, 0)"}}
    result = analyze(keys, trial=trial)
    for row in result.rollups.select("lower", "upper").rows():
        assert row == pytest.approx((0.75 * 0.3 - 0.25, 0.75 * 0.3))
    assert result.strata["n_trial"].item() == result.counts["n"].sum() == 400


def test_competing_events_have_aalen_and_johansens_risks():
    rows = [("died", 1), ("well", 2), ("relapsed", 3), ("well", 3), ("died", 4), ("well", 9)]
    trial = pl.DataFrame(rows, schema=["y", "t"], orient="row").with_columns(x=1)
    outcome = {"column": "y", "levels": ["died", "relapsed", "well"], "time": "t", "horizon": 5}
    outcome |= {"event_free": "well", "censoring": "independent"}
    risks = analyze({"outcome": outcome, "queries": {"risk": "P(Y[1] = *)"}}, trial=trial).rollups
    free = 5 / 6 * 3 / 4
    expected = [1 / 6 + free / 2, 5 / 6 / 4, free / 2]
    assert risks["lower"].to_list() == risks["upper"].to_list() == pytest.approx(expected)
    # Where nobody is followed to the horizon, those still at risk are a blank.
    later = outcome | {"horizon": 20}
    risks = analyze({"outcome": later, "queries": {"risk": "P(Y[1] = died)"}}, trial=trial).rollups
    assert risks.select("lower", "upper").row(0) == pytest.approx((expected[0], 1 - expected[1]))


def hospitals(random, count, bias=0.0):
    """Hospitals differ much, and each has patients in every stratum. Nearly all take `x` = 1."""
    hospital, s = np.indices((count, 10)).reshape(2, -1).repeat(20, axis=1)
    rate = random.uniform(0, 0.7, count)[hospital] + bias
    x, y = random.random((2, len(s))) < [[0.995], [1]] * np.array([1 + 0 * rate, rate])
    return pl.DataFrame({"hospital": hospital + random.integers(10**6), "s": s, "x": x, "y": y})


@pytest.mark.parametrize("assume", [[], ["unconfounded"]])
def test_the_tests_allow_for_clusters_that_span_the_strata(assume):
    def stops(seed, cluster, bias=0.0):
        random = np.random.default_rng(seed)
        trial = hospitals(random, 20).with_columns(x=pl.int_range(pl.len()) % 2)
        frames = {"trial": trial, "registry": hospitals(random, 20, bias)}
        keys = {"strata": ["s"], "assume": assume} | {role: {"cluster": cluster} for role in frames}
        return analyze(keys, **frames).manifest["status"] == "conflict"

    seeds = [seed for seed in range(12) if stops(seed, [])]
    assert seeds
    assert not any(stops(seed, ["hospital"]) for seed in seeds)
    assert stops(0, ["hospital"], bias=0.5)


def test_a_stored_run_answers_again_with_its_whole_design(tmp_path):
    design = designs.DESIGNS["all together"]
    records = design.draw(1, np.random.default_rng(0))
    records.write_parquet(tmp_path / "records.parquet")
    study, path = design.study(), {"path": tmp_path / "records.parquet"}
    study |= {"queries": QUERIES, "trial": study["trial"] | path}
    study |= {"registry": path | {"weight": "w"}, "population": path | {"weight": "p"}}
    study["selection"] = {"rule": "midpoint", "actions": {"treat": f"{EFFECT} + 0.05"}}
    result = poc.run(study, tmp_path / "out")
    again = poc.ask(tmp_path / "out", QUERIES)
    assert again.bounds.equals(result.bounds)
    assert again.rollups.equals(result.rollups.filter(pl.col("query").is_in(list(QUERIES))))
    total = result.manifest["selection"]["total"]
    assert total["ci_lower"] < 0.1 * total["units"] < total["ci_upper"]
    assert (tmp_path / "out" / "latest" / "report.html").exists()


def test_the_total_gain_allows_for_clusters():
    records = designs.Design(4000, 8, clusters=20).draw(1, np.random.default_rng(0))
    keys = {"strata": ["s"], "trial": {"cluster": "cluster"}, "population": {}}
    keys["selection"] = {"rule": "midpoint", "actions": {"treat": f"{EFFECT} + 1"}}
    result = analyze(keys, trial=records, population=records)
    total, mean = result.manifest["selection"]["total"], result.rollups.row(1, named=True)
    ratio = (total["ci_upper"] - total["ci_lower"]) / (mean["ci_upper"] - mean["ci_lower"]) / 4000
    assert 1 <= ratio < 1.15


@pytest.mark.parametrize("strata", [[], ["wave"]])
@pytest.mark.parametrize("form", ["frame", "csv"])
def test_units_that_could_get_one_arm_only_are_bounded_in_the_other(strata, form, tmp_path):
    drawn = [(1, 0, 0, 0.5, 80), (1, 0, 1, 0.5, 20), (1, 1, 0, 0.5, 50), (1, 1, 1, 0.5, 50)]
    rows = [*drawn, (2, 1, 1, 1.0, 150), (2, 0, 0, 1.0, 50)]
    trial = pl.DataFrame(rows, schema=["wave", "x", "y", "p", "n"], orient="row")
    trial.write_csv(path := tmp_path / "trial.csv")
    source, frames = ({"path": str(path)}, {}) if form == "csv" else ({}, {"trial": trial})
    keys = {"trial": {"count": "n", "propensity": "p", **source}, "strata": strata}
    row = analyze(keys, **frames).rollups.row(0, named=True)
    # Of 400 units, 250 succeed if treated, with 50 unseen; and 40 if not, with 150 unseen.
    truth = (250 - 190) / 400, (300 - 40) / 400
    assert (row["lower"], row["upper"]) == pytest.approx(truth, abs=0.005 if strata else 1e-9)
    assert row["ci_lower"] < row["lower"] < row["upper"] < row["ci_upper"]


def test_weights_past_the_limit_are_refused():
    trial = pl.DataFrame({"x": [0, 1], "y": [0, 1], "w": 1e99})
    with pytest.raises(poc.InputError, match="weights add up to more than"):
        analyze({"trial": {"weight": "w"}}, trial=trial)


@pytest.mark.parametrize(("treated", "blank"), [(0, 0.5), (1, 0)])
def test_units_unlike_any_in_an_arm_are_bounded_and_not_weighted_for(treated, blank):
    """Ten clusters had a chance of 10%, and ten of 50%. Only the second wave has events."""
    x = np.array([1] * treated + [0] * (10 - treated) + [1, 0] * 5)
    chance = np.repeat([0.1, 0.5], 10)
    trial = pl.DataFrame({"x": x, "y": 1 * (chance == 0.5), "p": np.where(x, chance, 1 - chance)})
    study = {
        "treatment": {"column": "x", "levels": [0, 1]},
        "outcome": {"column": "y", "levels": [0, 1]},
        "trial": {"propensity": "p", "cluster": "index", "count": "n"},
        "queries": {"treated": "E(Y[1])"},
    }
    row = poc.analyze(study, trial.with_row_index().with_columns(n=50)).bounds.row(0, named=True)
    assert (row["lower"], row["upper"]) == pytest.approx((0.5, 0.5 + blank), abs=0.03)
