"""A numeric outcome with very many values, and the limits on values and strata."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import poc_core as poc
from poc_core.errors import InputError
from poc_core.records.counting import binning

EFFECT, ORDER = "E(Y[1]) - E(Y[0])", "P(Y[1] >= 2)"
STUDY = {
    "strata": ["s"],
    "treatment": {"column": "x", "levels": [0, 1]},
    "outcome": {"column": "y", "range": [-1e4, 2e6]},
    "queries": {"effect": EFFECT},
    "report": False,
}


@pytest.fixture(scope="module")
def records():
    """A stratum each of both signs, of a long tail over zeros, and of close large values."""
    random, size = np.random.default_rng(0), 30_000
    s, x = random.integers(3, size=size), random.integers(2, size=size)
    spent = random.lognormal(1 + x, 1.5) * (random.random(size) < 0.3)
    y = np.choose(s, [random.normal(x, 5), spent, random.normal(1e6 + x, 3)])
    y[random.random(size) < 0.01] = np.nan
    return pl.DataFrame({"s": s, "x": x, "y": pl.Series(y, nan_to_null=True)})


def test_bins_keep_every_samples_mean_and_variance(monkeypatch, records):
    study = STUDY | {"missing": "drop"}
    exact = poc.analyze(study, records)
    monkeypatch.setattr(binning, "MOST_EXACT", 1000)
    binned = poc.analyze(study, records)
    assert binned.counts.height < 1000 < 20_000 < exact.counts.height
    y = pl.col("y")
    moments = {"n": pl.len(), "known": y.count(), "mean": y.mean(), "spread": y.std()}
    kept = binned.counts.select(
        pl.col("s").cast(int), x=pl.col("treatment").cast(int), y=pl.col("outcome").cast(float)
    )[np.repeat(np.arange(binned.counts.height), binned.counts["n"])]
    ours, theirs = (
        each.group_by("s", "x").agg(**moments).sort("s", "x") for each in (kept, records)
    )
    assert_frame_equal(ours.drop("spread"), theirs.drop("spread"), rel_tol=1e-12)
    np.testing.assert_allclose(ours["spread"], theirs["spread"], rtol=1e-4)
    np.testing.assert_allclose(binned.bounds["lower"], exact.bounds["lower"], atol=1e-8)
    ours, theirs = (each.bounds["ci_upper"] - each.bounds["ci_lower"] for each in (binned, exact))
    np.testing.assert_allclose(ours, theirs, rtol=0.03)


def test_bins_do_not_depend_on_files_and_never_answer_for_order(monkeypatch, records, tmp_path):
    monkeypatch.setattr(binning, "MOST_EXACT", 1000)
    (tmp_path / "in").mkdir()
    ordered = records.sort("s", descending=True)
    for at, part in enumerate((ordered[:500], ordered[500:9000], ordered[9000:])):
        part.write_parquet(tmp_path / "in" / f"{at}.parquet")
    study, out = STUDY | {"trial": {"path": str(tmp_path / "in")}}, tmp_path / "out"
    for _ in ("read", "cached"):
        result = poc.run(study, out)
        assert_frame_equal(result.counts, poc.analyze(STUDY, records).counts)
    assert all(each["reused"] for each in result.manifest["inputs"])
    assert_frame_equal(poc.ask(out, {"effect": EFFECT}).bounds, result.bounds)
    with pytest.raises(InputError, match="kept only the means"):
        poc.ask(out, ORDER)
    again = poc.run(study | {"queries": {"order": ORDER}}, out)
    treated = records.filter(s=0, x=1)
    assert again.bounds["lower"][0] == pytest.approx((treated["y"] >= 2).sum() / treated.height)


def test_values_that_are_left_out_cause_no_bins(monkeypatch, records):
    monkeypatch.setattr(binning, "MOST_EXACT", 1000)
    result = poc.analyze(STUDY | {"trial": {"where": "y > 100 AND y < 200"}}, records)
    assert "binned" not in result.manifest["sources"]["trial"]
