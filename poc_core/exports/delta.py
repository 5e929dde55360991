"""Delta Lake has no transaction across tables, so a run counts once it is in the runs table."""

from dataclasses import replace
from itertools import starmap
from pathlib import Path

import polars as pl

from poc_core.exports.files import destination, foreign_path_error, write_lock
from poc_core.exports.owner import Listed, Owner
from poc_core.exports.tables import (
    EXPORTED,
    PERSONAL,
    Exported,
    refuse_shared_names,
    result_tables,
    runs_table,
)
from poc_core.extras import require
from poc_core.quoting import literal
from poc_core.results.history import surplus
from poc_core.results.run import FinishedRun
from poc_core.study.spec import Export, Study


def check(study: Study, export: Export) -> None:
    require("deltalake", "delta")
    folder = destination(study, export, is_folder=True)
    refuse_shared_names(study.name, lambda table: (folder / table).exists())


def listed(study: Study, export: Export) -> list[Listed]:
    from deltalake import DeltaTable

    path = destination(study, export, is_folder=True) / f"{study.name}_runs"
    if not (columns := _columns(path)):
        return []
    runs = pl.scan_pyarrow_dataset(DeltaTable(path).to_pyarrow_dataset())
    if "due_at" not in columns:
        runs = runs.with_columns(due_at="started_at", may_be_latest=True, study_id=None)
    rows = runs.sort(pl.coalesce("due_at", "started_at"), "run_id").select(
        *Listed._fields[:3],
        pl.col("may_be_latest").fill_null(True),
        pl.when(pl.col("study_id").is_null()).then("manifest"),
    )
    return list(starmap(Listed, rows.collect().rows()))


def write(owner: Owner, export: Export, result: FinishedRun) -> str:
    study, run_id = owner.study, result.manifest["run_id"]
    folder = destination(study, export, is_folder=True)
    place = f"{folder}, as Delta tables {study.name}_*"
    with write_lock(folder):
        owner.claim(runs := listed(study, export))
        if any(run.run_id == run_id for run in runs):
            return f"already in {place}"
        for table in (*result_tables(result), runs_table(result)):
            path = folder / f"{study.name}_{table.name}"
            path.mkdir(mode=0o700 if table.name == PERSONAL else 0o777, exist_ok=True)
            _replace_run(path, table, run_id)
    return f"added to {place}"


def prune(study: Study, export: Export) -> int:
    """Runs leave the runs table first. Then all that it does not list leaves the others."""
    from deltalake import DeltaTable

    folder = destination(study, export, is_folder=True)
    with write_lock(folder):
        runs = listed(study, export)
        gone = surplus(runs, export.keep_runs)
        kept = {run.run_id for run in runs}.difference(gone)
        paths = (folder / f"{study.name}_{name}" for name in ("runs", *EXPORTED))
        for table in (DeltaTable(path) for path in paths if DeltaTable.is_deltatable(str(path))):
            if table.metadata().partition_columns != ["run_id"]:
                continue
            if stale := {part["run_id"] for part in table.partitions()} - kept:
                table.delete(f"run_id IN ({', '.join(map(literal, sorted(stale)))})")
                table.vacuum(dry_run=False)  # of the files that left over a week ago
    return len(gone)


def _columns(path: Path) -> dict[str, str]:
    """A table's columns, with their comments."""
    from deltalake import DeltaTable

    if not DeltaTable.is_deltatable(str(path)):
        return {}
    table = DeltaTable(path)
    if table.metadata().partition_columns != ["run_id"]:
        raise foreign_path_error(path)
    return {field.name: field.metadata.get("comment", "") for field in table.schema().fields}


def _replace_run(path: Path, table: Exported, run_id: str) -> None:
    """Replaces and does not append, since an export that failed may have got this far."""
    from deltalake import write_deltalake

    table = table.with_case_of(known := _columns(path))
    # Delta refuses to merge a column whose comment differs, as it may between versions.
    columns = [replace(it, description=known.get(it.name, it.description)) for it in table.columns]
    with replace(table, columns=columns).stream() as rows:
        write_deltalake(
            path,
            rows,
            mode="overwrite",
            predicate=f"run_id = {literal(run_id)}",
            partition_by="run_id",
            schema_mode="merge",
            description=table.description,
        )
