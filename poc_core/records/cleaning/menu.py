"""What a selection reads of each unit: scales, costs, and the actions of policies to compare."""

import numpy as np
import polars as pl

from poc_core.errors import listed
from poc_core.model import Floats, Variable
from poc_core.records.cleaning.binding import Field
from poc_core.records.cleaning.fields import Fields
from poc_core.records.cleaning.levels import declared_levels, level_keys
from poc_core.study.labels import keys_of

_MOST = 1e15


def read_menu(fields: Fields) -> list[Floats]:
    """A number is NaN where a source other than the target lacks it. No action is -1."""
    columns = zip(fields.binding.recipe.menu, fields.binding.menu, strict=True)
    return [
        (_actions if column.is_policy else _amounts)(fields, field)
        if field
        else np.full(fields.batch.rows, np.nan)
        for (column, _), field in columns
    ]


def _amounts(fields: Fields, field: Field) -> Floats:
    column = fields[field]
    numbers, unreadable = fields.typed(field, column, "number")
    values = numbers.cast(pl.Float64).to_numpy() + 0.0
    faults = {
        ("is negative", "GREATEST(..., 0) makes it 0."): values < 0,
        (f"is over {_MOST:g}", "Use larger units."): values > _MOST,
        ("is blank", "Give it a value with COALESCE, or leave such units out with `where`."): (
            np.isnan(values) & ~unreadable & fields.binding.recipe.is_target
        ),
    }
    for (rule, fix), failed in faults.items():
        fields.findings.values(field.name, column, failed, rule, fix)
    return column.per_row(values)


def _actions(fields: Fields, field: Field) -> Floats:
    column, names = fields[field].distinct(), fields.binding.recipe.actions
    actions = Variable(field.name, names, keys_of(names))
    texts = pl.Series(fields.text(field, column, actions.keys))
    codes = declared_levels(actions, texts, keep_case=False).codes
    is_named = level_keys(texts, actions.keys, keep_case=False).is_not_null().to_numpy()
    fix = f"Give one of {listed(names)}, or NULL to leave a unit alone."
    fields.findings.values(
        field.name, column, is_named & (codes == len(names)), "is no action", fix
    )
    return column.per_row(np.where(codes < len(names), codes, -1.0))
