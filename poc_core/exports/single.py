"""One table in one file, which appears whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq

from poc_core.disk import move
from poc_core.errors import InputError
from poc_core.exports.csv import escaped


def write_table(path: Path, batches: Iterator[pl.DataFrame]) -> int:
    """Returns the number of rows. The file is for its owner only, and replaces none."""
    if path.suffix.lower() not in (".parquet", ".csv"):
        raise InputError(f"--out: name a .parquet or a .csv file, not {path.name!r}.")
    if os.path.lexists(path):
        raise InputError(f"--out: {path} exists. Remove it, or name another file.")
    first, rows = next(batches), 0
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        (draft := Path(folder, path.name)).touch(mode=0o600)
        with draft.open("wb") as file:
            is_text = path.suffix.lower() == ".csv"
            writer = None if is_text else pq.ParquetWriter(file, first.to_arrow().schema)
            for batch in chain([first], batches):
                if writer:
                    writer.write_table(batch.to_arrow())
                else:
                    escaped(batch.lazy()).collect().write_csv(file, include_header=not rows)
                rows += len(batch)
            if writer:
                writer.close()
        move(draft, path)
    return rows
