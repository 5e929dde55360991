"""Real trials and registries, from their untouched files. They are not part of this repository."""

import json
from pathlib import Path

import polars as pl
import pytest

import poc_core as poc

DATA = Path(__file__).parents[3] / "shared" / "data"

pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="the real records are not here")


def test_training(poc_command):
    Path("study.toml").write_text(f"""
        strata = ["likes_math"]
        treatment = {{ column = "training", levels = ["math", "vocab"] }}
        outcome = {{ column = "math_score", levels = ["low", "middle", "high"] }}
        trial.path = {json.dumps(str(DATA / "training" / "trial.csv"))}
        registry.path = {json.dumps(str(DATA / "training" / "registry.csv"))}
        queries.helped = "P(Y[math] = high, Y[vocab] != high)"
    """)
    assert poc_command("run", "study.toml", "--direct", "--out", "out").code == 0
    ends = poc.load("out").bounds.select(pl.col("lower", "upper").round(6)).rows()
    assert ends == [(0.0866, 0.288322), (0.146178, 0.397797)]


def test_lalonde_is_a_conflict(poc_command):
    Path("study.toml").write_text(f"""
        treatment = {{ column = "treat", levels = [0, 1] }}
        outcome = {{ column = "earns", levels = [false, true] }}
        derive.earns = "re78 > 10000"
        trial.path = {json.dumps(str(DATA / "lalonde" / "nsw_dw.dta"))}
        registry.path = {json.dumps(str(DATA / "lalonde" / "psid_controls.dta"))}
        queries.pns = "PNS(1, 0, true)"
    """)
    done = poc_command("run", "study.toml", "--direct")
    assert done.code == 3
    assert "P(X = 0, Y = true)" in done.err
    counts = poc.analyze("study.toml").counts.filter(treatment="0", outcome="true")
    assert counts.select("n", "probability").rows() == [(42, 42 / 260), (1928, 1928 / 2490)]


@pytest.mark.parametrize(
    ("path", "treatment", "outcome", "units"),
    [
        ("streptomycin/tb_trial.xlsx", "arm", "radiologic_6m", 107),
        ("indomethacin/indo_rct_pep.dta", "group", "outcome", 602),
        ("cdisc/adsl.xpt", "TRT01PN", "COMP24FL", 254),
    ],
)
def test_two_commands_give_a_first_result(poc_command, path, treatment, outcome, units):
    words = "--trial", DATA / path, "--treatment", treatment, "--outcome", outcome
    words += ("--sheet", "A participants") if path.endswith("xlsx") else ()
    assert poc_command("init", *words).code == 0
    assert poc_command("run", "study.toml", "--direct", "--out", "out").code == 0
    result = poc.load("out")
    assert result.strata["n_trial"].sum() == units
    assert set(result.bounds["status"]) == {"ok"}


def test_init_takes_several_strata(poc_command):
    words = ["--treatment", "training", "--outcome", "math_score", "--strata", "likes_math"]
    files = [
        word
        for role in ("trial", "registry")
        for word in (f"--{role}", DATA / "training" / f"{role}.csv")
    ]
    assert poc_command("init", "there", *words, "took_calculus", *files).code == 0
    assert len(poc.analyze("there").strata) == 4


def with_error(row):
    """The estimate, and the standard error that its interval amounts to."""
    return row["lower"], (row["ci_upper"] - row["ci_lower"]) / 2 / 1.96


def test_actg175_has_kaplan_and_meiers_risks():
    horizon = {"time": "days", "horizon": 1000, "event_free": 0, "censoring": "independent"}
    study = {
        "treatment": {"column": "arms", "levels": [0, 1, 2, 3]},
        "outcome": {"column": "cens", "levels": [0, 1], **horizon},
        "trial": {"path": DATA / "actg175" / "actg175.csv"},
        "queries": {"risk_{x}": "P(Y[{x}] = 1)"},
        "graph": {"dag": "dag { arms -> cens }"},
        "plans": {"first": "do(arms = 0)"},
    }
    rows = poc.analyze(study).rollups.rows(named=True)
    risks, errors = zip(*map(with_error, rows), strict=True)
    assert risks == pytest.approx((0.3704, 0.2078, 0.2132, 0.2423, 0.3704), abs=5e-5)
    assert errors[:2] == pytest.approx((0.0223, 0.0187), rel=0.05)
    assert errors[4] == pytest.approx(errors[0])


@pytest.mark.parametrize("strata", [[], ["race"]])
def test_nhanes_has_its_weighted_mean_and_cluster_robust_error(strata):
    design = {"weight": "WTMEC2YR", "cluster": ["SDMVSTRA", "SDMVPSU"]}
    study = {
        "strata": strata,
        "treatment": {"column": "RIAGENDR", "levels": [1, 2]},
        "outcome": {"column": "HI_CHOL", "levels": [0, 1]},
        "registry": {
            "path": DATA / "nhanes" / "nhanes.csv",
            "where": "HI_CHOL IS NOT NULL",
            **design,
        },
        "queries": {"high": "P(Y = 1)"},
    }
    mean, error = with_error(poc.analyze(study).rollups.row(0, named=True))
    assert mean == pytest.approx(0.1121, abs=5e-5)
    assert 0.0059 <= error <= 1.2 * 0.0059


@pytest.mark.parametrize(("cluster", "expected"), [(["hh"], 0.0034), ([], 0.0027)])
def test_turnout_allows_for_households(cluster, expected):
    study = {
        "treatment": {
            "column": "arm",
            "levels": ["none", "civic", "hawthorne", "self", "neighbors"],
        },
        "outcome": {"column": "voted", "levels": [0, 1]},
        "trial": {"path": DATA / "turnout" / "turnout.parquet", "cluster": cluster},
        "queries": {"effect": "E(Y[neighbors]) - E(Y[none])"},
    }
    effect, error = with_error(poc.analyze(study).rollups.row(0, named=True))
    assert effect == pytest.approx(0.0813, abs=5e-5)
    assert error == pytest.approx(expected, rel=0.06)


def test_the_smokers_who_quit_gained_what_the_textbook_finds():
    """Hernán and Robins: 3.4 kg, from 2.4 to 4.5."""
    path = DATA / "nhefs" / "nhefs.csv"
    study = {
        "covariates": pl.read_csv(path).columns[4:],
        "assume": ["unconfounded"],
        "missing": "drop",
        "treatment": {"column": "qsmk", "levels": [0, 1]},
        "outcome": {"column": "wt82_71", "range": [-50, 50]},
        "registry": {"path": path},
        "queries": {"gain": "E(Y[1]) - E(Y[0])"},
    }
    row = poc.analyze(study).rollups.row(0, named=True)
    assert 3.1 < row["lower"] <= row["upper"] < 3.7
    assert row["ci_upper"] - row["ci_lower"] < 2.5
