"""A PostgreSQL table or query, streamed in batches."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

import pyarrow as pa

from poc_core.errors import InputError
from poc_core.postgres import connect
from poc_core.records.readers.table import Batch, Columns, Lacking, Table, numbered
from poc_core.study.load import parameter_of
from poc_core.study.spec import Parameter, Source

# Quotes, comments and names are matched too, so that a $ inside one is left alone.
_PARAMETER = re.compile(
    r"""[eE]'(?:[^'\\]|\\.)*'|'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|(\$\w*\$).*?\1|\w[\w$]*"""
    r"|\$(?P<name>[^\W\d]\w*)",
    re.DOTALL,
)
_TYPES = {
    bool: "boolean",
    int: "bigint",
    float: "numeric",
    str: "text",
    date: "date",
    datetime: "timestamp",
}


@dataclass(frozen=True, eq=False)
class DatabasePart:
    source: Source
    params: Mapping[str, Parameter]

    @property
    def name(self) -> str:
        return f"table {self.source.table}" if self.source.table else "the query"

    def open(self, source: Source, lacking: Lacking) -> Table:
        with self._relation() as (cursor, relation):
            cursor.execute(f"SELECT * FROM {relation} LIMIT 0")
            schema = cursor.fetch_arrow_table().schema

        def read(columns: Columns) -> Iterator[Batch]:
            chosen = ", ".join(_selected(schema.field(name)) for name in columns)
            with self._relation() as (cursor, relation):
                cursor.execute(f"SELECT {chosen} FROM {relation}")
                yield from numbered(cursor.fetch_record_batch())

        return Table(tuple(schema.names), read)

    @contextmanager
    def _relation(self) -> Iterator[tuple[Any, str]]:
        """A cursor in a read-only transaction, and what to select from."""
        with connect(str(self.source.url_env)) as connection, connection.cursor() as cursor:
            cursor.execute("SET TRANSACTION READ ONLY")
            if self.source.query:
                query = _PARAMETER.sub(lambda found: self._bound(cursor, found), self.source.query)
                yield cursor, f"({query.rstrip().rstrip(';')}\n) AS records"
            else:
                yield cursor, _table(cursor, str(self.source.table))

    def _bound(self, cursor: Any, found: re.Match[str]) -> str:
        """The driver streams only statements without parameters, so each goes in a setting."""
        name = found["name"]
        if name is None:
            return found[0]
        value, setting = parameter_of(self.params, name), f"poc.p{list(self.params).index(name)}"
        text = value if isinstance(value, str) else str(value).lower()
        kind = "timestamptz" if getattr(value, "tzinfo", None) else _TYPES[type(value)]
        cursor.execute("SELECT set_config($1, $2, true)", (setting, text))
        cursor.fetchall()
        return f"(current_setting('{setting}')::{kind})"


def _table(cursor: Any, name: str) -> str:
    """The server reads the name, and gives it back quoted. It may be as SQL has it, or exact."""
    exact = ".".join(map(_quoted, name.split(".")))
    spellings = [name, exact] if re.fullmatch(r'(("[^"]+"|\w+)\.?)+', name) else [exact]
    for spelling in spellings:
        cursor.execute("SELECT to_regclass($1)::text", (spelling,))
        if found := cursor.fetchall()[0][0]:
            return str(found)
    raise InputError(f"the database has no table or view {name!r}. Name it as schema.table.")


def _selected(column: pa.Field) -> str:
    """Enums, UUIDs, numerics and the like reach Arrow as opaque bytes, so they are sent as text."""
    opaque = isinstance(column.type, pa.BaseExtensionType) or pa.types.is_binary(column.type)
    name = _quoted(column.name)
    return f"{name}::text AS {name}" if opaque else name


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
