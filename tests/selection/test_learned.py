"""The learned rule, units' own costs, policies, subgroups and the monthly loop."""

import duckdb
import numpy as np
import polars as pl
import pytest
from scipy.stats import norm

import poc_core as poc
from benchmarks import selection_gain as simulated
from benchmarks.precision import BINARY, EFFECT, cells
from benchmarks.selection_gain import Market, pockets, smooth
from poc_core.inference.empirical_bayes import shrunk

MARKET = Market(smooth)


def drawn(market=MARKET, records=6000, people=3000):
    random = np.random.default_rng(0)
    customers = market.customers(records, random)
    trial = market.outcomes(customers, random.integers(3, size=records), random)
    return trial, market.customers(people, random)


def policy(result, name, against=None):
    rows = result.policies.filter(pl.col("against").eq_missing(against), policy=name)
    return rows.row(0, named=True)


def covers(row, truth):
    return row["ci_lower"] <= truth <= row["ci_upper"]


def test_shrinking_is_nearly_as_good_as_knowing_the_prior():
    random = np.random.default_rng(0)
    true, error = 5.0 * (random.random(2000) < 0.05), random.uniform(0.5, 1.5, 2000)
    seen = true + error * random.normal(size=2000)
    odds = 0.05 * norm.pdf(seen, 5, error) / (0.95 * norm.pdf(seen, 0, error))
    ours = shrunk(seen, error**2, np.empty((0, 2000), int))
    assert ((ours - true) ** 2).mean() < 1.15 * ((5 * odds / (1 + odds) - true) ** 2).mean()


@pytest.mark.parametrize(("effects", "least"), [("the same everywhere", 0.97), ("5% large", 0.85)])
def test_strata_borrow_strength(effects, least):
    runs = pl.DataFrame([simulated.by_strata(effects, "learned", seed) for seed in range(4)])
    assert runs["truth"].sum() > least * runs["best"].sum()


def two_actions(selection=(), population=None, **keys):
    counts = [10_000, 90_000, 20_000, 80_000, 30_000, 70_000]
    trial = pl.DataFrame({"x": np.repeat(MARKET.ARMS, 2), "y": [1, 0] * 3, "n": counts})
    study = MARKET.study(budget=1000) | {"covariates": [], "trial": {"count": "n"}} | keys
    study["selection"]["actions"]["mail"]["cost"] = 1
    study["selection"]["actions"]["call"]["cost"] = 10
    study["selection"] |= dict(selection)
    people = pl.DataFrame({"id": range(1000)}) if population is None else population
    return poc.analyze(study, trial, None, people)


@pytest.mark.parametrize("rule", simulated.RULES)
def test_a_dear_action_takes_nothing_from_a_cheap_one(rule):
    result = two_actions({"rule": rule})
    assert result.assignments["action"].to_list() == ["mail"] * 1000
    assert result.manifest["selection"]["total"]["lower"] == pytest.approx(9000)
    assert policy(result, "mail") == policy(result, "selection") | {"policy": "mail"}
    assert policy(result, "call", "selection")["lower"] == pytest.approx(1000 - 9000)


def test_the_curve_and_the_parameters():
    result = two_actions({"budget": "$budget"}, params={"budget": 5500})
    assert result.selection["units_selected"].to_list() == [500, 500]
    assert result.assignments["propensity"].to_list() == [0.5] * 1000
    budget = result.gain_curve["budget"].to_numpy()
    assert result.gain_curve["lower"].to_numpy() == pytest.approx(9000 + (budget - 1000) / 9)
    with pytest.raises(poc.InputError, match=r"selection\.budget: give a number from 0 up"):
        two_actions({"budget": "$budget"}, params={"budget": -1})


def test_each_campaign_draws_its_own_lots():
    first, again, other = (two_actions({"budget": 500, "seed": s}).assignments for s in "aab")
    assert first.equals(again)
    assert 200 < (first["reason"] != other["reason"]).sum() < 800


