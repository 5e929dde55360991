"""The numbers of the manual's worked examples are those that the product gives."""

import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import poc_core as poc

METHODS = Path(__file__).parents[2] / "docs/methods"
TRIAL, REGISTRY = [[40, 60], [70, 30]], [[35, 15], [40, 10]]
PNS, RATE = "PNS(drug, placebo, cured)", "P(Y[drug] = cured)"
BINARY = {
    "treatment": {"column": "x", "levels": [0, 1]},
    "outcome": {"column": "y", "levels": [0, 1]},
}


def prose(page):
    return " ".join((METHODS / f"{page}.md").read_text().split())


def table(page, heading):
    """The cells of the table whose header starts with `heading`."""
    rows = re.search(
        rf"^\| {heading} .*\n.*\n((\|.*\n)+)", (METHODS / f"{page}.md").read_text(), re.MULTILINE
    )
    return [[cell.strip() for cell in row.split("|")[1:-1]] for row in rows[1].splitlines()]


def bound(query, trial=TRIAL, registry=None, **options):
    labels = {"treatments": ["drug", "placebo"], "outcomes": ["ill", "cured"]}
    found = poc.bound(query, trial, registry, **labels, **options)
    names = ("lower", "upper", "ci_lower", "ci_upper", "status")
    return {name: getattr(found, name)[0, 0] for name in names}


def counts(columns, rates):
    """From the units and the share with y = 1, by the other columns' labels."""
    rows = [
        (*labels, y, round(units * (rate if y else 1 - rate)))
        for labels, (units, rate) in rates.items()
        for y in (0, 1)
    ]
    return pl.DataFrame(rows, schema=[*columns, "y", "n"], orient="row")


def whole(result):
    return result.rollups.row(0, named=True)


def test_the_forms_of_pns():
    page, span = prose("bounds"), "{lower:.2f} to {upper:.2f}".format_map
    forms = table("bounds", "Lower bound")
    for text, _, value in forms[1:]:
        assert f"{bound(text.strip('`'), registry=REGISTRY)['lower']:.2f}" == value
    both = bound(PNS, registry=REGISTRY)
    assert both["lower"] == max(float(value) for *_, value in forms)
    assert f"gives {span(bound(PNS))}, and both sources together give {span(both)}" in page
    assert f"bounds become {span(bound(PNS, registry=REGISTRY, tolerance=0.02))}" in page
    assert f"crosses 0 at {bound('RR(drug, placebo, cured)')['lower']:g}." in page


def test_blanks():
    trial = pl.DataFrame({"x": [1, 1, 1, 0], "y": [1, 0, None, 0], "n": [55, 35, 10, 100]})
    study = BINARY | {"trial": {"count": "n"}, "queries": {"rate": "P(Y[1] = 1)"}}
    kept, dropped = (whole(poc.analyze(study | {"missing": m}, trial)) for m in ("bound", "drop"))
    assert "bounded by {lower} and {upper}".format_map(kept) in prose("bounds")
    assert f"55 / 90 = {dropped['lower']:.2f}" in prose("bounds")


def test_the_margin():
    found, page = bound(RATE), prose("intervals")
    low, high = found["ci_lower"], found["ci_upper"]
    assert f"{(low + high) / 2:.3f} ± {(high - low) / 2:.3f}, or {low:.3f} to {high:.3f}" in page
    assert "is {ci_lower:g} to {ci_upper:.3f}".format_map(bound(RATE, [[100, 0], [70, 30]])) in page


def test_repair():
    registry = np.array([[10, 70], [15, 5]])
    found = bound(PNS, registry=registry)
    # The upper bound is now P(Y[drug] = cured) - P(Y[placebo] = cured) + P(drug, ill) + P(placebo,
    # cured), in which the registry's other cells share 0.35 as they had shared 0.30.
    assert found["upper"] == pytest.approx(0.65 - 0.3 + (0.10 + 0.05) * 0.35 / 0.30)
    assert "Repair sets both to 0.65" in prose("intervals")
    assert (found["status"], bound(RATE, registry=registry)["lower"]) == ("repaired", 0.6)
    assert bound(PNS, 10 * np.array(TRIAL), 10 * registry)["status"] == "conflict"


