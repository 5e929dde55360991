"""From one batch's fields to records that can be counted: `where`, and the checks."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import polars as pl
import pyarrow as pa

from poc_core.errors import suggest
from poc_core.hashing import Hashes
from poc_core.model import Flags, Floats, Variable
from poc_core.records.cleaning.binding import Field
from poc_core.records.cleaning.clusters import buckets, hash_labels
from poc_core.records.cleaning.covariates import Covariate, read_covariate
from poc_core.records.cleaning.faults import MOST_EXAMPLES
from poc_core.records.cleaning.fields import Fields
from poc_core.records.cleaning.horizon import States, states_at
from poc_core.records.cleaning.levels import level_keys
from poc_core.records.cleaning.menu import read_menu
from poc_core.records.cleaning.values import as_ids
from poc_core.records.cleaning.weights import weight_terms
from poc_core.records.coded import Coded, encode, is_nearly_unique
from poc_core.records.counting.grid import Weights
from poc_core.records.recipe import Horizon, Recipe
from poc_core.schemas.records import Model, Quantity, ValueRule, failures, quantities_model
from poc_core.study.spec import MOST_LEVELS

_TOO_MANY = pa.array(map(str, range(MOST_LEVELS + 1)), pa.large_string())
"""The values of a spare variable that is given up."""

_NOT_A_RECORD = "Delete it, or leave it out with `where`."


@dataclass(frozen=True)
class Records:
    """A batch, ready to count. Rows that `where` leaves out are still there, and weigh nothing."""

    rows: int
    columns: list[Coded]
    """One for each of `Recipe.keys`: text as it is spelled, or numbers. A blank is '' or NaN."""
    kept: Flags | None
    weights: Weights
    terms: Floats | None
    """(rows, series) what each row adds to its cell's weights."""
    censored: int
    ids: pa.RecordBatch | None
    """Of the kept rows only."""
    undecided: int
    """Rows left out because a blank made `where` neither true nor false."""
    fields: Fields
    """What they were made from, with the faults found."""
    covariates: dict[str, Covariate]
    menu: list[Floats]
    nodes: list[Floats]
    """The numeric ones."""


def clean(fields: Fields) -> Records:
    binding, findings = fields.binding, fields.findings
    kept, undecided = _kept(fields, binding.where) if binding.where else (None, 0)
    findings.kept = kept
    for position, cause in fields.batch.doubts.items():
        findings.row(position, cause, _NOT_A_RECORD)
    columns = [_labels(fields, field, Variable(field.name)) for field in binding.strata]
    states, horizon = None, binding.recipe.horizon
    for field, variable in binding.variables:
        if horizon and variable == horizon.outcome:
            states = _states(fields, field, horizon)
            columns.append(states.outcome)
        elif variable.name in binding.recipe.spare and _is_varied(fields[field]):
            columns.append(Coded(np.zeros(fields.batch.rows, dtype=np.int32), _TOO_MANY))
        else:
            columns.append((_measures if variable.range else _labels)(fields, field, variable))
    if states and states.time is not None:
        columns.append(states.time)
    if binding.cluster:
        columns.append(buckets([_cluster_hashes(fields, field) for field in binding.cluster]))
    weights = _counts(fields) if binding.count else kept
    terms = weight_terms(_factors(fields, "weight"), _factors(fields, "propensity"), weights)
    censored = _units(states.is_censored, weights) if states else 0
    ids = pa.record_batch({f.name: _ids(fields, f) for f in binding.ids}) if binding.ids else None
    covariates = {
        name: read_covariate(fields, field, weights, binding.recipe.kinds.get(name))
        for name, field in binding.covariates.items()
    }
    rows, menu = fields.batch.rows, read_menu(fields)
    read = covariates, menu, [_numbers(fields, field) for field in binding.numeric]
    return Records(rows, columns, kept, weights, terms, censored, ids, undecided, fields, *read)


def _kept(fields: Fields, where: Field) -> tuple[Flags, int]:
    column = fields[where]
    flags = column.series
    undecided = column.per_row(flags.is_null().to_numpy()).sum() if flags.has_nulls() else 0
    return column.per_row(flags.fill_null(False).to_numpy()), int(undecided)


