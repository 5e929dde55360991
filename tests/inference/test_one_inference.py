"""Queries, plans and effects share their answers, and what they do about blanks and assumptions."""

import numpy as np
import polars as pl
import pytest

import poc_core as poc
from benchmarks.precision import BINARY, EFFECT, cells

ANSWER = ["lower", "upper", "ci_lower", "ci_upper", "unknown_share"]
THREE_WAYS = {
    "queries": {"effect": EFFECT, "mean": "E(Y[1])"},
    "graph": {"dag": "dag { x -> y }"},
    "plans": {"one": "do(x = 1)", "zero": "do(x = 0)"},
    "effects": {"te": "TE(1, 0)", "contrast": "one - zero"},
}


def everyone(result):
    return {row["query"]: row for row in result.rollups.filter(by="").rows(named=True)}


def analyze(keys, **frames):
    counted = {role: {"count": "n"} for role, frame in frames.items() if "n" in frame}
    return poc.analyze(BINARY | counted | keys, **frames)


def table(columns, *rows):
    return pl.DataFrame(list(rows), schema=columns.split(), orient="row")


@pytest.mark.parametrize("missing", ["bound", "drop"])
@pytest.mark.parametrize("outcome", [{"levels": [0, 1, 2, 3]}, {"range": [-5, 50]}])
@pytest.mark.parametrize("role", ["trial", "registry"])
def test_a_query_a_plan_and_an_effect_get_the_same_rows(missing, outcome, role):
    random = np.random.default_rng(0)
    s, x, y = random.geometric(0.4, 400), *random.integers(0, [[2], [4]], (2, 400))
    records = pl.DataFrame({"s": s, "x": x, "y": np.where(random.random(400) < 0.1, np.nan, y)})
    keys = {"strata": ["s"], "missing": missing, "outcome": {"column": "y", **outcome}}
    keys["assume"] = ["unconfounded"] * (role == "registry")
    result = analyze(THREE_WAYS | keys, **{role: records})
    tables = result.bounds, result.plans, result.effects, result.rollups
    rows = pl.concat(each.select("query", *ANSWER) for each in tables)
    for first, second in (("effect", "te"), ("effect", "contrast"), ("mean", "one")):
        ours, theirs = (rows.filter(query=name).select(ANSWER) for name in (first, second))
        np.testing.assert_allclose(ours, theirs, atol=1e-9)


def test_a_stratum_that_refutes_no_harm_counts_with_its_bounds_without_it():
    trial = table("s x y n", *((0, x, y, 500) for x in (0, 1) for y in (0, 1)))
    trial = trial.vstack(table("s x y n", (1, 0, 1, 800), (1, 0, 0, 200), (1, 1, 0, 1000)))
    keys = {"strata": ["s"], "assume": ["Y[1] >= Y[0]"], "queries": {"harm": "P(Y[1] < Y[0])"}}
    result = analyze(keys, trial=trial)
    assert result.bounds["status"].to_list() == ["ok", "refuted"]
    harm = everyone(result)["harm"]
    assert (harm["lower"], harm["upper"]) == pytest.approx((0.4, 0.4), abs=0.01)
    assert harm["ci_lower"] < 0.4 < harm["ci_upper"] < 0.45


CONFOUNDED = table(
    "z x y n",
    *((0, x, y, n) for x, y, n in ((0, 1, 560), (0, 0, 240), (1, 1, 150), (1, 0, 50))),
    *((1, x, y, n) for x, y, n in ((0, 1, 60), (0, 0, 140), (1, 1, 280), (1, 0, 520))),
)
"""The treatment adds 0.05 at either level of `z`, and looks harmful where `z` is ignored."""


@pytest.mark.parametrize("dag", ["z -> { x y }; x -> y", "x -> y"])
def test_units_with_a_blank_confounder_are_bounded(dag):
    blank = CONFOUNDED.with_columns(z=pl.lit(None, pl.Int64), n=3 * pl.col("n"))
    registry = CONFOUNDED.with_columns(n=7 * pl.col("n")).vstack(blank)
    keys = {"strata": ["z"], "assume": ["unconfounded"], "graph": {"dag": f"dag {{ {dag} }}"}}
    result = analyze(THREE_WAYS | keys, registry=registry)
    for name in ("effect", "te"):
        row = everyone(result)[name]
        manski = 0.43 / 2 - 0.62 / 2 - 0.5
        expected = 0.7 * 0.05 + 0.3 * manski, 0.7 * 0.05 + 0.3 * (manski + 1), 0.3
        assert (row["lower"], row["upper"], row["unknown_share"]) == pytest.approx(expected)
    assert "6,000 of 20,000 units are blank in 'z'" in result.manifest["notes"][-1]


