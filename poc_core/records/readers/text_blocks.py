"""Cuts delimited text into blocks of whole rows, although a quoted value may span lines."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

import pyarrow as pa

from poc_core.errors import InputError
from poc_core.records.readers.table import Share
from poc_core.records.sources.files import File

BLOCK_BYTES = 1 << 22
WINDOW = 1 << 18
END_MARK = "\x1fend of block"
"""Begins a row, one field too long, that is put after each block."""

_SOUND_ROWS = 8
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


@dataclass(frozen=True)
class Layout:
    separator: str
    header: tuple[str, ...]
    header_row: int
    start: int
    """The byte at which the records begin."""
    spaced: bool
    """Whether the header has a space after its separators."""


def rows_in(
    data: bytes, start: int, separator: str, errors: str
) -> Iterator[tuple[list[str], int]]:
    """Rows from `start` on, each with the byte after it. Only for a few rows at a time."""
    end = start

    def lines() -> Iterator[str]:
        nonlocal end
        for line in _LINE.finditer(data, start):
            if line.end() == len(data) >= WINDOW:  # cut off by the window, not by the file
                return
            end = line.end()
            yield line[0].decode(errors=errors)

    try:
        for cells in csv.reader(lines(), delimiter=separator, skipinitialspace=separator != " "):
            yield cells, end
    except csv.Error:
        return


@dataclass(frozen=True)
class Blocks:
    file: File
    share: Share
    encoding: str | None
    layout: Layout

    def __iter__(self) -> Iterator[tuple[bytes, bool]]:
        """Whole rows followed by the end mark, and whether they are the last of the file."""
        mark = (END_MARK + self.layout.separator * len(self.layout.header) + "\n").encode()
        pieces, held = self._pieces(), b""
        for piece, following in _with_next(pieces):
            data = held + piece
            if following:
                cut = self._row_start(data, max(len(data) - WINDOW, 0))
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
        if not first or data.find(b'"', max(after - WINDOW, 0), first + WINDOW) < 0:
            return first
        for start in chain([first], islice(starts, 1000)):
            rows = (row for row in rows_in(data, start, self.layout.separator, "replace") if row[0])
            sound = [
                end
                for cells, end in islice(rows, _SOUND_ROWS)
                if len(cells) == len(self.layout.header)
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
