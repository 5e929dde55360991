"""Tables of rows: in the lake, where each is named by its content, or else in memory."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import xxhash

from poc_core.disk import move
from poc_core.errors import ServiceError
from poc_core.records.cache.lake import draft_of

Ticket = str | bytes
"""A table's path within the lake. Without a lake, the table itself."""


@dataclass(frozen=True)
class Shelf:
    lake: Path | None

    def put(self, table: pa.RecordBatch) -> Ticket:
        measure = pa.MockOutputStream()  # a buffer that grew would be copied again and again
        _write(table, measure)
        content = pa.allocate_buffer(measure.size())
        _write(table, pa.FixedSizeBufferWriter(content))
        if self.lake is None:
            return bytes(content)
        ticket = _name(content)
        if self._read(ticket) is None:  # many file systems sync a file that replaces another
            with draft_of(self.lake / ticket) as draft:
                with draft.open("ab") as stream:
                    stream.write(content)
                move(draft, self.lake / ticket)
        return ticket

    def get(self, ticket: Ticket) -> pa.RecordBatch:
        content = ticket if isinstance(ticket, bytes) else self._read(ticket)
        if content is None:
            raise ServiceError("Some rows in the lake are damaged or gone. Run the study again.")
        return pa.ipc.open_stream(content).read_next_batch()

    def _read(self, ticket: str) -> pa.Buffer | None:
        """None if the table is absent or damaged. It is then removed."""
        assert self.lake
        if self.holds(ticket):
            with pa.OSFile(str(self.lake / ticket)) as stream:
                content = stream.read_buffer()
            if _name(content) == ticket:
                return content
            (self.lake / ticket).unlink(missing_ok=True)
        return None

    def holds(self, ticket: Ticket) -> bool:
        """By the size alone. `get` finds any other damage."""
        if isinstance(ticket, bytes) or self.lake is None:
            return isinstance(ticket, bytes)
        path = self.lake / ticket
        return path.is_file() and ticket.endswith(f"-{path.stat().st_size}.arrows")


def _write(table: pa.RecordBatch, sink: pa.NativeFile) -> None:
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_batch(table)


def _name(content: bytes | pa.Buffer) -> str:
    """The hash guards against accidents only: the lake is its owner's alone."""
    return f"rows/{xxhash.xxh3_128(content).hexdigest()}-{len(content)}.arrows"
