"""A source as parts that can be read apart: files, shares of big files, slices of a frame."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from math import ceil, log2
from pathlib import Path
from typing import Protocol

import pyarrow as pa

from poc_core.errors import InputError, listed
from poc_core.records.coded import constant
from poc_core.records.readers.table import Batch, Columns, Lacking, Request, Share, SourceTable
from poc_core.records.sources.files import READERS, File, codec, damaged
from poc_core.records.sources.finding import Finder
from poc_core.study.labels import key_of, keys_of
from poc_core.study.spec import Source, Study

SPLIT_FROM_BYTES = 1 << 23
SHARE_BYTES = 1 << 26


class Part(Protocol):
    @property
    def name(self) -> str:
        """Of the whole file, frame or table."""

    def open(self, source: Source, lacking: Lacking) -> SourceTable: ...


@dataclass(frozen=True)
class FilePart:
    file: File
    share: Share = Share()  # noqa: RUF009 (it is frozen)

    @property
    def name(self) -> str:
        return self.file.name

    @cached_property
    def identity(self) -> str:
        return ascii(self)

    def open(self, source: Source, lacking: Lacking) -> SourceTable:
        with self._explained(source):
            reader = import_module(f"poc_core.records.readers.{self.file.reader}")
            request = Request(
                self.file, self.share, source, lambda row: lacking((*row, *self._supplied(row)))
            )
            table: SourceTable = reader.open_table(request)
        supplied = self._supplied(table.header) if table.header else {}

        def read(columns: Columns) -> Iterator[Batch]:
            stored = {name: repeats for name, repeats in columns.items() if name not in supplied}
            with self._explained(source):
                for batch in table.read(stored or {table.header[0]: True}):
                    added = {name: constant(text, batch.rows) for name, text in supplied.items()}
                    yield replace(batch, columns={**batch.columns, **added})
                self.file.check_unchanged()

        return replace(table, header=(*table.header, *supplied), read=read)

    def _supplied(self, header: Sequence[str]) -> dict[str, str]:
        """The constants for columns that the file does not have itself."""
        given = self.file.constants
        return {name: given[name] for name in given if key_of(name) not in keys_of(header)}

    @contextmanager
    def _explained(self, source: Source) -> Iterator[None]:
        """The libraries' own messages may quote records."""
        try:
            yield
        except UnicodeError:
            if self.file.suffix not in ("", *READERS):
                raise InputError(
                    f"{self.file.suffix} is no format that can be read. Save the records as "
                    "Parquet or CSV; or if they are text, set the source's `encoding`."
                ) from None
            raise InputError(
                f"the text is not {source.encoding or 'UTF-8'}. Set the source's `encoding`: Excel "
                'on Windows saves encoding = "cp1252", and its Unicode text is "utf-16".'
            ) from None
        except (PermissionError, FileNotFoundError) as error:
            cause = "it is gone" if isinstance(error, FileNotFoundError) else "permission is denied"
            raise InputError(f"the file cannot be opened: {cause}.") from None
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
            if getattr(error, "errno", None):  # the machine's fault, not the file's
                raise
            raise damaged(self.file.compression or self.file.suffix or "records") from None


def file_parts(study: Study, source: Source, lake: Path | None) -> tuple[list[FilePart], list[str]]:
    """The parts of the files in a source's `path`, and notes on what was passed over."""
    exported = [study.folder / export.path for export in study.exports.values() if export.path]
    finder = Finder(study.folder, [*exported, *([lake, lake.parent] if lake else [])])
    files = finder.files(source.path)
    parts = [FilePart(file, share) for file in files for share in shares_of(file, source)]
    return parts, list(finder.notes())


def copies_among(parts: Sequence[Part], rows: Mapping[str, int], source: Source) -> Iterator[str]:
    """A folder often holds a file beside its compressed or converted copy. `rows` is by file."""
    stems = {part.name: part.file.stem for part in parts if isinstance(part, FilePart)}
    alike: dict[tuple[str, int], list[str]] = {}
    for name, stem in stems.items():
        if rows.get(name):
            alike.setdefault((stem, rows[name]), []).append(name)
    for (_, size), names in alike.items():
        if len(names) > 1 and not set(names) <= set(source.path):
            yield (
                f"{listed(names)} differ only in suffix, and each has {size:,} rows, so they "
                "look like copies. Remove one, or if both count, name both in `path`."
            )


def shares_of(file: File, source: Source) -> list[Share]:
    """Decided by the size alone, so that a file whose counts are cached is never opened."""
    reader = READERS.get(file.suffix)
    divisible = reader == "parquet" or (reader == "delimited" and codec(source.encoding) == "utf-8")
    is_quick = reader == "parquet" and not source.id  # so that a share costs more than it saves
    least = SPLIT_FROM_BYTES * (4 if is_quick else 1)
    if not divisible or file.compression or file.size < least:
        return [Share()]
    most = SHARE_BYTES // (4 if source.id else 1)  # a share's ids are held until it is counted
    count = 2 ** max(1, ceil(log2(file.size / most)))  # which most machines share evenly
    return [Share(index, count) for index in range(count)]
