"""Folders whose log says which of their files and rows still count. Only Delta Lake's is read."""

import posixpath
import re
from collections.abc import Callable, Collection, Iterator
from fnmatch import filter as fits
from functools import cache
from urllib.parse import unquote

import numpy as np
import polars as pl
import pyarrow as pa

from poc_core.errors import InputError
from poc_core.extras import require
from poc_core.records.cleaning.values import as_text, understood
from poc_core.records.sources.files import File

_LOGS = {
    "Delta": ("_delta_log", "*"),
    "Iceberg": ("metadata", "*.metadata.json*"),
    "Hudi": (".hoodie", "*"),
    "Paimon": ("snapshot", "snapshot-[0-9]*"),
    "Spark streaming": ("_spark_metadata", "[0-9]*"),
}
_WITH_A_CATALOG = re.compile(r"/(ducklake-[-\w]+\.parquet$|(base|delta)_0\d{6}\w*/)")
"""The files of DuckLake and of Hive's transactional tables, whose log is in a database."""

Snapshot = dict[str, File]
Names = Callable[[str], Collection[str]]
"""The files directly in a folder."""


def snapshot_at(path: str, names: Names, known: dict[str, Snapshot | None]) -> Snapshot | None:
    """The current files, by address, of the table that a path is in; None if it is in none."""
    if _WITH_A_CATALOG.search(path):
        raise _unread(path, "is in a table of DuckLake or Hive, whose files also hold deleted rows")
    if (folder := posixpath.dirname(path)) in (path, "s3:"):
        return None
    if folder not in known:
        logs = (kind for kind, (log, some) in _LOGS.items() if fits(names(f"{folder}/{log}"), some))
        if (kind := next(logs, None)) == "Delta":
            known[folder] = dict(_current_files(folder, cache(names)))
        elif kind:
            raise _unread(folder, f"is a table of {kind}, whose log says which rows count")
        else:
            known[folder] = snapshot_at(folder, names, known)
    return known[folder]


def _current_files(folder: str, names: Names) -> Iterator[tuple[str, File]]:
    deltalake = require("deltalake", "delta")
    try:
        table = deltalake.DeltaTable(folder, storage_options={"allow_http": "true"})
        files = pa.table(table.get_add_actions(flatten=True))
        vectors = pl.DataFrame(table.deletion_vectors())
    except (deltalake.exceptions.DeltaError, OSError):  # whose text can hold an endpoint or a key
        raise _unread(folder, "has a Delta log that is out of reach, damaged or too new") from None
    metadata, fields = table.metadata(), table.schema().fields
    mapping = metadata.configuration.get("delta.columnMapping.mode")
    if mapping == "id":
        raise _unread(folder, "is a Delta table that maps its columns by id")
    physical = "delta.columnMapping.physicalName" if mapping == "name" else None
    renamed = {field.metadata.get(physical, field.name).lower(): field.name for field in fields}
    blanks = dict.fromkeys(renamed.values(), "")  # for the columns added after a file was written
    partitions = {
        name: as_text(understood(files[f"partition.{name}"].combine_chunks(), name)).to_pylist()
        for name in metadata.partition_columns
    }
    root = unquote(table.table_uri).rstrip("/")
    kept = {unquote(uri).replace(root, folder, 1): mask for uri, mask in zip(*vectors, strict=True)}
    addresses = [f"{folder}/{unquote(path)}" for path in files["path"].to_pylist()]
    if not all(name in names(place) for place, name in map(posixpath.split, (*addresses, *kept))):
        raise _unread(folder, "is a Delta table that has files that are not in its folder")
    for at, address in enumerate(addresses):
        constants = blanks | {name: values[at] for name, values in partitions.items()}
        deleted = np.flatnonzero(~kept[address]).tobytes() if address in kept else b""
        yield address, File(address, address, 0, "", constants, renamed, deleted)


def _unread(folder: str, why: str) -> InputError:
    return InputError(f"{folder} {why}. Export its current rows, or pass them as a frame.")
