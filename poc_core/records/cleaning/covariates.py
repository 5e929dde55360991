"""One batch of a covariate, as numbers, dates or labels, and what it shows of the column's kind.

Only all sources together decide the kind. Until then a batch is read as its own values suggest.
"""

from dataclasses import dataclass
from typing import TypedDict

import numpy as np
import polars as pl
import pyarrow as pa

from poc_core.model import Flags, Floats
from poc_core.records.cleaning.binding import Field
from poc_core.records.cleaning.fields import Fields, is_ambiguous
from poc_core.records.cleaning.values import is_blank, is_text
from poc_core.records.coded import COMPILED_FROM, Coded
from poc_core.records.counting.grid import Weights
from poc_core.records.recipe import KINDS, Kind

SMALL = 2**16
"""Numbers below this are rounded to single precision at once. Larger ones wait for an origin."""
MANY = 20
"""Distinct values are told apart up to this many."""

_WORTH_TRYING = r"^\PL*\d|\d, \d{4}|(?i:true|false)"
"""Every number and date has a digit before any letter, is like `May 1, 2026`, or is a flag."""
_DAY = 86_400e6  # microseconds


class Seen(TypedDict):
    """The values that read as one kind."""

    units: float
    examples: list[float] | list[str]


class Reading(TypedDict):
    kind: Kind | None
    """What the batch was read as. None if it is all blank, which suits every kind."""
    seen: dict[Kind, Seen]
    """A value is a number if it can be, else a date, else a label."""
    is_coded: bool
    """Whether leading zeros, value labels or a categorical type say that these are labels."""
    ends: list[float]
    """The least and the greatest, unless it was read as labels."""


@dataclass(frozen=True)
class Covariate:
    column: Coded
    """Text as it is spelled, or numbers with NaN for a blank."""
    reading: Reading


def read_covariate(fields: Fields, field: Field, weights: Weights, kind: Kind | None) -> Covariate:
    """If `kind` is known, a value that does not fit it is a fault."""
    column = fields[field]
    is_plain = field.stored not in fields.table.captions and kind in (None, "number")
    if is_plain and (quick := _small_floats(column, weights)):
        return quick
    if column.codes is None and _has_words(column.series):
        column = column.distinct()
    units = column.units(weights)
    is_used = units > 0
    values = _plain(fields, field, column)
    numbers, kinds = _classified(fields, field, values, is_used)
    seen = {
        found: Seen(
            units=float(units.sum(where=which)),
            examples=_some(values.filter(which).cast(pl.String))
            if found == "label"
            else _some_numbers(numbers[which]),
        )
        for found, which in kinds.items()
    }
    is_coded = _is_coded(fields, field, column, is_used, kinds.get("number"))
    if not seen:
        kind = None
    elif kind is None:
        is_sure = all(not np.isnan(numbers).any(where=which) for which in kinds.values())
        kind = next(iter(seen)) if len(seen) == 1 and is_sure and not is_coded else "label"
    elif kind != "label":
        for found, which in kinds.items():
            fields.report(field, column, which & (np.isnan(numbers) | (found != kind)), kind)
    reading = Reading(kind=kind, seen=seen, is_coded=is_coded, ends=[])
    if kind == "label":
        column = column.distinct()
        return Covariate(Coded(column.codes, fields.text(field, column, ())), reading)
    reading["ends"] = [float(end.reduce(numbers)) for end in (np.fmin, np.fmax) if kind]
    is_small = all(abs(end) < SMALL for end in reading["ends"])
    single = numbers.clip(-SMALL, SMALL).astype(np.float32) + np.float32(0)  # which has no -0
    kept = single if is_small else np.where(abs(numbers) < SMALL, single, numbers)
    return Covariate(Coded(column.codes, pa.array(kept)), reading)


