"""Excel and OpenDocument workbooks. The records are on the one sheet that names their columns."""

from collections.abc import Iterator
from dataclasses import dataclass

import fastexcel
import polars as pl

from poc_core.errors import InputError, listed, suggest
from poc_core.records.readers.sheet_xml import as_shown
from poc_core.records.readers.stray_rows import sift
from poc_core.records.readers.table import (
    MOST_TITLE_ROWS,
    Batch,
    Columns,
    Lacking,
    Share,
    Table,
    best_header,
)
from poc_core.records.sources.files import File, damaged
from poc_core.study.labels import key_of
from poc_core.study.spec import Source


@dataclass(frozen=True)
class _Sheet:
    name: str
    cells: pl.DataFrame
    header_row: int

    @property
    def header(self) -> tuple[str, ...]:
        return self.cells.row(self.header_row - 1)


def open_table(file: File, share: Share, source: Source, lacking: Lacking) -> Table:
    with file.open() as stream:
        data = stream.read()
    try:
        sheets = list(_sheets(data, source.sheet, lacking))
    except fastexcel.FastExcelError:
        raise damaged("a workbook") from None
    sheet = _the_one(sheets, lacking)

    def read(columns: Columns) -> Iterator[Batch]:
        cells = as_shown(data, sheet.name, sheet.cells)[sheet.header_row :]
        arrays = [column.rechunk().to_arrow() for column in cells]
        named = {name: arrays[sheet.header.index(name)] for name in columns}
        yield sift(named, range(1, cells.height + 1), lambda: arrays, is_last=True)

    return Table(sheet.header, read, lambda: sheet.header_row, sheet=sheet.name)


def _sheets(data: bytes, asked: str | None, lacking: Lacking) -> Iterator[_Sheet]:
    book = fastexcel.read_excel(data)
    names = [name for name in book.sheet_names if asked is None or key_of(name) == key_of(asked)]
    if asked is not None and not names:
        raise InputError(f"there is no sheet {asked!r}. {suggest(asked, book.sheet_names)}")
    for name in names:
        sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
        # A date is stored as its midnight.
        cells = sheet.to_polars().select(pl.all().fill_null("").str.strip_suffix(" 00:00:00"))
        rows = enumerate(cells.head(MOST_TITLE_ROWS).iter_rows(), 1)
        if header_row := best_header(((row, number) for number, row in rows), lacking):
            yield _Sheet(name, cells, header_row)


def _the_one(sheets: list[_Sheet], lacking: Lacking) -> _Sheet:
    if not sheets:
        raise InputError("the workbook is empty.")
    fitting = [s for s in sheets if not lacking(s.header) and s.cells.height > s.header_row]
    if len(fitting) > 1:
        raise InputError(
            f"the sheets {listed(sheet.name for sheet in fitting)} all have the study's columns. "
            f'Say which holds the records, as in sheet = "{fitting[0].name}".'
        )
    return fitting[0] if fitting else min(sheets, key=lambda sheet: lacking(sheet.header))
