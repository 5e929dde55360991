"""Sentences say what the algebra means, and rounding never changes that."""

import math

import polars as pl
import pytest

from poc_core.report.formats import CHANGE, NUMBER, POINTS, SHARE
from poc_core.report.plans import _in_words
from poc_core.report.query_words import Words
from poc_core.report.run import Ends
from poc_core.study.load import load_study
from poc_core.study.queries.meaning import Vocabulary
from poc_core.study.queries.parse import parse_queries
from report.studies import study, text_of

UTILITY = {"levels": ["worse", "same", "cured"], "utility": {"worse": -1, "same": 0, "cured": 3}}


def said(text, **outcome):
    loaded = load_study(study(outcome={"column": "y", **outcome}) if outcome else study())
    words = Words(Vocabulary.of(loaded), "utility" in outcome)
    (asked,) = parse_queries("q", text, words.vocabulary)
    wording = words.query(asked.query)
    written = wording.format.fitted(0.1, 0.2)
    sentence = wording.sentence(Ends(0.1, 0.2, 0, 1), "ok", is_exact=False)
    return text_of(" | ".join([sentence, *wording.terms])), written


@pytest.mark.parametrize(
    ("query", "sentence"),
    [
        (
            "PNS(placebo, drug, cured)",
            "Between 10.0% and 20.0% of units would have the outcome cured under placebo and "
            "would not have the outcome cured under drug.",
        ),
        (
            "PN(drug, placebo, cured)",
            "Among units that received drug and had the outcome cured, between 10.0% and 20.0% "
            "would not have the outcome cured under placebo.",
        ),
        (
            "PS(drug, placebo, cured)",
            "Among units that received placebo and did not have the outcome cured, between 10.0% "
            "and 20.0% would have the outcome cured under drug.",
        ),
        (
            "P(Y[drug] > Y)",
            "Between 10.0% and 20.0% of units would have an outcome nearer to cured under drug "
            "than under the treatment received.",
        ),
        (
            "- P(Y[drug] = cured) + P(Y[placebo] = cured)",
            "Giving placebo instead of drug changes the share of units with the outcome cured by "
            "between +10.0 and +20.0 percentage points.",
        ),
        (
            "P(Y[drug] = cured) - P(Y[placebo] = same)",
            "The share of units that would have the outcome cured under drug, minus the share that "
            "would have the outcome same under placebo, is between +10.0 and +20.0 percentage "
            "points.",
        ),
    ],
)
def test_shares(query, sentence):
    assert said(query)[0] == sentence


def test_a_weighted_sum_lists_its_terms_and_is_no_percentage():
    sentence, written = said("10 * P(Y[drug] <= Y[placebo]) - 2")
    assert sentence.endswith(
        "| +10 for each unit that would have an outcome no nearer to cured under drug than under "
        "placebo | \N{MINUS SIGN}2 for every unit"
    )
    assert written(0.1) == "+0.100"


@pytest.mark.parametrize(
    ("query", "outcome", "part"),
    [
        ("E(Y[drug])", {"range": [0, 1]}, "The average y under drug is"),
        ("E(Y[drug] - Y[placebo])", {"range": [-5, 9]}, "drug, minus the average y under placebo"),
        ("0.3 * E(Y[drug])", UTILITY, "| +0.3 times the average utility under drug"),
        ("E(Y[drug]) + P(Y[drug] = worse)", UTILITY, "| +3 for each unit that would have the"),
        ("E(Y[drug])", {"levels": [0, 1]}, "of units would have the outcome y = 1 under drug"),
    ],
)
def test_means(query, outcome, part):
    assert part in said(query, **outcome)[0]


@pytest.mark.parametrize(
    ("written", "value", "text"),
    [
        (SHARE, 0, "0%"),
        (SHARE, 1, "100%"),
        (SHARE, 0.00003, "0.003%"),
        (SHARE, 0.99999, "99.999%"),
        (POINTS, -0.0001, "\N{MINUS SIGN}0.01"),
        (CHANGE, -0.0, "0"),
        (NUMBER.fitted(1.2, math.inf), 1.5, "1.50"),
        (CHANGE, -math.inf, "\N{MINUS SIGN}∞"),
        (NUMBER.fitted(1000.2, 1000.7), 1000.4, "1,000.4"),
        (NUMBER.fitted(64161, 95577), 74951.9, "74,952"),
    ],
)
def test_numbers(written, value, text):
    assert written(value) == text


def test_plans_and_effects(runs):
    adaptive, aspirin = (text_of(runs(name)._repr_html_()) for name in ("adaptive", "aspirin"))
    value = runs("adaptive").rollups.filter(pl.col("query") == "responsive")["lower"].item()
    assert f"plan responsive, the probability that y = 1 would be about {value:.1%} (" in adaptive
    assert "set x2 to 1 (90%) or 0 (10%) at random if z is 1, otherwise to 0" in adaptive
    assert (
        "Keeping treatment = 0, but letting aspirin respond as if to treatment = 1, changes the "
        "probability that health = 1 by +3.5 percentage points."
    ) in aspirin


def test_a_learned_rules_later_branch_is_put_in_words():
    sql = """("cd4" < 350) IS NOT TRUE AND "site" IN ('OR')"""
    assert _in_words(sql) == "(cd4 is below 350) does not hold and site is one of (OR)"
