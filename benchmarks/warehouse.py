"""2M result rows into PostgreSQL, against psql's bare COPY of the same rows from a ready file."""

import os
import subprocess
import sys
import tempfile
from itertools import count
from pathlib import Path

import numpy as np
import polars as pl
from poc_core.results.result import Result

from benchmarks.harness import timed, within
from poc_core.exports import export_run
from poc_core.results.folder import load, open_run
from poc_core.results.manifest import FORMAT_VERSION
from poc_core.study.load import load_study

STRATA, QUERIES = 200_000, 10


def published(out: Path) -> Result:
    """A real run's shape, with random answers: only the export is timed."""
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
    with open_run(out, "bench") as run:
        bounds.write_parquet(part := run.staging / "bounds.parquet")
        manifest = {
            "format_version": FORMAT_VERSION, "run_id": run.run_id, "version": "0", "status": "ok",
            "started_at": "2026-01-01T00:00Z", "finished_at": "2026-01-01T00:01Z",
            "study": {"name": "bench"}, "strata": ["region", "segment"], "unit_id": None,
            "tables": {"bounds": [run.relative(part)]},
        }  # fmt: skip
        run.publish(manifest, latest=True)
    return load(out)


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
            outcome = {"column": "y", "levels": [0, 1]}
            study = load_study({"name": "bench", "outcome": outcome, "exports": {"to": target}})
            export_run(study, result)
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
