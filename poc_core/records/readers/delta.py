"""A file of a Delta table: Parquet, under the table's names and without its deleted rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from poc_core.records.readers import parquet
from poc_core.records.readers.table import Batch, Columns, Request, SourceTable


def open_table(request: Request) -> SourceTable:
    table, file = parquet.open_table(request), request.file
    stored = {file.renamed[n.lower()]: n for n in table.header if n.lower() in file.renamed}
    deleted = np.frombuffer(file.deleted, np.int64) + 1 - table.rows_before()

    def read(columns: Columns) -> Iterator[Batch]:
        for batch in table.read({stored[name]: repeats for name, repeats in columns.items()}):
            batch = replace(batch, columns={name: batch.columns[stored[name]] for name in columns})
            yield batch.keeping(~np.isin(batch.numbers, deleted)) if len(deleted) else batch

    return replace(table, header=tuple(stored), read=read)
