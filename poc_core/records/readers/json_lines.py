"""JSON Lines, or one JSON array. Values are read as text, since lines may differ in their types."""

import codecs
import io
import json
import re
from collections.abc import Iterator

import polars as pl

from poc_core.errors import InputError
from poc_core.records.readers.table import Batch, Columns, Lacking, Share, Table, numbered
from poc_core.records.sources.files import File
from poc_core.study.labels import keys_of
from poc_core.study.spec import Source

_BLOCK_BYTES = 1 << 23
_NAN = re.compile(rb'": ?NaN\b')  # no JSON, but Python writes it for a blank


def open_table(file: File, share: Share, source: Source, lacking: Lacking) -> Table:
    # A line may leave out its blanks, or spell a name in its own way, so every line has a say.
    names = list(
        dict.fromkeys(name for frame in _frames(file, source, None) for name in frame.columns)
    )
    spellings: dict[str, list[str]] = {}
    for name, key in zip(names, keys_of(names), strict=True):
        spellings.setdefault(key, []).append(name)
    by_name = {same[0]: same for same in spellings.values()}

    def read(columns: Columns) -> Iterator[Batch]:
        schema = {spelling: pl.String for name in columns for spelling in by_name[name]}
        frames = (_united(frame, by_name, columns) for frame in _frames(file, source, schema))
        return numbered(batch for frame in frames for batch in frame.to_arrow().to_batches())

    return Table(tuple(by_name), read, is_void=not names)


def _united(frame: pl.DataFrame, spellings: dict[str, list[str]], names: Columns) -> pl.DataFrame:
    united = {}
    for name in names:
        united[name], *others = map(frame.get_column, spellings[name])
        for other in others:
            if (united[name] != other).any():
                raise InputError(f"a record has both {name!r} and {other.name!r}. Rename one.")
            united[name] = united[name].fill_null(other)
    return pl.DataFrame(united)


def _frames(
    file: File, source: Source, schema: dict[str, type[pl.String]] | None
) -> Iterator[pl.DataFrame]:
    line = 1
    with file.text(source.encoding) as stream:
        lines = io.BufferedReader(stream)
        while block := lines.read(_BLOCK_BYTES).removeprefix(codecs.BOM_UTF8):
            is_array = line == 1 and block.lstrip().startswith(b"[")
            block += lines.read() if is_array else lines.readline()
            block = _NAN.sub(b'":null', block) if b"NaN" in block else block
            parse = pl.read_json if is_array else pl.read_ndjson
            try:
                if block.strip():
                    yield parse(io.BytesIO(block), schema=schema, infer_schema_length=None)
            except pl.exceptions.PolarsError:
                raise _malformed([block] if is_array else block.split(b"\n"), line) from None
            line += block.count(b"\n")


def _malformed(texts: list[bytes], first: int) -> InputError:
    """Polars' own message may quote a record, and names no line."""
    for line, text in enumerate(texts, first):
        try:
            json.loads(text.decode().strip() or "{}")
        except json.JSONDecodeError as error:
            return InputError(
                f"row {line + error.lineno - 1} is not valid JSON: {error.msg}. "
                "The file may be cut short. Each line must hold one whole record."
            )
    return InputError("each record must be a JSON object, whose values are text or numbers.")
