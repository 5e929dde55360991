"""One batch of a column in each way that it can be read, and what kinds of value it holds."""

from dataclasses import dataclass, field
from typing import Any

import polars as pl

from poc_core.records.cleaning import values as read
from poc_core.records.cleaning.binding import Field
from poc_core.records.cleaning.fields import Fields, is_ambiguous
from poc_core.records.coded import Coded
from poc_core.study.labels import BLANK_KEYS, keys_of, tidy

_MOST_LABELS = 1000
_LONGEST_BLANK = max(map(len, BLANK_KEYS))
_NUMBER = r"^[-+\u2212]?[\d.,][\d.,'\u2019\s]*([eE][-+]?\d+)?$|^(?i:true|false)$"
_CODE = r"^[-+]?0\d+(\.\d+)?$|^\d+[eE]\d+$"
_DATE = r"^\d{1,4}[-/. ]\w+[-/. ]\d|^\d\d\pL{3}\d{4}|^\pL+ \d\d?, \d{4}"
_PLAIN_WORD = r"^[A-Za-z][A-Za-z0-9_-]{5,}$|^[0-9a-fA-F]{8}-[0-9a-fA-F-]{27}$"
"""Too long for a blank or a flag, and no number or date: a typical id."""
_PLAIN_NUMBER = r"^-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?$"
_UNTIDY = r"[^ -~]|^ | $|  |\.0+$"
_USUAL_BLANKS = ("NA", "NULL")

Slots = dict[str, pl.Series]


@dataclass(frozen=True)
class Wanted:
    """A column of a table."""

    name: str
    is_spelled: bool
    """Whether its text must stay as it is written, so that 250.00 is not 250."""
    labels: tuple[str, ...] | None
    """The texts that are no blanks, even if one is NA. None where only the empty text is blank."""


@dataclass
class ColumnProfile:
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
    date_styles: set[str] = field(default_factory=lambda: {read.SERIAL, read.COMPACT})
    """The ways of writing a date as a number that all its numbers fit."""

    def add(self, other: "ColumnProfile") -> None:
        self.traits |= other.traits
        self.slots |= other.slots
        self.widths |= other.widths
        self.date_styles &= other.date_styles
        self.examples = other.examples | self.examples
        self.labels |= other.labels if len(self.labels) < _MOST_LABELS else set()
        if any(self.captions.get(code, text) != text for code, text in other.captions.items()):
            self.traits.add("relabelled")
        self.captions |= other.captions

    def note(self, trait: str, values: pl.Series) -> None:
        if len(values := values.drop_nulls()):
            self.traits.add(trait)
            self.examples.setdefault(trait, str(values[0])[:60])

    def note_widths(self, text: pl.Series) -> None:
        """The least and the greatest."""
        widths = text.str.len_bytes()
        self.widths |= {widths[at] for at in (widths.arg_min(), widths.arg_max()) if at is not None}

    def note_words(self, words: pl.Series) -> None:
        self.note("word", words)
        self.labels = set(words.drop_nulls().head(_MOST_LABELS))


def readings(fields: Fields, source: Field, wanted: Wanted) -> tuple[Slots, ColumnProfile]:
    """The values of `fields[source]` as text, as numbers and so on, with null where one is not."""
    found = ColumnProfile()
    slots = _readings(fields, source, wanted, found)
    slots = {slot: values for slot, values in slots.items() if values.count()}
    found.slots = set(slots)
    for numbers in (slots[slot] for slot in ("integer", "number") if slot in slots):
        found.date_styles &= read.date_styles(numbers)
        found.examples.setdefault("number", f"{numbers.drop_nulls()[0]:.15g}")
    return slots, found


def _readings(fields: Fields, source: Field, wanted: Wanted, found: ColumnProfile) -> Slots:
    column = fields[source]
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


def _from_typed(values: pl.Series, found: ColumnProfile) -> Slots:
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


def _measured(numbers: pl.Series, found: ColumnProfile) -> pl.Series:
    if ((numbers != numbers.floor()) | (numbers.abs() >= 2**53)).any():
        found.traits.add("fraction")
    return numbers


def _from_text(
    fields: Fields, source: Field, given: pl.Series, wanted: Wanted, found: ColumnProfile
) -> Slots:
    """A column with many distinct values mostly has one plain shape, which is tried first."""
    named = keys_of(_USUAL_BLANKS if wanted.labels is None else wanted.labels)
    blanks = ["", *(text for text in _USUAL_BLANKS if text.lower() not in named)]
    given = given.set(given.is_in(blanks), None)
    if _all_match(given, r"^[0-9]+$"):
        return _from_digits(given, found)
    if _all_match(given, _PLAIN_WORD):
        found.note_widths(given)
        found.note_words(given)
        return {"text": given}
    if _all_match(given, _PLAIN_NUMBER):
        text = given if wanted.is_spelled else _changed(given, r"\.0+$", tidy(pl.first()))
        found.note_widths(text)
        numbers, _ = _noted(given, fields.parsed(source, given, "number"), "number", found)
        return {"text": text, "number": numbers}
    return _from_any_text(fields, source, given, wanted, found)


def _all_match(text: pl.Series, shape: str) -> bool:
    return text.head(100).str.contains(shape).all() and text.str.contains(shape).all()


def _changed(text: pl.Series, shape: str, change: pl.Expr) -> pl.Series:
    """With the change made to the values of that shape, which are usually few."""
    at = text.str.contains(shape).arg_true()
    return text.clone().scatter(at, text[at].to_frame().select(change)[:, 0]) if len(at) else text


def _from_any_text(
    fields: Fields, source: Field, given: pl.Series, wanted: Wanted, found: ColumnProfile
) -> Slots:
    written = given.str.strip_chars()
    text = written if wanted.is_spelled else _changed(given, _UNTIDY, tidy(pl.first()))
    blank = read.is_blank(text.set(text.str.len_bytes() > _LONGEST_BLANK, "-"))
    kept = (text != "").fill_null(False)
    if wanted.labels is not None and blank.any():
        kept &= ~blank | text.str.to_lowercase().is_in(keys_of(wanted.labels))
    found.note_widths(text.filter(~blank))
    is_code = written.str.contains(_CODE).fill_null(False)
    found.note("code", text.filter(is_code))
    slots, unread = {"text": text.set(~kept, None)}, ~blank & ~is_code
    for kind, shape in (("date", _DATE), ("number", _NUMBER)):
        if (fits := unread & written.str.contains(shape)).any():
            values = written.set(~fits, None)
            typed = fields.parsed(source, values, kind)
            slots[kind], is_read = _noted(values, typed, kind, found)
            unread &= ~is_read
    found.note_words(text.filter(unread))
    return slots


def _from_digits(text: pl.Series, found: ColumnProfile) -> Slots:
    whole = text.cast(pl.Int64, strict=False)
    is_code = (text.str.starts_with("0") & (text != "0")) | whole.is_null()
    found.note_widths(text)
    found.note("code", text.filter(is_code))
    found.note("number", text.filter(~is_code))
    return {"text": text} if "code" in found.traits else {"integer": whole}


def _noted(
    text: pl.Series, typed: pl.Series, kind: str, found: ColumnProfile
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
        found.note("comma", text.filter(is_read & text.str.contains(r"[,'\u2019\s\u2212]")))
        _measured(typed, found)
    return typed, is_read | has_two
