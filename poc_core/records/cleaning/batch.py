"""From one batch's fields to records that can be counted: `where`, and the checks."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import polars as pl
import pyarrow as pa

from poc_core.errors import suggest
from poc_core.model import Flags, Variable
from poc_core.records.cleaning.binding import Field
from poc_core.records.cleaning.faults import MOST_EXAMPLES
from poc_core.records.cleaning.fields import Fields
from poc_core.records.cleaning.levels import level_keys
from poc_core.records.cleaning.values import as_ids
from poc_core.records.coded import Coded
from poc_core.records.counting.grid import Weights
from poc_core.records.recipe import Recipe
from poc_core.schemas.records import ValueRule, failures

_NOT_A_RECORD = "Delete it, or leave it out with `where`."


@dataclass(frozen=True)
class Records:
    """A batch, ready to count. Rows that `where` leaves out are still there, and weigh nothing."""

    rows: int
    columns: list[Coded]
    """The counted columns: text as it is spelled, or doubles. A blank is empty, or NaN."""
    kept: Flags | None
    weights: Weights
    ids: pa.Array | None
    """Of the kept rows only."""
    undecided: int
    """Rows left out because a blank made `where` neither true nor false."""
    fields: Fields
    """What they were made from, with the faults found."""


def clean(fields: Fields) -> Records:
    binding, findings = fields.binding, fields.findings
    kept, undecided = _kept(fields, binding.where) if binding.where else (None, 0)
    findings.kept = kept
    for position, cause in fields.batch.doubts.items():
        findings.row(position, cause, _NOT_A_RECORD)
    columns = [_labels(fields, field, Variable(field.name)) for field in binding.strata]
    for field, variable in binding.variables:
        columns.append((_measures if variable.range else _labels)(fields, field, variable))
    weights = _counts(fields, binding.count) if binding.count else kept
    ids = _ids(fields, binding.id) if binding.id else None
    return Records(fields.batch.rows, columns, kept, weights, ids, undecided, fields)


def _kept(fields: Fields, where: Field) -> tuple[Flags, int]:
    column = fields[where]
    flags = column.series
    undecided = column.per_row(flags.is_null().to_numpy()).sum() if flags.has_nulls() else 0
    return column.per_row(flags.fill_null(False).to_numpy()), int(undecided)


def _labels(fields: Fields, field: Field, variable: Variable) -> Coded:
    column = fields[field].distinct()
    labels = Coded(column.codes, fields.text(field, column, variable.keys))
    if variable.keys:
        texts = tuple(labels.values.to_pylist())
        for rule, failed in _undeclared(fields.binding.recipe, variable, texts):
            _report_labels(fields, variable, labels, rule, failed)
    return labels


@lru_cache(maxsize=64)
def _undeclared(
    recipe: Recipe, variable: Variable, texts: tuple[str, ...]
) -> list[tuple[ValueRule, Flags]]:
    """Remembered, because batch after batch holds the same few spellings."""
    keep_case = recipe.keeps_case(variable.name)
    keys = level_keys(pl.Series(texts, dtype=pl.String), variable.keys, keep_case=keep_case)
    return list(failures(recipe.model, variable.name, keys))


def _report_labels(
    fields: Fields, variable: Variable, labels: Coded, rule: ValueRule, failed: Flags
) -> None:
    """Each of the first few labels gets its own nearest level; the rest are only counted."""
    fixes = np.full(len(failed), rule.fix, dtype=object)
    for value in np.flatnonzero(failed)[:MOST_EXAMPLES]:
        text = labels.values[value].as_py().strip()
        fixes[value] = f"{suggest(text, variable.labels)} {rule.fix}"
        if "total" in text.lower():
            fixes[value] = f"This looks like a totals row. {_NOT_A_RECORD}"
    for fix in dict.fromkeys(fixes[failed]):
        fields.findings.values(variable.name, labels, failed & (fixes == fix), rule.error, fix)


def _measures(fields: Fields, field: Field, variable: Variable) -> Coded:
    column = fields[field].distinct()
    numbers = _checked_numbers(fields, field, column, variable.name)
    return Coded(column.codes, pa.array(numbers.to_numpy() + 0.0))  # adding makes -0.0 into 0.0


def _counts(fields: Fields, field: Field) -> Weights:
    column, kept = fields[field], fields.findings.kept
    numbers = _checked_numbers(fields, field, column, str(fields.binding.recipe.source.count))
    counts = column.per_row(numbers.cast(pl.Int64, strict=False).fill_null(0).to_numpy())
    return counts if kept is None else counts * kept


def _checked_numbers(fields: Fields, field: Field, column: Coded, name: str) -> pl.Series:
    numbers, unreadable = fields.typed(field, column, "number")
    for rule, failed in failures(fields.binding.recipe.model, name, numbers):
        fields.findings.values(name, column, failed & ~unreadable, rule.error, rule.fix)
    return numbers


def _ids(fields: Fields, field: Field) -> pa.Array:
    column, kept = fields[field], fields.findings.kept
    text = Coded(column.codes, as_ids(column.values))
    if text.values.null_count:
        fix = "Give every record an id, or remove `id` from the study."
        fields.findings.values(field.name, text, np.asarray(text.values.is_null()), "is blank", fix)
    return text.expanded() if kept is None else text.expanded().filter(kept)
