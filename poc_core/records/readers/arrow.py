"""Arrow's own files (Feather) and streams."""

from collections.abc import Iterator

import pyarrow as pa

from poc_core.records.readers.table import Batch, Columns, Request, SourceTable, numbered


def open_table(request: Request) -> SourceTable:
    with request.file.open() as stream:
        is_file = stream.read(6) == b"ARROW1"
        opened = pa.ipc.open_file if is_file else pa.ipc.open_stream
        stream.seek(0)
        header = tuple(opened(stream).schema.names)

    def read(columns: Columns) -> Iterator[Batch]:
        options = pa.ipc.IpcReadOptions(included_fields=list(map(header.index, columns)))
        with request.file.open() as stream:
            reader = opened(stream, options=options)
            stored = map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader
            yield from numbered(stored)

    return SourceTable(header, read)
