"""Text sources as typed Parquet in the lake: the needed columns of every row, before `where`.

A run with new parameters or levels counts this copy, and does not parse the text again.
"""

import json
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from poc_core.records.cache.lake import draft_of, keep
from poc_core.records.cleaning.batch import Records
from poc_core.records.cleaning.fields import Fields
from poc_core.records.cleaning.reading import Account, read_part
from poc_core.records.readers.table import Lacking, Table
from poc_core.records.recipe import Recipe
from poc_core.records.sources.files import File, version_of
from poc_core.records.sources.parts import FilePart, Part
from poc_core.study.spec import Source

_ABOUT = b"poc_core"


@dataclass(frozen=True)
class CopyPart:
    """A part that is read from its copy."""

    name: str
    path: Path

    def open(self, source: Source, lacking: Lacking) -> Table:
        status = self.path.stat()
        file = File(str(self.path), self.name, status.st_size, version_of(status))
        table = FilePart(file).open(source, lacking)
        header, separator = json.loads(pq.read_metadata(self.path).metadata[_ABOUT])
        return replace(table, header=tuple(header), separator=separator)


def read_and_copy(recipe: Recipe, part: Part, account: Account, entry: Path) -> Iterator[Records]:
    """Read a part, and keep a copy unless it would hide a fault that `where` hides today."""
    with ExitStack() as stack:
        draft = stack.enter_context(draft_of(entry))
        writer, faithful = None, True
        for records in read_part(recipe, part, account):
            faithful = faithful and records.fields.is_flawless and not account.failed
            if faithful:
                batch = pa.record_batch(records.fields.as_stored())
                writer = writer or stack.enter_context(_writer(draft, batch.schema, records.fields))
                writer.write_batch(batch)
            yield records
        if writer and faithful and not account.failed:
            writer.close()
            keep(draft, entry)


def _writer(sink: object, schema: pa.Schema, fields: Fields) -> pq.ParquetWriter:
    about = json.dumps([fields.table.header, fields.table.separator])
    return pq.ParquetWriter(
        sink,
        schema.with_metadata({_ABOUT: about}),
        use_dictionary=[name for name, repeats in fields.binding.columns.items() if repeats],
        write_statistics=False,
        write_page_checksum=True,
    )
