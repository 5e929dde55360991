"""A label in a merged cell stands for each of its rows, but is stored in the first only."""

import io
import re
import zipfile
from functools import reduce
from xml.etree import ElementTree

import polars as pl

_MERGED = re.compile(rb'mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"')
_FIRST_FILLED = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)\d+"[^>]*(?<!/)><(?!/)')


def fill_merged(workbook: bytes, sheet: str, cells: pl.DataFrame) -> pl.DataFrame:
    """`cells` start at the sheet's first row, and at its first column that holds anything."""
    xml = _sheet_xml(workbook, sheet)
    spans = [span for span in _MERGED.findall(xml) if span[1] != span[2]]
    if not spans:
        return cells
    leftmost = min(map(_column_number, set(_FIRST_FILLED.findall(xml))), default=0)
    columns = cells.get_columns()
    for letters, top, bottom in spans:
        place, rows = _column_number(letters) - leftmost, range(int(top), int(bottom))
        if 0 <= place < cells.width and rows.start < cells.height:
            below = list(rows[: cells.height - rows.start])
            columns[place] = columns[place].scatter(below, columns[place][rows.start - 1])
    return pl.DataFrame(columns)


def _column_number(letters: bytes) -> int:
    return reduce(lambda number, letter: 26 * number + letter - ord("A") + 1, letters, 0)


def _sheet_xml(workbook: bytes, sheet: str) -> bytes:
    """Empty unless the workbook is an .xlsx: fastexcel does not tell of merged cells."""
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
