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

from poc_core.disk import move
from poc_core.records.cache.lake import draft_of
from poc_core.records.cleaning.batch import Records
from poc_core.records.cleaning.reading import Account, read_part
from poc_core.records.readers.table import Lacking, SourceTable
from poc_core.records.recipe import Recipe
from poc_core.records.sources.parts import FilePart, Part
from poc_core.records.sources.scratch import own_file
from poc_core.study.spec import Source

_ABOUT = b"poc_core"


@dataclass(frozen=True)
class CopyPart:
    """A part that is read from its copy. Opening it tells `account` what the rows no longer do."""

    name: str
    path: Path
    account: Account

    def open(self, source: Source, lacking: Lacking) -> SourceTable:
        file = own_file(self.path, self.name)
        table, spelling = FilePart(file).open(source, lacking), self.account.spelling
        about = json.loads(pq.read_metadata(self.path).metadata[_ABOUT])
        header, separator, self.account.skipped, shown, spelling.assumed = about
        spelling.shown = shown | spelling.shown
        return replace(table, header=tuple(header), separator=separator)


def read_and_copy(recipe: Recipe, part: Part, account: Account, entry: Path) -> Iterator[Records]:
    """Read a part, and keep a copy unless it would hide a fault that `where` hides today."""
    with ExitStack() as stack:
        draft = stack.enter_context(draft_of(entry))
        writer, faithful = None, True
        for records in read_part(recipe, part, account):
            fields = records.fields
            faithful = faithful and fields.is_flawless and not account.failed
            if faithful:
                batch = pa.record_batch(fields.as_stored())
                coded = [name for name, repeats in fields.binding.columns.items() if repeats]
                options = {"write_statistics": False, "write_page_checksum": True}
                writer = writer or stack.enter_context(
                    pq.ParquetWriter(draft, batch.schema, use_dictionary=coded, **options)
                )
                writer.write_batch(batch)
            yield records
        if writer and faithful and not account.failed:
            # What a derived column shows may change with a parameter, and will be seen again.
            shown, assumed = (
                {column: bits for column, bits in known.items() if column.split()[1] == "in"}
                for known in (account.spelling.shown, account.spelling.assumed)
            )
            about = [fields.table.header, fields.table.separator, account.skipped, shown, assumed]
            writer.add_key_value_metadata({_ABOUT: json.dumps(about)})
            writer.close()
            move(draft, entry)
