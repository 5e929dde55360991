"""Ingesting CSV records into the lake and counting them, against DuckDB's GROUP BY alone."""

from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from benchmarks import harness
from benchmarks.counting import check_agreement, count, group_by, parquet_file, peak_memory

RECORDS = 20_000_000


def csv_file() -> Path:
    path = harness.DATA / f"ingest-{RECORDS}.csv"
    if not path.exists():
        draft = path.with_suffix(".draft")
        pl.scan_parquet(parquet_file(50_000_000, text=True)).head(RECORDS).sink_csv(draft)
        draft.replace(path)
    return path


def main() -> None:
    path = csv_file()
    with TemporaryDirectory(dir=harness.DATA) as folder:
        lake = Path(folder) / "lake"
        ours, tally = harness.timed(lambda: count(path, lake=lake))
        memory = peak_memory(path, lake)
    theirs, grouped = harness.timed(lambda: group_by(path))
    check_agreement(tally, grouped)
    work = "Ingest and count 20M CSV records"
    harness.within(work, ours, "DuckDB's GROUP BY", theirs, at_most=1.5)
    harness.under(f"{work}: peak memory", memory, "GB", at_most=1)


if __name__ == "__main__":
    main()
