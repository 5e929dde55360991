"""One batch's columns under the study's names: after `na` and `derive`, and as the type needed."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Literal

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from poc_core.errors import InputError
from poc_core.model import Flags
from poc_core.records.cleaning import values as read
from poc_core.records.cleaning.binding import Binding, Field
from poc_core.records.cleaning.faults import FaultLog
from poc_core.records.cleaning.levels import level_keys
from poc_core.records.cleaning.spelling import FIRST, Spelling
from poc_core.records.cleaning.value_labels import ValueLabels
from poc_core.records.coded import Coded, Indices, encode, encode_if_repetitive, is_nearly_unique
from poc_core.records.counting.grid import Packing, lookups
from poc_core.records.expressions.expression import Use
from poc_core.records.readers.table import UNCALCULATED, Batch, SourceTable
from poc_core.schemas.records import UNREADABLE
from poc_core.study.labels import keys_of, tidy

_TEXTS = ("text", "label", "key", "spelled", "any")
_IF_BLANK = "Correct it, or name it in `na` if it means a blank."
_UNCALCULATED = ("was never calculated", "Open the workbook in Excel, and save it again.")
_SUMMED_DATE = (
    "looks like a date, and would be added or subtracted as a number",
    "Write DATE(column) for a date, or CAST(column AS DOUBLE) for a number.",
)
_UNREADABLE = {
    "number": (
        "is not a number, or has over 15 digits",
        f"{_IF_BLANK} In SQL, compare codes with 'quoted text', and days with INTERVAL '30 days'.",
    ),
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


class Fields:
    """Each field is computed once, when it is first asked for."""

    def __init__(
        self, binding: Binding, table: SourceTable, batch: Batch, spelling: Spelling
    ) -> None:
        self.binding, self.table, self.batch, self.spelling = binding, table, batch, spelling
        self.findings = FaultLog(batch.numbers)
        self.is_flawless = not batch.doubts
        """Whether every row could be read, even those that `where` leaves out."""
        self._computed: dict[Field, Coded] = {}
        self._typed: dict[Field, Coded] = {}

    def __getitem__(self, field: Field) -> Coded:
        if field not in self._computed:
            column = self._derived(field) if field.stored is None else self._stored(field)
            is_marked = field.na or field.stored in self.table.missing
            self._computed[field] = self._without_na(field, column) if is_marked else column
        return self._computed[field]

    def text(
        self, field: Field, column: Coded, named: Sequence[str], use: Use | None = None
    ) -> pa.Array:
        """`named` are the labels that a `use` tests, or else the levels that the field becomes."""
        text = self._spelled(field, column.values, named)
        if field.stored not in self.table.captions:
            return text
        labels, codes = self.value_labels(field, column), pl.Series(text)
        are_levels, as_text = not (use and use.labels), not use or use.kind in _TEXTS
        chosen = labels.are_read(named, are_levels=are_levels, default=as_text)
        return labels.captions.zip_with(chosen, codes).fill_null(codes).to_arrow()

    def value_labels(self, field: Field, column: Coded) -> ValueLabels:
        return ValueLabels(field, self.table.captions[str(field.stored)], column.values)

    def typed(self, field: Field, column: Coded, kind: str) -> tuple[pl.Series, Flags]:
        """The column's values as numbers, dates or flags, and which of them could not be read."""
        series = column.series
        typed = self.parsed(field, series, kind)
        self._typed[field] = column.holding(typed)
        failed = np.zeros(len(typed), dtype=np.bool_)
        if typed.null_count() > series.null_count():
            failed = (typed.is_null() & ~read.is_blank(series)).to_numpy()
        self.report(field, column, failed, kind)
        return typed, failed

    def parsed(self, field: Field, values: pl.Series, kind: str) -> pl.Series:
        """Null where a value cannot be read, which is not yet a fault."""
        choose = partial(self.spelling.choose, f"{kind} {field.origin}")
        if kind == "number":
            whole = field is self.binding.count
            may_round = field is self.binding.quantities.get("weight")
            return read.as_numbers(
                values, choose, self._separator(field), whole=whole, may_round=may_round
            )
        return read.as_dates(values, choose) if kind == "date" else read.as_flags(values)

    def as_stored(self) -> dict[str, pa.Array]:
        """The columns read. One that is only ever used as a number, a date or a flag is one."""
        columns = {name: self.batch.columns[name] for name in self.binding.columns}
        typed = self.binding.of_one_type
        return columns | {str(f.stored): c.expanded() for f, c in self._typed.items() if f in typed}

    def _spelled(self, field: Field, values: pa.Array, named: Sequence[str]) -> pa.Array:
        """In a semicolon file 1,5 is 1.5, unless the study spells it with a comma too."""
        text = read.as_text(values)
        if self._separator(field) != ";":
            return text
        given = pl.Series(text)
        pointed = given.str.replace(r"^\s*(-?\d+),(\d+)\s*$", "$1.$2")
        return given.zip_with(given.str.strip_chars().is_in(named), pointed).to_arrow()

    def _stored(self, field: Field) -> Coded:
        array = read.understood(self.batch.columns[str(field.stored)], field.name)
        if self.table.sheet and (unknown := pc.equal(array, UNCALCULATED)).true_count:
            self.is_flawless = False
            self.findings.values(
                field.name, Coded(None, array), np.asarray(unknown), *_UNCALCULATED
            )
            array = pc.if_else(unknown, "", array)
        is_tested = any(use and use.kind == "key" for use in self.binding.uses[field])
        if is_tested or field.stored in self.table.captions:
            return encode(array)
        if field in self.binding.counted:
            return Coded(None, array) if is_nearly_unique(array) else encode(array)
        return Coded(None, array) if field in self.binding.ids else encode_if_repetitive(array)

    def _without_na(self, field: Field, column: Coded) -> Coded:
        na = keys_of(field.na, keep_case=field.keep_case)
        blank = self._user_missing(field, column)
        blank |= _is_among(self._spelled(field, column.values, na), na, field)
        if field.stored in self.table.captions:
            labels = self.value_labels(field, column)
            labels.check(na)
            blank |= _is_among(labels.captions.to_arrow(), na, field)
        others = pa.array(np.arange(len(blank)), mask=blank)
        return column.holding(column.series.gather(pl.Series(others)))

    def _user_missing(self, field: Field, column: Coded) -> Flags:
        """What an SPSS file marks as missing is a blank, unless the study declares it a level."""
        blank = np.zeros(len(column.values), dtype=np.bool_)
        for span in self.table.missing.get(str(field.stored), ()):
            marked = column.series.is_between(pl.lit(span["lo"]), pl.lit(span["hi"]))
            blank |= marked.fill_null(False).to_numpy()
        if blank.any() and (levels := self.binding.declared(field)):
            blank &= ~_is_among(self.text(field, column, levels), levels, field)
        return blank

    def _derived(self, field: Field) -> Coded:
        assert field.formula
        inputs = list(map(self._used, field.inputs, field.formula.expression.uses))
        codes, arguments, size = _jointly(inputs, self.batch.rows)
        try:
            result = field.formula.expression.evaluate(arguments, size)
        except InputError as error:
            raise InputError(f"{field.formula.place}: {error}") from None
        return Coded(codes, result.to_arrow(compat_level=pl.CompatLevel.newest()))

    def _used(self, field: Field, use: Use) -> Coded:
        """A field as the kind of value that one place in a formula needs."""
        column, kind = self[field], use.kind
        series, is_labelled = column.series, field.stored in self.table.captions
        if kind == "any" and series.dtype != pl.String and not is_labelled:
            return column.holding(read.nan_as_null(series))
        if kind in _TEXTS:
            return column.holding(self._used_as_text(field, column, use))
        if is_labelled and use.has_threshold:
            self.value_labels(field, column).check_threshold()
        if is_labelled and use.labels:
            column = Coded(column.codes, self.text(field, column, keys_of(use.labels), use))
        if kind == "interval" or series.dtype == pl.Duration:
            if series.dtype != pl.Duration or kind not in ("interval", "ordered"):
                raise InputError(
                    f"{field.name!r}: a length of time can be compared only with another, "
                    "such as INTERVAL '30 days'."
                )
            return column
        if kind == "ordered":
            if read.is_blank(series).all():
                return column.holding(pl.Series(dtype=pl.Null).clear(len(series)))
            kind = self._number_or_date(field, series)
        typed = self.typed(field, column, kind)[0]
        if kind == "number" and use.is_summed and read.COMPACT in read.date_styles(typed):
            self.findings.values(field.name, column, typed.is_not_null().to_numpy(), *_SUMMED_DATE)
        return column.holding(typed)

    def _number_or_date(self, field: Field, series: pl.Series) -> Literal["number", "date"]:
        """Two columns are compared as numbers if they hold any."""
        shown = FIRST * read.as_numbers(series, lambda first, *_: first).is_not_null().any()
        shown = self.spelling.decide(f"kind {field.origin}", shown, is_ambiguous=not shown)
        return "number" if shown else "date"

    def _used_as_text(self, field: Field, column: Coded, use: Use) -> pl.Series:
        keep_case = field.keep_case
        named = keys_of(use.labels, keep_case=keep_case)
        declared = self.binding.declared(field)
        meant = self.binding.levels_made_from(field) if use.is_result else named
        text = pl.Series(self.text(field, column, meant, use))
        trimmed = pl.first().str.strip_chars() if use.kind == "spelled" else tidy(pl.first())
        text = text.to_frame().select(trimmed).to_series()
        blank = text == ""
        if use.sees_blanks and field not in self.binding.strata:
            blank = level_keys(text, (*named, *declared), keep_case=keep_case).is_null()
        if column.series.dtype.is_numeric():
            self._report_lost_zeros(field, column, text, use.labels)
        if use.kind == "key" and (declared or not read.is_text(column.values.type)):
            text = level_keys(text, named, keep_case=keep_case).fill_null(text)  # 0.5 is '0.50'
        return text.set(blank, None)

    def _report_lost_zeros(
        self, field: Field, column: Coded, text: pl.Series, labels: Sequence[str]
    ) -> None:
        padded = pl.Series(labels, dtype=pl.String).str.extract(f"^{read.LEADING_ZEROS}$")
        lost = text.is_in(set(padded.drop_nulls()).difference(labels)).to_numpy()
        rule = "is stored as a number, so it may or may not be the code with leading zeros"
        fix = "Compare it with a number, or restore the zeros with LPAD."
        self.findings.values(field.name, column, lost, rule, fix)

    def _separator(self, field: Field) -> str | None:
        return None if field.stored is None else self.table.separator

    def report(self, field: Field, column: Coded, failed: Flags, kind: str) -> None:
        if not failed.any():
            return
        self.is_flawless = False
        if kind in _AMBIGUOUS:
            _, rule, fix = _AMBIGUOUS[kind]
            unsure = is_ambiguous(column.series, kind)
            self.findings.values(field.name, column, failed & unsure, rule, fix)
            failed = failed & ~unsure
        rule, fix = _UNREADABLE[kind]
        for quantity, other in self.binding.quantities.items():
            if other is field and kind == "number":
                rule, fix = UNREADABLE.get(quantity, (rule, fix))
        self.findings.values(field.name, column, failed, rule, fix.format(column=field.name))


