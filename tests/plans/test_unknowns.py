"""Blanks and histories without records give bounds that hold the truth."""

from itertools import product

import numpy as np
import polars as pl
import pytest

from plans.asking import ADAPTIVE, ask, bounds, estimates, study_of, table, values
from plans.worlds import World
from poc_core.errors import InputError
from poc_core.plans import histories

ORDER = ["c", "x", "m", "a", "y"]
PARENTS = {node: ORDER[:at] for at, node in enumerate(ORDER)}
PLANS = {
    "always": "do(x = 1, a = 1)",
    "responsive": "do(x = 1, a = 1 if m = 1 else 0)",
    "lottery": "do(x = {0: 0.3, 1: 0.7}, a = {0: 0.1, 1: 0.9} if c = 1 else 0)",
    "optimal": "do(x = best(c), a = best(m))",
}
EFFECTS = {
    "gain": "always - responsive",
    "luck": "lottery - always",
    "regret": "optimal - responsive",
    "cde": "CDE(1, 0, m = 1)",
} | {kind: f"{kind}(1, 0)" for kind in ("TE", "NDE", "NIE", "TNIE")}


def assert_within(inner, outer):
    for name, (lower, upper) in outer.items():
        assert lower - 1e-12 <= inner[name] <= upper + 1e-12, name


def test_bounds_hold_the_truth_whatever_decides_the_blanks():
    rng = np.random.default_rng(1)
    for _ in range(25):
        world = World.draw(rng, PARENTS, (), {"m": 3})
        study, frame = study_of(world.dag, PLANS, EFFECTS), world.frame()
        truth = values(study, frame)
        for column in rng.choice(ORDER, rng.integers(1, 4)):
            # Each cell loses its own share, so a blank depends on everything, itself included.
            lost = (frame["n"] * (rng.random(len(frame)) ** 6 * 0.9)).cast(pl.Int64)
            blanked = frame.with_columns(pl.lit(None, pl.Int64).alias(column), n=lost)
            frame = pl.concat([frame.with_columns(n=frame["n"] - lost), blanked])
        found = bounds(study, frame)
        assert_within(truth, found)
        assert max(upper - lower for lower, upper in found.values()) > 0.001


def test_bounds_hold_every_filling_of_a_small_sample():
    rng = np.random.default_rng(2)
    for _ in range(10):
        world = World.draw(rng, PARENTS)
        known = world.frame().with_columns(n=rng.integers(0, 3, 32))
        doubtful = rng.integers(0, 2, (3, 5)).astype(object)
        holes = np.unravel_index(rng.choice(15, 5, replace=False), doubtful.shape)
        tables = []
        for s, filling in enumerate([[None] * 5, *product((0, 1), repeat=5)]):
            doubtful[holes] = filling
            rows = pl.DataFrame(doubtful.tolist(), known.drop("n").schema, orient="row")
            both = pl.concat([known, rows.with_columns(n=pl.lit(1, pl.Int64))])
            tables.append(both.with_columns(s=s))
        study = study_of(world.dag, PLANS, EFFECTS, strata=["s"])
        for name, each in estimates(study, pl.concat(tables)).items():
            assert each.lower[0] <= each.lower[1:].min() + 1e-12, name
            assert each.upper[0] >= each.upper[1:].max() - 1e-12, name


def test_bounds_hold_the_truth_where_some_histories_never_occur():
    rng = np.random.default_rng(3)
    for _ in range(25):
        world = World.draw(rng, PARENTS)
        effects = {name: EFFECTS[name] for name in ("gain", "luck", "regret")}
        study = study_of(world.dag, PLANS, effects)
        truth = values(study, world.frame())
        # Changing how actions came about changes no plan's value.
        world.tables["x"][rng.integers(2)] = rng.integers(2)
        world.tables["a"][rng.random((2, 2, 2)) < 0.3] = rng.integers(2)
        assert_within(truth, bounds(study, world.frame()))


def test_blank_outcomes_and_treatments_give_the_sharp_bounds_of_one_arm():
    frame = table("x y n", (1, 1, 60), (1, 0, 40), (1, None, 25), (0, 1, 9))
    study = study_of("x -> y", {"p": "do(x = 1)"})
    found = estimates(study, frame)["p"]
    assert (*found.lower, *found.upper, *found.unknown_share) == pytest.approx((0.48, 0.68, 0.2))
    frame = frame.vstack(table("x y n", (None, 1, 10), (None, 0, 5)))
    assert bounds(study, frame)["p"] == pytest.approx((60 / 130, 95 / 135))
    dropping = study_of("x -> y", {"p": "do(x = 1)"}, missing="drop")
    assert values(dropping, frame) == pytest.approx({"p": 0.6})


def test_a_blank_in_a_column_that_is_not_needed_costs_nothing():
    frame = table("w x y n", (None, 1, 1, 6), (0, 1, 0, 4))
    for missing in ("bound", "drop"):
        study = study_of("w -> x -> y", {"p": "do(x = 1)"}, missing=missing)
        assert values(study, frame) == pytest.approx({"p": 0.6})


@pytest.mark.parametrize("shared", [(1, 1, 1, None, 50), (1, 1, 0, 1, 50)])
def test_an_unknown_that_two_plans_share_cancels_in_their_contrast(shared):
    frame = table("x1 z x2 y n", (1, 0, 1, 1, 20), (1, 0, 1, 0, 5), (1, 0, 0, 0, 25), shared)
    plans = {"a": "do(x1 = 1, x2 = 1)", "b": "do(x1 = 1, x2 = 1 if z = 1 else 0)"}
    found = bounds(study_of(ADAPTIVE, plans, {"gain": "a - b"}), frame)
    assert found["a"] == pytest.approx((0.4, 0.9))
    assert found["gain"] == pytest.approx((0.4, 0.4))


def test_best_is_bounded_above_by_an_action_that_nobody_tried():
    frame = table("z x y n", (0, 0, 1, 30), (0, 0, 0, 20), (1, 1, None, 40), (2, 1, 1, 10))
    tables, _ = ask(study_of("z -> x -> y; z -> y", {"p": "do(x = best(z))"}), frame)
    assert tables["plans"].select("lower", "upper").row(0) == pytest.approx((0.4, 1))
    assert tables["plan_rules"].select("when", "choice").rows() == [
        ("z = 0", "0"),
        ("z = 1", None),
        ("z = 2", "1"),
    ]


@pytest.mark.parametrize("better", ["higher", "lower"])
def test_best_recommends_what_is_known_to_work(better):
    frame = table("x y n", (0, None, 10), (1, 0, 5), (1, 1, 5), (2, None, 10))
    outcome = {"column": "y", "levels": [0, 1], "better": better}
    tables, _ = ask(study_of("x -> y", {"p": "do(x = best())"}, outcome=outcome), frame)
    assert tables["plan_rules"]["choice"].item() == "1"
    assert tables["plan_outcomes"]["upper"].to_list() == [0.5, 0.5]


def test_blanks_that_fit_too_many_histories_are_refused(monkeypatch):
    monkeypatch.setattr(histories, "MOST_PLACEMENTS", 2)
    frame = table("z x y n", *((z, 1, 1, 1) for z in (0, 1, 2, None)))
    with pytest.raises(
        InputError, match=r'plans\.p: records with blanks fit 3 .* missing = "drop"'
    ):
        ask(study_of("z -> x -> y; z -> y", {"p": "do(x = 1)"}), frame)
