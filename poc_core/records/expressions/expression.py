"""A compiled SQL expression: the columns that it reads, and what it computes from them."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

import numpy as np
import polars as pl

from poc_core.errors import InputError
from poc_core.study.labels import match_keys
from poc_core.study.spec import Parameter

if TYPE_CHECKING:
    from poc_core.study.sql import Node

Kind = Literal[
    "number",
    "whole",  # a number that is a place or a length in text
    "date",
    "interval",
    "boolean",
    "text",
    "label",  # text that is compared with labels, and also handed on
    "key",  # the match key of text that is compared
    "spelled",  # text in which 250.0 is not 250
    "ordered",  # numbers or dates, as the values show
    "any",  # passed on as it is
    "option",  # a constant that tells a function what to do
]


@dataclass(frozen=True)
class Use:
    """How an expression reads a column; or, with no column, what a place in it needs."""

    kind: Kind
    column: str = ""
    labels: tuple[str, ...] = ()
    """The constants that it is tested to equal. Other spellings of them are read as these."""
    sees_blanks: bool = True
    """False where the value is only handed on, so that a stratum may still be called NA."""
    has_threshold: bool = False
    """Whether it is tested to be below or above a constant."""
    is_summed: bool = False
    """Whether it is added to, or subtracted."""
    is_result: bool = False
    """Whether it may become the expression's value as it is."""
    keep_case: bool = False

    def keyed(self, values: pl.Series) -> pl.Series:
        return match_keys(values, keep_case=self.keep_case) if self.kind == "key" else values


@dataclass(frozen=True)
class Inputs:
    columns: Sequence[pl.Series]
    """One for each use."""
    rows: int
    known: dict[object, pl.Series] = field(default_factory=dict)


Term = Callable[[Inputs], pl.Series]


@dataclass(frozen=True)
class Expression:
    text: str
    params: Mapping[str, Parameter] = field(hash=False)
    """Only those that it reads."""
    result: Kind
    keep_case: tuple[str, ...]
    uses: tuple[Use, ...]
    term: Term = field(repr=False, compare=False)

    def __reduce__(self) -> tuple[object, ...]:
        return compile_sql, (self.text, self.params, self.result, self.keep_case)

    def evaluate(self, columns: Sequence[pl.Series], rows: int) -> pl.Series:
        with _computing():
            return self.term(Inputs(columns, rows))


def compile_sql(
    text: "str | Node",
    params: Mapping[str, Parameter],
    result: Kind = "any",
    keep_case: tuple[str, ...] = (),
) -> Expression:
    """`keep_case` has the keys of the columns whose labels differ by case."""
    from poc_core.records.expressions.compiler import Compiler  # only SQL pays for sqlglot

    compiler = Compiler(params, keep_case)
    with _computing():  # what reads no column is computed at once
        term, uses = compiler.compile(text, result)
    return Expression(str(text), compiler.kinds.read, result, keep_case, uses, term)


@contextmanager
def _computing() -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):  # what is no finite number becomes a blank
            yield
    except pl.exceptions.PolarsError as error:
        cause = re.split(r"\n| for \d+ out of", str(error))[0]  # the rest lists values
        raise InputError(f"Polars cannot compute this: {cause}") from None
