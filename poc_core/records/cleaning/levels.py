"""Matches spellings to labels: to declared levels, or to each other."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow.compute as pc

from poc_core.model import Floats, Ints, Variable
from poc_core.records.cleaning.values import is_blank
from poc_core.records.coded import COMPILED_FROM
from poc_core.records.text_hash import bytes_of
from poc_core.study.labels import match_keys, tidied

_MOST_LISTED, _MOST_WORDS = 100, 3
_QUANTITY = r"^-?(0|[1-9][0-9]{0,14})?(\.[0-9]+)?(e[-+]?[0-9]+)?$"
"""A number that is no code: it has no leading zero, and a double holds its whole part."""


@dataclass(frozen=True)
class Levels:
    """A column's labels in their order. A blank has the code `len(keys)`."""

    keys: pl.Series
    labels: pl.Series
    codes: Ints
    """The code of each spelling that they were made from."""

    @property
    def size(self) -> int:
        return len(self.keys) + 1


def level_keys(texts: pl.Series, declared: Sequence[str], *, keep_case: bool) -> pl.Series:
    """Each text's match key; null for a blank. 0.50 and 5e-1 are the level 0.5, if declared."""
    keys = match_keys(texts, keep_case=keep_case)
    known = keys.is_in(declared)
    if known.all():
        return keys
    pairs = zip(_quantities(pl.Series(declared, dtype=pl.String)), declared, strict=True)
    by_value = {number: key for number, key in pairs if number is not None}
    equal = _quantities(keys).replace_strict(by_value, default=None, return_dtype=pl.String)
    return keys.zip_with(known, equal.fill_null(keys).set(is_blank(keys), None))


def _quantities(keys: pl.Series) -> pl.Series:
    return keys.cast(pl.Float64, strict=False).set(~keys.str.contains(_QUANTITY), None)


def declared_levels(variable: Variable, texts: pl.Series, *, keep_case: bool) -> Levels:
    keys = pl.Series(variable.keys, dtype=pl.String)
    found = level_keys(texts, variable.keys, keep_case=keep_case)
    codes = pc.index_in(found.to_arrow(), keys.to_arrow()).fill_null(len(keys))
    return Levels(keys, pl.Series(variable.labels, dtype=pl.String), np.asarray(codes, np.int64))


def found_levels(texts: pl.Series, units: Floats, *, keep_case: bool, na: bool) -> Levels:
    """Numbers by value, then text. A label is shown as most units spell it.

    With `na`, NA and the like are blanks; without it, only the empty text is.
    """
    keys = match_keys(texts, keep_case=keep_case)
    key, numbers = pl.col("key"), keys.cast(pl.Float64, strict=False).fill_nan(None)
    order = ({"number": numbers} if numbers.count() else {}) | _in_order(keys)
    spellings = (
        pl.DataFrame({"key": keys, "label": tidied(texts), "units": units, **order})
        .with_row_index("row")
        .filter(~(is_blank(keys) if na else keys == ""), pl.col("units") > 0)
        .sort([*order], nulls_last=True)
        .with_columns(code=key.rle_id())
    )
    shown = spellings.select("code", "key", "label", "units")
    if shown.height and shown["code"][-1] + 1 < shown.height:
        by_use = (
            shown.group_by("code", "key", "label").sum().sort("code", -pl.col("units"), "label")
        )
        shown = by_use.filter(pl.col("code").is_first_distinct())
    codes = np.full(len(texts), shown.height, dtype=np.int64)
    codes[spellings["row"].to_numpy()] = spellings["code"].to_numpy()
    return Levels(shown["key"], shown["label"], codes)


def _in_order(keys: pl.Series) -> dict[str, pl.Series]:
    """Columns that sort as the keys do. Numbers sort ten times as fast as text."""
    if len(keys) < COMPILED_FROM:
        return {"key": keys}
    from poc_core.records.counting.kernels import leading_words

    data, edges = bytes_of(keys)
    needed = -(-int(np.diff(edges).max()) // 8)
    words = leading_words(data, edges, min(needed, _MOST_WORDS))
    varied = {f"word {at}": pl.Series(word) for at, word in enumerate(words) if np.ptp(word)}
    return varied if varied and needed <= _MOST_WORDS else varied | {"key": keys}


def merged_spellings(levels: Levels, texts: pl.Series, codes: Ints) -> dict[str, list[str]]:
    """The labels that the records spell in another way than the one shown, with every spelling."""
    shown = levels.labels.extend_constant("", 1).gather(codes)
    differs = (texts != shown).to_numpy()
    if not differs.any():
        return {}
    affected = np.isin(codes, np.unique(codes[differs])[:_MOST_LISTED])
    pairs = pl.DataFrame({"label": shown, "text": texts}).filter(affected)
    groups = pairs.group_by("label").agg(pl.col("text").sort().head(_MOST_LISTED))
    return dict(groups.sort("label").iter_rows())
