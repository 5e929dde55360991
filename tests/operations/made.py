"""Runs that are made by hand and published, for tests that need no pipeline."""

from datetime import UTC, datetime

import polars as pl

from poc_core.results.folder import load, open_run
from poc_core.results.manifest import FORMAT_VERSION
from poc_core.study.load import load_study


def study_with(folder, *, name="cancer", strata=(), **exports):
    keys = {"name": name, "outcome": {"column": "y", "levels": [0, 1]}, "exports": exports}
    return load_study(keys | {"strata": list(strata)}).model_copy(update={"folder": folder})


def answers(strata):
    labels = pl.DataFrame(strata).cast(pl.String)
    ids = labels.select(stratum_id=pl.int_range(pl.len()) + (2**62 + 1))
    return ids.hstack(labels).with_columns(
        query=pl.lit("pns"), lower=-0.1, upper=1 / 3, ci_lower=-0.2, ci_upper=0.5,
        status=pl.lit("ok"), unknown_share=pl.lit(None, pl.Float64),
    )  # fmt: skip


def publish(out, strata=None, *, name="cancer", status="ok", tables=("bounds", "rollups")):
    """Publish a run whose strata columns hold these labels."""
    strata = strata or {"sex": ["F", "M", None]}
    bounds = answers(strata)
    frames = {
        "bounds": bounds,
        "rollups": bounds.clone().insert_column(len(strata) + 1, pl.lit("").alias("by")),
    }
    now = datetime.now(UTC).isoformat()
    with open_run(out, name) as run:
        for table in tables:
            frames[table].write_parquet(run.staging / f"{table}.parquet")
        manifest = {
            "format_version": FORMAT_VERSION,
            "run_id": run.run_id,
            "version": "0",
            "status": status,
            "started_at": now,
            "finished_at": now,
            "study": study_with(out, name=name).model_dump(mode="json"),
            "takers": {},
            "changes": None,
            "study_id": name.encode().hex(),
            "due_at": datetime.now(UTC).isoformat(),
            "may_be_latest": True,
            "inputs": [],
            "sources": {},
            "strata": list(strata),
            "unit_id": None,
            "quality": {"statuses": {"ok": len(bounds)}},
            "report": None,
            "models": None,
            "tables": {table: [run.relative(run.staging / f"{table}.parquet")] for table in tables},
        }
        run.publish(manifest, latest=status == "ok")
    return load(out, run.run_id)
