"""Users' text in a file that a spreadsheet may open."""

import polars as pl

_FORMULA = r"^['\s]*[=+\-@\uff1d\uff0b\uff0d\uff20]"
_NUMBER = r"^[+-][0-9]+(\.[0-9]+)?$"


def as_text(text: pl.Expr) -> pl.Expr:
    """Put an apostrophe before whatever a spreadsheet would run as a formula."""
    is_formula = text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)
    return pl.when(is_formula).then(text.str.replace("^", "'")).otherwise(text)
