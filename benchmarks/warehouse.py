"""2M result rows into PostgreSQL, against psql's bare COPY of the same rows from a ready file."""

import os
import subprocess
import sys
import tempfile
from itertools import count
from pathlib import Path

import numpy as np
import polars as pl

import poc_core as poc
from benchmarks.harness import timed, within
from poc_core.exports import export_run
from poc_core.result import Result
from poc_core.study.load import load_study

STRATA, QUERIES = 200_000, 10
STUDY = {"name": "bench", "outcome": {"column": "y", "levels": [0, 1]}}


def published(out: Path) -> Result:
    """A tiny run, with many random answers in place of its own: only the export is timed."""
    rng = np.random.default_rng(0)
    stratum = np.repeat(np.arange(STRATA), QUERIES)
    ends = np.sort(rng.random((4, len(stratum))), axis=0)
    bounds = pl.select(
        stratum_id=rng.integers(2**63, size=STRATA)[stratum],
        region=pl.format("region {}", pl.Series(stratum // 1000)),
        segment=pl.format("segment {}", pl.Series(stratum % 1000)),
        query=pl.format("query {}", pl.Series(np.tile(np.arange(QUERIES), STRATA))),
        lower=ends[1], upper=ends[2], ci_lower=ends[0], ci_upper=ends[3],
        status=pl.lit("ok"), unknown_share=0.0,
    )  # fmt: skip
    records = bounds.head(1).select("region", "segment", x=0, y=0, n=10)
    records.write_parquet(trial := out / "trial.parquet")
    keys = {
        "strata": ["region", "segment"],
        "treatment": {"column": "x", "levels": [0, 1]},
        "trial": {"path": str(trial), "count": "n"},
        "queries": {"pns": "PNS(1, 0, 1)"},
        "report": False,
    }
    result = poc.run(STUDY | keys, out / "out")
    bounds.write_parquet(result.paths("bounds")[0])
    return result


def main() -> None:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from services.postgres import Database, running_server

    with tempfile.TemporaryDirectory() as folder, running_server() as server:
        database = Database(server, server.url())
        os.environ[database.url_env] = database.url
        database.execute("ALTER SYSTEM SET max_wal_size = '8GB'", "SELECT pg_reload_conf()")
        result, numbers = published(Path(folder)), count()

        def export() -> str:
            schema = f"ours_{next(numbers)}"
            target = {"kind": "postgres", "url_env": database.url_env, "schema": schema}
            export_run(load_study(STUDY | {"exports": {"to": target}}), result)
            return f"{schema}.bench_bounds"

        def psql(*commands: str) -> None:
            options = [f"--command={command}" for command in commands]
            subprocess.run([server.programs / "psql", "-q", database.url, *options], check=True)

        def copy() -> str:
            table = f"bare_{next(numbers)}"
            psql(f"CREATE TABLE {table} (LIKE {ours})", rf"\copy {table} FROM '{rows}' CSV")
            return table

        our_time, ours = timed(export)
        rows = Path(folder, "rows.csv")
        run_id = pl.lit(result.manifest["run_id"])
        result.bounds.select(run_id, pl.all()).write_csv(rows, include_header=False)
        their_time, theirs = timed(copy)

        digest = "SELECT count(*), sum(hashtext(t::text)) FROM {} t"
        digests = [database.read(digest.format(table)).row(0) for table in (ours, theirs)]
        assert digests[0] == digests[1]
        assert digests[0][0] == STRATA * QUERIES
        within("2M rows into PostgreSQL", our_time, "a bare COPY", their_time, at_most=1.5)


if __name__ == "__main__":
    main()