def is_ambiguous(values: pl.Series, kind: str) -> Flags:
    """Which values have two readings as a number or as a date."""
    text = pl.Series(read.as_text(values.to_arrow())).str.strip_chars()
    return text.str.contains(_AMBIGUOUS[kind][0]).to_numpy()


def _jointly(columns: Sequence[Coded], rows: int) -> tuple[Indices | None, list[pl.Series], int]:
    """Each row's place among the combinations of values, those combinations, and their number."""
    if columns and all(column.codes is columns[0].codes for column in columns):
        return columns[0].codes, [column.series for column in columns], len(columns[0].values)
    sizes = [len(column.values) for column in columns]
    if prod(sizes) > rows:
        return None, [column.series.gather(column.indices) for column in columns], rows
    packing = Packing(sizes)
    keys = packing.pack(lookups([column.indices for column in columns], sizes), rows)
    joint = encode(pa.array(keys[0]))
    levels = packing.unpack(joint.values.to_numpy()[np.newaxis])
    arguments = [column.series.gather(at) for column, at in zip(columns, levels, strict=True)]
    return joint.codes, arguments, len(joint.values)


def _is_among(texts: pa.Array, keys: Sequence[str], field: Field) -> Flags:
    found = level_keys(pl.Series(texts), keys, keep_case=field.keep_case)
    return found.is_in(keys).fill_null(False).to_numpy()
