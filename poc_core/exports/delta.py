"""Delta Lake has no transaction across tables, so a run counts once it is in the runs table."""

from pathlib import Path

from poc_core.exports.files import destination, foreign_path_error, write_lock
from poc_core.exports.tables import Exported, refuse_shared_names, result_tables, runs_table
from poc_core.extras import require
from poc_core.postgres import literal
from poc_core.results.run import FinishedRun
from poc_core.study.spec import Export, Study


def check(study: Study, export: Export) -> None:
    require("deltalake", "delta")
    folder = destination(study, export, is_folder=True)
    refuse_shared_names(study.name, lambda table: (folder / table).exists())


def write(study: Study, export: Export, result: FinishedRun) -> str:
    folder = destination(study, export, is_folder=True)
    run_id = result.manifest["run_id"]
    place = f"{folder}, as Delta tables {study.name}_*"
    with write_lock(folder):
        if _holds(folder / f"{study.name}_runs", run_id):
            return f"already in {place}"
        for table in (*result_tables(result), runs_table(result)):
            _replace_run(folder / f"{study.name}_{table.name}", table, run_id)
    return f"added to {place}"


def _holds(path: Path, run_id: str) -> bool:
    from deltalake import DeltaTable

    return bool(_columns(path)) and {"run_id": run_id} in DeltaTable(path).partitions()


def _columns(path: Path) -> list[str]:
    from deltalake import DeltaTable

    if not DeltaTable.is_deltatable(str(path)):
        return []
    table = DeltaTable(path)
    if table.metadata().partition_columns != ["run_id"]:
        raise foreign_path_error(path)
    return [field.name for field in table.schema().fields]


def _replace_run(path: Path, table: Exported, run_id: str) -> None:
    """Replaces and does not append, since an export that failed may have got this far."""
    from deltalake import write_deltalake

    with table.with_case_of(_columns(path)).stream() as rows:
        write_deltalake(
            path,
            rows,
            mode="overwrite",
            predicate=f"run_id = {literal(run_id)}",
            partition_by="run_id",
            schema_mode="merge",
            description=table.description,
        )
