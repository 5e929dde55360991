"""PostgreSQL: a whole run in one transaction, loaded with binary COPY."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from poc_core.errors import InputError, Problems
from poc_core.exports.owner import Listed, Owner
from poc_core.exports.tables import EXPORTED
from poc_core.exports.warehouse import Warehouse
from poc_core.extras import require
from poc_core.postgres import address, connect
from poc_core.quoting import quoted
from poc_core.results.run import FinishedRun
from poc_core.schemas.columns import ColumnSpec
from poc_core.schemas.tables import published_names
from poc_core.study.spec import Export, Study

if TYPE_CHECKING:
    from adbc_driver_manager.dbapi import Cursor

_NAME_BYTES = 63  # the server cuts longer names short, and two could then be one
_SYSTEM_COLUMNS = ("cmax", "cmin", "ctid", "tableoid", "xmax", "xmin")


def check(study: Study, export: Export) -> None:
    problems = Problems()
    with problems.at():
        require("adbc_driver_postgresql", "postgres")
    with problems.at():
        address(str(export.url_env))
    unit_id = study.population.id or [] if study.population else []
    columns = published_names([*study.strata, *unit_id])
    # A view's name may lose its end, so long as it stays apart from its table's.
    longest_view = f"{study.name}_{max(EXPORTED, key=len)}_l"
    for name in (longest_view, export.schema_name or "", *columns):
        if len(name.encode()) > _NAME_BYTES:
            problems.add(f"{name!r} is over PostgreSQL's {_NAME_BYTES} bytes. Shorten the name.")
    for name in sorted(set(columns).intersection(_SYSTEM_COLUMNS)):
        problems.add(f"PostgreSQL keeps the column name {name!r} for itself. Use `rename`.")
    problems.raise_any()


def listed(study: Study, export: Export) -> list[Listed]:
    with _opened(study, export, commit=False) as (warehouse, _):
        return warehouse.listed()


def write(owner: Owner, export: Export, result: FinishedRun) -> str:
    with _opened(owner.study, export) as (warehouse, schema):
        return f"{warehouse.add(owner, result)} PostgreSQL, as {schema}.{owner.study.name}_*"


def prune(study: Study, export: Export) -> int:
    with _opened(study, export) as (warehouse, _):
        return warehouse.prune(export.keep_runs)


@contextmanager
def _opened(
    study: Study, export: Export, *, commit: bool = True
) -> Iterator[tuple[Warehouse, str]]:
    with connect(str(export.url_env)) as connection, connection.cursor() as cursor:
        warehouse = _Postgres(study.name, cursor)
        yield warehouse, warehouse.enter(export.schema_name)
        if commit:
            connection.commit()


class _Postgres(Warehouse):
    def __init__(self, study_name: str, cursor: "Cursor") -> None:
        super().__init__(study_name)
        self.cursor = cursor

    def enter(self, wanted: str | None) -> str:
        """Make a schema current, and wait for other exports to leave it."""
        schema: str | None = wanted or self.execute("SELECT current_schema()::text")[0][0]
        if schema is None:
            raise InputError("The database gives this user no default schema. Set `schema`.")
        self.execute("SELECT pg_advisory_xact_lock(hashtext($1))::text", f"poc-core {schema}")
        # IF NOT EXISTS would need the right to create schemas, even where this one exists.
        if not self.execute("SELECT 1 FROM pg_namespace WHERE nspname = $1", schema):
            self.execute(f"CREATE SCHEMA {quoted(schema)}")
        self.execute("SELECT set_config('search_path', $1, true)", quoted(schema))
        # A change of columns that waits for one slow reader holds up every reader after it.
        self.execute("SET LOCAL lock_timeout = '60s'")
        return schema

    def execute(self, statement: str, *values: str) -> list[Any]:
        self.cursor.execute(statement, values or None)
        return self.cursor.fetchall()

    def append(self, table: str, rows: pa.RecordBatchReader) -> None:
        self.cursor.adbc_ingest(table, rows, mode="append")

    def columns(self, table: str) -> list[str]:
        query = (
            "SELECT attname::text FROM pg_attribute WHERE attrelid = to_regclass($1) "
            "AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
        )
        return [name for (name,) in self.execute(query, quoted(table))]

    def create(self, table: str, columns: Sequence[ColumnSpec]) -> None:
        super().create(table, columns)
        if table == self.runs:
            self.execute(f"ALTER TABLE {quoted(table)} ADD PRIMARY KEY (run_id)")
        else:  # a run's rows lie together, so BRIN finds them, and unlike a B-tree slows no load
            self.execute(f"CREATE INDEX ON {quoted(table)} USING brin (run_id)")
