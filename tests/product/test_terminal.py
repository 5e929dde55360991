"""What the terminal says beside the answers."""

import polars as pl
import pytest
from report.studies import analyzed, page_of, study, table, text_of

from poc_core.flows.terminal import show_answers

EVEN = [100] * 6
CURED = {"q": "P(Y[drug] = cured)"}


@pytest.fixture
def shown(capsys):
    def show(keys, *frames, **more):
        show_answers(analyzed(study(**{"confidence": False} | keys), *frames, **more))
        return " ".join(capsys.readouterr().out.replace("─", "").split())

    return show


def test_a_registry_that_narrows_an_answer_is_shown_beside_the_trial_alone(shown):
    trial, registry = table(a=[25, 25, 50] * 2), table(a=[0, 0, 50, 0, 0, 50])
    text = shown({"queries": CURED | {"pns": "PNS(drug, placebo, cured)"}}, trial, registry)
    assert "pns 0.5000 ok The trial alone query bounds status pns 0.0000 to 0.5000" in text
    assert "trial alone" not in shown({"queries": CURED}, trial, registry)


def test_another_mix_of_strata_is_named_as_a_cause(shown):
    trial, registry = table(a=EVEN, b=[0, 0, 900, 300, 300, 300]), table(a=EVEN)
    text = shown({"queries": CURED}, trial, registry)
    assert "for its own mix of strata query bounds status q 0.8333" in text
    assert "differs by 75.0%" in text
    assert "75.0% of the trial's units are in strata that the registry lacks" in text
    text = shown({"queries": CURED}, trial, registry, population=pl.DataFrame({"site": ["a"]}))
    assert "that the population lacks" in text
    assert "mix" not in text


def test_strata_that_widen_a_roll_up(shown):
    text = shown({}, table(a=EVEN, b=EVEN), table(a=[300] * 6, b=[600, 0, 0, 0, 0, 0]))
    assert "25.0% of the population is in strata where the sources conflict" in text
    keys = {"registry": None, "assume": ["Y[drug] >= Y[placebo]"]}
    text = shown(keys, table(a=EVEN, b=[200, 0, 0, 0, 0, 200]))
    assert "40.0% of the population is in strata that refute an assumption" in text
    assert "widen" not in shown({}, table(a=EVEN), table(a=EVEN))


def test_the_default_design_is_stated(shown, tmp_path):
    clauses = "full compliance; independent units; no sampling weights; no censoring."
    assert f"Design: one allocation within each stratum; {clauses}" in shown({})
    assert "Design: independent units; no sampling" in shown({"trial": None})
    text = text_of(page_of(analyzed(study()), tmp_path))
    assert "Allocation One allocation within each subgroup. Compliance Full compliance." in text


@pytest.mark.parametrize(
    ("by", "confidence", "cost"),
    [
        (None, 0.95, "the roll-ups. If every unit had the same chance of each arm, `randomized_by"),
        ([], 0.95, "their own bounds;"),
        (["Site"], 0.95, "the roll-ups."),
        (None, False, "the roll-ups."),
        ([], False, "the roll-ups."),
    ],
)
def test_strata_that_lack_an_arm(shown, tmp_path, by, confidence, cost):
    keys = {"registry": None, "trial": {"count": "n", "randomized_by": by}}
    keys |= {"confidence": confidence, "queries": {"q": "P(Y[placebo] = cured)"}}
    trial = table(a=EVEN, b=[1, 1, 0, 0, 0, 0])
    result = analyzed(study(**keys), trial)
    assert (result.rollups["upper"] > result.rollups["lower"]).item() == ("the roll-ups" in cost)
    for text in shown(keys, trial), text_of(page_of(result, tmp_path)):
        assert f"That widens {cost}" in text
        assert ("may close" in text) == ("If" in cost)


def test_covariates_are_stated_and_check_claims_no_test_of_them(poc_command):
    poc_command("init", "--example", "heart")
    checked = poc_command("check", "study.toml").out
    assert "conflict, assumptions and overlap are not yet tested" in checked
    assert "2 ok" not in checked
    shown = poc_command("run", "study.toml", "--direct").out
    for words in ("Covariates: 'age'", "Without the covariates\n", "its own mix of covariates"):
        assert words in shown
