"""Small Parquet files that are counted together give what they would give apart."""

import numpy as np
import polars as pl
import pytest
from records.helpers import FRAME, cells, count, refusal

from poc_core.records.cache import bundling
from poc_core.records.readers import table
from poc_core.records.sources import bundles

FILES = 20


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(bundling, "LEAST_FILES", 10)
    monkeypatch.setattr(bundling, "_FILES", 8)
    for module in (bundles, table):
        monkeypatch.setattr(module, "BATCH_ROWS", 100)
    random = np.random.default_rng(0)
    for at in range(FILES):
        frame = FRAME[random.integers(0, 6, 0 if at == 3 else 40 + at)]
        write(tmp_path, at, frame.with_columns(n=random.integers(0, 3, len(frame)), day=pl.lit("")))
    return tmp_path


def write(folder, at, frame):
    frame.write_parquet(folder / f"trial/wave={at % 2}/{at:02}.parquet", mkdir=True)


def read(folder, at):
    return pl.read_parquet(folder / f"trial/wave={at % 2}/{at:02}.parquet")


def both_ways(monkeypatch, work):
    together = work()
    monkeypatch.setattr(bundling, "LEAST_FILES", 10**6)
    return together, work()


@pytest.mark.parametrize("source", [{}, {"where": "n > 0 AND wave = 1"}, {"count": "n"}])
@pytest.mark.parametrize("odd", [None, "order", "type", "spelling"])
def test_bundles_change_no_count(folder, monkeypatch, source, odd):
    if odd == "order":
        write(folder, 4, read(folder, 4).select("result", "n", "arm", "site", "day"))
    elif odd == "type":
        write(folder, 4, read(folder, 4).cast({"n": pl.String}))
    elif odd == "spelling":  # 1 February in one file, and 2 January in the next
        for at, day in ((4, "13/01/2026"), (6, "01/13/2026")):
            days = pl.when(pl.col("n") > 0).then(pl.lit("01/02/2026")).otherwise(pl.lit(day))
            write(folder, at, read(folder, at).with_columns(day=days))
    source = source | {"derive": {"month": "MONTH(day)"}}

    def work():
        tally = count(folder / "trial", source=source, strata=["site", "wave", "month"])
        return cells(tally), tally.inputs, tally.sources, tally.notes

    together, apart = both_ways(monkeypatch, work)
    assert together == apart


def test_a_fault_names_its_own_file_and_row(folder):
    write(folder, 6, read(folder, 6).with_columns(arm=pl.lit("pill")))
    (folder / "trial/wave=1/17.parquet").write_bytes(b"PAR1 cut short")
    message = refusal(folder / "trial")
    assert "06.parquet, row 1: in column 'arm', 'pill'" in message
    assert "17.parquet: it cannot be read" in message


def test_files_that_differ_in_allocation_are_still_found(folder, monkeypatch):
    for at in range(FILES):
        arms = ["drug"] * (10 + 60 * (at % 2)) + ["placebo"] * (70 - 60 * (at % 2))
        frame = pl.DataFrame({"site": "a", "arm": arms, "result": ["ill", "cured"][at % 2]})
        write(folder, at, frame)
    together, apart = both_ways(monkeypatch, lambda: refusal(folder / "trial"))
    assert "differ in both allocation and outcome" in together
    assert together == apart


def test_a_new_file_is_the_only_one_read(folder):
    lake = folder / "out/lake"

    def files_read():
        tally = count(folder / "trial", lake=lake)
        assert cells(tally) == cells(count(pl.read_parquet(folder / "trial/*/*.parquet")))
        return sum(not entry["reused"] for entry in tally.inputs)

    assert (files_read(), files_read(), len(list(lake.glob("counts/*.counts")))) == (FILES, 0, 3)
    write(folder, 100, read(folder, 0))
    assert files_read() == 1
    write(folder, 2, read(folder, 0))
    assert (files_read(), files_read()) == (8, 0)
    (folder / "trial/wave=1/19.parquet").unlink()
    assert files_read() == 3
    for entry in lake.glob("counts/*"):
        entry.write_bytes(b"\xff")
    assert (files_read(), files_read()) == (FILES, 0)
