"""Small Parquet files read as one table, since cleaning a batch costs the same however short."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from poc_core.errors import InputError
from poc_core.records.readers.parquet import OPTIONS
from poc_core.records.readers.table import BATCH_ROWS, Columns, Lacking, SourceTable, numbered
from poc_core.records.sources.files import READERS, File
from poc_core.records.sources.parts import FilePart, Part
from poc_core.study.spec import Source

_SMALL_BYTES = 1 << 17
_UNLIKE = "the files differ"


def is_small(part: Part) -> bool:
    if not isinstance(part, FilePart) or part.file.size > _SMALL_BYTES or part.file.renamed:
        return False
    return READERS.get(part.file.suffix) == "parquet" and not part.file.compression


@dataclass(frozen=True)
class Bundle:
    """It cannot say which file is at fault. If anything is, its members must be read apart."""

    members: Sequence[FilePart]
    rows: list[int] = field(default_factory=list)
    """Of each member that has been read."""

    @property
    def name(self) -> str:
        return self.members[0].name

    def open(self, source: Source, lacking: Lacking) -> SourceTable:
        first = self.members[0].open(source, lacking)
        return replace(first, read=lambda columns: numbered(self._pieces(first, columns)))

    def _pieces(self, first: SourceTable, columns: Columns) -> Iterator[pa.RecordBatch]:
        next(first.read(columns), None)  # which refuses the types that cannot be read
        self.rows.clear()
        schema, waiting, start = None, [], 0
        coded = [name for name, repeats in columns.items() if repeats]
        try:
            for at, part in enumerate(self.members):
                with part.file.open() as stream:
                    if schema is None:
                        schema = pq.read_metadata(stream).schema
                        stored = [name for name in columns if name in schema.names] or schema.names[
                            :1
                        ]
                        coded = [name for name in coded if name in stored]
                    parquet = pq.ParquetFile(stream, read_dictionary=coded, **OPTIONS)
                    is_alike = part.file.constants.keys() == self.members[0].file.constants.keys()
                    is_alike = is_alike and parquet.metadata.schema.equals(schema)
                    if not is_alike or parquet.metadata.num_rows > BATCH_ROWS:
                        raise InputError(_UNLIKE)
                    waiting.append(parquet.read(stored, use_threads=False))
                part.file.check_unchanged()
                self.rows.append(len(waiting[-1]))
                if sum(self.rows[start:]) >= BATCH_ROWS or at + 1 == len(self.members):
                    files = [each.file for each in self.members[start : at + 1]]
                    yield from _joined(waiting, files, columns)
                    waiting, start = [], at + 1
        except (pa.ArrowException, OSError, KeyError):
            raise InputError(_UNLIKE) from None


def _joined(
    tables: Sequence[pa.Table], files: Sequence[File], columns: Columns
) -> list[pa.RecordBatch]:
    """With the columns that the files' folders supply."""
    table = pa.concat_tables(tables).combine_chunks()
    which = np.repeat(np.arange(len(files), dtype=np.int32), list(map(len, tables)))
    for name in columns.keys() - table.column_names:
        values = pa.array([file.constants[name] for file in files], pa.large_string())
        table = table.append_column(name, pa.DictionaryArray.from_arrays(which, values))
    return list(table.to_batches())
