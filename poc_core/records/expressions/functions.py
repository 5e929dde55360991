"""The SQL functions that a study may use: those that look at one row, and at no clock."""

from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl

from poc_core.records.expressions.expression import Kind

_NUMERIC = (
    "- * / abs acos asin atan atan2 cbrt ceil ceiling cos cot degrees div exp floor ln log log10 "
    "log1p log2 mod pi pow power radians round sign sin sqrt tan trunc truncate"
)
_DATE_PARTS = "year quarter month week day dayofmonth dayofweek dayofyear hour minute second"

_SIGNATURES: dict[str, tuple[Kind, ...]] = {
    _NUMERIC: ("number", "number"),
    _DATE_PARTS: ("number", "date"),
    "date_part datediff date_diff": ("number", "option", "date"),
    "date_trunc": ("date", "option", "date"),
    "date timestamp datetime strptime": ("date", "text", "option"),
    "strftime": ("text", "date", "option"),
    "concat concat_ws initcap label lower ltrim replace reverse rtrim trim upper": ("text", "text"),
    "left lpad right rpad": ("text", "text", "whole", "option"),
    "substr": ("text", "text", "whole"),
    "split_part": ("text", "text", "text", "whole"),
    "normalize": ("text", "text", "option"),
    "not": ("boolean", "boolean"),
    "bit_length char_length character_length length octet_length strpos": ("number", "text"),
    "ends_with starts_with": ("boolean", "text"),
    "like ilike ~ ~* regexp_like": ("boolean", "text", "text", "option"),
}
FUNCTIONS = {name: kinds for names, kinds in _SIGNATURES.items() for name in names.split()}
"""Each function's result, then its arguments; the last kind stands for all further ones."""


def rounded(values: pl.Series, digits: pl.Series | int = 0, *, past: float = 0.5) -> pl.Series:
    """Away from zero from `past` of a step on, judged on the decimal as it is written.

    2.675 is stored as 2.67499..., but so is 267.5 / 100, which makes their comparison exact.
    """
    x, places = values.to_numpy(), np.asarray(digits, dtype=np.float64)
    up, down = 10 ** np.maximum(places, 0), 10 ** np.maximum(-places, 0)
    steps = np.rint(abs(x) * up / down) - 1
    steps += abs(x) >= (steps + past) * down / up
    steps += abs(x) >= (steps + past) * down / up
    return pl.Series(np.where(steps > 2**52, x, np.copysign(steps * down / up, x)))


def truncated(values: pl.Series, digits: pl.Series | None = None) -> pl.Series:
    return pl.Series(np.trunc(values)) if digits is None else rounded(values, digits, past=1)


def _divided(x: pl.Series, y: pl.Series) -> pl.Series:
    """Polars divides by a constant through its reciprocal, so that 49 / 49 is less than 1."""
    return pl.Series(x.to_numpy() / y.to_numpy())


def _logarithm(base: pl.Series, x: pl.Series) -> pl.Series:
    """Exact at whole powers, so that FLOOR(LOG(3, 243)) is 5."""
    power = _divided(x.log10(), base.log10()).set(base <= 0, None)
    return power.round().zip_with(base ** power.round() == x, power)


def _substring(text: pl.Series, start: pl.Series, length: pl.Series | None = None) -> pl.Series:
    """A negative start counts from the end, and a negative length reads backwards."""
    size = text.str.len_chars().cast(pl.Int64)
    begin = (start + size).zip_with(start < 0, start - 1)
    end = size if length is None else begin + length
    first = begin.zip_with(begin < end, end).clip(0)
    return text.str.slice(pl.lit(first), pl.lit((end.zip_with(begin < end, begin) - first).clip(0)))


def _trimmed(method: str, text: pl.Series, marks: pl.Series | None = None) -> pl.Series:
    strip: Callable[..., pl.Series] = getattr(text.str, method)
    return strip() if marks is None else strip(pl.lit(marks)).set(marks.is_null(), None)


OWN: dict[str, Callable[..., pl.Series]] = {
    "-": lambda x: -x,
    "*": lambda x, y: x * y,
    "/": _divided,
    "div": lambda x, y: truncated(_divided(x, y)),
    "mod": lambda x, y: pl.Series(np.fmod(x.to_numpy(), y.to_numpy())),
    "not": pl.Series.not_,
    "log": _logarithm,
    "round": rounded,
    "trunc": truncated,
    "truncate": truncated,
    "substr": _substring,
    "trim": partial(_trimmed, "strip_chars"),
    "ltrim": partial(_trimmed, "strip_chars_start"),
    "rtrim": partial(_trimmed, "strip_chars_end"),
    "label": lambda text: text,
}
"""Those that are computed here. The others are left to Polars' SQL."""
