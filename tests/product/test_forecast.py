"""`poc check` says what a run would take, and refuses what a run would refuse for its size."""

import re

import numpy as np
import polars as pl
import pytest

from poc_core import analysis, forecast
from poc_core.errors import InputError
from poc_core.inspection import inspect
from poc_core.runner import Threads
from poc_core.stages import rollups
from poc_core.study.load import load_study


@pytest.fixture
def study(tmp_path):
    s, x, y = np.random.default_rng(0).integers([[20_000], [2], [2]], size=(3, 100_000))
    pl.DataFrame({"s": s, "x": x, "y": y}).write_parquet(tmp_path / "trial.parquet")
    (tmp_path / "study.toml").write_text("""
        strata = ["s"]
        rollups = [["s"]]
        treatment = { column = "x", levels = [0, 1] }
        outcome = { column = "y", levels = [0, 1] }
        trial.path = "trial.parquet"
        queries.pns = "PNS(1, 0, 1)"
    """)
    return tmp_path / "study.toml"


def test_a_sample_of_strata_is_scaled_to_all_the_blocks(monkeypatch, study):
    sizes = []

    def timed(design, tally, size):
        sizes.append(size)
        return 2 + 0.5 * size, 0.0

    monkeypatch.setattr(forecast, "_timed", timed)
    monkeypatch.setattr(forecast, "cores", lambda: 2)
    checked, found = inspect(load_study(study), Threads())
    assert max(sizes) < 100
    assert found.seconds == pytest.approx((4 * 2 + 0.5 * checked.strata.height) / 2, rel=0.02)


def test_check_prints_the_estimate(study, poc_command):
    done = poc_command("check", study)
    assert re.search(r"should take about \d+ s and \d+\.\d GB", " ".join(done.out.split()))


@pytest.mark.parametrize("module", [analysis, rollups])
def test_check_refuses_too_many_rows(monkeypatch, study, module):
    monkeypatch.setattr(module, "MOST_ROWS", 10_000)
    with pytest.raises(InputError, match="rows, and the limit is 10,000"):
        inspect(load_study(study), Threads())
