"""Stata, SAS and SPSS files, through ReadStat."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import polars as pl
import pyarrow as pa
import pyreadstat

from poc_core.records.readers.table import Batch, Columns, Lacking, Share, Table, numbered
from poc_core.records.sources.files import File, damaged, undecodable
from poc_core.study.spec import Source

_READERS = {
    ".dta": pyreadstat.read_dta,
    ".sas7bdat": pyreadstat.read_sas7bdat,
    ".sav": pyreadstat.read_sav,
    ".xpt": pyreadstat.read_xport,
    ".zsav": pyreadstat.read_sav,
}
_ROWS = 1 << 19
_TRANSPORT_RECORD = 80


def open_table(file: File, share: Share, source: Source, lacking: Lacking) -> Table:
    def load(**options: Any) -> Any:
        try:
            with file.open() as stream:
                return _READERS[file.suffix](
                    stream, output_format="polars", encoding=source.encoding, **options
                )
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
            unreadable = "encoding" in str(error)
            raise undecodable(source.encoding) if unreadable else damaged(file.suffix) from None

    def pieces(columns: Columns) -> Iterator[pa.RecordBatch]:
        for offset in count(0, _ROWS):
            frame, _ = load(usecols=list(columns), row_offset=offset, row_limit=_ROWS)
            # ReadStat widens Stata's usual type, and its 0.1 would be 0.10000000149.
            single = (name for name in columns if metadata.readstat_variable_types[name] == "float")
            frame = frame.cast({n: pl.Float32 for n in single if frame.schema[n] == pl.Float64})
            yield from frame.to_arrow().to_batches()
            if frame.height < _ROWS:
                return

    def read(columns: Columns) -> Iterator[Batch]:
        return numbered(pieces(columns))

    # A transport file does not say how many rows it has, so only its size can show a cut.
    with file.open() as stream:
        if file.suffix == ".xpt" and stream.size() % _TRANSPORT_RECORD:
            raise damaged(file.suffix)
    _, metadata = load(metadataonly=True)
    return Table(tuple(metadata.column_names), read, captions=metadata.variable_value_labels)
