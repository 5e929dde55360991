"""Counting records that have a weight and a cluster, against DuckDB's GROUP BY.

A cell is kept for each bucket of clusters that occurs in it, so memory is flat once the records
fill the buckets. That takes about 50,000 records for each stratum.
"""

import sys
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks import harness
from poc_core.records import Tally, count_records
from poc_core.runner import Threads, cores
from poc_core.study.load import load_study

RECORDS = 50_000_000
CLUSTER_SIZE = 5
LEVELS = {"region": 10, "age_band": 10, "therapy": 3, "result": 3}
"""100 strata."""

_CHUNK = 1_000_000


def labels(column: str) -> list[str]:
    return [f"{column}_{level}" for level in range(LEVELS[column])]


def simulated(rows: int, clusters: int, *, text: bool, seed: int = 0) -> pa.Table:
    random = np.random.default_rng(seed)
    columns = {
        n: pa.array(labels(n)).take(random.integers(s, size=rows)) for n, s in LEVELS.items()
    }
    household = pa.array(random.integers(clusters, size=rows))
    if text:
        household = pc.binary_join_element_wise("HH", household.cast(pa.string()), "-")
    return pa.table(columns | {"household": household, "weight": random.lognormal(5, 1, rows)})


def parquet_file(records: int, *, text: bool) -> Path:
    name = f"clusters-{'text' if text else 'integer'}-{records}"
    clusters, seeds = records // CLUSTER_SIZE, range(records // _CHUNK)
    return harness.parquet(name, (simulated(_CHUNK, clusters, text=text, seed=s) for s in seeds))


def count(path: Path) -> Tally:
    study = {
        "strata": ["region", "age_band"],
        "treatment": {"column": "therapy", "levels": labels("therapy")},
        "outcome": {"column": "result", "levels": labels("result")},
        "registry": {"path": path, "weight": "weight", "cluster": "household"},
    }
    return count_records(load_study(study), {"registry": ["therapy", "result"]}, runner=Threads())


def group_by(path: Path) -> pa.Table:
    """By cluster, and then over the clusters, so that DuckDB need not hand over every group."""
    keys = ", ".join(LEVELS)
    query = f"""
        SELECT {keys}, sum(n)::BIGINT AS n, sum(units) AS units, sum(squares) AS squares
        FROM (
            SELECT {keys}, count(*) AS n, sum(weight) AS units, sum(weight * weight) AS squares
            FROM '{path}' GROUP BY {keys}, household
        ) GROUP BY ALL ORDER BY ALL"""
    settings = {"threads": cores(), "temp_directory": str(harness.DATA / "spill")}
    with duckdb.connect(config=settings) as database:
        database.execute("SET enable_progress_bar = false")
        return database.sql(query).to_arrow_table()


def check_agreement(tally: Tally, grouped: pa.Table) -> None:
    cells = tally.counts.sources["registry"]
    keys = cells.stratum, *cells.codes.values()
    cell = np.ravel_multi_index(keys, (len(tally.counts), LEVELS["therapy"], LEVELS["result"]))
    ours = {"n": cells.n, "units": cells.weights[0], "squares": cells.weights[2]}
    for name, values in ours.items():
        np.testing.assert_allclose(np.bincount(cell, values), grouped[name], rtol=1e-9)


def compare(records: int, *, text: bool) -> None:
    path = parquet_file(records, text=text)
    ours, tally = harness.timed(lambda: count(path))
    theirs, grouped = harness.timed(lambda: group_by(path))
    check_agreement(tally, grouped)
    work = (
        f"Count {records / 1e6:g}M Parquet records with a weight, 100 strata, "
        f"{records / CLUSTER_SIZE / 1e6:g}M {'text' if text else 'integer'} clusters"
    )
    harness.within(work, ours, "DuckDB's GROUP BY", theirs, at_most=0.5)


def peak_memory(records: int) -> float:
    """In GB, of a whole process that counts them."""
    command = [sys.executable, "-m", "benchmarks.clusters", parquet_file(records, text=True)]
    return harness.timed_process(command, repeats=1)[1]


def main() -> None:
    compare(RECORDS, text=False)
    compare(RECORDS, text=True)
    growth = peak_memory(RECORDS) / peak_memory(RECORDS // 5)
    harness.under("Peak memory, for 5x the records and clusters", growth, "x", at_most=1.25)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        count(Path(sys.argv[1]))
    else:
        main()
