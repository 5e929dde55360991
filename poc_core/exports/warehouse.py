"""The SQL that PostgreSQL and DuckDB share. The caller holds the transaction."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import starmap
from typing import Any

import polars as pl
import pyarrow as pa

from poc_core.errors import InputError
from poc_core.exports.owner import Listed, Owner
from poc_core.exports.tables import (
    EXPORTED,
    FINISHED_AT,
    Exported,
    refuse_shared_names,
    result_tables,
    runs_table,
)
from poc_core.quoting import literal, quoted
from poc_core.results.history import surplus
from poc_core.results.run import FinishedRun
from poc_core.schemas.columns import ColumnSpec
from poc_core.schemas.tables import TABLES

_DUE, _MAY_BE_LATEST = "coalesce(due_at, started_at)", "coalesce(may_be_latest, true)"
"""Runs that were exported by version 0.1 have neither column."""

_TYPES = {
    pl.Boolean: "BOOLEAN",
    pl.Datetime: "TIMESTAMPTZ",
    pl.Float64: "DOUBLE PRECISION",
    pl.Int64: "BIGINT",
    pl.String: "TEXT",
}


class Warehouse(ABC):
    """One study's tables, in the connection's current schema.

    Tables never lose a column. So no history is lost, and a view is replaced in place, which
    keeps its grants and the views that users built on it.
    """

    def __init__(self, study_name: str) -> None:
        self.study_name = study_name
        self.runs = f"{study_name}_runs"

    @abstractmethod
    def execute(self, statement: str, *values: str) -> list[Any]:
        """Run a statement, with `values` for $1, $2 and so on, and return its rows."""

    @abstractmethod
    def append(self, table: str, rows: pa.RecordBatchReader) -> None:
        """Load rows in bulk, matching columns by name."""

    @abstractmethod
    def columns(self, table: str) -> list[str]:
        """A table's columns in order; none if there is no such table."""

    def create(self, table: str, columns: Sequence[ColumnSpec]) -> None:
        self.execute(f"CREATE TABLE {quoted(table)} ({', '.join(map(_declared, columns))})")

    def listed(self) -> list[Listed]:
        if not (columns := self.columns(self.runs)):
            return []
        if columns[:2] != ["run_id", "study"]:
            raise _foreign(self.runs)
        query = f"study_id, {_MAY_BE_LATEST}, CASE WHEN study_id IS NULL THEN manifest END"
        query, due = (
            (query, _DUE) if "due_at" in columns else ("NULL::text, true, manifest", "started_at")
        )
        rows = f"SELECT run_id, study, {query} FROM {quoted(self.runs)} ORDER BY {due}, run_id"
        return list(starmap(Listed, self.execute(rows)))

    def add(self, owner: Owner, result: FinishedRun) -> str:
        """Add a run, unless it is there already. Says which."""
        refuse_shared_names(self.study_name, lambda table: bool(self.columns(table)))
        owner.claim(known := self.listed())
        has_older_views = "due_at" not in self.columns(self.runs)
        runs = self._ensure_columns(runs_table(result))
        for name in self._tables() if has_older_views else ():
            self._define_latest(f"{name}_latest", name)
        if any(run.run_id == result.manifest["run_id"] for run in known):
            return "already in"
        for table in (*map(self._ensure_columns, result_tables(result)), runs):
            with table.stream() as rows:
                self.append(f"{self.study_name}_{table.name}", rows)
        return "added to"

    def prune(self, keep: int | None) -> int:
        gone = surplus(self.listed(), keep)
        for name in (*self._tables(), self.runs) if gone else ():
            ids = ", ".join(map(literal, gone))
            self.execute(f"DELETE FROM {quoted(name)} WHERE run_id IN ({ids})")
        return len(gone)

    def _tables(self) -> list[str]:
        """The tables that some run of the study made, and so not a user's of a like name."""
        tables = {f"{self.study_name}_{name}": TABLES[name].columns([]) for name in EXPORTED}
        return [
            name
            for name, columns in tables.items()
            if self.columns(name)[:2] == ["run_id", columns[0].name]
        ]

    def _ensure_columns(self, table: Exported) -> Exported:
        """Give the table all its columns. Most runs need no change, and so block no reader."""
        name = f"{self.study_name}_{table.name}"
        existing = self.columns(name)
        if existing and existing[:2] != [column.name for column in table.columns[:2]]:
            raise _foreign(name)
        table = table.with_case_of(existing)
        new = [column for column in table.columns if column.name not in existing]
        if existing:
            for column in new:
                self.execute(f"ALTER TABLE {quoted(name)} ADD COLUMN {_declared(column)}")
        else:
            self.create(name, new)
        if new:
            self._describe("TABLE", name, table.description, new)
        view = f"{name}_latest"
        if name != self.runs and (new or not self.columns(view)):
            self._define_latest(view, name)
            self._describe("VIEW", view, "The latest run's rows.", [FINISHED_AT, *table.columns])
        return table

    def _define_latest(self, view: str, table: str) -> None:
        of_latest = (
            f"FROM {quoted(self.runs)} WHERE {_MAY_BE_LATEST} "
            f"ORDER BY {_DUE} DESC, run_id DESC LIMIT 1"
        )
        # A view that is replaced may only grow at its end, so `finished_at` comes first.
        self.execute(
            f"CREATE OR REPLACE VIEW {quoted(view)} AS "
            f"SELECT (SELECT finished_at {of_latest}) AS finished_at, * FROM {quoted(table)} "
            f"WHERE run_id = (SELECT run_id {of_latest})"
        )

    def _describe(self, kind: str, name: str, text: str, columns: Sequence[ColumnSpec]) -> None:
        self.execute(f"COMMENT ON {kind} {quoted(name)} IS {literal(text)}")
        for column in columns:
            target = f"{quoted(name)}.{quoted(column.name)}"
            self.execute(f"COMMENT ON COLUMN {target} IS {literal(column.description)}")


def _foreign(table: str) -> InputError:
    return InputError(f"A table {table} exists, and is not poc's. Use another `schema`.")


def _declared(column: ColumnSpec) -> str:
    return f"{quoted(column.name)} {_TYPES[column.dtype]}"
