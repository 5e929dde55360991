"""From a batch as it is stored to the study's columns: `na`, `derive`, `where`, and the checks."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import prod

import numpy as np
import polars as pl
import pyarrow as pa

from poc_core.errors import InputError, Problems, suggest
from poc_core.model import Flags, Variable
from poc_core.records import values as read
from poc_core.records.coded import Coded, Indices, encode, encode_if_repetitive
from poc_core.records.faults import Fault
from poc_core.records.grid import Packing, Weights, lookups
from poc_core.records.levels import level_keys
from poc_core.records.readers.table import Batch, Table
from poc_core.records.recipe import Binding, Field, Recipe
from poc_core.records.sql import Use
from poc_core.schemas.records import Check, failures
from poc_core.study.labels import keys_of, match_keys, tidy

_IF_BLANK = "Correct it, or name it in `na` if it means a blank."
_UNREADABLE = {
    "number": ("is not a number of at most 15 digits", _IF_BLANK),
    "date": ("is not a date", f"Dates are written like 2026-01-31. {_IF_BLANK}"),
    "boolean": ("is neither true nor false", _IF_BLANK),
}
_AMBIGUOUS = {
    "number": (
        read.GROUPED_OR_DECIMAL,
        "is ambiguous: its mark may set off thousands or decimals",
        "Save numbers with no thousands separator.",
    ),
    "date": (
        read.DAY_OR_MONTH_FIRST,
        "is ambiguous: the day or the month may come first",
        "Save dates like 2026-01-31, or derive one with STRPTIME(column, '%d/%m/%Y').",
    ),
}
_MOST_NAMED = 8


@dataclass(frozen=True)
class Records:
    """A batch under the study's names. Rows that `where` leaves out are still there."""

    rows: int
    columns: list[Coded]
    """The counted columns: text as it is spelled, or doubles. A blank is empty, or NaN."""
    kept: Flags | None
    weights: Weights
    ids: pa.Array | None
    """Of the kept rows only."""
    undecided: int
    """Rows left out because a blank made `where` neither true nor false."""
    faults: list[Fault]


