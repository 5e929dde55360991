"""Excel and OpenDocument workbooks. The records are on the one sheet that names their columns."""

import re
from collections.abc import Iterator
from functools import partial

import fastexcel
import polars as pl

from poc_core.errors import InputError, listed, suggest
from poc_core.records.readers.sheet_xml import as_shown
from poc_core.records.readers.stray_rows import sift
from poc_core.records.readers.table import Batch, Columns, Request, SourceTable
from poc_core.records.sources.files import damaged
from poc_core.study.labels import key_of

_BINARY_CHART = re.compile(rb"xl/chartsheets/\w+\.bin")
"""An .xlsb's chart sheet, in the list of its parts. It fails to load, as a damaged sheet does."""


def open_table(request: Request) -> SourceTable:
    with request.file.open() as stream:
        data = stream.read()
    tables, fitting = [], []
    for name, cells in _sheets(data, request.source.sheet):
        rows = enumerate(cells.iter_rows(), 1)
        if above := request.best_header((row, number) for number, row in rows):
            header, read = cells.row(above - 1), partial(_read, data, name, cells, above)
            tables.append(SourceTable(header, read, partial(int, above), separator="", sheet=name))
            if not request.lacking(header) and cells.height > above:
                fitting.append(tables[-1])
    if not tables:
        raise InputError("the workbook is empty.")
    if len(fitting) > 1:
        raise InputError(
            f"the sheets {listed(str(one.sheet) for one in fitting)} all have the study's columns. "
            f'Say which holds the records, as in sheet = "{fitting[0].sheet}".'
        )
    return min(fitting or tables, key=lambda table: request.lacking(table.header))


def _read(data: bytes, name: str, cells: pl.DataFrame, top: int, which: Columns) -> Iterator[Batch]:
    arrays = [column.rechunk().to_arrow() for column in as_shown(data, name, cells)[top:]]
    named = {column: arrays[cells.row(top - 1).index(column)] for column in which}
    yield sift(named, range(1, len(arrays[0]) + 1), lambda: arrays, is_first=True, is_last=True)


def _sheets(data: bytes, asked: str | None) -> Iterator[tuple[str, pl.DataFrame]]:
    try:
        book = fastexcel.read_excel(data)
    except fastexcel.FastExcelError:
        raise damaged("a workbook") from None
    names = [name for name in book.sheet_names if asked is None or key_of(name) == key_of(asked)]
    if asked is not None and not names:
        raise InputError(f"there is no sheet {asked!r}. {suggest(asked, book.sheet_names)}")
    charts = len(set(_BINARY_CHART.findall(data)))
    for name in names:
        try:
            sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            cells = sheet.to_polars()
            cells.columns = [str(column.absolute_index) for column in sheet.selected_columns]
        except fastexcel.FastExcelError:
            if (charts := charts - 1) < 0:
                raise damaged("a workbook") from None
        else:  # a date is stored as its midnight
            yield name, cells.select(pl.all().fill_null("").str.strip_suffix(" 00:00:00"))
