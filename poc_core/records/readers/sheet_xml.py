"""What an .xlsx sheet shows and fastexcel reads as blank: merged cells, errors, formulas."""

import io
import re
import zipfile
from collections.abc import Iterator
from functools import reduce
from xml.etree import ElementTree

import polars as pl

_MERGED = re.compile(rb'mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"')
_ERROR = re.compile(rb'c r="([A-Z]+)(\d+)"[^>]* t="e"[^>]*(?<!/)>.*?v>([^<]+)<')
_UNCOMPUTED = re.compile(
    rb'c r="([A-Z]+)(\d+)"(?![^>]* t="str")[^>]*><f[^>]*>[^<]*</f>(?:<v ?/>|<v></v>)?</c>'
)
_FILLED = re.compile(rb'c r="([A-Z]+)\d+"[^>]*(?<!/)><(?!/)')


def as_shown(workbook: bytes, sheet: str, cells: pl.DataFrame) -> pl.DataFrame:
    """`cells` start at the sheet's first row, and at its first column that holds anything."""
    xml = _sheet_xml(workbook, sheet)
    if not any(mark in xml for mark in (b"mergeCell", b' t="e"', b"</f>")):
        return cells
    leftmost = min(map(_column_number, set(_FILLED.findall(xml))), default=0)
    columns = [column.to_list() for column in cells]
    for letters, rows, text in _corrections(xml):
        place = _column_number(letters) - leftmost
        if 0 <= place < cells.width and rows.start < cells.height:
            rows = rows[: cells.height - rows.start]
            columns[place][rows.start : rows.stop] = [text or columns[place][rows.start]] * len(
                rows
            )
    return pl.DataFrame(columns, cells.schema, orient="col")


def _corrections(xml: bytes) -> Iterator[tuple[bytes, range, str | None]]:
    """A column, some of its rows, and their text; None for that of the first of them."""
    for letters, row, error in _ERROR.findall(xml):
        yield letters, range(int(row) - 1, int(row)), error.decode()
    for letters, row in _UNCOMPUTED.findall(xml):
        yield letters, range(int(row) - 1, int(row)), "(a formula that was never calculated)"
    for letters, top, bottom in _MERGED.findall(xml):
        yield letters, range(int(top) - 1, int(bottom)), None


def _column_number(letters: bytes) -> int:
    return reduce(lambda number, letter: 26 * number + letter - ord("A") + 1, letters, 0)


def _sheet_xml(workbook: bytes, sheet: str) -> bytes:
    """Empty for the other formats of workbook."""
    try:
        with zipfile.ZipFile(io.BytesIO(workbook)) as archive:
            sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
            entry = next(entry for entry in sheets if entry.get("name") == sheet)
            link = next(value for key, value in entry.items() if key.endswith("}id"))
            links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
            target = next(entry.attrib["Target"] for entry in links if entry.get("Id") == link)
            return archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    except (zipfile.BadZipFile, KeyError):
        return b""
