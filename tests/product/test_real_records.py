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