def test_units_have_costs_and_values_of_their_own():
    random = np.random.default_rng(0)
    people = pl.DataFrame({"id": range(400), "margin": random.uniform(0, 200, 400), "fee": 2.5})
    mail = {"gain": "E(Y[mail]) - E(Y[none])", "scale": "margin", "cost": "fee"}
    keys = {"actions": {"mail": mail}, "budget": 251}
    result = two_actions(keys, people, confidence=False)
    best = people.top_k(100, by="margin")
    assert set(result.assignments.drop_nulls("action")["id"].cast(int)) == set(best["id"])
    assert policy(result, "selection")["lower"] == pytest.approx(0.1 * best["margin"].sum() - 250)
    assert result.selection["lower"].item() == pytest.approx(0.1 * people["margin"].mean() - 2.5)
    assert any("lack 'margin', 'fee'" in note for note in result.manifest["notes"])
    for bad, fault in ((-1.0, "is negative"), (None, "is blank")):
        with pytest.raises(poc.InputError, match=f"mail.cost.*{fault}"):
            two_actions(keys, people.with_columns(fee=pl.lit(bad, pl.Float64)))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"budget": 0.5}, "Nobody is selected, since the budget buys no further action"),
        ({"max_units": 10}, "90% of the budget is left, since `max_units` is reached"),
        ({"budget": 1e6}, "99% of the budget is left, since every unit has its best action"),
        ({"actions": {"a": {"gain": "E(Y[mail])", "cost": 1}}}, "gain less than it costs"),
    ],
)
def test_a_small_selection_says_why(keys, message):
    assert message in two_actions(keys).manifest["selection"]["why"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"holdout": 0.9}, "its random actions alone take"),
        ({"subgroups": 4}, "learned from `covariates`"),
        ({"compare": {"mine": "'male'"}}, "'male' is no action"),
        ({"compare": {"mine": "CASE WHEN y = 1 THEN 'mail' END"}}, "reads the outcome"),
        ({"compare": {"mine": "CASE WHEN id < 9 THEN 'mail' END"}}, "judged on the records"),
        ({"seed": "$month"}, "no parameter 'month'"),
    ],
)
def test_refusals(keys, message):
    with pytest.raises(poc.InputError, match=message):
        two_actions(keys)


def test_the_midpoint_does_not_favour_what_nobody_tried():
    rates = np.array([[0.1, 0.2], [0.1, 0.2]])
    trial = cells(np.array([[500, 500], [500, 0]]), rates, np.random.default_rng(0))
    keys = {"strata": ["s"], "trial": {"count": "n"}}
    keys["selection"] = {"rule": "midpoint", "actions": {"act": EFFECT}}
    assert poc.analyze(BINARY | keys, trial).selection["units_selected"].to_list() == [1000, 0]


@pytest.mark.parametrize("covariates", [[], list(MARKET.NAMES)])
def test_a_list_is_judged_on_its_own_columns(covariates):
    trial, people = drawn(records=20_000)
    keys = {"compare": {"mine": "CASE WHEN z1 > 0 THEN 'mail' END"}, "budget": 1500}
    result = poc.analyze(MARKET.study(**keys) | {"covariates": covariates}, trial, None, people)
    gains, listed = MARKET.gains(people), people["z1"].to_numpy() > 0
    mine, ours = gains[1, listed].mean() * 750, np.choose(MARKET.arms(result), gains).sum()
    assert policy(result, "mine")["units"] == 750
    assert covers(policy(result, "mine"), mine)
    assert not covers(policy(result, "mine"), gains[1].mean() * 750)
    assert covers(policy(result, "selection"), ours)
    assert covers(policy(result, "mine", "selection"), mine - ours)


def test_a_bounded_gain_is_learned_unit_by_unit():
    trial, people = drawn(Market(pockets), 15_000)
    payoffs = "complier = 100, always_taker = -10, never_taker = 0, defier = -20"
    study = MARKET.study(actions={"mail": f"BENEFIT(mail, none, 1, {payoffs})"})
    result, (none, mail, _) = (
        poc.analyze(study, trial, None, people),
        Market(pockets).chances(people),
    )
    helped = np.maximum(mail - none, 0)
    lower = 100 * helped - 10 * (mail - helped) - 20 * (none - mail + helped)
    truth = lower @ MARKET.arms(result)
    assert truth > 0.8 * lower.clip(0).sum()
    assert covers(policy(result, "selection"), truth)


def test_a_value_that_only_the_population_has():
    trial, people = drawn(records=20_000)
    people = people.with_columns(margin=np.random.default_rng(1).uniform(0, 200, len(people)))
    study = MARKET.study(budget=2000)
    for action in study["selection"]["actions"].values():
        action["scale"] = "margin"
    result, chances = poc.analyze(study, trial, None, people), MARKET.chances(people)
    gains = people["margin"].to_numpy() * (chances - chances[0]) - MARKET.COSTS[:, None]
    assert covers(policy(result, "selection"), np.choose(MARKET.arms(result), gains).sum())
    assert covers(result.selection.row(0, named=True), gains[1].mean())


def test_subgroups_are_what_their_sql_says():
    market = Market(pockets)
    trial, people = (
        frame.with_columns(
            z1=pl.when(pl.col("z1") > 0.3)
            .then(pl.lit("it's"))
            .when(pl.col("z0") > 0)
            .then(pl.lit("b")),
            z2=pl.date(2026, 1, 1) + pl.duration(days=(100 * pl.col("z2")).cast(int)),
            z4=pl.when(pl.col("z4") > -0.6).then("z4"),
        )
        for frame in drawn(market, 20_000)
    )
    result = poc.analyze(market.study(subgroups=6), trial, None, people)
    sql, leaves = result.manifest["selection"]["sql"], result.subgroups.filter(query="mail")
    assert 3 <= len(leaves) <= 6
    assert duckdb.sql(f"SELECT {sql} FROM people").pl()[:, 0].equals(result.assignments["action"])
    gains = market.gains(drawn(market, 20_000)[1])
    assert np.choose(market.arms(result), gains).sum() > 0.85 * gains.max(axis=0).sum()
    for leaf in leaves.rows(named=True):
        inside = duckdb.sql(f"SELECT coalesce({leaf['sql']}, false) FROM people").pl()[:, 0]
        assert inside.sum() == leaf["units"]
        assert covers(leaf, gains[1, inside].mean())
    again = poc.analyze(market.study(compare={"rule": sql}), trial, None, people)
    assert policy(again, "rule")["units"] == policy(result, "selection")["units"]


