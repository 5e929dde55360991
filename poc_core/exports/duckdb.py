"""DuckDB: a whole run in one transaction."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from poc_core.errors import ServiceError
from poc_core.exports.files import destination, write_lock
from poc_core.exports.owner import Listed, Owner
from poc_core.exports.tables import PERSONAL
from poc_core.exports.warehouse import Warehouse
from poc_core.extras import require
from poc_core.quoting import quoted
from poc_core.results.run import FinishedRun
from poc_core.study.spec import Export, Study

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


def check(study: Study, export: Export) -> None:
    require("duckdb", "duckdb")
    destination(study, export, is_folder=False)


def listed(study: Study, export: Export) -> list[Listed]:
    if not destination(study, export, is_folder=False).exists():
        return []
    with _opened(study, export, commit=False) as warehouse:
        return warehouse.listed()


def write(owner: Owner, export: Export, result: FinishedRun) -> str:
    study = owner.study
    path = destination(study, export, is_folder=False)
    is_private = PERSONAL in result.tables and not path.exists()
    with _opened(study, export) as warehouse:
        if is_private:
            path.chmod(0o600)
        outcome = warehouse.add(owner, result)
    return f"{outcome} {path}, as {export.schema_name or 'main'}.{study.name}_*"


def prune(study: Study, export: Export) -> int:
    with _opened(study, export) as warehouse:
        return warehouse.prune(export.keep_runs)


@contextmanager
def _opened(study: Study, export: Export, *, commit: bool = True) -> Iterator[Warehouse]:
    duckdb = require("duckdb", "duckdb")
    path = destination(study, export, is_folder=False)
    with write_lock(path.parent):
        try:
            connection = duckdb.connect(path)
        except duckdb.IOException as error:
            if "lock" not in str(error):
                raise
            raise ServiceError(f"Another program has {path} open. Close it there.") from None
        with connection:  # closing rolls back
            warehouse = _DuckDB(study.name, connection)
            connection.begin()
            warehouse.enter(export.schema_name or "main")
            yield warehouse
            if commit:
                connection.commit()


class _DuckDB(Warehouse):
    def __init__(self, study_name: str, connection: "DuckDBPyConnection") -> None:
        super().__init__(study_name)
        self.connection = connection

    def enter(self, schema: str) -> None:
        # In full, since a schema may share its name with the file.
        name = f"{quoted(self.execute('SELECT current_database()')[0][0])}.{quoted(schema)}"
        self.execute(f"CREATE SCHEMA IF NOT EXISTS {name}")
        self.execute(f"USE {name}")

    def execute(self, statement: str, *values: str) -> list[Any]:
        return self.connection.execute(statement, values).fetchall()

    def append(self, table: str, rows: pa.RecordBatchReader) -> None:
        self.connection.register("incoming", rows)
        self.execute(f"INSERT INTO {quoted(table)} BY NAME FROM incoming")

    def columns(self, table: str) -> list[str]:
        query = (
            "SELECT column_name FROM duckdb_columns() WHERE database_name = current_database() "
            "AND schema_name = current_schema() AND lower(table_name) = lower($1) "
            "ORDER BY column_index"
        )
        return [name for (name,) in self.execute(query, table)]
