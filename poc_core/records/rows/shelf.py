"""Tables of rows: in the lake, where each is named by its content, or else in memory."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from poc_core.disk import move
from poc_core.errors import ServiceError
from poc_core.records.cache.lake import draft_of

Ticket = str | bytes
"""A table's path within the lake. Without a lake, the table itself."""


@dataclass(frozen=True)
class Shelf:
    lake: Path | None

    def put(self, table: pa.RecordBatch) -> Ticket:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_batch(table)
        content = sink.getvalue()
        if self.lake is None:
            return bytes(content)
        ticket = _name(content)
        with draft_of(self.lake / ticket) as draft:
            with draft.open("ab") as stream:
                stream.write(content)
            move(draft, self.lake / ticket)
        return ticket

    def get(self, ticket: Ticket) -> pa.RecordBatch:
        if isinstance(ticket, bytes):
            return pa.ipc.open_stream(ticket).read_next_batch()
        assert self.lake
        content = (self.lake / ticket).read_bytes() if self.holds(ticket) else b""
        if _name(content) != ticket:
            (self.lake / ticket).unlink(missing_ok=True)
            raise ServiceError("Some rows in the lake are damaged or gone. Run the study again.")
        return self.get(content)

    def holds(self, ticket: Ticket) -> bool:
        """By the size alone. `get` finds any other damage."""
        if isinstance(ticket, bytes) or self.lake is None:
            return isinstance(ticket, bytes)
        path = self.lake / ticket
        return path.is_file() and ticket.endswith(f"-{path.stat().st_size}.arrows")


def _name(content: bytes | pa.Buffer) -> str:
    return f"rows/{hashlib.sha256(content).hexdigest()[:32]}-{len(content)}.arrows"
