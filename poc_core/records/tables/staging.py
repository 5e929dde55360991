"""Copies a table's needed columns to Parquet, which is all that DuckDB gets to see.

A column's type is known only once every file is read. So each batch stores its values in each way
that they can be read, under a name such as `3 number`, and says what it found.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from poc_core.records.cleaning import values as read
from poc_core.records.cleaning.binding import Field
from poc_core.records.cleaning.fields import Fields, is_ambiguous
from poc_core.records.cleaning.reading import Account, read_batches
from poc_core.records.coded import Coded
from poc_core.records.recipe import Recipe
from poc_core.records.sources.parts import Part
from poc_core.study.labels import BLANK_KEYS, keys_of, tidy

_MOST_LABELS = 1000
_LONGEST_BLANK = max(map(len, BLANK_KEYS))
_NUMBER = r"^[-+\u2212]?[\d.,][\d.,'\u2019 ]*([eE][-+]?\d+)?$|^(?i:true|false)$"
_CODE = r"^[-+]?0\d+(\.\d+)?$|^\d+[eE]\d+$"
_DATE = r"^\d{1,4}[-/. ]\w+[-/. ]\d|^\d\d\pL{3}\d{4}|^\pL+ \d\d?, \d{4}"


@dataclass(frozen=True)
class Wanted:
    """A column of a table."""

    name: str
    is_spelled: bool
    """Whether its text must stay as it is written, so that 250.00 is not 250."""
    labels: tuple[str, ...] | None
    """The texts that are no blanks, even if one is NA. None where only the empty text is blank."""


@dataclass
class Profile:
    """What a column holds."""

    traits: set[str] = field(default_factory=set)
    """The kinds of value: number, flag, code, word, date, span, and unsure ones.

    Also whether any has a fraction or a clock, was stored as a number, is spelled in a way that
    only its own file explains (local, or with a comma), or is a date that is not ISO's (foreign).
    """
    slots: set[str] = field(default_factory=set)
    examples: dict[str, str] = field(default_factory=dict)
    widths: set[int] = field(default_factory=set)
    labels: set[str] = field(default_factory=set)
    """Some of its words."""
    captions: dict[Any, str] = field(default_factory=dict)

    def add(self, other: "Profile") -> None:
        self.traits |= other.traits
        self.slots |= other.slots
        self.widths |= other.widths
        self.examples = other.examples | self.examples
        self.labels |= other.labels if len(self.labels) < _MOST_LABELS else set()
        if any(self.captions.get(code, text) != text for code, text in other.captions.items()):
            self.traits.add("relabelled")
        self.captions |= other.captions

    def note(self, trait: str, values: pl.Series) -> None:
        if len(values := values.drop_nulls()):
            self.traits.add(trait)
            self.examples.setdefault(trait, str(values[0])[:60])


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    columns: Sequence[Wanted]
    parts: Sequence[Part]
    stem: Path


@dataclass(frozen=True)
class Staged:
    files: list[str]
    profiles: list[Profile]
    accounts: list[Account]


def stage(job: Job) -> Staged:
    staged, numbers = Staged([], [Profile() for _ in job.columns], []), count()
    for part in job.parts:
        staged.accounts.append(account := Account(part.name))
        for batch in read_batches(job.recipe, part, account, partial(_batch, job, staged, account)):
            staged.files.append(f"{job.stem}-{next(numbers)}.parquet")
            coded = [name for name in batch.schema.names if name.endswith("text")]
            pq.write_table(batch, staged.files[-1], use_dictionary=coded, store_schema=False)
    return staged


def _batch(job: Job, staged: Staged, account: Account, fields: Fields) -> pa.Table:
    for position, cause in fields.batch.doubts.items():
        fields.findings.row(position, cause, "Delete it.")
    arrays = {"row": pa.nulls(fields.batch.rows, pa.bool_())}  # Parquet needs some column
    for at, (wanted, profile) in enumerate(zip(job.columns, staged.profiles, strict=True)):
        source = fields.binding.covariates[wanted.name]
        column, found = fields[source], Profile()
        for slot, values in _readings(fields, source, column, wanted, found).items():
            if values.null_count() < len(values):
                arrays[f"{at} {slot}"] = column.holding(values).expanded()
                found.slots.add(slot)
        profile.add(found)
    account.rows += fields.batch.rows
    account.faults += fields.findings.faults
    return pa.table(arrays)


def _readings(
    fields: Fields, source: Field, column: Coded, wanted: Wanted, found: Profile
) -> Mapping[str, pl.Series]:
    if column.codes is not None and read.is_text(column.values.type):
        column = _without_unused(column)
    values = read.nan_as_null(column.series)
    if values.dtype in (pl.String, pl.Time):
        text = pl.Series(read.as_text(column.values))
        return _from_text(fields, source, text, wanted, found)
    slots = _from_typed(values, found)
    if source.stored in fields.table.captions:
        labels = fields.value_labels(source, column)
        found.captions = dict(fields.table.captions[str(source.stored)])
        slots["text"] = labels.captions.fill_null(labels.codes).set(values.is_null(), None)
    return slots


def _without_unused(column: Coded) -> Coded:
    """A value that no row holds, as a skipped blank row leaves, must not decide the type."""
    return column.holding(column.series.set(pl.Series(column.units(None) == 0), None))


def _from_typed(values: pl.Series, found: Profile) -> dict[str, pl.Series]:
    if values.null_count() == len(values):
        return {}
    if values.dtype in (pl.Date, pl.Datetime):
        found.traits |= {"date", "clock"} if values.dtype == pl.Datetime else {"date"}
        return {"date": read.as_dates(values, pl.Series.fill_null)}
    if values.dtype == pl.Duration:
        found.traits.add("span")
        return {"span": values.dt.total_microseconds()}
    if values.dtype == pl.Boolean:
        found.traits.add("flag")
        return {"integer": values.cast(pl.Int64)}
    found.traits |= {"number", "stored"}
    if values.dtype == pl.Float64:
        return {"number": _measured(values, found)}
    if values.dtype.is_integer() and values.dtype != pl.UInt64:
        return {"integer": values.cast(pl.Int64)}
    text = pl.Series(read.as_text(values.to_arrow())).set(values.is_null(), None)
    if (whole := text.cast(pl.Int64, strict=False)).null_count() == text.null_count():
        return {"integer": whole}
    numbers = text.cast(pl.Float64)  # by way of text, a single-precision 0.1 stays 0.1
    if not values.dtype.is_float():
        found.note("code", text.filter(numbers.abs() >= 2**53))
    return {"number": _measured(numbers, found), "text": text}


def _measured(numbers: pl.Series, found: Profile) -> pl.Series:
    if ((numbers != numbers.floor()) | (numbers.abs() >= 2**53)).any():
        found.traits.add("fraction")
    return numbers


def _from_text(
    fields: Fields, source: Field, given: pl.Series, wanted: Wanted, found: Profile
) -> dict[str, pl.Series]:
    given = given.set(given == "", None)
    if (slots := _from_digits(given, found)) is not None:
        return slots
    written, text = given, given
    if given.str.contains(r"[^!-~]|\.0+$").any():
        written = given.str.strip_chars()
        text = written if wanted.is_spelled else given.to_frame().select(tidy(pl.first()))[:, 0]
    blank = read.is_blank(text.set(text.str.len_bytes() > _LONGEST_BLANK, "-"))
    kept = (text != "").fill_null(False)
    if wanted.labels is not None and blank.any():
        kept &= ~blank | text.str.to_lowercase().is_in(keys_of(wanted.labels))
    found.widths |= set(text.filter(~blank).str.len_bytes().unique())
    is_code = written.str.contains(_CODE).fill_null(False)
    found.note("code", text.filter(is_code))
    slots, unread = {"text": text.set(~kept, None)}, ~blank & ~is_code
    for kind, shape in (("date", _DATE), ("number", _NUMBER)):
        if (fits := unread & written.str.contains(shape)).any():
            values = written.set(~fits, None)
            typed = fields.parsed(source, values, kind)
            slots[kind], is_read = _noted(values, typed, kind, found)
            unread &= ~is_read
    found.note("word", words := text.filter(unread))
    found.labels = set(words.head(_MOST_LABELS))
    return slots


def _from_digits(text: pl.Series, found: Profile) -> dict[str, pl.Series] | None:
    """Most ids are only digits, and there are too many of them to try every reading."""
    if not text.str.contains(r"^[0-9]+$").all():
        return None
    widths, whole = text.str.len_bytes(), text.cast(pl.Int64, strict=False)
    is_code = (text.str.starts_with("0") & (widths > 1)) | whole.is_null()
    found.widths |= set(widths.drop_nulls().unique())
    found.note("code", text.filter(is_code))
    found.note("number", text.filter(~is_code))
    return {"text": text} if "code" in found.traits else {"integer": whole}


def _noted(
    text: pl.Series, typed: pl.Series, kind: str, found: Profile
) -> tuple[pl.Series, pl.Series]:
    """The values, and which are of this kind, be it in two ways."""
    is_read, has_two = typed.is_not_null(), pl.Series(is_ambiguous(text, kind))
    is_flag = text.str.contains("^[tTfF]").fill_null(False) & (kind == "number")
    found.note("flag", text.filter(is_flag))
    found.note(kind, text.filter(is_read & ~is_flag))
    found.note(f"unsure {kind}", text.filter(has_two & ~is_read))
    found.note("local", text.filter(has_two))
    if kind == "date":
        found.note(
            "foreign", text.filter((is_read | has_two) & ~text.str.contains(r"^\d{4}-\d\d-\d\d"))
        )
        found.note("clock", text.filter(typed != typed.dt.truncate("1d")))
    else:
        found.note("comma", text.filter(is_read & text.str.contains(r"[,'\u2019 \u2212]")))
        _measured(typed, found)
    return typed, is_read | has_two
