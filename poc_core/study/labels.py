"""When two spellings are one label."""

from collections.abc import Iterable
from functools import lru_cache

import polars as pl

Label = str | bool | int | float


def match_key(text: pl.Expr, *, keep_case: bool = False) -> pl.Expr:
    """What a label or a column name is matched by: trimmed, normalized, `1.0` as `1`."""
    clean = text.str.normalize("NFKC").str.strip_chars().str.replace(r"^(-?\d+)\.0+$", "$1")
    return clean if keep_case else clean.str.to_uppercase().str.to_lowercase()


def spell(label: Label) -> str:
    """A label of the study file, as text."""
    return str(label).lower() if isinstance(label, bool) else str(label).strip()


def keys_of(labels: Iterable[Label], *, keep_case: bool = False) -> tuple[str, ...]:
    texts = pl.Series([spell(label) for label in labels], dtype=pl.String)
    return tuple(pl.select(match_key(pl.lit(texts), keep_case=keep_case)).to_series())


@lru_cache(maxsize=4096, typed=True)
def key_of(label: Label, *, keep_case: bool = False) -> str:
    return keys_of([label], keep_case=keep_case)[0]
