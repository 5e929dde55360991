"""DuckDB, confined: it can open one scratch folder, and no other file, address or extension."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from poc_core.errors import InputError, PocError, suggest
from poc_core.extras import require
from poc_core.quoting import literal
from poc_core.records.cleaning.values import understood
from poc_core.records.readers.table import BATCH_ROWS

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

MEMORY = "POC_QUERY_MEMORY"

_WHY_TEXT = (
    " A column is text if it holds a word or a code such as 01, or is used as text elsewhere in "
    "the query. Name words that mean a blank in `na`."
)
_WHY_NUMBER = (
    " A column of numbers is no date. Write DATE '1899-12-30' + CAST(day AS INTEGER) for Excel's "
    "serial numbers, strptime(day, '%Y%m%d') for dates like 20260131, and CAST(days AS INTEGER) "
    "to add days."
)
_SETTINGS = {
    # With more, first() and sums of doubles would depend on which thread is quicker.
    "threads": 1,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_persistent_secrets": False,
    "python_enable_replacements": False,
}


@contextmanager
def sandbox(folder: Path, columns: Collection[str] = ()) -> Iterator["DuckDBPyConnection"]:
    """`columns` are all that the tables have, for messages. DuckDB sees only those in use."""
    duckdb, memory = require("duckdb", "duckdb"), os.environ.get(MEMORY) or "2GB"
    if not re.fullmatch(r"(?i)\d+(\.\d+)? ?[MGT]i?B", memory):
        raise InputError(f"{MEMORY} must be a size such as 8GB.")
    limits = {"memory_limit": memory, "temp_directory": str(folder / "spilled")}
    try:
        with duckdb.connect(config=_SETTINGS | limits) as connection:
            connection.execute(
                f"SET allowed_directories = [{literal(str(folder))}]; SET TimeZone = 'UTC';"
                "SET enable_progress_bar = false; SET enable_external_file_cache = false;"
                "SET enable_external_access = false; SET lock_configuration = true"
            )
            yield connection
    except (duckdb.Error, OSError) as error:  # in mid-stream, its errors arrive as Arrow's
        if getattr(error, "errno", None):
            raise
        raise _explained(str(error).replace(str(folder), ""), memory, columns) from None


def _explained(text: str, memory: str, columns: Collection[str]) -> PocError:
    """The lines after the first two list functions, or quote the statement."""
    headline = " ".join(re.split(r"\n\s*\n|\n\t", text)[0].splitlines()[:2])[:400]
    if text.startswith("Out of Memory"):
        return PocError(
            f"The query ran out of its {memory} of memory, or of disk. Lists, medians and sorted "
            f"aggregates must fit in memory. Allow more, as in {MEMORY}=8GB."
        )
    if text.startswith("IO Error"):
        return PocError(f"The query failed: {headline}")
    if text.startswith("Permission"):
        return InputError("it can read only its `tables`.")
    if absent := re.search(r'(?:Referenced column|have a column named) "(.+?)"', headline):
        if absent[1].lower() not in map(str.lower, columns):
            return InputError(f"no table has a column {absent[1]!r}. {suggest(absent[1], columns)}")
    elif text.startswith("Binder") and "VARCHAR" in headline:
        headline += _WHY_TEXT
    elif re.search("DATE|TIMESTAMP", headline) and re.search("BIGINT|DOUBLE", headline):
        headline += _WHY_NUMBER
    return InputError(headline)


def write_result(
    connection: "DuckDBPyConnection", sql: str, path: Path, needed: Collection[str]
) -> list[str]:
    """Streams the query's rows to Parquet, and returns the names of its columns."""
    reader = connection.sql(sql).to_arrow_reader(BATCH_ROWS // 4)
    empty = _plain(pa.RecordBatch.from_pylist([], reader.schema), needed)
    with pq.ParquetWriter(path, empty.schema, write_page_checksum=True) as writer:
        for batch in reader:
            writer.write_batch(_plain(batch, needed))
    return list(empty.schema.names)


def _plain(batch: pa.RecordBatch, needed: Collection[str]) -> pa.RecordBatch:
    """`*` over a join gives its key twice. The first stands for both, unless they disagree."""
    columns: dict[str, tuple[str, pa.Array]] = {}
    for name, given in zip(batch.schema.names, batch.columns, strict=True):
        array = given if pa.types.is_nested(given.type) else understood(given, name)
        first = columns.setdefault(name.lower(), (name, array))[1]
        if first is not array and name.lower() in needed and not _repeats(first, array):
            raise InputError(f"it gives two columns named {name!r}. Rename or EXCLUDE one.")
    return pa.record_batch(dict(columns.values()))


def _repeats(first: pa.Array, second: pa.Array) -> bool:
    filled = pc.is_valid(second)
    return bool(first.filter(filled).equals(second.filter(filled)))
