"""How covariates and strata become `Features`. It is the same for every source."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from poc_core.model import Codes
from poc_core.models.features import Features
from poc_core.records.cleaning.values import is_blank
from poc_core.records.recipe import Kind
from poc_core.study.labels import match_keys

_LARGEST = float(np.finfo(np.float32).max)
_BLOCK = 8192
"""Rows that stay in the processor's cache while each of their columns is filled in."""


@dataclass(frozen=True)
class NumberCoding:
    name: str
    kind: Kind
    origin: float
    """The feature is the number, or the days since 1970, less this."""

    def apply(self, values: NDArray[Any]) -> NDArray[Any]:
        if values.dtype == np.float32:  # they are small or blank, so no origin applies
            return values
        return np.asarray((values - self.origin).clip(-_LARGEST, _LARGEST), dtype=np.float32)


@dataclass(frozen=True)
class LabelCoding:
    """The codes are those of `labels`, then `blank`, then `other`."""

    name: str
    labels: tuple[str, ...]
    keys: tuple[str, ...]
    """The match key of each label."""
    keep_case: bool
    is_stratum: bool
    """If so, only the empty text is a blank, and NA is a label."""

    @property
    def blank(self) -> int:
        return len(self.keys)

    @property
    def other(self) -> int:
        """All labels that are too rare to have a level, or were never seen."""
        return len(self.keys) + 1

    def apply(self, texts: pa.Array) -> Codes:
        keys = match_keys(pl.Series(texts), keep_case=self.keep_case)
        codes = pc.index_in(keys.to_arrow(), pa.array(self.keys, pa.large_string()))
        blank = keys == "" if self.is_stratum else is_blank(keys)
        return np.where(blank, self.blank, codes.fill_null(self.other)).astype(np.int32)


@dataclass(frozen=True)
class Coding:
    numbers: tuple[NumberCoding, ...]
    labels: tuple[LabelCoding, ...]
    """The covariates, then the strata columns."""

    @property
    def kinds(self) -> dict[str, Kind]:
        """Of the covariates."""
        labels: dict[str, Kind] = {
            each.name: "label" for each in self.labels if not each.is_stratum
        }
        return {each.name: each.kind for each in self.numbers} | labels

    def features(self, columns: Mapping[str, pa.Array], rows: int) -> Features:
        """From cleaned columns: numbers, or text in a dictionary. One of blanks may be either."""
        numbers = np.empty((rows, len(self.numbers)), dtype=np.float32)
        values = [number.apply(np.asarray(columns[number.name])) for number in self.numbers]
        for start in range(0, rows, _BLOCK):
            for at, column in enumerate(values):
                numbers[start : start + _BLOCK, at] = column[start : start + _BLOCK]
        labels = np.empty((rows, len(self.labels)), dtype=np.int32)
        for at, label in enumerate(self.labels):
            if isinstance(column := columns[label.name], pa.DictionaryArray):
                labels[:, at] = label.apply(column.dictionary).take(column.indices.to_numpy())
            else:
                labels[:, at] = label.blank
        levels = tuple(label.other + 1 for label in self.labels)
        names = (*(each.name for each in self.numbers), *(each.name for each in self.labels))
        return Features(numbers, labels, levels, names)
