"""Plans and effects with models, against simulated truths, enumeration and the frequencies."""

from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import poc_core as poc
from benchmarks.modelled_plans import (
    EFFECTS,
    LEARNERS,
    MEDIATED,
    Blind,
    answers,
    mediated,
    study,
    visits,
)
from poc_core.errors import InputError
from poc_core.inference.modelled import ModelledPlan
from poc_core.stages.plans.modelled import answers as stage

JOBS = Path(__file__).parents[3] / "shared/data/jobs/jobs.csv"
ENDS = ["lower", "upper", "ci_lower", "ci_upper"]
ALWAYS = {"plans": {"always": "do(a1 = 1, a2 = 1)"}, "effects": {}}


def value(rule, steps=2):
    return visits(steps, 400_000, 0, rule)["y"].mean()


def rows(table):
    return {row["query"]: row for row in table.iter_rows(named=True)}


def holds(row, truth, width):
    assert row["ci_lower"] <= truth <= row["ci_upper"], (row, truth)
    assert row["ci_upper"] - row["ci_lower"] < width, row


def with_graph(keys, **graph):
    return keys | {"graph": keys["graph"] | graph}


@pytest.mark.parametrize("wrong", [*LEARNERS, "both"])
def test_either_kind_of_model_may_be_wrong_but_not_both(wrong):
    learner = LEARNERS.get(wrong, Blind(of_actions=True, of_outcome=True))
    (row,) = answers(study(2) | ALWAYS, visits(2, 8000, 1), learner).rows(named=True)
    truth = value(lambda level: 1)
    if wrong == "both":
        assert row["ci_lower"] > truth + 0.02
    else:
        holds(row, truth, 0.06)


def test_rules_read_thresholds_lotteries_and_natural_values():
    plans = {
        "threshold": "do(a1 = 1 if l1 > 0 else 0, a2 = 1 if l2 > 0 else 0)",
        "lottery": "do(a1 = {1: 0.2, 0: 0.8}, a2 = {1: 0.2, 0: 0.8})",
        "usual": "do()",
    }
    frame = visits(2, 6000, 2)
    result = poc.analyze(study(2) | {"plans": plans, "effects": {}}, registry=frame)
    found = rows(result.plans)
    holds(found["threshold"], value(lambda level: level > 0), 0.06)
    holds(found["lottery"], value(lambda level: 0.2), 0.06)
    assert found["usual"]["lower"] == pytest.approx(frame["y"].mean())
    assert found["threshold"]["adjusted_for"] == "age,l1,l2"
    levels = result.plan_outcomes.filter(query="lottery")
    assert levels["lower"][1] == found["lottery"]["lower"]
    assert levels["ci_lower"][0] == pytest.approx(1 - found["lottery"]["ci_upper"])


def doses(records, seed, dose=None, second=None):
    """Only those with a high level at the second visit get a second action."""
    random = np.random.default_rng(seed)
    level, noise, draw, luck = random.normal(size=(4, records))
    natural = np.digitize(0.6 * level + draw, [-0.5, 0.5])
    given = dose(natural, level) if dose else natural
    later = 0.7 * level - 0.4 * given + noise
    rescue = (later > 0) * (
        second if second is not None else random.random(records) < expit(later - 1)
    )
    y = np.digitize(later + 0.5 * given * level - rescue + luck, [-1, 0.5])
    rescue = pl.Series(np.where(later > 0, rescue, np.nan), nan_to_null=True).cast(pl.Int64)
    return pl.DataFrame({"level": level, "dose": given, "later": later, "rescue": rescue, "y": y})


DOSES = {
    "outcome": {"column": "y", "levels": [0, 1, 2], "better": "lower"},
    "graph": {
        "dag": "dag { level -> { dose later y }; dose -> { later y }; later -> rescue -> y; "
        "later -> y }",
        "numeric": ["level", "later"],
        "applies": {"rescue": "later > 0"},
    },
}


def test_natural_values_and_steps_that_apply_to_some():
    plans = {"down": "do(dose = 1 if dose = 2 else natural, rescue = 1)"}
    result = poc.analyze(DOSES | {"plans": plans}, registry=doses(8000, 3))
    truth = doses(400_000, 0, lambda natural, _: np.minimum(natural, 1), 1)["y"]
    holds(rows(result.plans)["down"], truth.mean(), 0.07)
    for row in result.plan_outcomes.iter_rows(named=True):
        holds(row, (truth == int(row["outcome"])).mean(), 0.05)