class Cleaning:
    """One batch's fields, each computed once, when it is first asked for."""

    def __init__(self, binding: Binding, table: Table, batch: Batch) -> None:
        self.binding, self.recipe, self.table, self.batch = binding, binding.recipe, table, batch
        self.computed: dict[Field, Coded] = {}
        self.kept: Flags | None = None
        self.faults: list[Fault] = []
        self.typed: dict[Field, Coded] = {}
        self.is_flawless = not batch.doubts
        """Whether every row could be read, those that `where` leaves out included."""

    def records(self) -> Records:
        undecided = self._filter(self.binding.where) if self.binding.where else 0
        self._doubt()
        fields, split = self.binding.counted, len(self.recipe.strata)
        columns = [self._labels(field) for field in fields[:split]]
        columns += map(self._variable, fields[split:], self.recipe.variables)
        weights = self._counts(self.binding.count) if self.binding.count else self.kept
        ids = self._ids(self.binding.id) if self.binding.id else None
        return Records(self.batch.rows, columns, self.kept, weights, ids, undecided, self.faults)

    def as_typed(self) -> dict[str, pa.Array]:
        """The stored columns. One that is only ever read as a number, a date or a flag is one."""
        columns = {name: self.batch.columns[name] for name in self.binding.columns}
        typed = ((f, column) for f, column in self.typed.items() if f in self.binding.of_one_type)
        return columns | {str(field.stored): column.expanded() for field, column in typed}

    def _filter(self, where: Field) -> int:
        column = self._field(where)
        if column.values.type not in (pa.bool_(), pa.null()):
            raise InputError(f"{self.recipe.role}.where must be true or false, as `age >= 18` is.")
        flags = column.series.cast(pl.Boolean)
        self.kept = column.per_row(flags.fill_null(False).to_numpy())
        return int(column.per_row(flags.is_null().to_numpy()).sum()) if flags.has_nulls() else 0

    def _doubt(self) -> None:
        fix = "Delete it, or leave it out with `where`."
        for row, cause in self.batch.doubts.items():
            if self.kept is None or self.kept[row]:
                self.faults.append(Fault("", cause, fix, (), 1, int(self.batch.numbers[row])))

    def _labels(self, field: Field, wanted: Sequence[str] = ()) -> Coded:
        column = self._field(field).distinct()
        return Coded(column.codes, self._text(field, column, wanted))

    def _variable(self, field: Field, variable: Variable) -> Coded:
        if variable.range:
            column = self._field(field).distinct()
            numbers = self._checked(variable.name, field, column)
            return column.holding(numbers.fill_null(np.nan) + 0.0)  # adding turns -0.0 into 0.0
        column = self._labels(field, variable.keys)
        if variable.keys:
            texts = tuple(column.values.to_pylist())
            for check, failed in _undeclared(self.recipe, variable, texts):
                self._name_each(check, variable, column, failed)
        return column

    def _counts(self, field: Field) -> Weights:
        column = self._field(field)
        numbers = self._checked(str(self.recipe.source.count), field, column, whole=True)
        counts = column.per_row(numbers.cast(pl.Int64, strict=False).fill_null(0).to_numpy())
        return counts if self.kept is None else counts * self.kept

    def _ids(self, field: Field) -> pa.Array:
        column = self._field(field)
        text = read.as_ids(column.values)
        if text.null_count:
            fix = "Give every record an id, or remove `id` from the study."
            self._flag(field.name, column, np.asarray(text.is_null()), "is blank", fix)
        ids = Coded(column.codes, text).expanded()
        return ids if self.kept is None else ids.filter(self.kept)

    def _checked(self, name: str, field: Field, column: Coded, *, whole: bool = False) -> pl.Series:
        numbers = read.as_numbers(column.series, self._separator(field), whole=whole)
        unreadable = self._flag_unreadable(field, column, numbers, "number")
        for check, failed in failures(self.recipe.model, name, numbers):
            self._flag(name, column, failed & ~unreadable, str(check.error), str(check.description))
        return numbers

    def _field(self, field: Field) -> Coded:
        if field not in self.computed:
            column = self._derived(field) if field.stored is None else self._stored(field)
            self.computed[field] = self._without_na(field, column) if field.na else column
        return self.computed[field]

    def _stored(self, field: Field) -> Coded:
        array = self.batch.columns[str(field.stored)]
        if pa.types.is_nested(array.type):
            raise InputError(f"column {field.name!r} holds lists or structures. Flatten it first.")
        if captions := self.table.captions.get(str(field.stored)):
            column = encode(array)
            named = [captions.get(value) for value in column.values.to_pylist()]
            return Coded(column.codes, column.values, pa.array(named, pa.large_string()))
        if field in self.binding.counted:
            return encode(array)
        unique = field is self.binding.id and not pa.types.is_dictionary(array.type)
        return Coded(None, array) if unique else encode_if_repetitive(array)

    def _without_na(self, field: Field, column: Coded) -> Coded:
        keep_case = self.recipe.keeps_case(field.name)
        na = keys_of(field.na, keep_case=keep_case)
        blank = np.zeros(len(column.values), dtype=np.bool_)
        for spelled in filter(None, (column.values, column.captions)):
            text = pl.Series(read.as_text(spelled, self._separator(field)))
            blank |= level_keys(text, na, keep_case=keep_case).is_in(na).fill_null(False).to_numpy()
        others = pa.array(np.arange(len(blank)), mask=blank)
        captions = column.captions and column.captions.take(others)
        return Coded(column.codes, column.series.gather(pl.Series(others)).to_arrow(), captions)

    def _derived(self, field: Field) -> Coded:
        assert field.formula
        expression = field.formula.expression
        inputs = list(map(self.used, field.inputs, expression.uses))
        codes, arguments, size = _jointly(inputs, self.batch.rows)
        with (problems := Problems()).at(field.formula.place):
            result = expression.evaluate(arguments, size)
        problems.raise_any()
        return Coded(codes, result.to_arrow())

    def used(self, field: Field, use: Use) -> Coded:
        """A field as the kind of value that one place in a formula needs."""
        column = self._field(field)
        if use.kind in ("text", "label", "key", "any"):
            return self._used_as_text(field, column, use)
        kind, series = use.kind, column.series
        if kind == "interval" or series.dtype == pl.Duration:
            if series.dtype != pl.Duration or kind not in ("interval", "ordered"):
                raise InputError(f"compare lengths of time, as in {field.name!r}, with INTERVALs.")
            return column
        if kind == "ordered":
            if read.is_blank(series).all():
                return column.holding(pl.Series(dtype=pl.Null).clear(len(series)))
            kind = "number" if read.as_numbers(series, None).is_not_null().any() else "date"
        if kind == "number":
            typed = read.as_numbers(series, self._separator(field))
        else:
            typed = read.as_dates(series) if kind == "date" else read.as_flags(series)
        self._flag_unreadable(field, column, typed, kind)
        return column.holding(typed)

    def _used_as_text(self, field: Field, column: Coded, use: Use) -> Coded:
        keep_case = self.recipe.keeps_case(field.name)
        named = keys_of(use.labels, keep_case=keep_case)
        if use.kind == "any" and not read.is_text(column.values.type):
            return (
                column if not use.sees_blanks else column.holding(read.nan_as_null(column.series))
            )
        text = pl.Series(self._text(field, column, named))
        text = text.to_frame().select(tidy(pl.first())).to_series()
        blank = text == ""
        if use.sees_blanks and field not in self.binding.counted[: len(self.recipe.strata)]:
            declared = (*named, *self._declared(field))
            blank = level_keys(text, declared, keep_case=keep_case).is_null()
        if use.kind == "key":
            text = match_keys(text, keep_case=keep_case)
        elif named:
            keys = level_keys(text, named, keep_case=keep_case)
            respelled = keys.replace_strict(dict(zip(named, use.labels, strict=True)), default=None)
            text = text.zip_with(text.is_in(use.labels), respelled.fill_null(text))
        return column.holding(text.set(blank, None))

    def _declared(self, field: Field) -> tuple[str, ...]:
        fields = self.binding.counted[len(self.recipe.strata) :]
        return self.recipe.variables[fields.index(field)].keys if field in fields else ()

    def _text(self, field: Field, column: Coded, wanted: Sequence[str]) -> pa.Array:
        """Value labels stand in for their codes, unless the study names more codes than labels."""
        text = read.as_text(column.values, self._separator(field))
        if column.captions is None:
            return text
        captions, keep_case = (
            self.table.captions[str(field.stored)],
            self.recipe.keeps_case(field.name),
        )
        by_label = set(wanted) & set(keys_of(captions.values(), keep_case=keep_case))
        by_code = set(wanted) & set(keys_of(captions, keep_case=keep_case))
        return text if len(by_code) > len(by_label) else column.captions.fill_null(text)

    def _separator(self, field: Field) -> str | None:
        return None if field.stored is None else self.table.separator

    def _flag_unreadable(self, field: Field, column: Coded, typed: pl.Series, kind: str) -> Flags:
        self.typed[field] = column.holding(typed)
        if not typed.has_nulls():
            return np.zeros(len(typed), dtype=np.bool_)
        failed = (typed.is_null() & ~read.is_blank(column.series)).to_numpy()
        if failed.any():
            self.is_flawless = False
            pattern, *message = _AMBIGUOUS.get(kind, ("^$", "", ""))
            text = pl.Series(read.as_text(column.values)).str.strip_chars()
            unsure = text.str.contains(pattern).to_numpy()
            self._flag(field.name, column, failed & unsure, *message)
            self._flag(field.name, column, failed & ~unsure, *_UNREADABLE[kind])
        return failed

    def _name_each(self, check: Check, variable: Variable, column: Coded, failed: Flags) -> None:
        """Each of the first few labels gets its own nearest level; the rest are only counted."""
        rest = failed.copy()
        for value in np.flatnonzero(failed)[:_MOST_NAMED]:
            text = column.values[value].as_py()
            fix = f"{suggest(text.strip(), variable.labels)} {check.description}"
            if re.search(r"(?i)total", text):
                fix = "If this is a totals row, delete it, or leave it out with `where`."
            rule = f"{check.error}"
            self._flag(variable.name, column, np.arange(len(failed)) == value, rule, fix)
            rest[value] = False
        self._flag(variable.name, column, rest, str(check.error), str(check.description))

    def _flag(self, name: str, column: Coded, failed: Flags, rule: str, fix: str) -> None:
        """Report the values that fail a rule, if a row that counts holds one."""
        if not failed.any():
            return
        at_fault = column.per_row(failed)
        rows = np.flatnonzero(at_fault if self.kept is None else at_fault & self.kept)
        if len(rows):
            shown = list(dict.fromkeys(column.indices[rows[:1000]].tolist()))[:_MOST_NAMED]
            examples = tuple(dict.fromkeys(read.as_text(column.values).take(shown).to_pylist()))
            first = int(self.batch.numbers[rows[0]])
            self.faults.append(Fault(name, rule, fix, examples, len(rows), first))


