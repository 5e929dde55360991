"""A folder with one CSV file for each table of one run."""

from pathlib import Path

import polars as pl
import polars.selectors as cs

from poc_core.exports.files import destination, foreign_path_error, staging_for, write_lock
from poc_core.exports.owner import Listed, Owner
from poc_core.exports.tables import EXPORTED, PERSONAL, refuse_shared_names, sheets
from poc_core.results.run import FinishedRun
from poc_core.results.text import as_text
from poc_core.study.spec import Export, Study

_HEADER = b'"run_id",'


def check(study: Study, export: Export) -> None:
    folder = destination(study, export, is_folder=True)
    refuse_shared_names(study.name, lambda table: (folder / f"{table}.csv").exists())
    for path in _files(study, folder).values():
        if path.exists():
            with path.open("rb") as file:
                if file.read(len(_HEADER)) != _HEADER:
                    raise foreign_path_error(path)


def listed(study: Study, export: Export) -> list[Listed]:
    path = _files(study, destination(study, export, is_folder=True))["runs"]
    rows = pl.read_csv(path, infer_schema=False, glob=False).to_dicts() if path.exists() else []
    return [Listed(row["run_id"], study.name, row.get("study_id")) for row in rows]


def write(owner: Owner, export: Export, result: FinishedRun) -> str:
    study = owner.study
    folder = destination(study, export, is_folder=True)
    files = _files(study, folder)
    with write_lock(folder):
        owner.claim(listed(study, export))
        with staging_for(folder) as staging:
            for table in sheets(result):
                draft = staging / files.pop(table.name).name
                escaped(table.rows).sink_csv(draft, quote_style="non_numeric")
                if table.name == PERSONAL:
                    draft.chmod(0o600)
        for stale in files.values():
            stale.unlink(missing_ok=True)
    return f"written to {folder}, as {study.name}_*.csv"


def _files(study: Study, folder: Path) -> dict[str, Path]:
    return {name: folder / f"{study.name}_{name}.csv" for name in (*EXPORTED, "columns", "runs")}


def escaped(rows: pl.LazyFrame) -> pl.LazyFrame:
    names = pl.DataFrame({"name": rows.collect_schema().names()})
    header = dict(zip(names["name"], names.select(as_text(pl.all()))["name"], strict=True))
    return rows.with_columns(as_text(cs.string())).rename(header)
