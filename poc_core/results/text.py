"""Values as text: a pair of ends for a reader, and a label for a spreadsheet."""

import math

import polars as pl

_FORMULA = r"^['\s]*[=+\-@\uff1d\uff0b\uff0d\uff20]"
_NUMBER = r"^[+-][0-9]+(\.[0-9]+)?$"


def digits_for(*ends: float) -> int:
    return 0 if any(1000 <= abs(end) < math.inf for end in ends) else 4


def span(low: float | None, high: float | None, digits: int | None = None) -> str:
    if low is None or high is None:
        return ""
    digits = digits_for(low, high) if digits is None else digits
    ends = (f"{end:,.{digits}f}".replace("inf", "infinity") for end in dict.fromkeys((low, high)))
    return " to ".join(ends)


def as_text(text: pl.Expr) -> pl.Expr:
    """Put an apostrophe before whatever a spreadsheet would run as a formula.

    Such text that already starts with apostrophes gets one more, so that no two labels become one.
    """
    is_formula = text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)
    return pl.when(is_formula).then(text.str.replace("^", "'")).otherwise(text)
