"""What the report tells a decision maker to do, against the published tables."""

import re
from base64 import b64decode
from pathlib import Path

import polars as pl
import pytest

import poc_core as poc
from poc_core.report.nouns import Nouns
from poc_core.report.run import Run
from poc_core.report.selection import SelectionSection
from report.studies import analyzed, campaign, page_of, section, shoppers, study, table, text_of

GAIN = "100 * PNS(drug, placebo, cured) - 30"


def selection_of(result):
    return SelectionSection(Run(result), result.manifest["selection"])


def signed(value):
    return f"{value:+,.0f}".replace("-", "\N{MINUS SIGN}")


def downloaded(html):
    return pl.read_csv(b64decode(re.search('base64,([^"]+)', html)[1]), infer_schema=False)


def test_each_kind_of_decision():
    trial = table(
        gains=[100, 100, 800, 400, 400, 200],
        half=[100, 150, 750, 400, 400, 200],
        later=[100, 200, 700, 400, 400, 200],
        lucky=[2, 2, 6, 4, 4, 2],
        open=[250, 250, 500, 250, 250, 500],
        loses=[450, 450, 100, 50, 50, 900],
        untried=[0, 0, 0, 40, 40, 20],
    )
    keys = {"actions": {"give": GAIN}, "max_units": 2500, "rule": "confident"}
    selection = selection_of(analyzed(study(registry=None, selection=keys), trial))
    assert [
        (row["Decision"], row["Why"].partition(": ")[2], row["Units in them"].value)
        for row in selection.decisions()
    ] == [
        ("Selected", "", 4000),
        ("Beyond the limit", "", 2000),
        ("Left alone", "Needs more data.", 20),
        ("Left alone", "Undecided.", 2100),
        ("Left alone", "Loses.", 2000),
    ]
    assert selection.lacking_records() == 100
    listed = [(row["Subgroup"][6:], row["Units selected"].text) for row in selection.ranking()]
    assert listed == [("gains", "all 2,000"), ("half", "500 of 2,000")]


def test_a_single_action_that_loses_is_called_a_loss_and_has_its_cost(runs, tmp_path):
    summary, text = runs("offers").manifest["selection"], text_of(page_of(runs("offers"), tmp_path))
    total, single = summary["total"], summary["best_single_action"]
    assert f"a net gain of between {signed(total['lower'])} and {signed(total['upper'])}" in text
    assert (
        f"({single['units']:,} customers at a cost of {single['cost']:,.0f} EUR) would make a net "
        f"loss of between {signed(single['lower'])} and {signed(single['upper'])} EUR"
    ) in text


def test_a_learned_rule_is_the_list_and_beats_the_current_policy(tmp_path):
    keys = campaign(subgroups=2, compare={"current": "CASE WHEN age >= 50 THEN 'mail' END"})
    result = poc.analyze(keys, shoppers())
    html, leaf = page_of(result, tmp_path), result.subgroups.filter(pl.col("units_selected") > 0)
    assert f"{leaf['description'].item()} mail all {leaf['units'].item():,}" in text_of(html)
    assert f"They come from these subgroups: {leaf['description'].item()}." in text_of(html)
    assert downloaded(html)["sql"].to_list() == leaf["sql"].to_list()
    assert re.search(
        r"The policy current \(.*? a net loss .*? The selection does better", text_of(html)
    )
    assert not re.search(r"\bunits?\b", section(html, "selection"), re.IGNORECASE)


def test_parameters_a_holdout_and_an_action_without_a_roll_up(tmp_path):
    keys = campaign({"scale": "margin", "cost": "$postage"}, budget="$budget", holdout=0.1)
    keys |= {"params": {"postage": 2, "budget": 1500}, "population": {"id": "who"}}
    people = shoppers(seed=1).with_row_index("who").drop("x", "y")
    result = poc.analyze(keys, shoppers(), population=people)
    assert result.rollups.is_empty()
    text, summary = text_of(page_of(result, tmp_path)), result.manifest["selection"]
    assert "Act on 750 of 4,000 customers, at a cost of 1,500 EUR" in text
    assert f"mail for {750 - summary['holdout']} customers and an action by lot for" in text
    assert "The budget of 1,500 EUR" in text
    assert "each customer's own margin" in text
    assert result.plot("mail").axes


def test_a_selection_that_may_lose_is_no_advice(tmp_path):
    keys = study(registry=None, selection={"actions": {"give": GAIN}, "rule": "midpoint"})
    text = text_of(page_of(analyzed(keys, table(a=[225, 225, 550, 325, 325, 350])), tmp_path))
    assert "The selection is not shown to pay" in text
    assert "Act on" not in text


def test_a_run_of_format_1(tmp_path):
    result = poc.load(Path(__file__).parents[1] / "stored" / "format-1")
    html = page_of(result, tmp_path)
    assert "The single action goes to everyone" in html
    assert downloaded(html)["units_selected"].cast(int).sum() == 4


def test_the_download_runs_no_formula(tmp_path):
    sites = ["=1+1", "-5", "-1+cmd", "é, b"]
    keys = study(selection={"actions": {"give": "1"}})
    found = downloaded(page_of(analyzed(keys, sites=sites), tmp_path))["site"]
    assert set(found) == {"'=1+1", "-5", "'-1+cmd", "é, b"}


@pytest.mark.parametrize(
    ("given", "one"),
    [
        ("patients", "patient"),
        ("small businesses", "small business"),
        ("families", "family"),
        ("people", "person"),
        ("staff", "staff"),
        (["mouse", "mice"], "mouse"),
    ],
)
def test_the_singular(given, one):
    assert Nouns.of([given] if isinstance(given, str) else given).count(1) == f"1 {one}"


def test_a_download_that_lacks_rows_says_so(monkeypatch, tmp_path):
    trial = table(one=[100, 100, 800, 400, 400, 200], two=[100, 150, 750, 400, 400, 200])
    result = analyzed(study(registry=None, selection={"actions": {"give": GAIN}}), trial)
    monkeypatch.setattr("poc_core.report.selection.MOST_LISTED", 1)
    page = page_of(result, tmp_path)
    assert len(downloaded(page)) == 1
    assert "Download the top of this list" in page
