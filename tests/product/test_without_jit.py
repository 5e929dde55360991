"""Numba's switch for debuggers and coverage tools changes no answer."""

import os
import subprocess
import sys

import polars as pl
from polars.testing import assert_frame_equal

import poc_core as poc

RUN = """
import sys, poc_core as poc
from poc_core.records import coded
from poc_core.records.counting import grid
coded.COMPILED_FROM = grid.COMPILED_FROM = 1
poc.run(sys.argv[1], sys.argv[2]).bounds.write_parquet(sys.argv[3])
"""
STUDY = """
strata = ["site"]
report = false
treatment = { column = "arm", levels = ["drug", "placebo"] }
outcome = { column = "result", levels = ["ill", "cured"] }
trial = { path = "trial.arrow" }
queries = { helped = "P(Y[drug] = cured, Y[placebo] = ill)" }
"""


def test_a_run_with_the_compiler_switched_off(tmp_path):
    results = ["cured", "ill", "cured", "cured", "ill", "ill", "cured"]
    rows = [(at % 3, ["drug", "placebo"][at % 2], results[at % 7]) for at in range(100)]
    pl.DataFrame(rows, ["site", "arm", "result"], orient="row").write_ipc(tmp_path / "trial.arrow")
    (study := tmp_path / "study.toml").write_text(STUDY)
    command = [sys.executable, "-c", RUN, study, tmp_path / "slow", tmp_path / "bounds.parquet"]
    done = subprocess.run(command, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}, capture_output=True)
    assert (done.returncode, done.stderr.decode()) == (0, "")
    assert_frame_equal(pl.read_parquet(command[-1]), poc.run(study, tmp_path / "quick").bounds)
