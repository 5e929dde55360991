"""A numeric outcome's order, against the pairing of its values and against banding by hand."""

import numpy as np
import polars as pl
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.stats import norm

import poc_core as poc
from poc_core.errors import InputError
from poc_core.report.query_words import Words
from poc_core.study.load import load_study
from poc_core.study.queries.meaning import Vocabulary
from poc_core.study.queries.parse import parse_queries

ENDS = "lower", "upper", "ci_lower", "ci_upper"


def study(*queries, **keys):
    return {
        "treatment": {"column": "x", "levels": ["a", "b"]},
        "outcome": {"column": "y", "range": [-100, 100]},
        "queries": {text: text for text in queries},
        **keys,
    }


def records(a, b):
    return pl.DataFrame(
        {"x": ["a"] * len(a) + ["b"] * len(b), "y": [*a, *b]}, strict=False
    ).fill_nan(None)


def paired(payoff):
    """The least and the most over all ways to pair two arms of one size."""
    return [payoff[linear_sum_assignment(payoff, most)].mean() for most in (False, True)]


def test_a_benefit_that_the_arms_fix():
    trial = records([0.0] * 20 + [30.25] * 80, [0.0] * 50 + [12.5] * 50)
    row = poc.analyze(study("P(Y[a] > Y[b])"), trial).rollups.row(0, named=True)
    assert 0.6 < row["ci_lower"] < row["lower"] == row["upper"] == 0.8 < row["ci_upper"] < 0.95


@pytest.mark.parametrize(("size", "digits", "slack"), [(60, 0, 0), (100, 6, 0), (900, 6, 0.01)])
def test_comparisons_are_the_best_and_the_worst_pairing(size, digits, slack):
    random = np.random.default_rng(size)
    a, b = random.normal(2, 5, size).round(digits), random.normal(0, 2, size).round(digits)
    payoffs = {"P(Y[a] > Y[b])": a[:, None] > b, "P(Y[a] <= Y[b])": a[:, None] <= b}
    found = poc.analyze(study(*payoffs), records(a, b)).bounds
    for (lower, upper), payoff in zip(found.select(ENDS[:2]).rows(), payoffs.values(), strict=True):
        least, most = paired(payoff)
        assert least - slack - 1e-9 <= lower <= least + 1e-9
        assert most - 1e-9 <= upper <= most + slack + 1e-9


def test_a_program_on_coarser_bands_stays_valid():
    random = np.random.default_rng(2)
    a, b = random.normal(2, 3, 200), random.normal(0, 3, 200)
    payoffs = {
        "P(Y[a] > Y[b]) - P(Y[a] < Y[b])": np.sign(a[:, None] - b),
        "P(Y[a] > Y[b], Y[a] >= 1.5)": (a[:, None] > b) & (a[:, None] >= 1.5),
    }
    found = poc.analyze(study(*payoffs, confidence=False), records(a, b)).bounds
    for (lower, upper), payoff in zip(found.select(ENDS[:2]).rows(), payoffs.values(), strict=True):
        least, most = paired(payoff)
        assert least - 0.08 < lower <= least + 1e-9
        assert most - 1e-9 <= upper < most + 0.08


def test_a_blank_may_lie_beyond_every_value_seen():
    trial = records([1.0, 1.0, 1.0, np.nan], [1.0] * 4)
    found = poc.analyze(study("P(Y[a] > Y[b])", "P(Y[a] < Y[b])", confidence=False), trial)
    assert found.bounds.select(ENDS[:2]).rows() == [(0, 0.25), (0, 0.25)]


def test_a_units_own_outcome_is_never_above_itself():
    random = np.random.default_rng(3)
    registry = records(random.normal(size=900), random.normal(size=100))
    found = poc.analyze(study("P(Y[a] > Y)", confidence=False), registry=registry)
    assert found.bounds.select(ENDS[:2]).row(0) == (0, 0.1)


@pytest.mark.parametrize("assume", [[], ["unconfounded"]])
def test_thresholds_equal_banding_by_hand(assume):
    random = np.random.default_rng(4)
    trial, registry = (
        records(random.integers(2, 9, 300) * 1.0, random.integers(0, 8, 300) * 1.0)
        for _ in range(2)
    )
    asked = "P(Y[a] >= {})", "P(Y[a] >= {0}, Y[b] < {0} | X = a)", "P(Y[a] >= {0}) / P(Y[b] >= {0})"
    ours = poc.analyze(study(*(it.format(5) for it in asked), assume=assume), trial, registry)
    by_hand = study(*(it.format(1) for it in asked), assume=assume)
    by_hand |= {"derive": {"high": "CASE WHEN y >= 5 THEN 1 ELSE 0 END"}}
    by_hand["outcome"] = {"column": "high", "levels": [0, 1]}
    theirs = poc.analyze(by_hand, trial, registry)
    for table in ("rollups", "trial_alone"):
        one, other = (each.scan(table).collect().select(ENDS).to_numpy() for each in (ours, theirs))
        assert one[:, :2] == pytest.approx(other[:, :2], abs=1e-9)
        assert one[:, 2:] == pytest.approx(other[:, 2:], abs=0.03)


def test_covariates_narrow_a_comparison_and_a_run_can_be_asked_again(tmp_path):
    random = np.random.default_rng(5)
    z, x = random.normal(size=4000), random.integers(2, size=4000)
    y = 2 * z + 2 * x + random.normal(size=4000)
    pl.DataFrame({"z": z, "x": np.array(["b", "a"])[x], "y": y}).write_csv(tmp_path / "t.csv")
    keys = {"covariates": ["z"], "report": False, "trial": {"path": str(tmp_path / "t.csv")}}
    result = poc.run(study("P(Y[a] > Y[b])", **keys), tmp_path / "out")
    plain = result.without_covariates["lower"][0]
    assert plain == pytest.approx(2 * norm.cdf(5**-0.5) - 1, abs=0.04)
    assert plain + 0.2 < result.rollups["lower"][0] < 2 * norm.cdf(1) - 1 + 0.02
    asked = poc.ask(tmp_path / "out", "P(Y[a] > 2)").rollups.row(0, named=True)
    assert asked["ci_lower"] < 0.5 < asked["ci_upper"] < asked["ci_lower"] + 0.05


def test_thresholds_in_words():
    vocabulary = Vocabulary.of(load_study(study()))
    (asked,) = parse_queries("q", "P(Y[a] >= 1, Y[a] < 2.5) / P(Y[b] != 0)", vocabulary)
    subject = Words(vocabulary, False).query(asked.query).subject.striptags()
    assert "y at least 1 and below 2.5 under a, divided by" in subject
    assert "y below 0 or above 0 under b" in subject


@pytest.mark.parametrize(
    ("keys", "fault"),
    [
        (study("E(Y[a] | Y[b] > 1)"), "either its means or its order"),
        (study("P(Y[a] > 140)"), "outside the range"),
        (study("P(Y[a] = high)"), "no number"),
        (study("P(Y[a] = *)"), "no number"),
        (study("E(Y[a])", assume=["Y[a] > 1"]), "no assumption"),
        (study(selection={"actions": {"a": "P(Y[a] > 1)"}}), "means only"),
    ],
)
def test_refusals(keys, fault):
    with pytest.raises(InputError, match=fault):
        poc.analyze(keys, records([1.0], [2.0]))
