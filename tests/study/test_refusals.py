"""Studies that would be answered wrongly are refused. All counts here are made up."""

import copy

import polars as pl
import pytest

import poc_core as poc
from poc_core.errors import InputError
from poc_core.report import write_report
from poc_core.study.design import compile_study
from poc_core.study.load import load_study

STUDY = {
    "treatment": {"column": "x", "levels": [0, 1]},
    "outcome": {"column": "y", "levels": [0, 1]},
    "registry": {"count": "n"},
}
EFFECT = {"effects": {"te": "TE(1, 0)"}}
QUERY = {"queries": {"q": "P(Y[1] = 1)"}}

# In both values of z, x adds 0.25 to the chance of y. The crude difference is 0.5.
RECORDS = pl.DataFrame(
    {
        "z": [0, 0, 0, 0, 1, 1, 1, 1],
        "x": [0, 0, 1, 1, 0, 0, 1, 1],
        "y": [0, 1, 0, 1, 0, 1, 0, 1],
        "n": [105, 15, 25, 15, 15, 25, 15, 105],
    }
)


def graph(dag):
    return {"graph": {"dag": f"dag {{ {dag} }}"}}


def refusal(keys):
    with pytest.raises(InputError) as caught:
        compile_study(load_study(STUDY | keys))
    return str(caught.value)


@pytest.mark.parametrize("asked", [EFFECT, QUERY])
def test_a_node_that_is_no_column(asked):
    records = RECORDS.rename({"z": "frailty"})
    with pytest.raises(InputError, match=r"'frailtty'. Did you mean 'frailty'.*\[latent\]"):
        poc.analyze(STUDY | asked | graph("frailtty -> x -> y; frailty -> y"), registry=records)


def test_a_node_may_be_latent_derived_or_renamed():
    study = STUDY | EFFECT | graph("z -> {x y}; x -> y; u [latent]; {u d r} -> x")
    study |= {"derive": {"d": "z + 1"}, "registry": {"count": "n", "rename": {"old": "r"}}}
    result = poc.analyze(study, registry=RECORDS.with_columns(old=1))
    assert result.effects["lower"].item() == pytest.approx(0.25)


def test_cached_counts_do_not_hide_a_new_misspelt_node(tmp_path):
    RECORDS.write_csv(tmp_path / "r.csv")
    study = STUDY | EFFECT | {"registry": {"path": str(tmp_path / "r.csv"), "count": "n"}}
    poc.run(study | graph("x -> y") | {"report": False}, tmp_path / "out")
    with pytest.raises(InputError, match="no column 'zz'"):
        poc.run(study | graph("zz -> x -> y; z -> y"), tmp_path / "out")


@pytest.mark.parametrize("asked", [EFFECT, QUERY, {"treatment": None, "plans": {"p": "do(x=1)"}}])
@pytest.mark.parametrize(
    "keys",
    [
        {"strata": ["Z"]},
        {"strata": ["band"], "derive": {"band": "CASE WHEN z > 0 THEN 'high' END"}},
        {"strata": ["band"], "derive": {"twice": '2 * "Z"', "band": "twice > $cut"}},
        {"strata": ["band"], "registry": {"derive": {"band": "`z` > 0"}}},
        {"strata": ["band"], "registry": {"rename": {"z": "band"}}},
    ],
)
def test_a_stratum_that_follows_the_treatment(asked, keys):
    assert "affected by the action 'x' (x -> " in refusal(asked | keys | graph("x -> {y z}"))
    assert compile_study(load_study(STUDY | asked | keys | graph("z -> y; x -> y"))).names


def test_a_utility_cannot_be_better_when_lower():
    outcome = {"column": "y", "levels": [0, 1], "utility": {"0": 0, "1": 5}, "better": "lower"}
    keys = {"outcome": outcome, "plans": {"p": "do(x = best())"}} | graph("x -> y")
    assert "a higher `utility` is always better" in refusal(keys)


def levels_meeting(levels, test):
    """The levels of the treatment that pass a test, which a query and a plan must agree on."""
    records = pl.DataFrame({"x": [*map(str, levels)]}).join(
        pl.DataFrame({"y": [0, 1]}), how="cross"
    )
    records = records.with_columns(a="y", n=1)  # the action `a` decides the outcome
    study = STUDY | {"treatment": {"column": "x", "levels": levels}} | graph("x -> a -> y")
    study |= {"queries": {f"q{x}": f"P(X {test}, X = {x})" for x in levels}}
    study |= {"plans": {f"p{x}": f"do(x = {x}, a = 1 if x {test} else 0)" for x in levels}}
    lower = dict(poc.analyze(study, registry=records).rollups.select("query", "lower").rows())
    by_query, by_plan = ([x for x in levels if lower[f"{kind}{x}"] > 0] for kind in "qp")
    assert by_query == by_plan
    return by_query


