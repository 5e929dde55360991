"""A copy of records that are needed twice, and may change in between.

A database's population is counted, and later given its actions. Both must see the same units.
"""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from poc_core.errors import Problems
from poc_core.records.cache.lake import prepare
from poc_core.records.cleaning.binding import bind, lacking
from poc_core.records.cleaning.values import understood
from poc_core.records.readers.table import Lacking, SourceTable
from poc_core.records.recipe import Recipe
from poc_core.records.sources.located import Located
from poc_core.records.sources.parts import FilePart, Part, shares_of
from poc_core.records.sources.scratch import FOLDER, Scratch, own_file
from poc_core.study.spec import Source


@dataclass(frozen=True)
class CopiedPart:
    """It has only the needed columns, and stands for a table with this header."""

    stored: FilePart
    header: tuple[str, ...]
    scratch: Scratch

    @property
    def name(self) -> str:
        return self.stored.name

    def open(self, source: Source, lacking: Lacking) -> SourceTable:
        return replace(self.stored.open(source, lacking), header=self.header)


def copy_of(part: Part, recipe: Recipe, lake: Path | None) -> Located:
    if lake:
        prepare(lake, FOLDER)
    scratch, problems, writer = Scratch(lake), Problems(), None
    path = scratch.path / "copy.parquet"
    with problems.at(part.name), ExitStack() as stack:
        table = part.open(recipe.source, partial(lacking, recipe))
        (binding := bind(recipe, table.header)).check()
        for batch in table.read(binding.columns):
            rows = pa.record_batch({n: understood(a, n) for n, a in batch.columns.items()})
            writer = writer or stack.enter_context(pq.ParquetWriter(path, rows.schema))
            writer.write_batch(rows)
    problems.raise_any()
    if writer is None:
        pq.write_table(pa.table({name: pa.nulls(0) for name in binding.columns}), path)
    file = own_file(path, part.name)
    stored = (FilePart(file, share) for share in shares_of(file, recipe.source))
    entries = [lake / FOLDER / scratch.path.name] if lake else []
    return Located([CopiedPart(each, table.header, scratch) for each in stored], entries=entries)
