import numpy as np
import polars as pl
import pytest
from reference import analyze, frame, study, table

import poc_core as poc
from benchmarks import selection_study
from poc_core.simulate.world import random_world

CHURN = "BENEFIT(x1, x2, y1, complier = 100, always_taker = -60, never_taker = 0, defier = -140)"
GROUPS = np.concatenate([table("262,88 / 175,175"), table("87,263 / 52,298")])


def select(trial, rule="confident", **keys):
    selection = {"rule": rule, "actions": {"voucher": CHURN}}
    return analyze({}, trial, None, 2, 2, selection=selection, **keys)


def test_churn_loses_in_one_group_and_gains_in_the_other():
    result = select(100 * GROUPS)
    assert result.selection["verdict"].to_list() == ["need_more_data", "gains"]
    assert result.selection["upper"][0] < 0
    assert result.selection.select("chosen", "rank", "units_selected").rows() == [
        (False, None, 0),
        (True, 1, 70_000),
    ]
    assert select(100 * GROUPS, confidence=False).selection["verdict"].to_list() == [
        "loses",
        "gains",
    ]
    assert select(10_000 * GROUPS).selection["verdict"].to_list() == ["loses", "gains"]


def test_each_rule_has_its_own_score():
    trial = np.concatenate(
        [GROUPS, table("5000,5000 / 3300,6700"), table("8700,26300 / 5200,29800")]
    )
    chosen = {
        rule: select(trial, rule).selection["chosen"].to_list()
        for rule in ("confident", "worst-case", "midpoint")
    }
    assert chosen["confident"] == [False, False, False, True]
    assert chosen["worst-case"] == [False, True, False, True]
    assert chosen["midpoint"] == [False, True, True, True]
    assert select(trial).selection["verdict"][2] == "undecided"


def test_exact_totals_are_sums():
    summary = select(GROUPS, confidence=False).manifest["selection"]
    assert [summary["total"][end] for end in ("lower", "upper")] == pytest.approx([760, 2840])
    assert summary["best_single_action"]["lower"] == pytest.approx(760 - 3600)


def customers(folder, order):
    random = np.random.default_rng(1)
    world = random_world(30, 3, 2, random, 0.3)
    frame(world.draw("trial", 90_000, random), 3, 2).write_csv(folder / "trial.csv")
    people = pl.DataFrame(
        {"s": random.integers(0, 32, 9000), "who": [f"c{i}" for i in range(9000)]}
    )
    (folder / "people").mkdir()
    for name, part in zip(
        order,
        people.sample(fraction=1, shuffle=True, seed=len(order)).iter_slices(9000 // len(order)),
        strict=True,
    ):
        part.write_csv(folder / "people" / f"{name}.csv")
    actions = {
        name: {"gain": g, "cost": c}
        for (name, g), c in zip(selection_study.GAINS.items(), (3, 7), strict=True)
    }
    return study(
        3,
        2,
        report=False,
        trial={"path": folder / "trial.csv", "count": "n"},
        population={"path": folder / "people", "id": "who"},
        selection={"actions": actions, "budget": 10_001},
    )


def test_assignments_add_up_whatever_the_files(tmp_path):
    results = []
    for order in ("a", "cab"):
        (folder := tmp_path / order).mkdir()
        results.append(poc.run(customers(folder, order), folder / "out"))
    first, second = (result.assignments.sort("who") for result in results)
    assert first.equals(second)
    assert first["who"].n_unique() == len(first) == 9000
    selection = results[0].selection.filter(pl.col("units_selected") > 0)
    assert (selection["units_selected"] < selection["units"]).any()
    given = (
        first.drop_nulls("action").group_by("s", "action").agg(units_selected=pl.len().cast(int))
    )
    assert given.sort("s").equals(selection.select(given.columns).sort("s"))
    spent = first["action"].replace_strict({"second": 3, "third": 7}, default=0).sum()
    assert 10_001 - 7 < spent == results[0].manifest["selection"]["total"]["cost"] <= 10_001
    assert set(first["reason"]) == {"selected", "limit_reached", "no_gain", "no_evidence"}
    assert set(first.filter(reason="no_evidence")["s"]) == {"30", "31"}
    assert (first["action"].is_null() == (first["reason"] != "selected")).all()


def test_a_stratum_without_evidence_is_left_alone_even_by_a_sure_gain():
    selection = {"actions": {"gift": "1 + P(Y[x1] = y1)"}}
    result = analyze({}, GROUPS, None, 2, 2, population=[5, 5, 5], selection=selection)
    assert result.selection["units_selected"].to_list() == [5, 5, 0]


@pytest.mark.parametrize("rule", ["learned", "confident", "worst-case", "midpoint"])
def test_no_effect_gives_no_false_gain(rule):
    world = selection_study.population(200, np.random.default_rng(0), has_effects=False)
    runs = pl.DataFrame(
        [selection_study.trial_run(world, 60, seed, rule=rule) for seed in range(10)]
    )
    assert runs["gains"].mean() <= 0.025
    assert runs["covers"].mean() >= 0.9


@pytest.mark.parametrize("name", selection_study.HARD)
def test_the_total_gain_is_free_of_the_winners_curse(name):
    assert sum(selection_study.hard_run(name, seed) for seed in range(5)) >= 4


def test_large_strata_approach_the_true_bounds_selection():
    world = selection_study.population(100, np.random.default_rng(0), has_effects=True)
    small, large = (selection_study.trial_run(world, size, 0)["of_best"] for size in (300, 300_000))
    assert small < 0.95 < 0.995 < large <= 1


def test_ranking_by_lift_picks_segments_that_lose():
    ours, lift = selection_study.against_lift().rows(named=True)
    assert ours["losing_segments"] == 0 < lift["losing_segments"]
    assert ours["true_gain"] > lift["true_gain"]