@lru_cache(maxsize=64)
def _undeclared(
    recipe: Recipe, variable: Variable, texts: tuple[str, ...]
) -> list[tuple[Check, Flags]]:
    """Remembered, because batch after batch holds the same few spellings."""
    keep_case = recipe.keeps_case(variable.name)
    keys = level_keys(pl.Series(texts, dtype=pl.String), variable.keys, keep_case=keep_case)
    return list(failures(recipe.model, variable.name, keys))


def _jointly(columns: Sequence[Coded], rows: int) -> tuple[Indices | None, list[pl.Series], int]:
    """The combinations of values to compute on, how many there are, and each row's among them."""
    if columns and all(column.codes is columns[0].codes for column in columns):
        return columns[0].codes, [column.series for column in columns], len(columns[0].values)
    sizes = [len(column.values) for column in columns]
    if prod(sizes) > rows:
        return None, [pl.Series(column.expanded()) for column in columns], rows
    packing = Packing(sizes)
    keys = packing.pack(lookups([column.indices for column in columns], sizes), rows)
    joint = encode(pa.array(keys[0]))
    levels = packing.unpack(joint.values.to_numpy()[np.newaxis])
    arguments = [column.series.gather(at) for column, at in zip(columns, levels, strict=True)]
    return joint.codes, arguments, len(joint.values)
