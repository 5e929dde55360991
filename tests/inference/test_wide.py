"""Studies with many levels: merged tables and listed cells, against tables of every level."""

import tracemalloc

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from reference import Types, analyze, frame, study

import poc_core as poc
from poc_core.inference.conflict import Excess
from poc_core.stages import blocks
from poc_core.study import design
from poc_core.study.load import load_study

M, N = 4, 5
QUERIES = [
    "PNS(x2, x4, y3)",
    "PN(x4, x1, y2)",
    "P(Y[x3] in {y2, y5} | X in {x1, x2})",
    "P(Y[x2] = y1 | Y = y4)",
    "P(Y[x2] > Y[x3])",
    "P(X = x3)",
    "RR(x3, x2, y4)",
]


def both_ways(monkeypatch, *given, **keys):
    whole = analyze(*given, M, N, **keys)
    monkeypatch.setattr(design, "WIDE", 0)
    return whole, analyze(*given, M, N, **keys)


def consistent_tables(random, allowed=None, blanks=0.0):
    types = Types(M, N)
    drawn = [types.tables(types.population(random, allowed)) for _ in range(12)]
    trial, registry = (
        np.pad(np.array(each), ((0, 0), (0, 1), (0, 1))) for each in zip(*drawn, strict=True)
    )
    for counts in (trial, registry):
        lost = random.binomial(counts, blanks)
        counts -= lost
        counts[..., N] += lost.sum(axis=2)
    return trial, registry


@pytest.mark.parametrize("case", ["plain", "blanks", "assumed"])
def test_merged_levels_give_the_bounds_of_all_levels(monkeypatch, case):
    types, keys = Types(M, N), {"confidence": False}
    allowed = (types.under[1] != 0) | (types.under[3] == 0) if case == "assumed" else None
    if case == "assumed":
        keys["assume"] = ["P(Y[x2] = y1, Y[x4] != y1) <= 0"]
    tables = consistent_tables(np.random.default_rng(1), allowed, 0.1 * (case == "blanks"))
    whole, merged = both_ways(monkeypatch, QUERIES, *tables, **keys)
    assert whole.bounds["lower"].count() > 60
    assert_frame_equal(whole.bounds, merged.bounds, abs_tol=1e-8)


@pytest.mark.parametrize("tolerance", [0, 0.05])
def test_listed_cells_give_the_tests_of_dense_tables(monkeypatch, tolerance):
    random = np.random.default_rng(2)
    scales = random.choice([0.05, 0.5, 30], (2, 200, 1, 1))
    trial, registry = random.poisson(scales * random.exponential(size=(2, 200, M + 1, N + 1)) ** 2)
    trial[:150, :, N] = trial[:190, M] = 0
    pooled = []
    monkeypatch.setattr(Excess, "test", lambda self: pooled.append(self) or (1.0, 0))
    given = study(M, N, queries={"q": QUERIES[0]}, trial={"count": "n"})
    given["registry"] = {"count": "n", "tolerance": tolerance}
    frames = {"trial": frame(trial, M, N), "registry": frame(registry, M, N)}
    whole = poc.analyze(given, **frames)
    monkeypatch.setattr(design, "WIDE", 0)
    listed = poc.analyze(given, **frames)
    assert {"ok", "repaired", "conflict"} == set(whole.strata["status"])
    assert_frame_equal(whole.strata, listed.strata, rel_tol=1e-9, abs_tol=0)
    assert whole.manifest["conflict"] == listed.manifest["conflict"]
    theirs, ours = pooled
    np.testing.assert_allclose([ours.excess, ours.variance], [theirs.excess, theirs.variance])
    failed = listed.strata["status"] == "conflict"
    assert listed.bounds.filter(failed)["lower"].count() == 0


