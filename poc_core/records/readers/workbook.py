"""Excel and OpenDocument workbooks. The records are on the one sheet that names their columns."""

import re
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
    Request,
    SourceTable,
    best_header,
)
from poc_core.records.sources.files import damaged
from poc_core.study.labels import key_of

_BINARY_CHART = re.compile(rb"xl/chartsheets/\w+\.bin")
"""An .xlsb's chart sheet, in the list of its parts. It fails to load, as a damaged sheet does."""


@dataclass(frozen=True)
class _Sheet:
    name: str
    cells: pl.DataFrame
    header_row: int

    @property
    def header(self) -> tuple[str, ...]:
        return self.cells.row(self.header_row - 1)


def open_table(request: Request) -> SourceTable:
    with request.file.open() as stream:
        data = stream.read()
    try:
        sheets = list(_sheets(data, request.source.sheet, request.lacking))
    except fastexcel.FastExcelError:
        raise damaged("a workbook") from None
    sheet = _the_one(sheets, request.lacking)

    def read(columns: Columns) -> Iterator[Batch]:
        cells = as_shown(data, sheet.name, sheet.cells)[sheet.header_row :]
        arrays = [column.rechunk().to_arrow() for column in cells]
        named = {name: arrays[sheet.header.index(name)] for name in columns}
        yield sift(named, range(1, cells.height + 1), lambda: arrays, is_first=True, is_last=True)

    return SourceTable(sheet.header, read, lambda: sheet.header_row, sheet=sheet.name)


def _sheets(data: bytes, asked: str | None, lacking: Lacking) -> Iterator[_Sheet]:
    book = fastexcel.read_excel(data)
    names = [name for name in book.sheet_names if asked is None or key_of(name) == key_of(asked)]
    if asked is not None and not names:
        raise InputError(f"there is no sheet {asked!r}. {suggest(asked, book.sheet_names)}")
    charts = len(set(_BINARY_CHART.findall(data)))
    for name in names:
        try:
            sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
        except fastexcel.CalamineError:
            if (charts := charts - 1) < 0:
                raise
            continue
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
