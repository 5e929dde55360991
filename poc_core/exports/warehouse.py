"""The SQL that PostgreSQL and DuckDB share. The caller holds the transaction."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import polars as pl
import pyarrow as pa

from poc_core.errors import InputError
from poc_core.exports.tables import (
    FINISHED_AT,
    Exported,
    refuse_shared_names,
    result_tables,
    runs_table,
)
from poc_core.postgres import literal, quoted
from poc_core.results.run import FinishedRun
from poc_core.schemas.columns import ColumnSpec

_TYPES = {
    pl.Boolean: "BOOLEAN",
    pl.Datetime: "TIMESTAMPTZ",
    pl.Float64: "DOUBLE PRECISION",
    pl.Int64: "BIGINT",
    pl.String: "TEXT",
}


class Warehouse(ABC):
    """One study's tables, in the connection's current schema.

    Tables only ever gain rows and columns. So no history is lost, and a view is replaced in place,
    which keeps its grants and the views that users built on it.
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

    def add(self, result: FinishedRun) -> str:
        """Add a run, unless it is there already. Says which."""
        refuse_shared_names(self.study_name, lambda table: bool(self.columns(table)))
        runs = self._ensure_columns(runs_table(result))
        known = dict(self.execute(f"SELECT run_id, study FROM {quoted(self.runs)}"))
        if others := set(known.values()) - {self.study_name}:
            raise InputError(f"{self.runs} belongs to study {min(others)!r}. Use another `schema`.")
        if result.manifest["run_id"] in known:
            return "already in"
        for table in (*map(self._ensure_columns, result_tables(result)), runs):
            with table.stream() as rows:
                self.append(f"{self.study_name}_{table.name}", rows)
        return "added to"

    def _ensure_columns(self, table: Exported) -> Exported:
        """Give the table all its columns. Most runs need no change, and so block no reader."""
        name = f"{self.study_name}_{table.name}"
        existing = self.columns(name)
        if existing and existing[:2] != [column.name for column in table.columns[:2]]:
            raise InputError(f"A table {name} exists, and is not poc's. Use another `schema`.")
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
            self._describe("VIEW", view, "The newest run's rows.", [FINISHED_AT, *table.columns])
        return table

    def _define_latest(self, view: str, table: str) -> None:
        # A view that is replaced may only grow at its end, so `finished_at` comes first.
        self.execute(
            f"CREATE OR REPLACE VIEW {quoted(view)} AS "
            f"SELECT (SELECT finished_at FROM {quoted(self.runs)} ORDER BY run_id DESC LIMIT 1) "
            f"AS finished_at, * FROM {quoted(table)} "
            f"WHERE run_id = (SELECT max(run_id) FROM {quoted(self.runs)})"
        )

    def _describe(self, kind: str, name: str, text: str, columns: Sequence[ColumnSpec]) -> None:
        self.execute(f"COMMENT ON {kind} {quoted(name)} IS {literal(text)}")
        for column in columns:
            target = f"{quoted(name)}.{quoted(column.name)}"
            self.execute(f"COMMENT ON COLUMN {target} IS {literal(column.description)}")


def _declared(column: ColumnSpec) -> str:
    return f"{quoted(column.name)} {_TYPES[column.dtype]}"
