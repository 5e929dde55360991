"""Reads a column's distinct values as text, numbers, dates or flags, whatever their stored type.

Each reader gives null for a value that it cannot be sure of; the caller reports those.
"""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from poc_core.errors import InputError
from poc_core.study.labels import BLANK_KEYS, match_keys

GROUPED_OR_DECIMAL = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
"""1.500 and 1,500: one and a half, or fifteen hundred."""

LEADING_ZEROS = r"0+([0-9]+)"

DAY_OR_MONTH_FIRST = r"^(0?[1-9]|1[0-2])[/-](0?[1-9]|1[0-2])[/-]\d{4}\b"

SERIAL, COMPACT = "Excel's serial numbers", "dates without separators"
"""Ways to write a date as a number: 46053 and 20260131."""

Choose = Callable[..., pl.Series]
"""`Spelling.choose`, for one column."""

_MOMENT = pl.Datetime("us")
_EXACT_INTEGERS = 2**53
_IS_BLANK = pl.first().str.strip_chars().str.to_lowercase().is_in(BLANK_KEYS).fill_null(True)
_CLOCKS = (
    "",
    " %H:%M:%S%.f",
    " %H:%M",
    " %I:%M:%S %p",
    " %I:%M %p",
    " %H:%M:%S%.f%#z",
    " %H:%M%#z",
    ":%H:%M:%S%.f",  # SAS
)
_PLAIN_DATES = {
    r"^\d{4}-": "%Y-%m-%d",
    r"^\d{4}/": "%Y/%m/%d",
    r"^(19|20)\d{6}$": "%Y%m%d",
    r"^\d\d?\.\d\d?\.\d{4}": "%d.%m.%Y",
    r"^\d\d? \pL+ \d{4}": "%d %B %Y",
    r"^\d\d?-\pL+-\d{4}": "%d-%B-%Y",
    r"^\d\d\pL{3}\d{4}": "%d%b%Y",
    r"^\pL+ \d\d?, \d{4}": "%B %d, %Y",
}
_FLAGS = dict.fromkeys(("1", "yes", "y", "t"), True) | dict.fromkeys(("0", "no", "n", "f"), False)


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def understood(array: pa.Array, name: str) -> pa.Array:
    """The column in a type that Polars and the readers below know."""
    if is_text(kind := array.type):
        return array
    if pa.types.is_dictionary(kind):
        values = understood(array.dictionary, name)
        if values.type == kind.value_type:
            return array
        return pa.DictionaryArray.from_arrays(array.indices, values, safe=False)
    if pa.types.is_run_end_encoded(kind):
        return understood(pc.run_end_decode(array), name)
    if kind == pa.uuid():
        digits = pl.Series(array.storage).bin.encode("hex")
        return digits.str.replace("^(.{8})(.{4})(.{4})(.{4})", "$1-$2-$3-$4-").to_arrow()
    if kind == pa.month_day_nano_interval():
        spans = np.frombuffer(array.buffers()[1], "i4,i4,i8")[array.offset :][: len(array)]
        blank = np.asarray(array.is_null())
        if spans["f0"][~blank].any():
            raise InputError(f"column {name!r} holds months, whose length varies. Give it in days.")
        days, rest = spans["f1"].astype("m8[D]"), (spans["f2"] // 1000).astype("m8[us]")
        return pa.array(days + rest, mask=blank)
    if pa.types.is_nested(kind):
        raise InputError(f"column {name!r} holds lists or structures. Flatten it first.")
    if not isinstance(kind, pa.BaseExtensionType):
        with suppress(ValueError):  # bytes that are not UTF-8, or a decimal of over 38 digits
            return array.cast(_plain(kind))
    raise InputError(f"column {name!r}, of type {kind}, cannot be read. Cast it to text.")


def _plain(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_timestamp(kind):
        return pa.timestamp(kind.unit)  # what is stored is the time in UTC
    if pa.types.is_decimal(kind):
        return pa.decimal128(38, max(kind.scale, 0))
    return pa.large_string() if "binary" in str(kind) else kind


def as_text(values: pa.Array) -> pa.Array:
    """Each value as a label, with a blank as the empty text."""
    if not is_text(values.type) and not pa.types.is_integer(values.type):
        values = _spelled(pl.Series(values)).to_arrow()
    text = values if values.type == pa.large_string() else values.cast(pa.large_string())
    return text.fill_null("") if text.null_count else text


def as_ids(values: pa.Array) -> pa.Array:
    """Ids are trimmed, and 7.0 is 7; but their letter case counts. A blank is null."""
    if pa.types.is_integer(values.type):
        return values.cast(pa.large_string())
    text = as_text(values)
    if _has_space_or_dot(text):
        text = pl.Series(text).str.strip_chars().str.replace(r"^(\d+)\.0$", "$1").to_arrow()
    empty = pc.equal(pc.binary_length(text), 0)
    return pc.if_else(empty, None, text) if empty.true_count else text


def _has_space_or_dot(text: pa.Array) -> bool:
    """A quick look at the bytes, since there are as many ids as records, and most are clean."""
    data = np.frombuffer(text.buffers()[2] or b"", np.int8)  # negative beyond ASCII
    return bool(data.min(initial=127) <= ord(" ") or (data == ord(".")).any())


def _spelled(values: pl.Series) -> pl.Series:
    if values.dtype.is_float():
        return values.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if values.dtype.is_decimal():
        return values.cast(pl.String).str.replace(r"(\.\d*[1-9])0+$|\.0+$", "$1")
    if values.dtype in (pl.Date, pl.Datetime):
        return _naive(values).dt.to_string("%Y-%m-%d %H:%M:%S%.f").str.strip_suffix(" 00:00:00")
    return values.dt.to_string("iso") if values.dtype == pl.Duration else values.cast(pl.String)


def is_blank(values: pl.Series) -> pl.Series:
    if values.dtype == pl.String:
        return values.to_frame().select(_IS_BLANK).to_series()
    return nan_as_null(values).is_null()


def nan_as_null(values: pl.Series) -> pl.Series:
    return values.fill_nan(None) if values.dtype.is_float() else values


def as_numbers(
    values: pl.Series,
    choose: Choose,
    separator: str | None = None,
    *,
    whole: bool = False,
    may_round: bool = False,
) -> pl.Series:
    """Doubles, whatever the file holds, so that every format computes alike."""
    if values.dtype == pl.Float64:
        return finite(values)
    if values.dtype.is_integer() or values.dtype == pl.Boolean:
        numbers = values.cast(pl.Float64)
    else:  # by way of text, a single-precision 0.1 stays 0.1
        text = pl.Series(as_text(values.to_arrow()))
        numbers = text.cast(pl.Float64, strict=False)
        if not values.dtype.is_numeric():
            numbers = _parsed(text, numbers, choose, separator, whole)
        numbers = numbers.fill_nan(None)
    inexact = numbers.abs() >= (np.inf if may_round else _EXACT_INTEGERS)
    return numbers.set(inexact, None) if inexact.any() else numbers


def finite(numbers: pl.Series) -> pl.Series:
    return numbers if numbers.is_finite().all() else numbers.set(~numbers.is_finite(), None)


def _parsed(
    text: pl.Series, plain: pl.Series, choose: Choose, separator: str | None, whole: bool
) -> pl.Series:
    has_point = text.str.contains(".", literal=True)
    if is_blank(text.filter(plain.is_null())).all():  # the usual case, which needs no rewriting
        if not has_point.any():
            return plain
        unsure = text.str.contains(GROUPED_OR_DECIMAL)
        if not unsure.any() and len(pointed := plain.filter(has_point).drop_nulls()):
            choose(pointed.head(1), pointed.clear(1))  # one value is enough to show the mark
            return plain
        thousands = (plain * 1000).round().zip_with(unsure, plain.clear(len(plain)))
        by_point, by_comma = plain, thousands.zip_with(has_point, plain)
    else:
        text = text.str.normalize("NFKC").str.strip_chars().str.replace("\u2212", "-", literal=True)
        text = text.str.to_lowercase().replace({"true": "1", "false": "0"})
        by_point, by_comma = _with_decimal_mark(text, ".", ","), _with_decimal_mark(text, ",", ".")
    usual, trusted = by_point, (has_point & (not whole)) | (~has_point & (separator == ","))
    if separator == ";":
        usual, trusted = by_comma, ~has_point & (not whole)
    numbers = choose(by_point, by_comma, usual.zip_with(trusted, usual.clear(len(usual))))
    if separator == "":  # among text, 1.125 may be a stored number, which 1.500 would not be
        stored = has_point & ~text.str.ends_with("0") & (numbers != by_point).fill_null(False)
        return numbers.set(stored, None)
    return numbers


def _with_decimal_mark(text: pl.Series, mark: str, other: str) -> pl.Series:
    """The numbers that can be read with this decimal mark, and thousands set off by the other."""
    gap = " '\u2019"
    thousands = rf"([{other}]\d{{3}})+|([{gap}]\d{{3}})+"
    grouped = text.str.contains(rf"^[-+]?[1-9]\d{{0,2}}({thousands})([{mark}]\d+)?$")
    digits = text.str.replace_all(f"[{other}{gap}]", "").zip_with(grouped, text)
    numbers = digits.str.replace(mark, ".", literal=True).cast(pl.Float64, strict=False)
    return numbers.set(digits.str.contains(other, literal=True), None)


def as_dates(values: pl.Series, choose: Choose) -> pl.Series:
    """Moments with no time zone: a date is its midnight, and a time with a zone is put in UTC."""
    if values.dtype in (pl.Date, pl.Datetime):
        return _naive(values)
    text = pl.Series(as_text(values.to_arrow())).str.strip_chars()
    text = text.str.replace(r"(\d)T(\d)", "$1 $2").str.strip_suffix(" UTC")
    dates, blank = pl.Series(dtype=_MOMENT).clear(len(text)), is_blank(text)
    for shape, layout in _PLAIN_DATES.items():
        dates = dates.fill_null(_dated(text, shape, layout))
        if (dates.is_not_null() | blank).all():
            return dates
    text, shape = text.str.replace(r"^(\d\d?)-(\d\d?)-", "$1/$2/"), r"^\d\d?/\d\d?/\d{4}"
    return dates.fill_null(choose(_dated(text, shape, "%d/%m/%Y"), _dated(text, shape, "%m/%d/%Y")))


def date_styles(numbers: pl.Series) -> set[str]:
    """The ways of writing a date of our own age that fit all these numbers, if there are any."""
    if not numbers.count():
        return set()
    if numbers.is_between(10_000, 80_000).all():
        return {SERIAL}
    if not numbers.is_between(1900_01_01, 2099_12_31).all():
        return set()
    is_day = (numbers // 100 % 100).is_between(1, 12) & (numbers % 100).is_between(1, 31)
    return {COMPACT} if is_day.all() else set()


def _dated(text: pl.Series, shape: str, layout: str) -> pl.Series:
    dates = pl.Series(dtype=_MOMENT).clear(len(text))
    unread = text.set(~text.str.contains(shape), None)
    for clock in _CLOCKS:
        if unread.is_null().all():
            break
        dates = dates.fill_null(unread.str.to_datetime(layout + clock, strict=False).cast(_MOMENT))
        unread = unread.set(dates.is_not_null(), None)
    return dates


def _naive(moments: pl.Series) -> pl.Series:
    """DuckDB stores infinity as the greatest number that the type holds."""
    if getattr(moments.dtype, "time_unit", None) != "ns":
        moments = moments.clip(datetime.min, datetime.max)
    return moments.cast(_MOMENT)


def as_flags(values: pl.Series) -> pl.Series:
    if values.dtype == pl.Boolean:
        return values
    keys = match_keys(pl.Series(as_text(values.to_arrow())))
    return keys.replace_strict(_FLAGS, default=None, return_dtype=pl.Boolean)
