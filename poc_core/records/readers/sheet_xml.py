"""What an .xlsx sheet shows and fastexcel does not: merged cells, errors, formulas."""

import io
import re
import zipfile
from collections.abc import Iterator
from functools import reduce
from xml.etree import ElementTree

import polars as pl

from poc_core.records.readers.table import UNCALCULATED

_MERGED = re.compile(rb'mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"')
_ERROR = re.compile(rb'c r="([A-Z]+)(\d+)"[^>]* t="e"[^>]*(?<!/)>.*?v>([^<]+)<')
_FORMULA = (
    rb'c r="([A-Z]+)(\d+)"(?![^>]* t="str")[^>]*><f(?: t="array" ref="\w+:([A-Z]+)(\d+)")?'
    rb"[^>]*>[^<]*</f>(?:<v ?/>|<v>%b</v>)?</c>"
)
_TO_BE_CALCULATED = re.compile(rb'fullCalcOnLoad="(1|true)"|calcId="124519" calcMode="manual"')
"""How XlsxWriter marks a workbook. It stores 0 for each formula, and leaves the rest to Excel."""


def as_shown(workbook: bytes, sheet: str, cells: pl.DataFrame) -> pl.DataFrame:
    """`cells` start at the sheet's first row, and each column is named by its place, from 0."""
    book, xml = _xml(workbook, sheet)
    if not any(mark in xml for mark in (b"mergeCell", b' t="e"', b"</f>")):
        return cells
    grid, leftmost = cells.to_numpy(), int(cells.columns[0]) + 1
    for left, top, right, bottom, text in _corrections(book, xml):
        first, last = (max(_column_number(side) - leftmost, -1) for side in (left, right))
        area = grid[int(top) - 1 : int(bottom), max(first, 0) : last + 1]
        area[:] = text or area[:1]
    return pl.DataFrame(grid.T.tolist(), cells.schema, orient="col")


def _corrections(book: bytes, xml: bytes) -> Iterator[tuple[bytes, bytes, bytes, bytes, str]]:
    """Two corners of an area, and its text; none for that of its first row."""
    for column, row, error in _ERROR.findall(xml):
        yield column, row, column, row, error.decode()
    no_value = b"0?" if _TO_BE_CALCULATED.search(book) else b""
    for left, top, right, bottom in re.findall(_FORMULA % no_value, xml):
        yield left, top, right or left, bottom or top, UNCALCULATED
    for column, top, bottom in _MERGED.findall(xml):
        yield column, top, column, bottom, ""


def _column_number(letters: bytes) -> int:
    return reduce(lambda number, letter: 26 * number + letter - ord("A") + 1, letters, 0)


def _xml(workbook: bytes, sheet: str) -> tuple[bytes, bytes]:
    """The workbook's own and the sheet's. Both are empty for the other formats of workbook."""
    try:
        with zipfile.ZipFile(io.BytesIO(workbook)) as archive:
            book = archive.read("xl/workbook.xml")
            sheets = ElementTree.fromstring(book).iterfind(".//{*}sheet")
            entry = next(entry for entry in sheets if entry.get("name") == sheet)
            link = next(value for key, value in entry.items() if key.endswith("}id"))
            links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
            target = next(entry.attrib["Target"] for entry in links if entry.get("Id") == link)
            return book, archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    except (zipfile.BadZipFile, KeyError):
        return b"", b""
