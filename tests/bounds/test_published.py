"""Answers from the literature, and inputs on which other tools went wrong."""

import numpy as np
import pytest
from reference import analyze, bound, table

CANCER = table("80,7,213 / 184,29,87 / 87,189,24"), table("238,20,7 / 10,77,259 / 147,72,70")
INSTITUTES = table("53,247 / 269,31 / 234,66 / 151,149"), table("92,58 / 55,118 / 24,231 / 599,23")
VACCINE = table("205,46,343,6 / 27,122,87,364"), table("6,74,632,5 / 52,243,147,41")
LOOSE = table("50,50 / 10,90"), table("35,15 / 5,45")
LAWSUIT = table("16,984 / 14,986"), table("2,998 / 28,972")
WOMEN = table("489,511 / 210,790"), table("378,1022 / 420,180")
MEN = table("490,510 / 210,790"), table("980,420 / 420,180")
BASE = table("60,40 / 30,70"), table("30,20 / 10,40")
PNS = "PNS(x1, x2, y1)"
CHURN = "BENEFIT(x1, x2, y1, complier = 100, always_taker = -60, never_taker = 0, defier = -140)"


def ends(query, tables, **options):
    found = bound([query], *tables, **options)
    return found.lower[0, 0], found.upper[0, 0]


@pytest.mark.parametrize(
    ("tables", "query", "printed", "sharp"),
    [  # Li and Pearl (2024); Tian and Pearl (2000); Mueller and Pearl
        (CANCER, "P(Y[x1]=y3, Y[x2]=y1, Y[x3]=y2)", (0, 0.099), (0.063333, 0.098889)),
        (INSTITUTES, "P(Y[x3]=y1 | X=x2, Y=y2)", (0.720, 1), (0.720339, 1)),
        (INSTITUTES, "P(Y[x4]=y1 | X=x2, Y=y2)", (0, 0.042), (0, 0.042373)),
        (VACCINE, "P(Y[x1]=y1, Y[x2]=y4)", (0, 0.039), (0, 0.039167)),
        (VACCINE, "P(Y[x1]=y2, Y[x2]=y4)", (0.037, 0.077), (0.036667, 0.076667)),
        (VACCINE, "P(Y[x1]=y3, Y[x2]=y4)", (0.502, 0.561), (0.501667, 0.560833)),
        (LOOSE, "P(Y[x2]=y2, Y=y2)", (0.5, 0.6), (0.55, 0.6)),
        (LAWSUIT, "PN(x1, x2, y1)", (1, 1), (1, 1)),
        (LAWSUIT, "PS(x1, x2, y1)", (0.002, 0.031), (0.002058, 0.030864)),
        (LAWSUIT, PNS, (0.002, 0.016), (0.002, 0.016)),
        (WOMEN, PNS, (0.279, 0.279), (0.279, 0.279)),
        (MEN, PNS, (0.49, 0.49), (0.49, 0.49)),
    ],
)
def test_both_methods(tables, query, printed, sharp):
    assert ends(query, tables, method="li-pearl") == pytest.approx(printed, abs=5e-4)
    assert ends(query, tables) == pytest.approx(sharp, abs=5e-7)


@pytest.mark.parametrize(
    ("tables", "query", "options", "sharp"),
    [
        (CANCER[:1], "P(Y[x1]=y3, Y[x2]=y1, Y[x3]=y2)", {}, (0, 0.613333)),
        (
            [t[..., [2, 0, 1]] for t in CANCER],
            "P(Y[x3] > Y[x1], Y[x3] > Y[x2])",
            {},
            (0.51, 0.653333),
        ),
        (VACCINE, "P(Y[x1] < Y[x2]) - 2 * P(Y[x1] > Y[x2])", {}, (0.735833, 0.928333)),
        ([table("262,88 / 175,175")], CHURN, {}, (-5.142857, -0.114286)),
        ([table("87,263 / 52,298")], CHURN, {}, (1.085714, 4.057143)),
        (BASE, PNS, {}, (0.3, 0.6)),
        ((table("600,400 / 30,70"), BASE[1]), PNS, {}, (0.3, 0.6)),
        (BASE, PNS, {"assume": ["Y[x1] <= Y[x2]"]}, (0.3, 0.3)),
        ([table("20,80 / 70,30")] * 2, PNS, {}, (0, 0.2)),
        (BASE, "E(Y[x1] - Y[x2]) / 2", {"utility": {"y1": 10, "y2": -10}}, (3, 3)),
        ((None, BASE[1]), "E(Y[x1]) - E(Y[x2])", {"utility": {"y1": 1, "y2": 0}}, (-0.3, 0.7)),
        (
            [table("240,560 / 80,120")],
            "BENEFIT(x1, x2, y1, complier = 1, always_taker = 0, never_taker = 0, defier = -1)",
            {},
            (-0.1, -0.1),
        ),
    ],
)
def test_sharp_method(tables, query, options, sharp):
    assert ends(query, tables, **options) == pytest.approx(sharp, abs=5e-7)


