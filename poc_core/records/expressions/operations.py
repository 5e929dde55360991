"""What SQL does to columns, apart from its functions: conversions, comparisons and choices."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from poc_core import quoting
from poc_core.errors import InputError
from poc_core.records.cleaning import values as read
from poc_core.records.expressions.expression import Inputs, Kind, Term

Binary = Callable[[pl.Series, pl.Series], pl.Series]

TEXTS = ("text", "label", "key", "spelled", "option")
MIXED = (
    "it mixes numbers, dates or lengths of time. Write a date as DATE '2026-01-31', and a length "
    "of time as INTERVAL '30 days'."
)
_TYPES: dict[Kind, pl.DataType] = {
    "number": pl.Float64(),
    "whole": pl.Int64(),
    "boolean": pl.Boolean(),
    "date": pl.Datetime("us"),
    "interval": pl.Duration("us"),
}


def converted(values: pl.Series, kind: Kind, *, is_strict: bool = True) -> pl.Series:
    """A result as its place needs it. A number is always a finite double, or blank."""
    if values.dtype == pl.Float64:
        values = read.finite(values + 0.0)  # adding makes -0.0 into 0.0
    if kind in TEXTS and values.dtype != pl.String:
        return pl.Series(read.as_text(values.to_arrow())).set(values.is_null(), None)
    if kind not in _TYPES or values.dtype == _TYPES[kind]:
        return values
    if values.dtype == pl.String:
        return _parsed(values.str.strip_chars(), kind, is_strict=is_strict)
    if values.count() and values.dtype.is_temporal() != _TYPES[kind].is_temporal():
        raise InputError(MIXED)
    return values.cast(_TYPES[kind])


def _parsed(text: pl.Series, kind: Kind, *, is_strict: bool) -> pl.Series:
    if kind in ("number", "whole"):
        values = read.finite(text.cast(pl.Float64, strict=False)).cast(_TYPES[kind])
    elif kind == "date":  # no one row can tell whether the day or the month comes first
        values = read.as_dates(text, lambda day_first, _: day_first.clear(len(text)))
    else:
        values = read.as_flags(text)
    if is_strict and (values.is_null() & ~read.is_blank(text)).any():
        raise InputError(f"it reads text that is no {kind} as one. TRY_CAST makes that a blank.")
    return values


def alike(*columns: pl.Series) -> list[pl.Series]:
    """Of one type, which columns read as their values show need not be."""
    dtypes = {column.dtype.base_type() for column in columns if column.count()}
    if len(dtypes) > 1:
        raise InputError(MIXED)
    declared = (column.dtype for column in columns if column.dtype != pl.Null)
    dtype = dtypes.pop() if dtypes else next(declared, pl.Float64)
    return [column.cast(dtype) for column in columns]


@dataclass(frozen=True)
class Constant:
    value: pl.Series

    def __call__(self, inputs: Inputs) -> pl.Series:
        return self.value.new_from_index(0, inputs.rows)


def applied(compute: Callable[..., pl.Series], *terms: Term) -> Term:
    return lambda inputs: compute(*(term(inputs) for term in terms))


def once(name: object, term: Term) -> Term:
    """Computed once, however many branches of a CASE ask for it by this name."""

    def recall(inputs: Inputs) -> pl.Series:
        if name not in inputs.known:
            inputs.known[name] = term(inputs)
        return inputs.known[name]

    return recall


def folded(combine: Binary, terms: Sequence[Term]) -> Term:
    """Two columns at a time, so that memory does not grow with their number."""

    def fold(inputs: Inputs) -> pl.Series:
        result = terms[0](inputs)
        for term in terms[1:]:
            result = combine(*alike(result, term(inputs)))
        return result

    return fold


def chosen(branches: Sequence[tuple[Term, Term]], otherwise: Term) -> Term:
    """The result of the first branch whose test is true."""

    def choose(inputs: Inputs) -> pl.Series:
        places, is_open = np.zeros(inputs.rows, np.int64), np.ones(inputs.rows, np.bool_)
        results: list[pl.Series] = []
        size = 0
        for test, then in [*branches, (None, otherwise)]:
            holds = test(inputs).fill_null(False).to_numpy() if test else True
            rows = np.flatnonzero(is_open & holds)
            results.append(then.value if isinstance(then, Constant) else then(inputs).gather(rows))
            places[rows], is_open[rows] = size + np.arange(len(results[-1])), False
            size += len(results[-1])
        return pl.concat(alike(*results)).gather(places)

    return choose


def looked_up(subject: Term, old: pl.Series, new: pl.Series) -> tuple[Term, Term]:
    """One branch that stands for many: the first entry for a value is the one that counts."""
    old, new = (column.filter(old.is_first_distinct()) for column in (old, new))
    found = applied(lambda values: values.replace_strict(old, new, default=None), subject)
    return applied(pl.Series.is_not_null, found), found


def literal(value: str | int | None) -> str:
    if isinstance(value, str):
        return quoting.literal(value)
    return "NULL" if value is None else str(value)


def by_polars(sql: str, terms: Mapping[int, Term]) -> Term:
    """Polars' SQL, in which the terms are the columns `a0`, `a1` and so on."""

    def compute(inputs: Inputs) -> pl.Series:
        columns = {f"a{place}": term(inputs) for place, term in terms.items()}
        blank = pl.Series(dtype=pl.Null).clear(inputs.rows)
        if any(column.dtype == pl.Null for column in columns.values()):
            return blank
        frame = pl.DataFrame(columns | {"row": blank})
        return frame.sql(f"SELECT {sql} AS result, row FROM self")["result"]

    return compute
