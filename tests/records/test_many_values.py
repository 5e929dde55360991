"""A numeric outcome with very many values, and the limits on values and strata."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import poc_core as poc
from poc_core.errors import InputError
from poc_core.records import coded
from poc_core.records.cleaning import levels
from poc_core.records.counting import binning, counter, distinct, grid, scanning, tally
from poc_core.runner import cores
from poc_core.study.labels import match_key, match_keys, tidied, tidy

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


@pytest.mark.parametrize("columns", [["s"], ["t", "s"]])
def test_very_many_labels_are_counted_as_polars_counts_them(monkeypatch, tmp_path, columns):
    monkeypatch.setattr(distinct, "INDEXED_FROM", 100)
    monkeypatch.setattr(counter, "_LEAST_WAITING", 0)
    monkeypatch.setattr(coded, "COMPILED_FROM", 4096)
    random = np.random.default_rng(1)
    stems = pl.Series(["", "é", "eight ch", "a label of over fifteen bytes "])
    labels = stems.gather(np.arange(6000) % 4) + pl.Series(np.arange(6000) // 4).cast(str)
    for at in range(4):  # each file brings new labels, and its first rows are all different
        rows = np.append(np.arange(4500) + 500 * at, random.integers(1500 * (at + 1), size=2000))
        t, x, y = random.integers(2, size=(3, len(rows)))
        frame = pl.DataFrame({"s": labels.gather(rows), "t": t, "x": x, "y": y * 1.5})
        frame.write_parquet(tmp_path / f"{at}.parquet", row_group_size=5000)
    study = STUDY | {"strata": columns, "trial": {"path": str(tmp_path)}, "queries": {}}
    ours = poc.analyze(study).counts.select(*columns, "treatment", "outcome", "n")
    theirs = pl.read_parquet(tmp_path).group_by(*columns, "x", "y").len()
    theirs = theirs.with_columns(pl.exclude("len").cast(str).str.strip_suffix(".0"))
    assert sorted(ours.rows()) == sorted(theirs.rows())


@pytest.mark.parametrize("stem", ["", "customer", "a stem of more than three words"])
def test_many_labels_are_ordered_as_few_are(monkeypatch, stem):
    random, pieces = np.random.default_rng(4), pl.Series(["", "1", "20", "a", "B", "é", "zzzzz"])
    first, second, third = (pieces[random.integers(len(pieces), size=500)] for _ in range(3))
    texts = (stem + first + second + third).unique()
    few = levels.found_levels(texts, np.ones(len(texts)), keep_case=True, na=False)
    monkeypatch.setattr(levels, "COMPILED_FROM", 0)
    many = levels.found_levels(texts, np.ones(len(texts)), keep_case=True, na=False)
    assert many.labels.to_list() == few.labels.to_list()
    assert (many.codes == few.codes).all()


def test_plain_labels_get_the_keys_that_any_label_would():
    random = np.random.default_rng(2)
    pieces = pl.Series([*"aZ01.- \t\0éß", "True", "FALSE", "fal\u017fe", ".0", "", "", "", None])
    first, second, third = (pieces[random.integers(len(pieces), size=20_000)] for _ in range(3))
    texts = first + second + third
    for keep_case in (False, True):
        keys = pl.select(match_key(pl.lit(texts), keep_case=keep_case)).to_series()
        assert match_keys(texts, keep_case=keep_case).to_list() == keys.to_list()
    assert tidied(texts).to_list() == pl.select(tidy(pl.lit(texts))).to_series().to_list()


@pytest.mark.parametrize(
    ("strata", "query", "message"),
    [([], ORDER, "'y' has more than 500 distinct"), (["a", "b"], EFFECT, "there are at least")],
)
def test_past_a_limit_the_other_files_are_not_read(monkeypatch, tmp_path, strata, query, message):
    monkeypatch.setattr(counter, "MOST_VALUES", 500)
    monkeypatch.setattr(counter, "_LEAST_WAITING", 0)
    monkeypatch.setattr(grid, "_LEAST_BACKLOG", 0)
    monkeypatch.setattr(scanning, "_TASK_FILES", 1)
    read, scan, random = [], scanning.scan, np.random.default_rng(3)
    monkeypatch.setattr(tally, "scan", lambda task: read.append(task) or scan(task))
    for at in range(40 + 2 * cores()):
        a, b, x = random.integers([[300], [300], [2]], size=(3, 200))
        y = x * 1.0 if strata else random.random(200)
        pl.DataFrame({"a": a, "b": b, "x": x, "y": y}).write_parquet(tmp_path / f"{at}.parquet")
    given = {"strata": strata, "trial": {"path": str(tmp_path)}, "queries": {"q": query}}
    with pytest.raises(InputError, match=message):
        poc.analyze(STUDY | given)
    assert len(read) < 30 + 2 * cores()
