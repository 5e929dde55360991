"""CSV and other delimited text. Every value is read as text, so 01234 stays apart from 1234."""

import codecs
import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from poc_core.errors import InputError
from poc_core.model import Ints
from poc_core.records.files import File, undecodable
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
from poc_core.study.spec import Source

BLOCK_BYTES = 1 << 22

_SEPARATORS = ",;\t|"
_WINDOW = 1 << 18
_SOUND_ROWS = 8
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_END_MARK = "\x1fend of block"
_CODED_TEXT = pa.dictionary(pa.int32(), pa.string())


@dataclass(frozen=True)
class Layout:
    separator: str
    header: tuple[str, ...]
    header_row: int
    start: int
    """The byte at which the records begin."""


def open_table(file: File, share: Share, source: Source, lacking: Lacking) -> Table:
    if source.separator and (not source.separator.isascii() or source.separator in '"\r\n'):
        raise InputError(f"{source.separator!r} cannot be the `separator`.")
    with file.text(source.encoding) as stream:
        head = stream.read(_WINDOW)
    layout = best_header(_candidates(head, source.separator or _SEPARATORS), lacking)
    if layout is None:
        raise InputError("the file is empty, with not even a header. Was it written in full?")
    if "\0" in "".join(layout.header):
        raise undecodable(source.encoding)
    text = _Text(file, share, source.encoding, layout)
    return Table(layout.header, text.read, text.rows_before, layout.separator)


def _candidates(head: bytes, separators: str) -> Iterator[tuple[Sequence[str], Layout]]:
    """The first rows, each as every separator would split it, the likeliest first."""
    start = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    likeliest = sorted(separators, key=lambda mark: -head.count(mark.encode(), 0, 4096))
    for separator in likeliest:
        rows = islice(_rows(head, start, separator, "strict"), MOST_TITLE_ROWS)
        for number, (cells, end) in enumerate(rows, 1):
            yield cells, Layout(separator, tuple(cells), number, end)


def _rows(data: bytes, start: int, separator: str, errors: str) -> Iterator[tuple[list[str], int]]:
    """Rows from `start` on, each with the byte after it. Only for a few rows at a time."""
    end = start

    def lines() -> Iterator[str]:
        nonlocal end
        for line in _LINE.finditer(data, start):
            if line.end() == len(data) >= _WINDOW:  # cut off by the window, not by the file
                return
            end = line.end()
            yield line[0].decode(errors=errors)

    try:
        for cells in csv.reader(lines(), delimiter=separator, skipinitialspace=separator != " "):
            yield cells, end
    except csv.Error:
        return


class _Text:
    def __init__(self, file: File, share: Share, encoding: str | None, layout: Layout) -> None:
        self.file, self.share, self.encoding, self.layout = file, share, encoding, layout
        self.names = [str(place) for place in range(len(layout.header))]

    def read(self, columns: Columns) -> Iterator[Batch]:
        first = 1
        for block, is_last in self._blocks():
            batch, rows = self._batch(block, columns, first, is_last=is_last)
            first += rows
            yield batch

    def rows_before(self) -> int:
        rows = self.layout.header_row
        for index in range(self.share.index):
            earlier = _Text(self.file, Share(index, self.share.count), self.encoding, self.layout)
            for block, _ in earlier._blocks():
                rows += len(block.splitlines()) - 1
        return rows

    def _batch(
        self, block: bytes, columns: Columns, first: int, is_last: bool
    ) -> tuple[Batch, int]:
        kinds = {
            str(self.layout.header.index(name)): _CODED_TEXT if repeats else pa.string()
            for name, repeats in columns.items()
        }
        arrays, skipped = self._parse(block, kinds, first)
        rows = len(arrays[0]) + len(skipped)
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
            harmless = row.text.strip(f"{self.layout.separator} \t\x1a") in ("", _END_MARK)
            return "skip" if harmless else "error"

        if not block.isascii():
            block.decode()  # raises unless it is UTF-8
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
            f"row {self.rows_before() + row} opens a quote that is never closed. "
            "The file may be cut short; otherwise close the quote."
        )

    def _blocks(self) -> Iterator[tuple[bytes, bool]]:
        """Whole rows followed by the end mark, and whether they are the last of the file."""
        mark = (_END_MARK + self.layout.separator * len(self.names) + "\n").encode()
        pieces, held = self._pieces(), b""
        for piece, following in _with_next(pieces):
            data = held + piece
            if following:
                cut = self._row_start(data, max(len(data) - _WINDOW, 0))
                held = data[cut:]
                if cut:
                    yield b"".join((memoryview(data)[:cut], mark)), False
            else:
                ending = b"" if data.endswith((b"\n", b"\r")) else b"\n"
                yield b"".join((data, ending, mark)), self.share.index + 1 == self.share.count

    def _pieces(self) -> Iterator[bytes]:
        with self.file.text(self.encoding) as stream:
            if self.share.count == 1:
                stream.read(self.layout.start)
                yield from iter(lambda: stream.read(min(BLOCK_BYTES, 16 * self.file.size)), b"")
                return
            span = self.share.of(self.file.size)
            start, stop = self._edge(stream, span.start), self._edge(stream, span.stop)
            stream.seek(start)
            for at in range(start, stop, BLOCK_BYTES):
                yield stream.read(min(BLOCK_BYTES, stop - at))

    def _edge(self, stream: pa.NativeFile, near: int) -> int:
        """Where a share begins. The one before finds the same byte, and checks its last row."""
        if near <= self.layout.start or near >= self.file.size:
            return max(near, self.layout.start)
        stream.seek(near)
        cut = self._row_start(stream.read(BLOCK_BYTES), 0)
        if not cut and near + BLOCK_BYTES < self.file.size:
            raise InputError(f"a row is longer than the limit of {BLOCK_BYTES:,} bytes.")
        return near + cut if cut else self.file.size

    def _row_start(self, data: bytes, after: int) -> int:
        """A byte soon after `after` at which a row begins; 0 if there is none.

        A line may end inside quotes, so go on until several rows in turn have had the right width.
        """
        starts = (line.end() for line in _LINE.finditer(data, after) if line.end() < len(data))
        first = next(starts, 0)
        if not first or data.find(b'"', max(after - _WINDOW, 0), first + _WINDOW) < 0:
            return first
        for start in chain([first], islice(starts, 1000)):
            rows = (row for row in _rows(data, start, self.layout.separator, "replace") if row[0])
            sound = [
                end for cells, end in islice(rows, _SOUND_ROWS) if len(cells) == len(self.names)
            ]
            if len(sound) == _SOUND_ROWS and sound[-1] < len(data):
                return sound[-1]
        return first


def _with_next(pieces: Iterator[bytes]) -> Iterator[tuple[bytes, bytes]]:
    piece = next(pieces, b"")
    while piece:
        following = next(pieces, b"")
        yield piece, following
        piece = following
