"""CSV and other delimited text. Every value is read as text, so 01234 stays apart from 1234."""

import codecs
import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from poc_core.errors import InputError
from poc_core.model import Ints
from poc_core.records.readers.stray_rows import sift
from poc_core.records.readers.table import Batch, Columns, Request, SourceTable
from poc_core.records.readers.text_blocks import WINDOW, TextLayout, blocks, occurrences

_SEPARATORS = ",;\t|"
_CODED_TEXT = pa.dictionary(pa.int32(), pa.string())
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_END_MARK = "\x1fend of block"
"""Begins a row, one field too long, that is put after each block."""


def open_table(request: Request) -> SourceTable:
    source = request.source
    if source.separator and (not source.separator.isascii() or source.separator in '"\r\n'):
        raise InputError(f"{source.separator!r} cannot be the `separator`.")
    with request.file.text(source.encoding) as stream:
        head = stream.read(WINDOW)
    marks = sorted(source.separator or _SEPARATORS, key=lambda m: -head.count(m.encode(), 0, 4096))
    layout = request.best_header(*(_first_rows(head, mark) for mark in marks))
    if layout is None:
        raise InputError("the file is empty, with not even a header. Was it written in full?")
    if "\0" in "".join(layout.header):
        raise UnicodeError
    text = _Text(request, layout)
    return SourceTable(layout.header, text.read, text.rows_before, layout.separator)


def _first_rows(head: bytes, separator: str) -> Iterator[tuple[Sequence[str], TextLayout]]:
    """Each as this separator would split it, and the layout if it were the header."""
    start = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    # The last line may be cut off by the window, and not by the file.
    lines = (line for line in _LINE.finditer(head, start) if line.end() < WINDOW)
    texts = ((last := line)[0].decode() for line in lines)
    rows = csv.reader(texts, delimiter=separator, skipinitialspace=separator != " ")
    with suppress(csv.Error):  # a value too long to be a name
        for number, cells in enumerate(rows, 1):
            spaced = head.count(f"{separator} ".encode(), 0, last.end()) >= len(cells) - 1
            yield cells, TextLayout(separator, tuple(cells), number, last.end(), spaced)


class _Text:
    def __init__(self, request: Request, layout: TextLayout) -> None:
        self.request, self.layout = request, layout
        self.names = [str(place) for place in range(len(layout.header))]

    def read(self, columns: Columns) -> Iterator[Batch]:
        first = 1
        for block, is_last in blocks(self.request, self.layout, self.request.share.index):
            batch = self._batch(self._prepared(block), columns, first, is_last)
            first += batch.rows + batch.skipped
            yield batch

    def rows_before(self) -> int:
        shares = (blocks(self.request, self.layout, at) for at in range(self.request.share.index))
        rows = (self.layout.rows_in(block) for share in shares for block, _ in share)
        return self.layout.header_row + sum(rows)

    def _prepared(self, block: bytes) -> bytes:
        if not block.isascii():
            block.decode()  # raises unless it is UTF-8
        mark = self.layout.separator.encode()
        if self.layout.spaced:  # Arrow takes a quote for one only at the very start of a field
            block = block.replace(mark + b' "', mark + b'"')
        ending = b"" if block.endswith((b"\n", b"\r")) else b"\n"
        return b"".join((block, ending, _END_MARK.encode(), mark * len(self.names), b"\n"))

    def _batch(self, block: bytes, columns: Columns, first: int, is_last: bool) -> Batch:
        kinds = {
            str(self.layout.header.index(name)): _CODED_TEXT if repeats else pa.string()
            for name, repeats in columns.items()
        }
        arrays, skipped = self._parse(block, kinds, first)
        rows = len(arrays[0]) + len(skipped)
        # Where values span lines, a stray quote may have joined rows, up to the next quote.
        spans_lines = b'"' in block and occurrences(block, b"\n") != rows + 1
        if spans_lines and (sound := self.layout.whole_rows(block)) < len(block):
            raise self._open_quote(first + self.layout.rows_in(block[:sound]))
        numbers: range | Ints = range(first, first + rows)
        if skipped:
            numbers = np.delete(numbers, skipped)

        def whole_rows() -> list[pa.Array]:
            return self._parse(block, dict.fromkeys(self.names, pa.string()), first)[0]

        named = dict(zip(columns, arrays, strict=True))
        is_first = first == 1 and self.request.share.index == 0
        batch = sift(named, numbers, whole_rows, is_first=is_first, is_last=is_last)
        return replace(batch, skipped=rows - batch.rows)

    def _parse(
        self, block: bytes, kinds: dict[str, pa.DataType], first: int
    ) -> tuple[list[pa.Array], list[int]]:
        """The block's columns, and the positions of the blank lines that were too short for it."""
        odd: list[arrow_csv.InvalidRow] = []

        def on_odd_row(row: arrow_csv.InvalidRow) -> str:
            odd.append(row)
            harmless = row.text.strip(f"{self.layout.separator} \t\x1a") in ("", _END_MARK)
            return "skip" if harmless else "error"

        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(block),
                arrow_csv.ReadOptions(
                    use_threads=False, block_size=len(block) + 1, column_names=self.names
                ),
                arrow_csv.ParseOptions(
                    delimiter=self.layout.separator,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=on_odd_row,
                ),
                arrow_csv.ConvertOptions(
                    check_utf8=False, column_types=kinds, include_columns=list(kinds)
                ),
            )
        except pa.ArrowInvalid:
            if not odd:
                raise
            raise self._ragged(odd[-1], first) from None
        # Arrow lets an open quote swallow the rest, and with it the mark that ends every block.
        if not odd or not odd[-1].text.startswith(_END_MARK):
            raise self._open_quote(first + table.num_rows + len(odd) - 1)
        arrays = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]
        return arrays, [row.number - 1 for row in odd[:-1]]

    def _ragged(self, row: arrow_csv.InvalidRow, first: int) -> InputError:
        if _END_MARK in row.text:
            return self._open_quote(first + row.number - 1)
        cause = (
            "The file may be cut short, or the row may be a note or a total: mend or delete it."
            if row.actual_columns < row.expected_columns
            else f"A value that holds {self.layout.separator!r} must be in double quotes."
        )
        return InputError(
            f"row {self.rows_before() + first + row.number - 1} has {row.actual_columns} "
            f"field(s), and the header has {row.expected_columns}. {cause}"
        )

    def _open_quote(self, row: int) -> InputError:
        return InputError(
            f"row {self.rows_before() + row} opens a quote that does not close with its value. "
            "The file may be cut short; otherwise close the quote."
        )
