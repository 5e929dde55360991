"""CSV and other delimited text. Every value is read as text, so 01234 stays apart from 1234."""

import codecs
import csv
import io
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count, islice

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from poc_core.errors import InputError
from poc_core.model import Ints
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
from poc_core.records.readers.text_blocks import END_MARK, WINDOW, Blocks, Layout, rows_in
from poc_core.records.sources.files import File, undecodable
from poc_core.study.spec import Source

_SEPARATORS = ",;\t|"
_CODED_TEXT = pa.dictionary(pa.int32(), pa.string())


def open_table(file: File, share: Share, source: Source, lacking: Lacking) -> Table:
    if source.separator and (not source.separator.isascii() or source.separator in '"\r\n'):
        raise InputError(f"{source.separator!r} cannot be the `separator`.")
    with file.text(source.encoding) as stream:
        head = stream.read(WINDOW)
    layout = best_header(_candidates(head, source.separator or _SEPARATORS), lacking)
    if layout is None:
        raise InputError("the file is empty, with not even a header. Was it written in full?")
    if "\0" in "".join(layout.header):
        raise undecodable(source.encoding)
    text = _Text(Blocks(file, share, source.encoding, layout))
    return Table(layout.header, text.read, text.rows_before, layout.separator)


def _candidates(head: bytes, separators: str) -> Iterator[tuple[Sequence[str], Layout]]:
    """The first rows, each as every separator would split it, the likeliest first."""
    start = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    likeliest = sorted(separators, key=lambda mark: -head.count(mark.encode(), 0, 4096))
    for separator in likeliest:
        rows = islice(rows_in(head, start, separator, "strict"), MOST_TITLE_ROWS)
        for number, (cells, end) in enumerate(rows, 1):
            spaced = head.count(f"{separator} ".encode(), 0, end) >= len(cells) - 1
            yield cells, Layout(separator, tuple(cells), number, end, spaced)


class _Text:
    def __init__(self, blocks: Blocks) -> None:
        self.blocks, self.layout = blocks, blocks.layout
        self.names = [str(place) for place in range(len(self.layout.header))]

    def read(self, columns: Columns) -> Iterator[Batch]:
        first = 1
        for block, is_last in self.blocks:
            batch, rows = self._batch(self._prepared(block), columns, first, is_last=is_last)
            first += rows
            yield batch

    def rows_before(self) -> int:
        rows, share = self.layout.header_row, self.blocks.share
        for index in range(share.index):
            for block, _ in replace(self.blocks, share=Share(index, share.count)):
                rows += len(block.splitlines()) - 1
        return rows

    def _prepared(self, block: bytes) -> bytes:
        if not block.isascii():
            block.decode()  # raises unless it is UTF-8
        mark = self.layout.separator.encode()
        # Arrow takes a quote for one only at the very start of a field.
        return block.replace(mark + b' "', mark + b'"') if self.layout.spaced else block

    def _batch(
        self, block: bytes, columns: Columns, first: int, is_last: bool
    ) -> tuple[Batch, int]:
        kinds = {
            str(self.layout.header.index(name)): _CODED_TEXT if repeats else pa.string()
            for name, repeats in columns.items()
        }
        arrays, skipped = self._parse(block, kinds, first)
        rows = len(arrays[0]) + len(skipped)
        if b'"' in block and block.count(b"\n") != rows + 1:
            self._check_quotes(block, first)
        numbers: range | Ints = range(first, first + rows)
        if skipped:
            numbers = np.delete(numbers, skipped)

        def whole_rows() -> list[pa.Array]:
            return self._parse(block, dict.fromkeys(self.names, pa.string()), first)[0]

        named = dict(zip(columns, arrays, strict=True))
        return sift(named, numbers, whole_rows, is_last=is_last), rows

    def _parse(
        self, block: bytes, kinds: dict[str, pa.DataType], first: int
    ) -> tuple[list[pa.Array], list[int]]:
        """The block's columns, and the positions of the blank lines that were too short for it."""
        odd: list[arrow_csv.InvalidRow] = []

        def on_odd_row(row: arrow_csv.InvalidRow) -> str:
            odd.append(row)
            harmless = row.text.strip(f"{self.layout.separator} \t\x1a") in ("", END_MARK)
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
        if not odd or not odd[-1].text.startswith(END_MARK):
            raise self._open_quote(first + table.num_rows + len(odd) - 1)
        arrays = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]
        return arrays, [row.number - 1 for row in odd[:-1]]

    def _check_quotes(self, block: bytes, first: int) -> None:
        """Where values span lines, a stray quote may have joined rows, up to the next quote."""
        lines = io.StringIO(block.decode(), newline="")
        rows, done = csv.reader(lines, delimiter=self.layout.separator, strict=True), count(first)
        try:
            deque(zip(rows, done, strict=False), 0)
        except csv.Error:
            raise self._open_quote(next(done)) from None

    def _ragged(self, row: arrow_csv.InvalidRow, first: int) -> InputError:
        if END_MARK in row.text:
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