def _is_varied(column: Coded) -> bool:
    """Whether its first rows already show too many values. Spelling them all would be slow."""
    if column.codes is not None:
        return len(np.unique(column.codes[: 4 * MOST_LEVELS])) > MOST_LEVELS
    return len(encode(column.values[: 4 * MOST_LEVELS]).values) > MOST_LEVELS


def _labels(fields: Fields, field: Field, variable: Variable) -> Coded:
    column = fields[field]
    if variable.keys or not is_nearly_unique(column.values):
        column = column.distinct()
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
    column = fields[field]
    column = column if is_nearly_unique(column.values) else column.distinct()
    numbers, _ = _checked_numbers(fields, field, column, fields.binding.recipe.model, variable.name)
    return Coded(column.codes, pa.array(numbers.to_numpy() + 0.0))  # adding makes -0.0 into 0.0


def _numbers(fields: Fields, field: Field) -> Floats:
    column = fields[field]
    values = fields.typed(field, column, "number")[0].cast(pl.Float64).to_numpy() + 0.0
    fix = "Name it in `na` if it means a blank, or use larger units."
    fields.findings.values(field.name, column, abs(values) > 1e30, "is beyond 1e30", fix)
    return column.per_row(values)


def _states(fields: Fields, field: Field, horizon: Horizon) -> States:
    column, numbers, _ = _quantity(fields, "time")
    times = numbers.to_numpy() + 0.0
    with fields.findings.only(column.per_row(~(times > horizon.at))):
        status = _labels(fields, field, horizon.outcome)
    time = Coded(column.codes, pa.array(times))
    return states_at(horizon, status, time, keep_case=field.keep_case)


def _units(rows: Flags, weights: Weights) -> int:
    return int(np.count_nonzero(rows) if weights is None else weights.sum(where=rows))


def _counts(fields: Fields) -> Weights:
    (column, numbers, _), kept = _quantity(fields, "count"), fields.findings.kept
    counts = column.per_row(numbers.cast(pl.Int64, strict=False).fill_null(0).to_numpy())
    return counts if kept is None else counts * kept


def _factors(fields: Fields, quantity: Quantity) -> Floats | None:
    """A faulty value stops the run unless `where` leaves it out. Either way, 1 can stand for it."""
    if quantity not in fields.binding.quantities:
        return None
    column, numbers, faulty = _quantity(fields, quantity)
    values = numbers.to_numpy()
    return column.per_row(np.where(faulty, 1.0, values) if faulty.any() else values)


def _quantity(fields: Fields, quantity: Quantity) -> tuple[Coded, pl.Series, Flags]:
    field = fields.binding.quantities[quantity]
    column = fields[field]
    return column, *_checked_numbers(fields, field, column, quantities_model(), quantity)


def _checked_numbers(
    fields: Fields, field: Field, column: Coded, model: Model, name: str
) -> tuple[pl.Series, Flags]:
    """The values as numbers, and which of them are faulty by the model's column `name`."""
    numbers, unreadable = fields.typed(field, column, "number")
    faulty = unreadable
    for rule, failed in failures(model, name, numbers):
        fix = rule.fix.format(column=field.name)
        fields.findings.values(field.name, column, failed & ~unreadable, rule.error, fix)
        faulty = faulty | failed
    return numbers, faulty


def _cluster_hashes(fields: Fields, field: Field) -> Hashes:
    column = fields[field]
    labels, na = fields.text(field, column, ()), field not in fields.binding.strata
    hashes, is_blank = hash_labels(labels, keep_case=field.keep_case, na=na)
    fix = "Give every record its cluster. A unit that is in none needs a label of its own."
    fields.findings.values(field.name, column, is_blank, "is a blank cluster", fix)
    return column.per_row(hashes)


def _ids(fields: Fields, field: Field) -> pa.Array:
    column, kept = fields[field], fields.findings.kept
    text = Coded(column.codes, as_ids(column.values))
    if text.values.null_count:
        fix = "Give every record an id, or remove `id` from the study."
        fields.findings.values(field.name, text, np.asarray(text.values.is_null()), "is blank", fix)
    return text.expanded() if kept is None else text.expanded().filter(kept)
