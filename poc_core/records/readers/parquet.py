"""Parquet, read in place, with text left as the codes that the file stores."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from poc_core.errors import InputError
from poc_core.records.readers.table import BATCH_ROWS, Columns, Request, SourceTable, numbered


def open_table(request: Request) -> SourceTable:
    with request.file.open() as stream:
        metadata = pq.read_metadata(stream)
    groups = request.share.of(metadata.num_row_groups)

    def pieces(columns: Columns) -> Iterator[pa.RecordBatch]:
        places = [at for at, name in enumerate(metadata.schema.names) if columns.get(name)]
        if any(metadata.schema.column(at).converted_type == "INTERVAL" for at in places):
            raise InputError("a column holds intervals, which Arrow takes for bytes. Save days.")
        chunks = [metadata.row_group(group).column(at) for group in groups for at in places]
        # Arrow cannot turn text in the DELTA encodings into codes.
        delta = {chunk.path_in_schema for chunk in chunks if "DELTA" in "".join(chunk.encodings)}
        with request.file.open() as stream:
            parquet = pq.ParquetFile(
                stream,
                metadata=metadata,
                read_dictionary={chunk.path_in_schema for chunk in chunks} - delta,
                buffer_size=1 << 20,  # else a huge row group is read whole
                pre_buffer=False,
                coerce_int96_timestamp_unit="us",  # nanoseconds wrap round after the year 2262
                page_checksum_verification=True,
            )
            if groups:
                rows = BATCH_ROWS // max(1, len(columns) // 4)  # so that wide batches are no larger
                yield from parquet.iter_batches(rows, groups, [*columns], use_threads=False)

    def rows_before() -> int:
        return sum(metadata.row_group(group).num_rows for group in range(groups.start))

    header = tuple(metadata.schema.to_arrow_schema().names)
    return SourceTable(header, lambda columns: numbered(pieces(columns)), rows_before)
