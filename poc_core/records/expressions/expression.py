"""A compiled SQL expression, and how Polars runs it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from poc_core.errors import InputError
from poc_core.records.cleaning.levels import respelled
from poc_core.records.cleaning.values import as_text, finite
from poc_core.records.expressions.functions import Kind
from poc_core.study.labels import match_keys
from poc_core.study.spec import Parameter


@dataclass(frozen=True)
class Use:
    """One way in which an expression reads a column."""

    column: str
    kind: Kind
    labels: tuple[str, ...] = ()
    """The labels that it is compared with. Other spellings of them are read as these."""
    sees_blanks: bool = True
    """False where the value is only handed on, so that a stratum may still be called NA."""


@dataclass(frozen=True)
class Step:
    """A part that is computed first, so that its result can be read as a column would be."""

    sql: str
    need: Use

    def read(self, result: pl.Series, *, keep_case: bool) -> pl.Series:
        if result.dtype.is_float():  # to Polars, 0 / 0 is greater than any number
            result = finite(result)
        if self.need.kind not in ("text", "label", "key"):
            return result
        text = pl.Series(as_text(result.to_arrow())).set(result.is_null(), None)
        if self.need.kind == "key":
            return match_keys(text, keep_case=keep_case)
        by_value = result.dtype != pl.String
        return respelled(text, self.need.labels, keep_case=keep_case, by_value=by_value)


@dataclass(frozen=True)
class Expression:
    sql: str
    """With uses as the columns `c0`, `c1`, ..., constants as `k0`, ... and steps as `s0`, ..."""
    uses: tuple[Use, ...]
    constants: tuple[Parameter, ...]
    steps: tuple[Step, ...]

    def evaluate(self, inputs: Sequence[pl.Series], rows: int, *, keep_case: bool) -> pl.Series:
        columns = {f"c{place}": values for place, values in enumerate(inputs)}
        for place, value in enumerate(self.constants):
            # A full column: Polars divides by a scalar through its reciprocal, so 49 / 49 < 1.
            columns[f"k{place}"] = pl.Series([value]).gather(np.zeros(rows, dtype=np.uint32))
        frame = pl.DataFrame(columns | {"row": np.zeros(rows, dtype=np.uint8)})
        for place, step in enumerate(self.steps):
            result = step.read(self._run(step.sql, frame), keep_case=keep_case)
            frame.insert_column(frame.width, result.alias(f"s{place}"))
        return self._run(self.sql, frame)

    def _run(self, sql: str, frame: pl.DataFrame) -> pl.Series:
        try:
            return frame.sql(f"SELECT ({sql}\n) AS result, row FROM self")["result"]
        except pl.exceptions.PolarsError as error:
            raise InputError(f"Polars cannot compute this: {self._cause(error)}") from None

    def _cause(self, error: Exception) -> str:
        """Polars' first line, with the study's names, and without the values that it lists."""
        line = re.split(r"\n| for \d+ out of", str(error))[0]
        for place, use in enumerate(self.uses):
            line = re.sub(rf"\bc{place}\b", use.column.replace("\\", r"\\"), line)
        return line