def test_the_published_rule_can_be_applied_and_has_the_value_that_was_given():
    plans = {"best": "do(dose = best(level) if level > -2 else 2, rescue = best())"}
    result = poc.analyze(DOSES | {"plans": plans}, registry=doses(8000, 4))
    rules = result.plan_rules
    assert rules.filter(action="rescue").select("when", "choice").rows() == [('"later" > 0', "1")]
    cases = " ".join(
        f"WHEN {w} THEN {c}" for w, c in rules.filter(action="dose")["when", "choice"].rows()
    )

    def published(_, level):
        units = pl.DataFrame({"level": level})  # noqa: F841
        return duckdb.sql(f"SELECT CASE {cases} ELSE 2 END AS x FROM units").fetchnumpy()["x"]

    truth, ideal, constant = (
        doses(300_000, 0, rule, 1)["y"].mean()
        for rule in (
            published,
            lambda _, level: 2 * (level < 0.8),
            lambda natural, _: 2 + 0 * natural,
        )
    )
    holds(rows(result.plans)["best"], truth, 0.15)
    assert truth - ideal < 0.4 * (constant - ideal)


@pytest.mark.parametrize("wrong", LEARNERS)
def test_natural_effects(wrong):
    found = rows(answers(MEDIATED, mediated(8000, 5), LEARNERS[wrong]))
    for name, truth in EFFECTS.items():
        holds(found[name], truth, 0.3 if wrong == "neither" else 0.6)


def test_the_error_of_fitting_counts_where_the_weights_do_not_cancel_it(monkeypatch):
    def widths():
        found = rows(answers(MEDIATED, mediated(1000, 1), LEARNERS["the actions'"]))
        return {name: row["ci_upper"] - row["ci_lower"] for name, row in found.items()}

    jackknifed = widths()
    monkeypatch.setattr(ModelledPlan, "model_variance", lambda *_: 0.0)
    assert jackknifed["NIE"] > 1.15 * widths()["NIE"]


def test_a_mediator_that_gives_the_treatment_away_leaves_the_other_world_unknown():
    frame = mediated(1500, 6).with_columns(m=pl.col("m") + 30 * pl.col("x"))
    found = rows(answers(MEDIATED, frame, LEARNERS["neither"]))
    assert found["NDE"]["upper"] - found["NDE"]["lower"] > 15
    assert found["TE"]["upper"] - found["TE"]["lower"] < 0.5


def test_nothing_is_extrapolated_to_those_who_never_take_the_action():
    frame = visits(2, 5000, 7).with_columns(a2=pl.col("a2") * (pl.col("l2") < 0.5))
    (row,) = poc.analyze(study(2) | ALWAYS, registry=frame).plans.rows(named=True)
    share = (visits(2, 200_000, 0, lambda level: 1)["l2"] >= 0.5).mean()
    assert row["unknown_share"] == pytest.approx(share, abs=0.03)
    assert row["upper"] - row["lower"] == pytest.approx(row["unknown_share"])


def blanked(frame, column, chance, seed):
    is_blank = np.random.default_rng(seed).random(len(frame)) < chance
    return frame.with_columns(pl.when(pl.Series(~is_blank)).then(column))


def test_blank_outcomes_are_bounded():
    frame = visits(2, 5000, 8)
    frame = blanked(frame, "y", 0.4 * frame["y"].to_numpy(), 0)
    (row,) = poc.analyze(study(2) | ALWAYS, registry=frame).plans.rows(named=True)
    truth = value(lambda level: 1)
    assert (row["lower"], row["upper"]) == pytest.approx((0.6 * truth, truth), abs=0.03)


def test_dropped_blanks_may_depend_on_the_history():
    frame = whole = visits(2, 12_000, 9)
    for seed, (column, cause) in enumerate(
        {"l1": "age", "l2": "l1", "a2": "l2", "y": "l2"}.items()
    ):
        frame = blanked(frame, column, expit(whole[cause].to_numpy() - 1.8), seed)
    keys = study(2) | ALWAYS
    (row,) = poc.analyze(keys | {"missing": "drop"}, registry=frame).plans.rows(named=True)
    holds(row, value(lambda level: 1), 0.09)
    with pytest.raises(InputError, match="the node 'l2' has blanks"):
        poc.analyze(keys, registry=frame)


def test_strata_add_up_and_one_without_followers_is_unknown():
    frame = visits(2, 4000, 10).with_columns(site=pl.int_range(4000) % 3)
    frame = frame.with_columns(a1=pl.col("a1") * (pl.col("site") > 0))
    result = poc.analyze(study(2) | ALWAYS | {"strata": ["site"]}, registry=frame)
    lacking, *others = result.plans.rows(named=True)
    assert [lacking[end] for end in (*ENDS, "unknown_share")] == [0, 1, 0, 1, 1]
    for row in others:
        holds(row, value(lambda level: 1), 0.16)
    total = result.plans["lower"].dot(result.strata["weight"])
    assert result.rollups.filter(by="")["lower"].item() == pytest.approx(total)