def test_cross_fitting_by_hand():
    rows = [(float(row[1]), float(row[2]), float(row[4])) for row in table("intervals", "Fold")]
    own, others, values = np.array(rows).T
    assert others == pytest.approx((own.sum() - own) / 4)
    assert values == pytest.approx(own * (others > 0))
    row = bound(PNS, [[10 - 4 * own.sum(), 10 + 4 * own.sum()], [10, 10]])
    assert f"`lower` = {row['lower']:.2f}," in prose("intervals")
    assert f"last column, {values.mean():.2f}." in prose("intervals")


def test_covariate_scores():
    young, old, pooled = ([*map(float, row[1:])] for row in table("covariates", "Patients"))
    ages = {"young": young, "old": old}
    rates = {(age, x): (1000, row[1 - x]) for age, row in ages.items() for x in (0, 1)}
    study = BINARY | {"covariates": ["age"], "trial": {"count": "n"}}
    result = poc.analyze(study | {"queries": {"pns": "PNS(1, 0, 1)"}}, counts(["age", "x"], rates))
    assert result.without_covariates["lower"].item() == pooled[2]
    assert whole(result)["lower"] == pytest.approx((young[2] + old[2]) / 2, abs=0.001)
    mean = 0
    for _, share, equation in table("covariates", "A young patient"):
        terms, score = equation.split("=")
        assert eval(terms) == pytest.approx(float(score))
        mean += float(share) * float(score)
    assert mean == pytest.approx(young[2])


def test_budgets():
    rates, actions = {(group, "none"): (100, 0.1) for group in "AB"}, {}
    for group, action, cost, score in table("selection", "Group"):
        rates[group, action] = 100, 0.1 + (int(cost) + int(score)) / 100
        actions[action] = {"gain": f"E(Y[{action}]) - E(Y[none])", "scale": 100, "cost": int(cost)}
    study = BINARY | {
        "strata": ["group"],
        "confidence": False,
        "treatment": {"column": "x", "levels": ["none", *actions]},
        "trial": {"count": "n"},
    }
    trial, population = counts(["group", "x"], rates), pl.DataFrame({"group": ["A", "B"] * 100})
    for budget, *units, total in ([*map(int, row)] for row in table("selection", "Budget")):
        study["selection"] = {"budget": budget, "actions": actions}
        result = poc.analyze(study, trial, population=population)
        assert result.selection["units_selected"].to_list() == [*units, 0]
        assert result.policies["lower"][0] == pytest.approx(total)


def test_the_winners_curse():
    unit, outcome = np.arange(8000), np.random.default_rng(0).integers(2, size=8000)
    selection = {"rule": "worst-case", "actions": {"a": "E(Y[1]) - E(Y[0])"}}
    trial = pl.DataFrame({"s": unit // 40, "x": unit % 2, "y": outcome})
    result = poc.analyze(BINARY | {"strata": ["s"], "selection": selection}, trial)
    added = result.selection["lower"].dot(result.selection["units_selected"])
    total = "is {lower:.0f}, with an interval of {ci_lower:.0f} to {ci_upper:.0f}"
    assert f"add up to a gain of {added:.0f}," in prose("selection")
    assert total.format_map(result.policies.row(0, named=True)) in prose("selection")


def test_the_g_formula():
    study = {
        "outcome": BINARY["outcome"],
        "registry": {"count": "n"},
        "graph": {"dag": "x1 -> z -> x2 -> y; z -> y; x1 -> y"},
        "plans": {"plan": "do(x1 = 1, x2 = 1 if z = 1 else 0)"},
    }
    histories = [(int(row[0][-2]), *map(float, row[1:])) for row in table("plans", "History")]

    def value(x2_of):
        rates = {(1, z, x2_of(z, x2)): (100 * share, mean) for z, share, x2, mean in histories}
        rates[0, 0, 0] = 10, 0.5
        return whole(poc.analyze(study, registry=counts(["x1", "z", "x2"], rates)))

    assert f"= {value(lambda z, x2: int(x2))['lower']}." in prose("plans")
    unseen = "{lower} to {upper}, with an `unknown_share` of {unknown_share}."
    assert unseen.format_map(value(lambda z, x2: 1)) in prose("plans")