def test_three_months_of_the_loop():
    months = MARKET.loop(10_000, seed=0)
    assert all(month["covers"] for month in months)
    assert months[-1]["truth"] > 0.7 * months[-1]["best"]


def test_propensities_weigh_each_action_up_to_everyone():
    result = two_actions({"holdout": 0.3, "budget": 60_000}, pl.DataFrame({"id": range(30_000)}))
    sizes = result.assignments.group_by("action").agg(n=(1 / pl.col("propensity")).sum())
    assert sizes["n"].to_list() == pytest.approx([30_000] * 3, rel=0.06)
    spent = result.assignments["action"].replace_strict({"mail": 1, "call": 10}, default=0).sum()
    assert 60_000 - 10 < spent == policy(result, "selection")["cost"] <= 60_000


@pytest.mark.parametrize("keys", [{}, {"subgroups": 4}, {"rule": "confident"}])
def test_a_stored_run_assigns_new_units_without_its_records(keys, tmp_path):
    frames = dict(zip(("trial", "population"), drawn(), strict=True))
    study = MARKET.study(budget=1001, holdout=0.1, **keys) | {"report": False}
    for role, frame in frames.items():
        frame.write_csv(tmp_path / f"{role}.csv")
        study[role] = study.get(role, {}) | {"path": tmp_path / f"{role}.csv"}
    result = poc.run(study, tmp_path / "out")
    (tmp_path / "trial.csv").unlink()
    (tmp_path / "out/lake").rename(tmp_path / "gone")
    assert poc.assign(tmp_path / "out", tmp_path / "population.csv").equals(result.assignments)
    new = MARKET.customers(30_000, np.random.default_rng(5))
    given = poc.assign(tmp_path / "out", new)["action"]
    spent = given.replace_strict({"mail": 2, "call": 4}, default=0).sum()
    assert spent == pytest.approx(10 * policy(result, "selection")["cost"], rel=0.25)


def test_a_stratum_called_score_keeps_its_name():
    trial = cells(np.full((2, 2), 500), np.array([[0.1, 0.3]] * 2), np.random.default_rng(0))
    keys = {"strata": ["score"], "trial": {"count": "n"}, "selection": {"actions": {"a": EFFECT}}}
    result = poc.analyze(BINARY | keys, trial.rename({"s": "score"}))
    rows = poc.assign(result, pl.DataFrame({"score": [1, 7]}))
    assert rows.select("score", "row", "reason").rows() == [
        ("1", "1", "selected"),
        ("7", "2", "no_evidence"),
    ]
    assert rows["own_score"][0] == result.selection["own_score"][1]


DESIGNS = {
    "an unconfounded registry": ({"assume": ["unconfounded"]}, ["registry"]),
    "both sources, in strata": ({"strata": ["s"]}, ["trial", "registry"]),
    "clusters and weights": ({"trial": {"cluster": "home", "weight": "w"}}, ["trial"]),
    "blank outcomes that are dropped": ({"missing": "drop"}, ["trial"]),
    "no population": ({"population": None}, ["trial"]),
}


@pytest.mark.parametrize("name", DESIGNS)
def test_the_total_holds_under_each_design(name):
    (keys, roles), random = DESIGNS[name], np.random.default_rng(1)
    frames = {"population": MARKET.customers(2000, random)}
    for role in roles:
        customers = MARKET.customers(4000, random)
        arm = random.integers(3, size=4000)
        arm *= (role == "trial") | (customers["z0"].to_numpy() > random.normal(-1, 2, 4000))
        frames[role] = MARKET.outcomes(customers, arm, random)
    columns = {"s": pl.col("z5") > 0, "home": pl.col("id") // 4, "w": 2 + pl.col("id") % 3}
    frames = {role: frame.with_columns(**columns) for role, frame in frames.items()}
    if "missing" in keys:
        frames["trial"] = frames["trial"].with_columns(y=pl.when(pl.col("w") > 2).then("y"))
    if "population" in keys:
        del frames["population"]
    people = frames.get("population", frames.get("trial"))
    study = MARKET.study(budget=2000) | keys
    result = poc.analyze(study, **frames)
    given = poc.assign(result, people)["action"].fill_null("none")
    arms = given.cast(pl.Enum(MARKET.ARMS)).to_physical().to_numpy()
    truth = np.choose(arms, MARKET.gains(people)).sum()
    assert truth > 1.5 * 1000 * MARKET.gains(people)[1].mean()
    assert covers(policy(result, "selection"), truth)
