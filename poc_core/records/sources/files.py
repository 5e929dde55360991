"""One file of records, on disk or in object storage."""

import codecs
import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pyarrow as pa

from poc_core.errors import InputError, ServiceError
from poc_core.records.sources import s3

READERS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt", ".psv", ".dat"), "delimited"),
    **dict.fromkeys((".parquet", ".parq", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "arrow"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "json_lines"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "workbook"),
    **dict.fromkeys((".dta", ".sas7bdat", ".xpt", ".sav", ".zsav"), "statistical"),
}
"""The module of `readers` for each suffix."""

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}


@dataclass(frozen=True)
class File:
    address: str
    name: str
    """As messages and the manifest show it."""
    size: int
    version: str
    """Changes whenever the content does."""
    constants: dict[str, str] = field(default_factory=dict)
    """Values for columns that it may lack, such as those of the folder sex=F/."""
    renamed: dict[str, str] = field(default_factory=dict)
    """In a Delta table, the table's name for each that its files use, in lower case."""
    deleted: bytes = b""
    """In a Delta table, the positions of its deleted rows, as 64-bit integers."""

    @cached_property
    def compression(self) -> str | None:
        return _COMPRESSIONS.get(_last_suffix(self.address))

    @cached_property
    def suffix(self) -> str:
        """The one that tells the format: `.csv` for `a.csv.gz`."""
        return _last_suffix(self.address.rpartition(".")[0] if self.compression else self.address)

    @property
    def stem(self) -> str:
        """The name without the suffixes of its format and its compression."""
        known = self.suffix if self.suffix in READERS else ""
        ending = known + (_last_suffix(self.name) if self.compression else "")
        return self.name[: len(self.name) - len(ending)]

    @property
    def reader(self) -> str:
        """Hive and Athena give their files no suffix, so there the first bytes decide."""
        if self.renamed or self.suffix in READERS:
            return "delta" if self.renamed else READERS[self.suffix]
        if self.suffix in (".zip", ".7z", ".tar", ".tgz", ".xz", ".rar"):
            raise InputError("this is an archive. Unpack it, or compress each file with gzip.")
        with self._plain(None if self.compression else ()) as stream:
            return "parquet" if stream.read(4) == b"PAR1" else "delimited"

    @contextmanager
    def open(self, spans: s3.Spans | None = None) -> Iterator[Any]:
        """The bytes, for a reader that jumps about in them. It may say which `spans` it needs."""
        with self._plain(None if self.compression else spans) as stream:
            yield pa.BufferReader(stream.read()) if self.compression else stream

    @contextmanager
    def text(self, encoding: str | None) -> Iterator[Any]:
        """The text, as a stream of UTF-8."""
        with self._plain() as stream:
            yield pa.transcoding_input_stream(stream, codec(encoding), "utf-8")

    def check_unchanged(self) -> None:
        """Object storage checks the version itself, at every read."""
        if not s3.is_address(self.address) and version_of(os.stat(self.address)) != self.version:  # noqa: PTH116
            raise ServiceError(f"{self.name} changed while it was being read. Run again.")

    @contextmanager
    def _plain(self, spans: s3.Spans | None = None) -> Iterator[pa.NativeFile]:
        remote = s3.is_address(self.address) and s3.opened(
            self.address, self.size, self.version, spans
        )
        with remote or pa.OSFile(os.fsencode(self.address)) as stored:
            yield pa.input_stream(stored, compression=self.compression)


def version_of(status: os.stat_result) -> str:
    """An edit can keep the size and the modification time, but not the time of the last change."""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


def _last_suffix(path: str) -> str:
    return posixpath.splitext(path)[1].lower()


def codec(encoding: str | None) -> str:
    try:
        "".encode(encoding or "utf-8")
    except LookupError:
        raise InputError(f'there is no encoding {encoding!r}. Excel\'s is "cp1252".') from None
    return codecs.lookup(encoding or "utf-8").name


def damaged(expected: str) -> InputError:
    return InputError(
        f"it cannot be read as {expected}: it is cut short, damaged, or of another format. "
        "Copy or export it again."
    )