def test_weights_change_the_population_and_clusters_the_width():
    frame, keys = visits(2, 6000, 11), study(2) | ALWAYS
    weighted = frame.with_columns(w=1 + 4 * (pl.col("age") > 0))
    (row,) = poc.analyze(keys | {"registry": {"weight": "w"}}, registry=weighted).plans.rows(
        named=True
    )
    world = visits(2, 400_000, 0, lambda level: 1)
    holds(row, np.average(world["y"], weights=1 + 4 * (world["age"] > 0).to_numpy()), 0.08)
    few = frame.head(1000).with_row_index("home")
    alone = poc.analyze(keys, registry=few).plans
    copied = poc.analyze(
        keys | {"registry": {"cluster": "home"}}, registry=pl.concat([few] * 4)
    ).plans
    widths = [(each["ci_upper"] - each["ci_lower"]).item() for each in (alone, copied)]
    assert widths[1] == pytest.approx(widths[0], rel=0.2)


def test_records_beyond_the_fitted_sample_are_scored_in_any_order(monkeypatch):
    frame, keys = visits(2, 9000, 12), study(2) | ALWAYS | {"covariates": []}
    whole = poc.analyze(keys, registry=frame).plans.select(ENDS)
    monkeypatch.setattr(stage, "FITTED_ROWS", 2000)
    result = poc.analyze(keys, registry=frame)
    assert result.models["records"].max() < 2500
    assert result.plans.select(ENDS).row(0) == pytest.approx(whole.row(0), abs=0.006)
    assert poc.analyze(keys, registry=frame.reverse()).plans.equals(result.plans)


def test_a_covariate_of_noise_leaves_the_answer_of_the_frequencies():
    frame = visits(2, 5000, 13).with_columns(pl.col("l1", "l2") > 0, noise=pl.col("age").reverse())
    plans = {"rule": "do(a1 = 1, a2 = 1 if l2 = true else natural)"}
    keys = with_graph(study(2), numeric=[]) | {"plans": plans, "effects": {}}
    counted, modelled = (
        poc.analyze(keys | {"covariates": names}, registry=frame).plans.select(ENDS).row(0)
        for names in ([], ["noise"])
    )
    assert modelled == pytest.approx(counted, abs=0.004)


def test_numeric_nodes_are_hidden_from_queries():
    keys = MEDIATED | {"assume": ["unconfounded"], "queries": {"effect": "E(Y[1]) - E(Y[0])"}}
    frame, bare = (
        mediated(1500, 14),
        {k: v for k, v in keys.items() if k not in ("graph", "effects")},
    )
    assert poc.analyze(keys, registry=frame).bounds.equals(poc.analyze(bare, registry=frame).bounds)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (with_graph(study(2), numeric=["l1", "l2", "a2"]), "'a2' is `numeric`"),
        (with_graph(study(2), numeric=["l3"]), "'l3' is not a node"),
        (with_graph(study(2), numeric=["y"]), "'y' is the outcome"),
        (with_graph(study(2), numeric=["l1"]), "list it in `numeric`"),
        (with_graph(study(2), numeric=["l1"]) | {"covariates": ["l2"]}, "affected by the action"),
        (study(2) | {"plans": {"p": "do(age = 1)"}, "effects": {}}, "covariate|not a node"),
        (study(2) | {"plans": {"p": "do(a1 = 1 if l1 = high else 0)"}, "effects": {}}, "numbers"),
        (study(2) | {"population": {"path": "people.csv"}}, "own mix of covariates"),
        (study(2) | {"derive": {"l1": "'high'"}}, "number"),
    ],
)
def test_refusals(keys, message):
    with pytest.raises(InputError, match=message):
        poc.analyze(keys, registry=visits(2, 300, 0))


@pytest.mark.skipif(not JOBS.exists(), reason="needs the JOBS II records")
def test_the_indirect_effect_in_jobs():
    keys = {
        "covariates": ["depress1", "econ_hard", "sex", "age"],
        "treatment": {"column": "treat", "levels": [0, 1]},
        "outcome": {"column": "depress2", "range": [1, 5]},
        "trial": {"path": str(JOBS)},
        "graph": {
            "dag": "dag { treat -> job_seek -> depress2; treat -> depress2 }",
            "numeric": ["job_seek"],
        },
        "effects": {"indirect": "NIE(1, 0)", "total_indirect": "TNIE(1, 0)"},
    }
    for row in poc.analyze(keys).effects.iter_rows(named=True):
        assert -0.029 < row["lower"] <= row["upper"] < 0.007
        holds(row, -0.011, 2.5 * 0.036)
