"""Parquet, read in place, with text left as the codes that the file stores."""

from collections.abc import Iterator

import pyarrow.parquet as pq

from poc_core.records.readers.table import (
    BATCH_ROWS,
    Batch,
    Columns,
    Lacking,
    Share,
    Table,
    numbered,
)
from poc_core.records.sources.files import File
from poc_core.study.spec import Source


def open_table(file: File, share: Share, source: Source, lacking: Lacking) -> Table:
    with file.open() as stream:
        metadata = pq.read_metadata(stream)
    groups = share.of(metadata.num_row_groups)

    def read(columns: Columns) -> Iterator[Batch]:
        with file.open() as stream:
            parquet = pq.ParquetFile(
                stream,
                metadata=metadata,
                read_dictionary=[name for name, repeats in columns.items() if repeats],
                buffer_size=1 << 20,  # else a huge row group is read whole
                pre_buffer=False,
                page_checksum_verification=True,
            )
            if groups:
                batches = parquet.iter_batches(BATCH_ROWS, groups, list(columns), use_threads=False)
                yield from numbered(batches)

    def rows_before() -> int:
        return sum(metadata.row_group(group).num_rows for group in range(groups.start))

    return Table(tuple(metadata.schema.to_arrow_schema().names), read, rows_before)
