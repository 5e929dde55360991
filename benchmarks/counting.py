"""Counting Parquet records against DuckDB's GROUP BY, and memory as the records grow."""

import sys
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa

from benchmarks import harness
from poc_core.records import Tally, count_records
from poc_core.runner import Threads, cores
from poc_core.study.load import load_study

RECORDS = 50_000_000
STRATA = {"region": 50, "age_band": 20, "plan": 10, "segment": 10}
"""100,000 in all."""
LEVELS = STRATA | {"therapy": 3, "result": 3}

_CHUNK = 1_000_000


def simulated(records: int, *, text: bool, seed: int = 0) -> pa.Table:
    random = np.random.default_rng(seed)
    columns = {name: random.integers(size, size=records) for name, size in LEVELS.items()}
    if text:
        return pa.table({n: pa.array(labels(n, text)).take(codes) for n, codes in columns.items()})
    return pa.table(columns)


def labels(column: str, text: bool) -> list[Any]:
    return [f"{column}_{level}" if text else level for level in range(LEVELS[column])]


def parquet_file(records: int, *, text: bool) -> Path:
    name = f"counting-{'text' if text else 'integer'}-{records}"
    seeds = range(records // _CHUNK)
    return harness.parquet(name, (simulated(_CHUNK, text=text, seed=seed) for seed in seeds))


def count(path: Path, *, text: bool = True, lake: Path | None = None) -> Tally:
    study = {
        "strata": list(STRATA),
        "treatment": {"column": "therapy", "levels": labels("therapy", text)},
        "outcome": {"column": "result", "levels": labels("result", text)},
        "registry": {"path": path},
    }
    columns = {"registry": ["therapy", "result"]}
    return count_records(load_study(study), columns, runner=Threads(), lake=lake, refresh=True)


def group_by(path: Path) -> pa.Table:
    with duckdb.connect(config={"threads": cores()}) as database:
        database.execute("SET enable_progress_bar = false")
        query = f"SELECT {', '.join(LEVELS)}, count(*) AS n FROM '{path}' GROUP BY ALL"
        return database.sql(query).to_arrow_table()


def check_agreement(tally: Tally, grouped: pa.Table) -> None:
    cells = tally.counts.sources["registry"]
    named = {n: pl.Series(cells.variables[n].labels).gather(c) for n, c in cells.codes.items()}
    ours = tally.labels.drop("stratum_id")[cells.stratum].with_columns(**named, n=cells.n)
    theirs = pl.DataFrame(grouped).cast(dict.fromkeys(LEVELS, pl.String))
    assert ours.sort(*LEVELS).equals(theirs.sort(*LEVELS)), "the counts differ from DuckDB's"


def peak_memory(path: Path, lake: Path | None = None) -> float:
    """In GB, of a whole process that counts the file."""
    command = [sys.executable, "-m", "benchmarks.counting", path, *filter(None, [lake])]
    return harness.timed_process(command, repeats=1)[1]


def compare(*, text: bool, at_least: float) -> None:
    path = parquet_file(RECORDS, text=text)
    ours, tally = harness.timed(lambda: count(path, text=text))
    theirs, grouped = harness.timed(lambda: group_by(path))
    check_agreement(tally, grouped)
    work = f"Count 50M Parquet records, 100,000 strata, {'text' if text else 'integer'} keys"
    harness.faster(work, ours, "DuckDB's GROUP BY", theirs, at_least=at_least)


def main() -> None:
    compare(text=True, at_least=3)
    compare(text=False, at_least=1)
    few, many = (peak_memory(parquet_file(size, text=True)) for size in (RECORDS // 5, RECORDS))
    harness.under("Peak memory of counting, for 5x the records", many / few, "x", at_most=1.25)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        count(Path(sys.argv[1]), lake=Path(sys.argv[2]) if sys.argv[2:] else None)
    else:
        main()
