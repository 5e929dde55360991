"""Folders whose log says which of their files and rows still count. Only Delta Lake's is read."""

import posixpath
from collections.abc import Callable, Collection
from fnmatch import filter as matching
from functools import cache
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from poc_core.errors import InputError
from poc_core.extras import require
from poc_core.records.cleaning.values import as_text, understood
from poc_core.records.sources.files import DeltaFile

_LOGS = {
    "Delta": ("_delta_log", "*"),
    "Iceberg": ("metadata", "*.metadata.json*"),
    "Hudi": (".hoodie", "*"),
    "Paimon": ("snapshot", "snapshot-[0-9]*"),
}
_INSTEAD = "Export its current rows, or pass them as a frame."

Snapshot = dict[str, DeltaFile]
Names = Callable[[str], Collection[str]]
"""The files directly in a folder."""


def snapshot_at(folder: str, names: Names, known: dict[str, Snapshot | None]) -> Snapshot | None:
    """The current files, by address, of the table that a folder is in; None if it is in none."""
    if folder not in known:
        logs = (
            kind
            for kind, (log, entry) in _LOGS.items()
            if matching(names(f"{folder}/{log}"), entry)
        )
        kind, above = next(logs, None), posixpath.dirname(folder)
        if kind == "Delta":
            known[folder] = _snapshot(folder, cache(names))
        elif kind:
            raise InputError(f"{folder} is a table of {kind}, which keeps deleted rows. {_INSTEAD}")
        else:
            known[folder] = None if above in (folder, "s3:") else snapshot_at(above, names, known)
    return known[folder]


def _snapshot(folder: str, names: Names) -> Snapshot:
    deltalake = require("deltalake", "delta")
    try:
        table = deltalake.DeltaTable(folder, storage_options={"allow_http": "true"})
        files = pa.table(table.get_add_actions(flatten=True))
        vectors = pa.table(table.deletion_vectors())
    except (deltalake.exceptions.DeltaError, OSError):  # whose text can hold an endpoint or a key
        raise InputError(
            f"the log of the Delta table {folder} is out of reach, damaged or too new. {_INSTEAD}"
        ) from None
    mapping = table.metadata().configuration.get("delta.columnMapping.mode", "none")
    if mapping == "id":
        raise InputError(f"the Delta table {folder} maps its columns by id. {_INSTEAD}")
    physical = "delta.columnMapping.physicalName" if mapping == "name" else None
    columns = {
        field.metadata.get(physical, field.name).lower(): field.name
        for field in table.schema().fields
    }
    values = {
        name: as_text(understood(files[f"partition.{name}"].combine_chunks(), name)).to_pylist()
        for name in table.metadata().partition_columns
    }
    root = unquote(table.table_uri).rstrip("/")
    deleted = {
        unquote(uri).removeprefix(root): np.flatnonzero(~np.asarray(kept.values)).tobytes()
        for uri, kept in zip(
            vectors["filepath"].to_pylist(), vectors["selection_vector"], strict=True
        )
    }
    paths = [f"/{unquote(path)}" for path in files["path"].to_pylist()]
    places = (posixpath.split(folder + path) for path in (*paths, *deleted))
    if not all(name in names(place) for place, name in places):
        raise InputError(
            f"the Delta table {folder} has files that are not in its folder. {_INSTEAD}"
        )
    return {
        folder + path: DeltaFile(
            columns,
            {name: values[name][at] if name in values else "" for name in columns.values()},
            deleted.get(path, b""),
        )
        for at, path in enumerate(paths)
    }