def test_assumptions_are_tested_on_the_levels_that_they_name(monkeypatch):
    trial, registry = consistent_tables(np.random.default_rng(5))
    assume = ["P(Y[x2] = y1) <= P(Y[x4] = y1)", "P(Y[x1] = y5) <= 0.3"]
    whole, merged = both_ways(monkeypatch, QUERIES[:1], trial, registry, assume=assume)
    assert {"ok", "refuted"} <= set(whole.strata["status"])
    assert whole.strata["detail"].n_unique() == 3
    assert_frame_equal(whole.strata, merged.strata)
    assert_frame_equal(*(each.bounds.select("lower", "upper") for each in (whole, merged)))


def test_listed_cells_allow_for_weights_as_dense_tables_do(monkeypatch):
    random = np.random.default_rng(6)
    frames = []
    for chances in ([0.96, 0.02, 0.02], [0.93, 0.05, 0.02]):  # the rare outcome weighs most
        s, y = random.integers(4, size=40_000), random.choice(3, 40_000, p=chances)
        w = random.uniform(1, 3, len(y)) * np.where(y == 1, 5, 1)
        frames.append(
            pl.DataFrame({"s": s, "x": 1 * (random.random(len(y)) < 0.5), "y": y, "w": w})
        )
    given = wide_study(2, 3, pns="PNS(1, 0, 1)") | {"trial": {"weight": "w"}, "missing": "drop"}
    given["registry"] = {"weight": "w"}
    whole = poc.analyze(given, *frames).strata["p_conflict"]
    monkeypatch.setattr(design, "WIDE", 0)
    assert whole.min() < 0.9
    listed = poc.analyze(given, *frames).strata["p_conflict"]
    np.testing.assert_allclose(listed, whole, rtol=0.25)  # counts are rounded to whole records


def sparse(random, records, strata, m, n):
    """Records of a world in which half of all units have outcome 1 under treatment 1 alone."""
    x, y = random.integers(m, size=records), random.integers(2, n, size=records)
    y[(x == 1) & (random.random(records) < 0.5)] = 1
    return pl.DataFrame({"s": random.integers(strata, size=records), "x": x, "y": y})


def wide_study(m, n, **queries):
    return {
        "strata": ["s"],
        "treatment": {"column": "x", "levels": [*range(m)]},
        "outcome": {"column": "y", "levels": [*range(n)]},
        "queries": queries,
    }


def test_memory_follows_the_cells_that_occur():
    random = np.random.default_rng(3)
    frames = [sparse(random, 5000, 500, 100, 100) for _ in range(2)]
    poc.analyze(wide_study(2, 3, pns="PNS(1, 0, 1)"), *(sparse(random, 99, 9, 2, 3),) * 2)
    tracemalloc.start()
    result = poc.analyze(wide_study(100, 100, pns="PNS(1, 0, 1)"), *frames)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.bounds.height == 500
    assert peak < 40e6  # one dense table for each stratum would take 81 MB


def test_an_answer_on_many_levels_is_right_whatever_else_is_asked():
    random = np.random.default_rng(4)
    frames = [sparse(random, 20_000, 200, 2, 1000) for _ in range(2)]
    alone = poc.analyze(wide_study(2, 1000, pns="PNS(1, 0, 1)"), *frames)
    row = alone.rollups.row(0, named=True)
    assert 0.48 < row["ci_lower"] < 0.5 < row["ci_upper"] < 0.52
    more = poc.analyze(wide_study(2, 1000, other="P(Y[0] = 7)", pns="PNS(1, 0, 1)"), *frames)
    assert_frame_equal(alone.bounds, more.bounds.filter(query="pns"))


def test_a_large_program_gets_small_blocks():
    def strata_in_a_block(query):
        given = study(5, 5, queries={"q": query}, trial={"path": "trial.csv"})
        return next(blocks.cuts(design.compile_study(load_study(given)), 100_000)).stop

    assert strata_in_a_block("PNS(x1, x2, y1)") > 5000
    assert strata_in_a_block("P(Y[x1] < Y[x2], Y[x2] < Y[x3], Y[x4] < Y[x5])") < 100
