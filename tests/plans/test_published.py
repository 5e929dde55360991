"""Values from the literature, and ten ways in which its formulas mislead if coded as printed."""

import numpy as np
import polars as pl
import pytest

from plans.asking import ADAPTIVE, FIGURE_4_4, bounds, identified, study_of, table, values
from plans.worlds import World, grammar
from poc_core.errors import InputError

MEDIATED = "x -> m -> y; x -> y"
ASPIRIN = table(
    "x m y n",
    *[(1, 1, 1, 600), (1, 1, 0, 150), (1, 0, 1, 100), (1, 0, 0, 150)],
    *[(0, 1, 1, 120), (0, 1, 0, 280), (0, 0, 1, 120), (0, 0, 0, 480)],
)
COPY = np.eye(2)
ONE = ([], COPY[1])


def world(parents, seed=0, latent=()):
    """`parents` is like "x: ; m: x; y: x m"."""
    pairs = (part.split(":") for part in parents.split(";"))
    listed = {node.strip(): causes.split() for node, causes in pairs}
    return World.draw(np.random.default_rng(seed), listed, latent)


def value_of(model, text, **keys):
    asked = {"plans" if text.startswith("do") else "effects": {"q": text}}
    return values(study_of(model.dag, **asked, **keys), model.frame())["q"]


def conditional(frame, column, **given):
    rows = frame.filter(**given)
    return (rows[column] * rows["n"]).sum() / rows["n"].sum()


def test_the_aspirin_example():
    expected = {
        "TE(1, 0)": 0.46,
        "NDE(1, 0)": 0.32,
        "NIE(1, 0)": 0.035,
        "TNIE(1, 0)": 0.14,
        "NDE(0, 1)": -0.425,
        "NIE(0, 1)": -0.14,
        "CDE(1, 0, m = 1)": 0.5,
        "CDE(1, 0, m = 0)": 0.2,
    }
    study = study_of(MEDIATED, effects={text: text for text in expected})
    assert values(study, ASPIRIN) == pytest.approx(expected, abs=1e-12)


def test_every_plan_of_what_if_table_20_1_is_worth_60():
    a0, sick, a1 = np.indices((2, 2, 2)).reshape(3, -1)
    n, y = [2400, 1600, 2400, 9600, 4800, 3200, 1600, 6400], np.repeat([84, 52, 76, 44], 2)
    plans = {f"{a}{b}": f"do(a0 = {a}, a1 = {b})" for a in (0, 1) for b in (0, 1)}
    dag = "a0 -> l -> a1; a0 -> a1; l <-> y; a0 -> y; a1 -> y"
    study = study_of(dag, plans, outcome={"column": "y", "range": [0, 200]})
    frame = pl.DataFrame({"a0": a0, "l": sick, "a1": a1, "y": y, "n": n})
    assert values(study, frame) == pytest.approx(dict.fromkeys(plans, 60))


@pytest.mark.parametrize("parents", ["x: ; m: x; y: m", "x: ; m: x; w: x; y: m w"])
def test_with_no_direct_arrow_all_of_the_effect_is_indirect(parents):
    model = world(parents)
    assert value_of(model, "NDE(1, 0)") == pytest.approx(0, abs=1e-12)
    assert value_of(model, "NIE(1, 0)") == pytest.approx(value_of(model, "TE(1, 0)"))
    assert abs(value_of(model, "TE(1, 0)")) > 0.001


def test_with_no_mediator_all_of_the_effect_is_direct():
    model = world("c: ; x: c; y: x c", seed=1)
    assert value_of(model, "NIE(1, 0)") == pytest.approx(0, abs=1e-12)
    assert value_of(model, "NDE(1, 0)") == pytest.approx(value_of(model, "TE(1, 0)"))


def test_a_cycle_is_named():
    with pytest.raises(InputError, match="cycle: x -> m -> y -> x"):
        identified("x -> m -> y -> x", {"p": "do(x = 1)"})


def test_a_rule_that_reads_a_covariate_needs_the_stricter_test():
    found = identified(FIGURE_4_4, {"p": "do(x1 = 1, x2 = 0)"})["p"]
    assert (found["order"], found["sets"]) == (["x1", "x2"], [[], ["z"]])
    assert found["formula"] == "sum_{z} E[y | x1=1, z, x2=0] P(z | x1=1)"
    with pytest.raises(InputError, match="the path x1 <-> z -> x2 -> y stays open"):
        identified(FIGURE_4_4, {"p": "do(x1 = 1, x2 = 1 if z = 1 else 0)"})
    # The formula that the plain test allows does give a wrong number.
    model = world("u: ; v: ; x1: u; z: u v x1; x2: z x1; y: v x1 x2", latent="uv")
    plain = values(study_of(ADAPTIVE, {"p": "do(x1 = 1, x2 = 1 if z = 1 else 0)"}), model.frame())
    assert abs(plain["p"] - model.mean(model.under({"x1": ONE, "x2": (["z"], COPY)}))) > 0.001


