"""Parquet, read in place, with text left as the codes that the file stores."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from poc_core.errors import InputError
from poc_core.records.coded import COMPILED_FROM
from poc_core.records.readers.table import BATCH_ROWS, Columns, Request, SourceTable, numbered
from poc_core.records.sources import s3

OPTIONS = {
    "buffer_size": 1 << 20,  # else a huge row group is read whole
    "pre_buffer": False,
    "coerce_int96_timestamp_unit": "us",  # nanoseconds wrap round after the year 2262
    "page_checksum_verification": True,
}

_FETCH_BYTES = 1 << 25


def open_table(request: Request) -> SourceTable:
    with request.file.open(()) as stream:
        metadata = pq.read_metadata(stream)
    groups = request.share.of(metadata.num_row_groups)

    def pieces(columns: Columns) -> Iterator[pa.RecordBatch]:
        places = [at for at, name in enumerate(metadata.schema.names) if columns.get(name)]
        if any(metadata.schema.column(at).converted_type == "INTERVAL" for at in places):
            raise InputError("a column holds intervals, which Arrow takes for bytes. Save days.")
        chunks = [metadata.row_group(group).column(at) for group in groups for at in places]
        # Arrow cannot turn text in the DELTA encodings into codes.
        delta = {chunk.path_in_schema for chunk in chunks if "DELTA" in "".join(chunk.encodings)}
        coded = {chunk.path_in_schema for chunk in chunks if not _is_plain(chunk)} - delta
        rows = BATCH_ROWS // max(1, len(columns) // 4)  # so that wide batches are no larger
        if groups and 0 < (size := metadata.row_group(groups.start).num_rows) <= rows:
            rows -= rows % size  # codes end with their row group, which would leave short batches
        is_remote = s3.is_address(request.file.address) and not request.file.compression
        for run, spans in _fetches(metadata, groups, columns) if is_remote else [(groups, ())]:
            with request.file.open(spans) as stream:
                parquet = pq.ParquetFile(
                    stream, metadata=metadata, read_dictionary=coded, **OPTIONS
                )
                if run:
                    yield from parquet.iter_batches(rows, run, [*columns], use_threads=False)

    def rows_before() -> int:
        return sum(metadata.row_group(group).num_rows for group in range(groups.start))

    header = tuple(metadata.schema.to_arrow_schema().names)
    return SourceTable(header, lambda columns: numbered(pieces(columns)), rows_before)


def _is_plain(chunk: pq.ColumnChunkMetaData) -> bool:
    """Whether it has more bytes than codes would take, so that Arrow would hash every row."""
    return bool(chunk.total_uncompressed_size > 5 * chunk.num_values >= 5 * COMPILED_FROM)


def _fetches(
    metadata: pq.FileMetaData, groups: range, columns: Columns
) -> Iterator[tuple[range, s3.Spans]]:
    """Runs of row groups, and the bytes of their columns. A huge one is fetched as it is read."""
    places = [at for at, name in enumerate(metadata.schema.names) if name in columns]
    first, size, spans = groups.start, 0, list[tuple[int, int]]()
    for group in groups:
        for chunk in map(metadata.row_group(group).column, places):
            start = min(
                filter(None, (chunk.dictionary_page_offset, chunk.data_page_offset)), default=0
            )
            spans.append((start, start + chunk.total_compressed_size))
            size += chunk.total_compressed_size
        if size >= _FETCH_BYTES or group == groups[-1]:
            yield range(first, group + 1), spans if size < 2 * _FETCH_BYTES else ()
            first, size, spans = group + 1, 0, []
