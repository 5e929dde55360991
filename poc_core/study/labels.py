"""When two spellings are one label."""

import math
from collections.abc import Iterable
from functools import lru_cache

import polars as pl

Label = str | bool | int | float

BLANK_KEYS = ("", "na", "n/a", "#n/a", "nan", "null", ".")
"""What stands for a blank, except among declared levels and the labels of strata."""

_MANY = 10_000
_ODD = r"[^ -~]|^ | $|  |\.0+$|^(?i-u:true|false|-0)$"
"""Any other label is tidy, and is its own match key but for letter case."""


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
    plain = pl.first() if keep_case else pl.first().str.to_lowercase()
    return _rewritten(texts, match_key(pl.first(), keep_case=keep_case), plain)


def tidied(texts: pl.Series) -> pl.Series:
    return _rewritten(texts, tidy(pl.first()), pl.first())


def _rewritten(texts: pl.Series, fully: pl.Expr, plain: pl.Expr) -> pl.Series:
    """Most of very many labels are plain, and need only the quick expression."""
    frame = texts.to_frame()
    if len(texts) < _MANY:
        return frame.select(fully).to_series()
    found, is_odd = frame.select(plain).to_series(), texts.str.contains(_ODD).fill_null(True)
    if is_odd.any():
        odd = frame.filter(is_odd).select(fully).to_series()
        found = odd.gather((is_odd.cum_sum().cast(pl.Int64) - 1).clip(0)).zip_with(is_odd, found)
    return found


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
