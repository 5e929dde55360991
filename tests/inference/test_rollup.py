from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from reference import analyze, table

import poc_core as poc
from benchmarks import rollup_coverage
from poc_core.simulate.world import random_world
from poc_core.stages import blocks

BASE = table("60,40 / 30,70"), table("30,20 / 10,40")


@pytest.mark.parametrize("name", rollup_coverage.DESIGNS)
def test_every_design_covers(name):
    design = rollup_coverage.DESIGNS[name]
    small = replace(design, strata=min(design.strata, 100))
    assert min(rollup_coverage.coverage(small, replicates=100).values()) >= 0.94


def test_many_small_strata_invent_no_benefit():
    runs = pl.DataFrame([rollup_coverage.twins(20_000, 20, (0.5, 0.5), seed) for seed in range(5)])
    assert runs["plain"].min() > 0.05
    assert runs["lower"].max() < 0.01
    assert runs["ci_lower"].max() == 0


def test_many_small_strata_keep_a_real_benefit():
    assert 0.19 <= rollup_coverage.twins(20_000, 20, (0.6, 0.4), 0)["lower"] <= 0.21


def test_unconfounded_rollups_gain_nothing_from_noise_in_who_takes_what():
    registry = (
        np.random.default_rng(0).multinomial(10, [0.3, 0.3, 0.2, 0.2], 2000).reshape(-1, 2, 2)
    )
    query = "P(X = x1, Y[x1] = Y[x2]) + P(X = x2, Y[x1] != Y[x2])"
    everyone = analyze([query], None, registry, 2, 2, assume=["unconfounded"]).rollups
    assert everyone["ci_lower"][0] <= 0.4 < 0.6 <= everyone["ci_upper"][0]


@pytest.mark.parametrize("confidence", [False, 0.95])
def test_an_unconfounded_rollup_is_the_back_door_adjustment(confidence):
    registry = 1000 * np.concatenate([table("90,10 / 320,80"), table("200,200 / 30,70")])
    queries = ["P(Y[x2] = y1 | X = x1)", "P(Y[x2] = y1, X = x1)", "P(X = x1 | Y[x2] = y1)"]
    keys = {"assume": ["unconfounded"], "confidence": confidence}
    everyone = analyze(queries, None, registry, 2, 2, **keys).rollups
    for end, slack in (("lower", 1e-9), ("upper", 1e-9), ("ci_lower", 0.01), ("ci_upper", 0.01)):
        assert everyone[end].to_list() == pytest.approx([0.4, 0.2, 0.2 / 0.55], abs=slack)


def test_a_condition_weighs_strata_by_who_meets_it():
    trial = np.concatenate([BASE[0]] * 3)
    registry = np.concatenate([BASE[1], table("10,40 / 10,40"), table("0,30 / 10,60")])
    result = analyze(["PN(x1, x2, y1)"], trial, registry, 2, 2, confidence=False)
    assert result.bounds["status"].to_list() == ["ok", "ok", "undefined"]
    for end in ("lower", "upper"):
        assert result.rollups[end][0] == pytest.approx(np.dot(result.bounds[end][:2], [0.75, 0.25]))


def test_a_conflict_adds_its_weight_times_the_range():
    bad = table("10,90 / 10,90"), table("45,5 / 45,5")
    both = map(np.concatenate, zip(BASE, bad, strict=True))
    result = analyze(["PNS(x1, x2, y1)"], *both, 2, 2, population=[90, 10], confidence=False)
    assert result.rollups.select("lower", "upper", "unknown_share").row(0) == (0.27, 0.64, 0.1)
    assert result.manifest["status"] == "ok"


def test_a_stratum_that_only_the_population_has_adds_the_range():
    result = analyze(["PNS(x1, x2, y1)"], *BASE, 2, 2, population=[3, 1], confidence=False)
    assert result.strata["evidence"].to_list() == ["both", "none"]
    assert result.rollups.select("lower", "upper").row(0) == (0.225, 0.7)


def test_a_group_of_one_stratum_is_that_stratum():
    result = analyze(["PNS(x1, x2, y1)", "PN(x1, x2, y1)"], *BASE, 2, 2, rollups=[["s"]])
    assert result.rollups.filter(by="s").drop("by").equals(result.bounds)


def test_blocks_change_no_row_and_no_sum_but_in_its_choice_of_forms(monkeypatch):
    random = np.random.default_rng(0)
    world = random_world(60, 2, 3, random)
    drawn = [
        rollup_coverage.draw(world, role, 30, 3, random, 0.1) for role in ("trial", "registry")
    ]
    queries = {"a": "PN(x1, x2, y1)", "b": "P(Y[x1] > Y[x2])", "c": "P(X = x1)"}
    whole = rollup_coverage.analyze(*drawn, queries=queries)
    cuts = blocks.cuts
    monkeypatch.setattr(blocks, "cuts", lambda design, strata, **_: cuts(design, strata, least=7))
    pieces = rollup_coverage.analyze(*drawn, queries=queries)
    for name in ("counts", "strata", "bounds"):
        assert getattr(pieces, name).equals(getattr(whole, name))
    ours, theirs = (each.rollups.filter(query="c")[:, 5:9] for each in (pieces, whole))
    np.testing.assert_allclose(ours, theirs, atol=1e-10)
    assert (pieces.rollups["lower"] <= whole.rollups["ci_upper"]).all()


def test_a_numeric_outcome_has_its_own_spread_and_not_its_ranges():
    random = np.random.default_rng(1)
    rows = pl.DataFrame({"s": np.arange(40_000) // 200, "x": np.arange(40_000) % 2})
    rows = rows.with_columns(
        y=(random.normal(50, 10, len(rows)) + 5 * rows["x"].to_numpy()).round(2)
    )
    study = {
        "strata": ["s"],
        "treatment": {"column": "x", "levels": [0, 1]},
        "outcome": {"column": "y", "range": [0, 100]},
        "queries": {"lift": "E(Y[1]) - E(Y[0])"},
    }
    result = poc.analyze(study, trial=rows)
    means = rows["y"].to_numpy().reshape(-1, 100, 2).mean(axis=1)
    np.testing.assert_allclose(result.bounds["lower"], means[:, 1] - means[:, 0])
    assert (
        result.bounds.select((pl.col("ci_lower") <= 5) & (pl.col("ci_upper") >= 5)).mean().item()
        > 0.94
    )
    lower, ci_lower = result.rollups.select("lower", "ci_lower").row(0)
    assert lower - ci_lower == pytest.approx(1.96 * 0.1, rel=0.1)
