"""Natural values, absent nodes, thresholds and branches of best(), against every unit's truth."""

from itertools import product

import numpy as np
import polars as pl
import pytest

from plans.asking import BINARY, ask, bounds, estimates, identified, study_of, table, values
from plans.test_truth import NODES, matches, random_plan
from plans.worlds import World, grammar, sampled
from poc_core.errors import InputError


def test_rules_that_read_natural_values_equal_the_truth_or_are_refused():
    rng, accepted, stricter = np.random.default_rng(4), 0, 0
    for _ in range(120):
        world = World.random(rng, NODES, rng.integers(1, 3), density=0.6)
        plain = random_plan(rng, world, rng.integers(1, 4))
        rules = {
            action: world.random_rule(rng, action, [*inputs, action], rng.random() < 0.4)
            if rng.random() < 0.7
            else (inputs, chances)
            for action, (inputs, chances) in plain.items()
        }
        strata = ["a"] if rng.random() < 0.3 else []
        study = study_of(world.dag, {"p": grammar(rules)}, strata=strata)
        if matches(world, study, world.under(rules)):
            accepted += 1
        else:
            study = study_of(world.dag, {"p": grammar(plain)}, strata=strata)
            stricter += matches(world, study, world.under(plain))
    assert 50 < accepted < 115
    assert stricter > 0


def test_a_later_natural_value_opens_a_back_door_that_setting_it_would_close():
    dag = "x1 <-> x2; x1 -> x2; x1 -> y; x2 -> y"
    assert identified(dag, {"p": "do(x1 = 1, x2 = 1)"})
    with pytest.raises(InputError, match=r"x1 <-> x2 -> y stays open.*natural value"):
        identified(dag, {"p": "do(x1 = 1, x2 = 1 if x2 = 2 else natural)"})


TWO_STEPS = {"u": [], "w": [], "x1": ["w"], "z": ["x1", "u"], "x2": ["x1", "z"]}
TWO_STEPS |= {"y": ["u", "w", "x1", "x2"]}


def test_natural_may_stand_alone_in_a_branch_or_in_a_lottery():
    world = World.draw(np.random.default_rng(5), TWO_STEPS, ["u"], {"x2": 3})
    keep, one = np.eye(3), np.eye(3)[[1, 1, 1]]
    rules = {
        "do()": {},
        "do(x1 = natural, x2 = natural)": {},
        "do(x2 = 1 if x2 = 2 else natural)": {"x2": (["x2"], keep[[0, 1, 1]])},
        "do(x2 = natural if z = 1 else 1)": {"x2": (["z", "x2"], np.array([one, keep]))},
        "do(x1 = {natural: 0.75, 1: 0.25}, x2 = 2 if x1 = 1 else natural)": {
            "x1": (["x1"], np.array([[0.75, 0.25], [0, 1]])),
            "x2": (["x1", "x2"], np.array([keep, keep[[2, 2, 2]]])),
        },
    }
    for text, rule in rules.items():
        assert matches(world, study_of(world.dag, {"p": text}), world.under(rule)), text


def test_blanks_leave_a_natural_rule_within_its_bounds():
    rng = np.random.default_rng(6)
    plans = {"p": "do(x1 = 1, x2 = 1 if x2 = 2 and z = 1 else natural)", "usual": "do()"}
    for _ in range(10):
        world = World.draw(rng, TWO_STEPS, ["u"], {"x2": 3})
        study, whole = study_of(world.dag, plans, {"gain": "p - usual"}), world.frame()
        lost = whole.with_columns(n=(whole["n"] * rng.random(len(whole)) ** 4 / 4).cast(pl.Int64))
        hidden = rng.choice(world.observed, len(whole))
        blanked = lost.with_columns(
            pl.when(pl.Series(hidden != name)).then(pl.col(name)) for name in world.observed
        )
        found = bounds(study, pl.concat([whole.with_columns(pl.col("n") - lost["n"]), blanked]))
        for name, truth in values(study, whole).items():
            assert found[name][0] < truth < found[name][1] < found[name][0] + 0.6