def _small_floats(column: Coded, weights: Weights) -> Covariate | None:
    """The commonest case, in one pass: each row has a floating-point number of its own, or a blank.

    None for all else, and if any number is infinite or not small.
    """
    if column.codes is not None or not pa.types.is_floating(column.values.type):
        return None
    if len(column) < COMPILED_FROM:
        return None
    numbers = column.values.cast(pa.float64()).to_numpy(zero_copy_only=False)
    if weights is not None:
        numbers = np.where(weights > 0, numbers, np.nan)
    ends = [float(end.reduce(numbers)) for end in (np.fmin, np.fmax)]
    if not all(abs(end) < SMALL for end in ends):
        return None
    single = numbers.astype(np.float32)
    single += np.float32(0)  # which has no -0
    is_seen = ~np.isnan(single)
    if (units := np.count_nonzero(is_seen)) < len(single):
        single[~is_seen] = np.nan  # which has many spellings, and a row's key reads the bits
    if weights is not None:
        units = weights.sum(where=is_seen)
    seen = Seen(units=float(units), examples=_some_numbers(numbers))
    reading = Reading(kind="number", seen={"number": seen}, is_coded=False, ends=ends)
    return Covariate(Coded(None, pa.array(single)), reading)


def _has_words(values: pl.Series) -> bool:
    """A guess from the first few, which only saves time: labels are slow to try as numbers."""
    first = values.head(MANY)
    return first.dtype == pl.String and 2 * first.cast(pl.Float64, strict=False).count() < len(
        first
    )


def _plain(fields: Fields, field: Field, column: Coded) -> pl.Series:
    values = column.series
    if field.stored in fields.table.captions:
        return pl.Series(fields.text(field, column, ()))
    if values.dtype == pl.Duration:
        return values.dt.total_microseconds() / _DAY
    return values.cast(pl.Float64) if values.dtype.is_float() else values


def _classified(
    fields: Fields, field: Field, values: pl.Series, is_used: Flags
) -> tuple[Floats, dict[Kind, Flags]]:
    """Each value's number or days, else NaN; and for each kind that occurs, its values."""
    numbers, left = np.full(len(values), np.nan), is_used.copy()
    kinds: dict[Kind, Flags] = {}
    words = np.zeros_like(left)
    if _has_words(values):
        left &= values.str.contains(_WORTH_TRYING).fill_null(False).to_numpy()
        words = is_used & ~left & ~is_blank(values).to_numpy()
    for kind in KINDS[1:2] if values.dtype in (pl.Date, pl.Datetime) else KINDS[:2]:
        if not left.any():
            break
        at = slice(None) if left.all() else np.flatnonzero(left)
        typed = fields.parsed(field, values[at], kind)
        numbers[at] = (typed if kind == "number" else typed.dt.epoch("us") / _DAY).to_numpy()
        kinds[kind] = left & ~np.isnan(numbers)
        failed = np.flatnonzero(left ^ kinds[kind])
        left[:] = False
        if len(failed):
            kinds[kind][failed] = is_ambiguous(values[failed], kind)
            left[failed] = ~is_blank(values[failed]).to_numpy() & ~kinds[kind][failed]
    kinds["label"] = left | words
    return numbers, {kind: which for kind, which in kinds.items() if which.any()}


def _is_coded(
    fields: Fields, field: Field, column: Coded, is_used: Flags, is_number: Flags | None
) -> bool:
    stored = fields.batch.columns.get(field.stored or "")
    if isinstance(stored, pa.DictionaryArray) and len(stored.dictionary) > 1:  # not a folder's
        return True
    if field.stored in fields.table.captions:
        captions = fields.value_labels(field, column).captions
        if np.any(captions.is_not_null().to_numpy(), where=is_used):
            return True
    if is_number is None or not is_text(column.values.type):
        return False
    return bool(column.series.filter(is_number).str.contains(r"^\s*0\d").any())


def _some(values: pl.Series) -> list[str]:
    """All distinct values, or `MANY` of them."""
    first = values.head(50 * MANY).unique()
    return (first if len(first) >= MANY else values.unique()).head(MANY).to_list()


def _some_numbers(values: Floats) -> list[float]:
    """The same, of those that are not NaN."""
    for part in (values[: 50 * MANY], values):
        if len(found := np.unique(part[~np.isnan(part)])) >= MANY:
            break
    return [*found[:MANY].tolist()]