def test_a_blank_stratum_that_confounds_nothing_costs_a_plan_nothing():
    registry = CONFOUNDED.with_columns(z=pl.when(pl.col("z") == 0).then("z"))
    keys = {"strata": ["z"], "graph": {"dag": "dag { z -> y; x -> y }"}}
    row = everyone(analyze(THREE_WAYS | keys, registry=registry))["te"]
    assert row["lower"] == row["upper"] == pytest.approx(0.05)


def test_dropping_blanks_changes_no_weight_and_no_share_of_takers():
    lost = pl.when(z=1, x=1).then(pl.col("n") * 4 // 5).otherwise(0)
    blanks = CONFOUNDED.with_columns(y=pl.lit(None, pl.Int64), n=lost).filter(pl.col("n") > 0)
    registry = CONFOUNDED.with_columns(n=pl.col("n") - lost).vstack(blanks)
    keys = {"strata": ["z"], "missing": "drop", "queries": {"y": "E(Y)", "x": "P(X = 1)"}}
    rows = everyone(analyze(keys, registry=registry))
    assert (rows["y"]["lower"], rows["x"]["lower"]) == pytest.approx((0.525, 0.5))
    assert rows["y"]["unknown_share"] == pytest.approx(0.32)


def test_intervals_allow_for_dropout_that_depends_on_the_treatment():
    random = np.random.default_rng(0)
    drawn = random.multinomial(400, [0.45, 0.05, 0, 0.025, 0.025, 0.45], 2000).reshape(-1, 2, 3)
    s, x, y = np.nonzero(drawn)
    registry = pl.DataFrame({"s": s, "x": x, "y": np.where(y < 2, y, np.nan), "n": drawn[s, x, y]})
    keys = {"strata": ["s"], "missing": "drop", "queries": {"y": "E(Y)"}}
    rows = analyze(keys, registry=registry).bounds
    assert 0.94 <= ((rows["ci_lower"] <= 0.3) & (rows["ci_upper"] >= 0.3)).mean() <= 0.995


def test_a_plan_drops_only_the_blanks_that_it_meets():
    registry = table(
        "x m y n", (1, None, 1, 10), (1, None, 0, 50), (1, 1, 1, 20), (1, 0, 0, 20), (0, 0, 0, 9)
    )
    keys = {"missing": "drop", "graph": {"dag": "dag { x -> m -> y; x -> y }"}}
    plans = {"first": "do(x = 1)", "both": "do(x = 1, m = 1)"}
    alone, together = (
        analyze(keys | {"plans": each}, registry=registry).plans
        for each in ({"first": plans["first"]}, plans)
    )
    assert alone.equals(together.head(1))
    assert together.select("lower", "unknown_share").rows() == [(0.3, 0), (1, 0.75)]


@pytest.mark.parametrize(("strata", "size", "bias"), [(1, 2000, 0.3), (100, 50, 0.1), (100, 50, 0)])
def test_the_trial_tests_a_graphs_answer(strata, size, bias):
    random, sizes = np.random.default_rng(1), np.full((strata, 2), size)
    rates = np.array([0.45, 0.5]) + 0 * sizes
    frames = {"trial": cells(sizes, rates, random)}
    frames["registry"] = cells(2 * sizes, rates + np.array([bias, -bias]) / 2, random)
    result = analyze(THREE_WAYS | {"strata": ["s"]}, **frames)
    rows = everyone(result)
    assert rows["effect"]["status"] in ("ok", "repaired")
    assert {rows[name]["status"] for name in ("te", "one")} == {"refuted" if bias else "ok"}
    assert any("refutes the graph" in note for note in result.manifest["notes"]) == bool(bias)