def test_intervals_of_natural_rules_cover_and_are_no_wider_than_need_be():
    rng = np.random.default_rng(7)
    world = World.draw(rng, TWO_STEPS, ["u"], {"x2": 3})
    plans = {"p": "do(x1 = {natural: 0.5, 1: 0.5}, x2 = 1 if x2 = 2 else natural)", "q": "do()"}
    asked = world.dag, plans, {"gain": "p - q"}
    truth = values(study_of(*asked), world.frame())
    study = study_of(*asked, strata=["s"], confidence=0.95)
    for name, found in estimates(study, sampled(rng, world.frame(), 20_000, 1000)).items():
        covered = (found.ci_lower <= truth[name]) & (truth[name] <= found.ci_upper)
        assert covered.mean() > 0.935
        assert np.mean(found.ci_upper - found.ci_lower) < 1.15 * 2 * 1.96 * found.lower.std()
        assert abs(found.lower.mean() - truth[name]) < 0.1 * found.lower.std()


def test_a_level_called_natural_must_be_quoted():
    treatment = {"column": "x", "levels": ["natural", "caesarean"]}
    assert identified("x -> y", {"p": "do(x = 'natural')"}, treatment=treatment)["p"]["order"]
    for text in ("do(x = natural)", "do(x = caesarean if x = 'natural' else natural)"):
        with pytest.raises(InputError, match="`natural` is ambiguous"):
            identified("x -> y", {"p": text}, treatment=treatment)


ABSENT = 2
DEATHS = {"u": [], "x1": [], "d": ["x1", "u"], "z": ["x1", "d", "u"], "x2": ["d", "z"]}
DEATHS |= {"y": ["u", "x1", "d", "z", "x2"]}


def world_with_deaths(rng):
    """Where d is 1, z and x2 take a third level, which the records hold as a blank."""
    world = World.draw(rng, DEATHS, ["u"], {"z": 3, "x2": 3})
    for node in ("z", "x2"):
        by_death = np.moveaxis(world.tables[node], DEATHS[node].index("d"), 0)
        by_death[0], by_death[1] = by_death[0] % 2, ABSENT
    return world, world.frame().with_columns(pl.col("z", "x2").replace(ABSENT, None))


def with_applies(world, plans, applies=None, **keys):
    graph = {"dag": world.dag, "applies": applies or {"z": "d = 0", "x2": "d != 1"}}
    return study_of("", plans, graph=graph, **keys)


def second_step(choices):
    """For z = 0 and z = 1."""
    return ["z"], np.eye(3)[[*choices, ABSENT]]


@pytest.mark.parametrize("better", ["higher", "lower"])
def test_absent_nodes_are_no_blanks_and_no_choices(better):
    rng, pick = np.random.default_rng(8), max if better == "higher" else min
    plans = {
        "fixed": "do(x1 = 1, x2 = 1)",
        "follow": "do(x1 = 0, x2 = 1 if z > 0 else 0)",
        "best": "do(x1 = best(), x2 = best(z))",
        "branch": "do(x1 = 1, x2 = best() if z = 1 else 0)",
    }
    for _ in range(4):
        world, frame = world_with_deaths(rng)

        def value(first, *second, world=world):
            rules = {"x1": ([], np.eye(2)[first]), "x2": second_step(second)}
            return world.mean(world.under(rules))

        truth = {
            "fixed": value(1, 1, 1),
            "follow": value(0, 0, 1),
            "best": pick(value(*each) for each in product(range(2), repeat=3)),
            "branch": pick(value(1, 0, each) for each in range(2)),
        }
        outcome = BINARY | {"better": better}
        chained = {"x2": "z IN (0, 1) AND d = 0", "z": "d = 0"}
        filled = frame.with_columns(pl.col("z", "x2").fill_null(-9))
        for applies, records in ((None, frame), (chained, frame), (None, filled)):
            study = with_applies(world, plans, applies, outcome=outcome)
            assert values(study, records) == pytest.approx(truth)
    rules = ask(study, filled)[0]["plan_rules"].filter(action="x2")
    assert rules["when"].to_list() == ["z = 0", "z = 1", "z = 1"]
    assert set(rules["choice"]) <= {"0", "1"}


