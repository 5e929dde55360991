"""Cuts delimited text into blocks of whole rows, although a quoted value may span lines."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa

from poc_core.errors import InputError
from poc_core.records.readers.table import Request, Share

BLOCK_BYTES = 1 << 22
WINDOW = 1 << 18
"""The header is in a file's first so many bytes, and its last so many are in one block."""

_LONGEST_ROW = 1 << 22
_SOUND_ROWS = 8
_LINE_END = re.compile(rb"[\r\n]++(?!\Z)")


def occurrences(data: bytes, mark: bytes, end: int = -1) -> int:
    """Several times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8, end) == ord(mark)))


@dataclass(frozen=True)
class TextLayout:
    separator: str
    header: tuple[str, ...]
    header_row: int
    start: int
    """The byte at which the records begin."""
    spaced: bool
    """Whether the header has a space after its separators."""

    def pattern(self, template: str) -> re.Pattern[bytes]:
        """With `,` for the separator, OPENS for a field's start, and QUOTED for a quoted value."""
        opens = r"(?:(?<![^,\r\n])|(?<=, ))" if self.spaced else r"(?<![^,\r\n])"
        template = template.replace("QUOTED", r'OPENS"(?:[^"]++|"")*+"').replace("OPENS", opens)
        return re.compile(template.replace(",", f"\\x{ord(self.separator):02x}").encode())

    def whole_rows(self, data: bytes) -> int:
        """The bytes of the rows before the first quote that joins lines and then ends no field."""
        piece = r'[^"\r\n]++|QUOTED(?![^,\r\n])|(?!OPENS)"|"(?:[^"\r\n]++|"")*+"'
        rows = self.pattern(rf"(?:(?:{piece})*+[\r\n]++)*+").match(data)
        return rows.end() if rows else 0

    def rows_in(self, data: bytes) -> int:
        return len(self.pattern("QUOTED").sub(b"_", data).splitlines())


def blocks(request: Request, layout: TextLayout, index: int) -> Iterator[tuple[bytes, bool]]:
    """A share's rows, a block at a time, and whether they are the last of the file."""
    share, held = Share(index, request.share.count), b""
    for piece, following in pairwise(chain(_pieces(request, layout, share), [b""])):
        data = held + piece
        cut = _last_cut(data, layout) if following else len(data)
        held = data[cut:]
        if cut:
            yield data[:cut], not following and share.index + 1 == share.count


def _last_cut(data: bytes, layout: TextLayout) -> int:
    """A byte near the end at which a row begins; 0 to wait for more."""
    line_end = _LINE_END.search(data, max(len(data) - WINDOW, 0))
    cut = line_end.end() if line_end else 0
    if data.find(b'"', 0, cut) < 0 or occurrences(data, b'"', cut) % 2 == 0:
        return cut
    # Where no row can be completed, the parser gets its turn to say what is wrong.
    return layout.whole_rows(data[:cut]) or (cut if cut > _LONGEST_ROW else 0)


def _pieces(request: Request, layout: TextLayout, share: Share) -> Iterator[bytes]:
    size = request.file.size
    with request.file.text(request.source.encoding) as stream:
        if share.count == 1:
            stream.read(layout.start)
            yield from iter(lambda: stream.read(min(BLOCK_BYTES, 16 * size)), b"")
            return
        span = share.of(size)
        start, stop = (_edge(stream, layout, near, size) for near in (span.start, span.stop))
        stream.seek(start)
        for at in range(start, stop, BLOCK_BYTES):
            yield stream.read(min(BLOCK_BYTES, stop - at))


def _edge(stream: pa.NativeFile, layout: TextLayout, near: int, size: int) -> int:
    """Where a share begins. The one before finds the same byte, and checks its last row.

    A line may end inside quotes, so go on until several rows in turn have had the right width.
    """
    if near <= layout.start or near >= size:
        return max(near, layout.start)
    stream.seek(near)
    data, field = stream.read(_LONGEST_ROW), r'(?> ?QUOTED|(?!")[^,\r\n]*)'
    row = rf"(?:{field},){{{len(layout.header) - 1}}}{field}[\r\n]++"
    sound = layout.pattern(rf"[\r\n](?:{row}){{{_SOUND_ROWS}}}(?!\Z)").search(data)
    is_near_end = near + len(data) == size
    if found := sound or (None if is_near_end else _LINE_END.search(data)):
        return near + found.end()
    if not is_near_end:
        raise InputError(f"a row is longer than the limit of {_LONGEST_ROW:,} bytes.")
    return size
