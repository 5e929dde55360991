"""Counting thousands of small Parquet files, with their counts written to the lake."""

import tempfile
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow.parquet as pq

from benchmarks import harness
from poc_core.records import count_records
from poc_core.runner import Threads, cores
from poc_core.study.load import load_study

FILES, ROWS = 4000, 2000


def write_files(folder: Path) -> None:
    folder.mkdir()
    random = np.random.default_rng(0)
    sizes = {"site": 100, "x": 3, "y": 2}
    frame = pl.DataFrame({name: random.integers(n, size=FILES * ROWS) for name, n in sizes.items()})
    for at, part in enumerate(frame.cast(pl.String).iter_slices(ROWS)):
        pq.write_table(part.to_arrow(), folder / f"{at}.parquet")


def count(folder: Path) -> list[int]:
    study = load_study(
        {
            "strata": ["site"],
            "treatment": {"column": "x", "levels": [0, 1, 2]},
            "outcome": {"column": "y", "levels": [0, 1]},
            "trial": {"path": folder / "trial"},
        }
    )
    lake = folder / "out/lake"
    tally = count_records(study, {"trial": study.pair}, runner=Threads(), lake=lake, refresh=True)
    return sorted(tally.counts.sources["trial"].n.tolist())


def group_by(folder: Path) -> list[int]:
    with duckdb.connect(config={"threads": cores()}) as database:
        database.execute("SET enable_progress_bar = false")
        query = f"SELECT count(*) FROM '{folder}/trial/*.parquet' GROUP BY site, x, y"
        return sorted(n for (n,) in database.sql(query).fetchall())


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        write_files((folder := Path(name)) / "trial")
        ours, counts = harness.timed(lambda: count(folder))
        theirs, expected = harness.timed(lambda: group_by(folder))
    assert counts == expected, "the counts differ from DuckDB's"
    work = f"Count {FILES:,} Parquet files of {ROWS:,} records"
    harness.within(work, ours, "DuckDB's GROUP BY", theirs, at_most=3)


if __name__ == "__main__":
    main()
