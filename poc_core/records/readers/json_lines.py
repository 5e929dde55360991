"""JSON Lines, or one JSON array. Values are read as text, since lines may differ in their types."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

import polars as pl

from poc_core.errors import InputError
from poc_core.records.readers.table import Batch, Columns, Request, SourceTable, numbered
from poc_core.study.labels import keys_of

_BLOCK_BYTES = 1 << 23
_NAN = re.compile(rb'": ?NaN\b')  # no JSON, but Python writes it for a blank
_RECORD_END = re.compile(rb"\}(?=[ \t\r]*\n\s*\{)")
_NOT_RECORDS = "each record must be a JSON object, whose values are text or numbers."


def open_table(request: Request) -> SourceTable:
    # A line may leave out its blanks, or spell a name in its own way, so every line has a say.
    names = list(dict.fromkeys(name for block in _blocks(request) for name in _names(*block)))
    spellings: dict[str, list[str]] = {}
    for name, key in zip(names, keys_of(names), strict=True):
        spellings.setdefault(key, []).append(name)
    by_name = {same[0]: same for same in spellings.values()}

    def read(columns: Columns) -> Iterator[Batch]:
        wanted = [by_name[name] for name in columns]
        frames = (_frame(text, is_array, wanted) for text, is_array, _ in _blocks(request))
        return numbered(batch for frame in frames for batch in frame.to_arrow().to_batches())

    return SourceTable(tuple(by_name), read, separator="", is_void=not names)


def _blocks(request: Request) -> Iterator[tuple[bytes, bool, int]]:
    """Whole records, whether they are an array, and their first line's number."""
    line = 1
    with request.file.text(request.source.encoding) as stream:
        lines = io.BufferedReader(stream)
        while block := lines.read(_BLOCK_BYTES).removeprefix(codecs.BOM_UTF8):
            is_array = line == 1 and block.lstrip().startswith(b"[")
            block += lines.read() if is_array else lines.readline()
            if not block.isspace():
                yield _NAN.sub(b'":null', block) if b"NaN" in block else block, is_array, line
            line += block.count(b"\n")


def _names(text: bytes, is_array: bool, line: int) -> list[str]:
    """Polars is quicker, but it needs a type for each column, and its errors name no line."""
    with suppress(pl.exceptions.PolarsError):
        parse = pl.read_json if is_array else pl.scan_ndjson
        return parse(io.BytesIO(text), infer_schema_length=None).collect_schema().names()
    array = text if is_array else b"[%b]" % _RECORD_END.sub(b"},", text.rstrip())
    try:
        shapes = dict.fromkeys(json.loads(array.decode(), object_hook=tuple))
        return [name for shape in shapes for name in shape]
    except json.JSONDecodeError as error:
        raise InputError(
            f"row {line + error.lineno - 1} is not valid JSON: {error.msg}. "
            "The file may be cut short. Each line must hold one whole record."
        ) from None
    except TypeError:
        raise InputError(_NOT_RECORDS) from None


def _frame(text: bytes, is_array: bool, columns: list[list[str]]) -> pl.DataFrame:
    """Each column is given as all the spellings of its name."""
    parse = pl.read_json if is_array else pl.read_ndjson
    try:
        frame = parse(io.BytesIO(text), schema=dict.fromkeys(chain(*columns), pl.String))
    except pl.exceptions.PolarsError:  # whose message may quote a record
        raise InputError(_NOT_RECORDS) from None
    for name, *others in columns:
        for other in others:
            if (frame[name] != frame[other]).any():
                raise InputError(f"a record has both {name!r} and {other!r}. Rename one.")
            frame = frame.with_columns(frame[name].fill_null(frame[other])).drop(other)
    return frame
