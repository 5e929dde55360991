"""An Excel workbook with a sheet for each table of one run, written a row at a time."""

import math
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import chain, islice
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from zipfile import BadZipFile, ZipFile

import polars as pl

from poc_core.errors import InputError
from poc_core.exports.files import destination, foreign_path_error, staging_for, write_lock
from poc_core.exports.owner import Listed, Owner
from poc_core.exports.tables import PERSONAL, Exported, sheets
from poc_core.extras import require
from poc_core.results.run import FinishedRun
from poc_core.study.spec import Export, Study

SHEET_ROWS = 1_048_575
"""Excel's limit, less the header. A longer table goes on in NAME_2, NAME_3 and so on."""

_AUTHOR = "poc-core"


def check(study: Study, export: Export) -> None:
    require("xlsxwriter", "xlsx")
    path = destination(study, export, is_folder=False)
    if path.exists() and _properties(path).get("creator") != _AUTHOR:
        raise foreign_path_error(path)


def listed(study: Study, export: Export) -> list[Listed]:
    path = destination(study, export, is_folder=False)
    if not path.exists():
        return []
    found = _properties(path)
    return [Listed(found.get("description", ""), found.get("title", ""), found.get("keywords"))]


def write(owner: Owner, export: Export, result: FinishedRun) -> str:
    study, manifest = owner.study, result.manifest
    path = destination(study, export, is_folder=False)
    properties = {
        "title": study.name,
        "author": _AUTHOR,
        "created": datetime.fromisoformat(manifest["finished_at"]),
        "keywords": manifest["study_id"] or "",
        "comments": manifest["run_id"],
    }
    with write_lock(path.parent), staging_for(path.parent) as staging:
        owner.claim(listed(study, export))
        options = {"constant_memory": True, "tmpdir": staging, "use_zip64": True}
        with require("xlsxwriter", "xlsx").Workbook(staging / path.name, options) as book:
            book.set_properties(properties)
            for table in sheets(result):
                for number, rows in enumerate(_pages(table), start=1):
                    _add_sheet(book, f"{table.name}_{number}".removesuffix("_1"), table, rows)
        if PERSONAL in result.tables:
            (staging / path.name).chmod(0o600)
    return f"written to {path}"


def _properties(path: Path) -> dict[str, str]:
    """Those that are filled in. A file that is no workbook has none."""
    try:
        with ZipFile(path) as book:
            found = ElementTree.fromstring(book.read("docProps/core.xml"))
    except (BadZipFile, KeyError, ElementTree.ParseError):
        return {}
    return {each.tag.rpartition("}")[2]: each.text for each in found if each.text}


def _pages(table: Exported) -> Iterator[Iterable[tuple[Any, ...]]]:
    # Excel's numbers have 15 digits, too few for an id, and its times have no zone.
    as_text = pl.selectors.by_name("stratum_id", require_all=False) | pl.selectors.datetime()
    batches = (batch.with_columns(as_text.cast(pl.String)) for batch in table.batches())
    rows = chain.from_iterable(batch.iter_rows() for batch in batches)
    yield islice(rows, SHEET_ROWS)
    for first in rows:
        yield chain([first], islice(rows, SHEET_ROWS - 1))


def _add_sheet(book: Any, name: str, table: Exported, rows: Iterable[tuple[Any, ...]]) -> None:
    sheet = book.add_worksheet(name)
    sheet.add_write_handler(str, _write_text)
    sheet.add_write_handler(float, _write_number)
    sheet.freeze_panes(1, 0)
    sheet.set_column(0, len(table.columns) - 1, 16)
    sheet.write_row(0, 0, [column.name for column in table.columns], book.add_format({"bold": 1}))
    number = 0
    for number, row in enumerate(rows, start=1):
        sheet.write_row(number, 0, row)
    sheet.autofilter(0, 0, number, len(table.columns) - 1)


def _write_number(sheet: Any, row: int, column: int, number: float, style: Any = None) -> Any:
    """Excel has no infinity, so that is the text `inf` or `-inf`."""
    return sheet.write_string(row, column, str(number), style) if math.isinf(number) else None


def _write_text(sheet: Any, row: int, column: int, text: str, style: Any = None) -> int:
    """Text stays text, where the library's own `write` would make formulas and links of it."""
    if sheet.write_string(row, column, text, style):
        raise InputError(f"The label {text[:40]!r}... is too long for a cell. Export to CSV.")
    return 0