def test_a_blank_where_the_node_applies_or_may_apply_is_still_a_blank():
    world, frame = world_with_deaths(np.random.default_rng(9))
    study = with_applies(world, {"p": "do(x1 = 1, x2 = 1)"})
    truth, some = values(study, frame)["p"], frame.with_columns(pl.col("n") // 20)
    rest = frame.with_columns(pl.col("n") - some["n"])
    for column in ("d", "x2"):
        low, high = bounds(study, pl.concat([rest, some.with_columns(**{column: None})]))["p"]
        assert low < truth < high < low + 0.3


@pytest.mark.parametrize(
    ("applies", "message"),
    [
        ({"x3": "d = 0"}, "applies.x3: 'x3' is not a node"),
        ({"y": "d = 0"}, "'y' cannot be absent"),
        ({"z": "x2 = 0"}, "reads 'x2', which is 'z' or follows from it"),
        ({"z": "u = 0"}, "'u' is marked latent"),
        ({"z": "d"}, "Write a condition"),
        ({"z": "d = 0", "Z": "d = 1"}, "two conditions"),
        ({"x2": "d = no"}, "applies.x2: 'd' has no level 'no'"),
        ({"x2": "d = 1"}, "no record has a value of 'x2' where d = 1"),
    ],
)
def test_a_mistake_in_applies(applies, message):
    world, frame = world_with_deaths(np.random.default_rng(9))
    with pytest.raises(InputError, match=message):
        ask(with_applies(world, {"p": "do(x1 = 1, x2 = 1)"}, applies), frame)


def test_best_in_branches_equals_the_best_of_all_such_rules():
    rng = np.random.default_rng(10)
    text = "do(x1 = best() if w = 1 else natural, x2 = best(w) if z = 1 else best(x1))"
    for _ in range(6):
        world, found = World.draw(rng, TWO_STEPS, ["u"]), []
        for first, *c in product(range(2), repeat=5):
            second = np.array([[[c[0], c[1]]] * 2, [[c[2]] * 2, [c[3]] * 2]])
            rules = {
                "x1": (["w", "x1"], np.eye(2)[np.array([[0, 1], [first, first]])]),
                "x2": (["z", "w", "x1"], np.eye(2)[second]),
            }
            found.append(world.mean(world.under(rules)))
        study = study_of(world.dag, {"p": text})
        assert values(study, world.frame())["p"] == pytest.approx(max(found))
    rules = ask(study, world.frame())[0]["plan_rules"]
    assert {"w = 1", "z = 1 and w = 0", "not (z = 1) and x1 = 0"} <= set(rules["when"])


def test_a_threshold_bands_its_node_only_where_that_leaves_no_confounding():
    rng, banded = np.random.default_rng(11), 0
    for _ in range(60):
        world = World.random(rng, ["a", "l", "x", "y"], latents=1, density=0.6)
        world = World.draw(rng, world.parents, world.latent, {"l": 4})
        study = study_of(world.dag, {"p": "do(x = 1 if l >= 1.5 else 0)"})
        if matches(world, study, world.under({"x": (["l"], np.eye(2)[[0, 0, 1, 1]])})):
            banded += "band(l)" in identified(world.dag, study.plans)["p"]["formula"]
    assert 3 < banded < 30


def test_an_action_that_cannot_affect_the_outcome_has_an_effect_of_exactly_zero():
    frame = table("x m y n", (0, 0, 0, 9), (0, 1, 1, 1), (1, 1, 1, 7), (1, 0, None, 3))
    effects = {kind: f"{kind}(1, 0)" for kind in ("TE", "NDE", "NIE", "TNIE")}
    effects |= {"CDE": "CDE(1, 0, m = 1)", "gain": "p - q"}
    plans = {"p": "do(x = best(), m = 1)", "q": "do(m = 1)"}
    found = estimates(study_of("m -> y -> x", plans, effects, confidence=0.95), frame)
    for name in effects:
        assert (*found[name].ci_lower, *found[name].ci_upper) == (0, 0)
    study = study_of("x <-> y", {"p": "do(x = 1)"})
    assert bounds(study, frame.drop("m"))["p"] == pytest.approx((0.4, 0.55))
