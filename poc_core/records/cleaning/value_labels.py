"""A Stata or SPSS column has codes and value labels, and a study may name either."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import polars as pl
import pyarrow as pa

from poc_core.errors import InputError
from poc_core.records.cleaning.binding import Field
from poc_core.records.cleaning.values import as_text
from poc_core.study.labels import as_number, keys_of, match_keys


class ValueLabels:
    def __init__(self, field: Field, by_code: Mapping[Any, str], values: pa.Array) -> None:
        self.field, self.codes = field, pl.Series(as_text(values))
        self.captions = pl.Series(map(by_code.get, values.to_pylist()), dtype=pl.String)
        """Beside each of the batch's values, its label, or null."""
        sides = by_code.keys(), by_code.values(), self.codes
        codes, labels, seen = (keys_of(side, keep_case=field.keep_case) for side in sides)
        self.labelled, self.labels, self.unlabelled = {*codes}, {*labels}, {*seen} - {*codes}
        self.differing = [pair for pair in zip(codes, labels, strict=True) if pair[0] != pair[1]]

    def check(self, named: Collection[str]) -> None:
        for code, label in self.differing:
            if label in named and (label in self.labelled or label in self.unlabelled):
                raise self._ambiguous(f"{label!r} is a code, and also the label of code {code}")

    def check_threshold(self) -> None:
        for code, label in self.differing:
            if math.isfinite(as_number(label)):
                raise self._ambiguous(f"code {code} has another number, {label}, as its label")

    def are_read(self, named: Collection[str], *, are_levels: bool, default: bool) -> pl.Series:
        """For each value, whether its label stands for it, given the keys that the study names."""
        named = set(named)
        fits_codes, fits_labels = named <= self.labelled, named <= self.labels
        if are_levels and fits_codes != fits_labels and named.isdisjoint(self.unlabelled):
            return pl.repeat(fits_labels, len(self.codes), eager=True)  # only one reading fits all
        self.check(named)
        for code, label in self.differing:
            if {code, label} <= named:
                raise self._ambiguous(f"the study names one value both as {code} and as {label!r}")
        keys = match_keys(self.codes, keep_case=self.field.keep_case)
        if default and not (named and fits_codes):
            return ~keys.is_in(named)
        return keys.is_in([code for code, label in self.differing if label in named])

    def _ambiguous(self, cause: str) -> InputError:
        name = self.field.name
        return InputError(
            f"column {name!r} is ambiguous: {cause}. Say which you mean, in `derive` or `where`: "
            f"LABEL({name}) is the label, and {name} + 0 is the code."
        )