def test_sets_hold_no_latent_no_action_and_no_instrument():
    dag = "u [latent]; i -> x1 -> x2 -> y; u -> c -> x2; u -> y; x1 -> y"
    assert identified(dag, {"p": "do(x1 = 1, x2 = 1)"})["p"]["sets"] == [[], ["c"]]
    # The instrument decides x, so adjusting for it would leave half the population unknown.
    frame = table("i x y n", (0, 0, 0, 10), (1, 1, 0, 3), (1, 1, 1, 7))
    assert values(study_of("i -> x -> y", {"p": "do(x = 1)"}), frame) == pytest.approx({"p": 0.7})


def test_order_holds_between_all_pairs_and_histories_are_whole():
    # Neighbours in the order written are unrelated, but the last action causes the first.
    model = world("c: ; x3: c; z: c x3; x1: x3 z; x2: c; y: c z x1 x2 x3")
    text = "do(x1 = 1, x2 = 1, x3 = 1)"
    order = identified(model.dag, {"p": text})["p"]["order"]
    assert order.index("x3") < order.index("x1")
    assert value_of(model, text) == pytest.approx(model.mean(model.solve(x1=1, x2=1, x3=1)["y"]))


def test_another_order_is_found_where_the_written_one_fails():
    dag = "x1 -> y; x2 -> y; x2 -> z -> y; z <-> x1"
    assert identified(dag, {"p": "do(x1 = 1, x2 = 1)"})["p"]["order"] == ["x2", "x1"]


def test_a_stochastic_plan_sums_over_its_actions():
    model = world("z: ; x: z; y: x z")
    rule = ["z"], np.array([[0.9, 0.1], [0.25, 0.75]])
    assert value_of(model, grammar({"x": rule})) == pytest.approx(
        model.mean(model.under({"x": rule}))
    )


def test_chosen_mediators_keep_the_confounders_in_the_outcomes_mean():
    model = world("s: ; x: s; m: x s; y: m s", seed=2)
    frame = model.frame()
    as_printed = sum(
        (conditional(frame, "y", x=1, m=m) - conditional(frame, "y", x=0, m=m))
        * model.mean(model.solve(x=0)["m"] == m)
        for m in (0, 1)
    )
    assert abs(as_printed) > 0.001
    assert value_of(model, "NDE(1, 0, via = {m})") == pytest.approx(0, abs=1e-12)


def test_a_confounder_that_the_treatment_affects_is_refused_with_the_ways_out():
    dag = "x -> w -> m -> y; w -> y; x -> m; x -> y"
    with pytest.raises(InputError, match=r"affects 'w'.*m <- w -> y.*CDE.*via = \{m, w\}"):
        identified(dag, effects={"e": "NDE(1, 0, via = {m})"})
    found = identified(dag, effects={"a": "CDE(1, 0, m = 1)", "b": "NDE(1, 0, via = {m, w})"})
    assert (found["a"]["adjusted_for"], found["b"]["mediators"]) == (["w"], ["m", "w"])


def test_the_indirect_effect_needs_other_cells_than_the_direct_one():
    # Nobody takes m without x: the NDE never asks what would follow, and the NIE does.
    frame = ASPIRIN.filter((pl.col("x") == 1) | (pl.col("m") == 0))
    found = bounds(study_of(MEDIATED, effects={"nde": "NDE(1, 0)", "nie": "NIE(1, 0)"}), frame)
    assert found["nde"] == pytest.approx((0.2, 0.2))
    assert found["nie"] == pytest.approx((0.75 * (0 - 0.2), 0.75 * (1 - 0.2)))


def test_a_refusal_claims_no_more_than_the_criterion():
    front_door = "x -> m -> y; x <-> y"
    with pytest.raises(InputError, match="not identified by the sequential back-door criterion"):
        identified(front_door, {"p": "do(x = 1)"})


def test_a_history_without_records_is_unknown_and_not_zero():
    frame = table("z x y n", (0, 1, 1, 30), (0, 1, 0, 30), (1, 0, 1, 40))
    outcome = {"column": "y", "levels": [0, 1], "utility": {0: -10, 1: 20}}
    study = study_of("z -> x -> y; z -> y", {"p": "do(x = 1)"}, outcome=outcome)
    assert bounds(study, frame)["p"] == pytest.approx((3 - 0.4 * 10, 3 + 0.4 * 20))


def test_strata_are_adjusted_for_unless_an_action_affects_them():
    plans = {"p": "do(x = 1)"}
    found = identified("c -> x -> y; c -> y", plans, strata=["c", "site"])["p"]
    assert (found["sets"], found["adjusted_for"]) == ([[]], ["c"])
    with pytest.raises(InputError, match=r"stratum column 'm'.*\(x -> m\)"):
        identified(MEDIATED, plans, strata=["m"])
    with pytest.raises(InputError, match="x <-> c <-> y stays open given 'c'"):
        identified("x <-> c <-> y; x -> y", plans, strata=["c"])