@pytest.mark.parametrize(
    ("levels", "test", "expected"),
    [
        ([0, 5, 10], "== 5", [5]),
        ([0, 5, 10], ">= 5", [5, 10]),
        ([0, 5, 10], "< 7.5", [0, 5]),
        (["low", "mid", "high"], "> low", ["mid", "high"]),
        (["none", 1, 2], "<= 1", ["none", 1]),
        ([0, 9, 3], "> 0", [9, 3]),
    ],
)
def test_queries_and_plans_compare_alike(levels, test, expected):
    assert levels_meeting(levels, test) == expected


@pytest.mark.parametrize("levels", [[1, 0], [True, False], [1, "unsure", 0]])
@pytest.mark.parametrize(
    "asked",
    [
        {"queries": {"q": "P(Y[1] > 0)"}},
        {"queries": {"q": "P(Y[1] = 1 | X < 1)"}},
        {"assume": ["Y[1] >= 1"]},
        {"selection": {"actions": {"a": "P(Y[1] > 0)"}}},
        {"plans": {"p": "do(x = 1, a = 1 if x > 0 else 0)"}} | graph("x -> a -> y"),
    ],
)
def test_an_order_that_the_numbers_contradict(levels, asked):
    keys = {"treatment": {"column": "x", "levels": levels}}
    keys["outcome"] = {"column": "y", "levels": levels}
    assert "is ambiguous" in refusal(keys | asked)


def test_between_two_outcomes_the_declared_order_stands():
    queries = {"order": "P(Y[1] > Y[0])", "named": "P(Y[1] = 0, Y[0] = 1)"}
    study = STUDY | {"outcome": {"column": "y", "levels": [1, 0]}, "queries": queries}
    order, named = poc.analyze(study, registry=RECORDS).bounds["upper"]
    assert order == named == 0.25
    assert "is ambiguous" in refusal(study | {"queries": {"q": "P(Y[1] > 0.5)"}})


def test_a_stored_run_of_a_study_that_is_now_refused(tmp_path):
    outcome = {"column": "y", "levels": [1, 0], "utility": {"0": 0, "1": 1}}
    keys = {"outcome": outcome, "trial": {"count": "n"}, "queries": {"q": "P(Y[1] = 0)"}}
    result = poc.analyze(STUDY | keys | {"assume": ["P(Y[0] = 0) <= 0.9"]}, RECORDS, RECORDS)
    stored = result.manifest["study"] = copy.deepcopy(result.manifest["study"])
    stored |= {"queries": {"q": "P(Y[1] > 1)"}, "assume": ["P(Y[0] > 1) <= 0.9"]}
    stored["outcome"]["better"] = "lower"
    write_report(result, tmp_path / "report.html")
    assert poc.ask(result, {"q": "P(Y[1] = 0)"}).bounds.equals(result.bounds)
    with pytest.raises(InputError, match="is ambiguous"):
        poc.ask(result, "P(Y[1] > 1)")


def test_a_count_table_of_means_gets_a_note():
    study = STUDY | {"outcome": {"column": "y", "range": [0, 1]}, "queries": {"q": "E(Y[1])"}}
    means = pl.DataFrame({"x": [0, 1], "y": [0.4, 0.45], "n": [200, 300]})
    assert "groups' means or rates" in str(poc.analyze(study, registry=means).manifest["notes"])
    units = poc.analyze(study, registry=means.with_columns(n=1))
    assert "means" not in str(units.manifest["notes"])


@pytest.mark.parametrize(
    ("outcome", "message"),
    [
        ({"levels": [*range(1001)]}, "outcome.levels: give from 2 to 1,000 levels, not 1,001."),
        ({"levels": [1]}, "outcome.levels: give from 2 to 1,000 levels, not 1."),
        ({"range": [0, 1, 2]}, "outcome.range: give two numbers, such as [0, 100]."),
        ({"range": [0]}, "outcome.range: give two numbers, such as [0, 100]."),
    ],
)
def test_a_list_of_the_wrong_length(outcome, message):
    assert refusal({"outcome": {"column": "y"} | outcome}) == message


def test_a_program_that_is_too_large_gives_its_size():
    outcome = {"column": "y", "levels": [*range(120)]}
    message = refusal({"outcome": outcome, "queries": {"q": "P(Y[1] = Y[0])"}})
    assert f"over {2 * 120**2:,} response types" in message
