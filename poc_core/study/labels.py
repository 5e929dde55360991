"""When two spellings are one label."""

import math
from collections.abc import Iterable
from functools import lru_cache

import polars as pl

Label = str | bool | int | float

BLANK_KEYS = ("", "na", "n/a", "#n/a", "nan", "null", ".")
"""What stands for a blank, except among declared levels and the labels of strata."""


def tidy(text: pl.Expr) -> pl.Expr:
    """A label as it is shown: with no stray space, and `1.0` as `1`."""
    spaced = text.str.normalize("NFC").str.replace_all(r"[\s\x00\u200b\ufeff]+", " ")
    return spaced.str.strip_chars().str.replace(r"^(-?[0-9]+)\.0+$", "$1")


def match_key(text: pl.Expr, *, keep_case: bool = False) -> pl.Expr:
    """What a label or a column name is matched by. `stratum_id` hashes it, so it never changes."""
    key = tidy(text.str.normalize("NFKC").str.replace("\u2212", "-", literal=True))
    if not keep_case:
        key = key.str.to_uppercase().str.to_lowercase()  # by way of capitals, ß meets ss
    return key.str.replace("(?i)^true$", "1").str.replace("(?i)^(false|-0)$", "0")


def match_keys(texts: pl.Series, *, keep_case: bool = False) -> pl.Series:
    keys = match_key(pl.first(), keep_case=keep_case)
    return texts.to_frame().select(keys).to_series()


def spell(label: Label) -> str:
    """A label of the study file, as text."""
    return str(label).lower() if isinstance(label, bool) else str(label).strip()


def as_number(key: str) -> float:
    """NaN if it is none."""
    try:
        return float(key)
    except ValueError:
        return math.nan


def keys_of(labels: Iterable[Label], *, keep_case: bool = False) -> tuple[str, ...]:
    return _keys_of(tuple(map(spell, labels)), keep_case)


def key_of(label: Label, *, keep_case: bool = False) -> str:
    return _keys_of((spell(label),), keep_case)[0]


@lru_cache(maxsize=4096)
def _keys_of(texts: tuple[str, ...], keep_case: bool) -> tuple[str, ...]:
    return tuple(match_keys(pl.Series(texts, dtype=pl.String), keep_case=keep_case))