@pytest.mark.parametrize("confidence", [False, 0.95])
def test_a_conflict_stays_in_its_stratum(confidence):
    bad = table("10,90 / 10,90"), table("45,5 / 45,5")
    found = bound(
        [PNS], *map(np.concatenate, zip(BASE, bad, BASE, strict=True)), confidence=confidence
    )
    assert found.status[0].tolist() == ["ok", "conflict", "ok"]
    np.testing.assert_equal(found.lower[0], [0.3, np.nan, 0.3])
    np.testing.assert_equal(found.upper[0], [0.6, np.nan, 0.6])


@pytest.mark.parametrize("confidence", [False, 0.95])
def test_a_false_assumption_is_refuted(confidence):
    found = bound(
        [PNS], *[table("20,80 / 70,30")] * 2, assume=["Y[x1] <= Y[x2]"], confidence=confidence
    )
    assert found.status[0, 0] == "refuted"
    assert np.isnan(found.ci_upper[0, 0])


def test_an_assumption_that_chance_broke_is_repaired_in_the_smaller_arm():
    """The trial identifies the first query, which therefore stays as it was recorded."""
    trial = table("4,6 / 5000,5000")
    queries = ["P(Y[x1] = y1)", "P(Y[x1] = y1, Y[x2] = y1)", "P(Y[x1] > Y[x2])"]
    found = bound(queries, trial, assume=["Y[x1] <= Y[x2]"], confidence=0.95)
    assert found.status[0, 0] == "repaired"
    assert found.lower[:, 0].tolist() == found.upper[:, 0].tolist() == [0.4, 0.5, 0]


def test_a_confounded_registry_refutes_unconfounded():
    assert bound([PNS], *WOMEN, assume=["unconfounded"], confidence=0.95).status[0, 0] == "refuted"
    found = bound(["P(Y[x1] = y1)"], *BASE, assume=["unconfounded"], confidence=0.95)
    assert (found.status[0, 0], found.lower[0, 0]) == ("repaired", 0.6)


@pytest.mark.parametrize("confidence", [False, 0.95])
def test_nobody_meets_the_condition(confidence):
    found = bound(["PN(x1, x2, y1)"], BASE[0], table("0,20 / 10,40"), confidence=confidence)
    assert found.status[0, 0] == "undefined"


def test_one_record_an_arm_gives_a_wide_interval():
    found = bound([PNS], table("1,0 / 0,1"), confidence=0.95)
    assert found.ci_upper[0, 0] - found.ci_lower[0, 0] >= 0.8


def test_blank_outcomes_widen_unless_dropped():
    trial = table("60,40,25 / 30,70,0")
    for missing, expected in (("bound", (0.18, 0.68)), ("drop", (0.3, 0.6))):
        result = analyze([PNS], trial, BASE[1], 2, 2, missing=missing)
        assert result.bounds.select("lower", "upper").row(0) == expected
        assert result.bounds["unknown_share"][0] == pytest.approx(0.2 / 3)
        assert result.manifest["sources"]["trial"]["blank"]["y"] == 25


@pytest.mark.parametrize("confidence", [False, 0.95])
@pytest.mark.parametrize("method", ["sharp", "li-pearl"])
def test_rolling_up_is_narrower_than_pooling(confidence, method):
    trial, registry = map(np.concatenate, zip(WOMEN, MEN, strict=True))
    result = analyze([PNS], trial, registry, 2, 2, confidence=confidence, method=method)
    assert result.rollups.select("lower", "upper").row(0) == pytest.approx((0.3845, 0.3845))
    pooled = trial.sum(axis=0, keepdims=True), registry.sum(axis=0, keepdims=True)
    assert ends(PNS, pooled) == pytest.approx((0.3395, 0.4295))


def test_an_empty_arm_leaves_everything_defined():
    trial = np.concatenate([BASE[0], table("60,40 / 0,0")])
    result = analyze([PNS], trial, np.concatenate([BASE[1]] * 2), 2, 2, confidence=False)
    assert result.bounds.select("lower", "upper").rows() == [(0.3, 0.6), (0.2, 0.6)]
    assert result.rollups.select("lower", "upper").row(0) == (0.25, 0.6)
    assert result.strata["evidence"].to_list() == ["both", "partial"]
    assert result.manifest["quality"]["share_lacking_an_arm"] == 0.5
