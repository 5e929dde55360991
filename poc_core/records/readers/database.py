"""A PostgreSQL table or query, streamed in batches."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, datetime
from functools import partial
from typing import Any

from poc_core.errors import InputError
from poc_core.postgres import connect
from poc_core.quoting import PARAMETER, quoted
from poc_core.records.readers.table import Batch, Columns, Lacking, SourceTable, numbered
from poc_core.runner import interruptible
from poc_core.study.load import parameter_of
from poc_core.study.spec import Parameter, Source

LOCK_SECONDS = 30
"""How long to wait for a locked table, unless the server or the address sets `lock_timeout`."""

_CASTS = {float: "numeric", date: "date", datetime: "timestamp"}
_AS_THEY_ARE = ("boolean", "smallint", "integer", "bigint", "real", "double precision", "interval")


@dataclass(frozen=True, eq=False)
class DatabasePart:
    source: Source
    params: Mapping[str, Parameter]

    @property
    def name(self) -> str:
        return f"table {self.source.table}" if self.source.table else "the query"

    def open(self, source: Source, lacking: Lacking) -> SourceTable:
        with self._relation() as (cursor, relation):
            _execute(cursor, f"SELECT * FROM {relation} LIMIT 0")
            header = tuple(cursor.fetch_arrow_table().schema.names)

        def read(columns: Columns) -> Iterator[Batch]:
            names = list(map(quoted, columns))
            with self._relation() as (cursor, relation):
                # COALESCE gives a domain's base type, and the join one row to take types from.
                asked = ", ".join(f"pg_typeof(COALESCE({name}, NULL))::text" for name in names)
                one_row = f"(SELECT) AS one LEFT JOIN {relation} ON false"
                _execute(cursor, f"SELECT {asked} FROM {one_row}")
                chosen = ", ".join(map(_selected, names, cursor.fetchall()[0]))
                _execute(cursor, f"SELECT {chosen} FROM {relation}")
                batches = numbered(cursor.fetch_record_batch())
                while batch := interruptible(partial(next, batches, None), cursor.adbc_cancel):
                    yield batch

        return SourceTable(header, read)

    @contextmanager
    def _relation(self) -> Iterator[tuple[Any, str]]:
        """A cursor in a read-only transaction, and what to select from."""
        with connect(str(self.source.url_env)) as connection, connection.cursor() as cursor:
            cursor.execute("SET TRANSACTION READ ONLY")
            cursor.execute(
                f"SELECT set_config('lock_timeout', '{LOCK_SECONDS}s', true) "
                "WHERE current_setting('lock_timeout') = '0'"
            )
            cursor.fetchall()
            if self.source.query:
                query = PARAMETER.sub(lambda found: self._bound(cursor, found), self.source.query)
                yield cursor, f"({query.rstrip().rstrip(';')}\n) AS records"
            else:
                yield cursor, _table(cursor, str(self.source.table))

    def _bound(self, cursor: Any, found: re.Match[str]) -> str:
        """The driver streams only statements without parameters, so the server quotes each.

        Text stays untyped, and so takes the type of the enum or the date that it meets.
        """
        if found["name"] is None:
            return found[0]
        value = parameter_of(self.params, found["name"])
        if isinstance(value, int):
            return f"({value})"
        cursor.execute("SELECT quote_literal($1)", (str(value),))
        literal = cursor.fetchall()[0][0]
        kind = "timestamptz" if getattr(value, "tzinfo", None) else _CASTS.get(type(value))
        return f"({literal}::{kind})" if kind else f"({literal})"


def _execute(cursor: Any, statement: str) -> None:
    interruptible(partial(cursor.execute, statement), cursor.adbc_cancel)


def _table(cursor: Any, name: str) -> str:
    """The server reads the name, and gives it back quoted. It may be as SQL has it, or exact."""
    exact = ".".join(map(quoted, name.split(".")))
    spellings = [name, exact] if re.fullmatch(r'(("[^"]+"|\w+)\.?)+', name) else [exact]
    for spelling in spellings:
        cursor.execute("SELECT to_regclass($1)::text", (spelling,))
        if found := cursor.fetchall()[0][0]:
            return str(found)
    raise InputError(f"the database has no table or view {name!r}. Name it as schema.table.")


def _selected(name: str, kind: str) -> str:
    """The driver takes money for cents, infinity for a number of days, and an enum for bytes."""
    if kind in ("date", "timestamp with time zone", "timestamp without time zone"):
        ends = "WHEN 'infinity' THEN '9999-12-31 00:00Z' WHEN '-infinity' THEN '0001-01-01 00:00Z'"
        return f"CASE {name} {ends} ELSE {name} END AS {name}"
    if kind == "money":
        return f"{name}::numeric::text AS {name}"
    return name if kind in _AS_THEY_ARE else f"{name}::text AS {name}"
