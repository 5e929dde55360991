"""A run as every export sees it: described tables whose rows start with `run_id`."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Self

import polars as pl
import pyarrow as pa

from poc_core.errors import InputError
from poc_core.results.run import FinishedRun
from poc_core.schemas.columns import RUN_ID, ColumnSpec
from poc_core.schemas.tables import TABLES

BATCH_ROWS = 65_536

# Counts stay in the output folder: a small cell can point at a person.
EXPORTED = tuple(name for name, table in TABLES.items() if table.is_exported)

PERSONAL = "assignments"
"""The table that names units. A new file that holds it is for its owner only."""

FINISHED_AT = ColumnSpec("finished_at", pl.Datetime, "When the run finished.")
_RUN_COLUMNS = (
    RUN_ID,
    ColumnSpec("study", pl.String, "The study's name."),
    ColumnSpec("started_at", pl.Datetime, "When the run started."),
    FINISHED_AT,
    ColumnSpec("version", pl.String, "The version of poc-core."),
    ColumnSpec("manifest", pl.String, "The run's manifest, as JSON."),
    ColumnSpec("due_at", pl.Datetime, "When the run was due. If null, `started_at` stands for it."),
    ColumnSpec("may_be_latest", pl.Boolean, "False for a run that is never to be the latest."),
    ColumnSpec("study_id", pl.String, "What tells the study from another of the same name."),
)


@dataclass(frozen=True)
class Exported:
    name: str
    description: str
    columns: Sequence[ColumnSpec]
    rows: pl.LazyFrame

    def batches(self) -> Iterator[pl.DataFrame]:
        return iter(self.rows.collect_batches(chunk_size=BATCH_ROWS))

    @contextmanager
    def stream(self) -> Iterator[pa.RecordBatchReader]:
        """The rows, a batch at a time, with each column's description as its `comment`."""
        empty = pl.DataFrame(schema=self.rows.collect_schema()).to_arrow()
        schema = pa.schema(
            field.with_metadata({"comment": column.description})
            for field, column in zip(empty.schema, self.columns, strict=True)
        )
        stops: list[BaseException] = []

        def batches() -> Iterator[pa.RecordBatch]:
            try:
                for frame in self.batches():
                    yield from frame.to_arrow().cast(schema).to_batches()
            except BaseException as stop:
                stops.append(stop)
                raise

        try:
            yield pa.RecordBatchReader.from_batches(schema, batches())
        except Exception as error:
            # An engine wraps whatever stopped its input, Ctrl-C included, in an error of its own.
            raise next((s for s in stops if not isinstance(s, GeneratorExit)), error) from None

    def with_case_of(self, existing: Iterable[str]) -> Self:
        """With an earlier run's letter case in its names, which most engines cannot tell apart."""
        spelling = {name.lower(): name for name in existing}
        names = {own.name: spelling.get(own.name.lower(), own.name) for own in self.columns}
        columns = [replace(column, name=names[column.name]) for column in self.columns]
        return replace(self, columns=columns, rows=self.rows.rename(names))


def refuse_shared_names(study_name: str, exists: Callable[[str], bool]) -> None:
    """Study `a`'s table `trial_alone_bounds` has the name of study `a_trial_alone`'s `bounds`."""
    suffix = "_trial_alone"
    for other in {study_name + suffix, study_name.removesuffix(suffix)} - {study_name}:
        if exists(f"{other}_runs"):
            shared = f"{max(study_name, other, key=len)}_bounds"
            raise InputError(
                f"Study {other!r} is exported to the same place, and both would write {shared}. "
                "Export one of them elsewhere."
            )


def with_tables(result: FinishedRun, chosen: Sequence[str] | None) -> FinishedRun:
    """The run with only these tables, also in what its manifest quotes."""
    if chosen is None:
        return result
    manifest = deepcopy(result.manifest)
    manifest["tables"] = {name: it for name, it in manifest["tables"].items() if name in chosen}
    if changes := manifest["changes"]:
        for changed in (changes["answers"], changes["statuses"], changes["decisions"]):
            changed["rows"] = [row for row in changed["rows"] if row["table"] in chosen]
    return replace(result, manifest=manifest)


def result_tables(result: FinishedRun) -> list[Exported]:
    return [
        Exported(
            name,
            f"One row per run and {TABLES[name].grain}.",
            [RUN_ID, *result.columns(name)],
            _of_run(result, result.scan(name)),
        )
        for name in EXPORTED
        if name in result.tables
    ]


def runs_table(result: FinishedRun) -> Exported:
    manifest = result.manifest
    row = (
        manifest["run_id"],
        manifest["study"]["name"],
        datetime.fromisoformat(manifest["started_at"]).astimezone(UTC),
        datetime.fromisoformat(manifest["finished_at"]).astimezone(UTC),
        manifest["version"],
        json.dumps(manifest, ensure_ascii=False),
        datetime.fromisoformat(manifest["due_at"]).astimezone(UTC),
        manifest["may_be_latest"],
        manifest["study_id"],
    )
    rows = pl.LazyFrame([row], [column.name for column in _RUN_COLUMNS], orient="row")
    rows = rows.cast({"study_id": pl.String})
    return Exported("runs", "One row per run that was exported whole.", _RUN_COLUMNS, rows)


def sheets(result: FinishedRun) -> list[Exported]:
    """For formats that cannot describe a column or hold a manifest in a cell."""
    tables, runs = result_tables(result), runs_table(result)
    shown = [column for column in runs.columns if column.name != "manifest"]
    runs = replace(runs, columns=shown, rows=runs.rows.drop("manifest"))
    names = ["table", "column", "description"]
    entries = [(t.name, c.name, c.description) for t in (*tables, runs) for c in t.columns]
    dictionary = Exported(
        "columns",
        "One row per column.",
        [RUN_ID, *(ColumnSpec(name, pl.String, "") for name in names)],
        _of_run(result, pl.LazyFrame(entries, names, orient="row")),
    )
    return [*tables, dictionary, runs]


def _of_run(result: FinishedRun, rows: pl.LazyFrame) -> pl.LazyFrame:
    run_id = pl.lit(result.manifest["run_id"]).alias(RUN_ID.name)
    return rows.with_columns(run_id).select(RUN_ID.name, pl.exclude(RUN_ID.name))
