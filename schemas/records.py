"""The Pandera model of a source's records.

Every check looks at one value, so it is run on a column's distinct values, however many records
hold them.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np
import pandera.polars as pa
import polars as pl
from numpy.typing import NDArray

MOST_UNITS = 10**15
"""Whole numbers up to here are exact as doubles, which the statistics use."""

WEIGHTS = (1e-100, 1e100)
LEAST_PROPENSITY = 1e-30
"""Within these, no square of a weight over a propensity overflows or vanishes."""

Model = pa.DataFrameSchema
Quantity = Literal["count", "weight", "propensity", "time"]


class ValueRule(NamedTuple):
    error: str
    """Ends the sentence "the value ..."."""
    fix: str


WEIGH = "If this is a sampling weight, name the column in `weight`, and not in `count`."
_AN_INTERVAL = {"valid": "an interval"}
"""Of a column whose values all pass if the least and the greatest do."""
_LEAVE_OUT = 'set where = "{column} > 0"'

UNREADABLE = {
    "count": ValueRule("is not a number, or has over 15 digits", f"Correct it. {WEIGH}"),
    "weight": ValueRule(
        "is infinite, or is not a number",
        f"Correct it; or to leave such rows out, name it in `na` and {_LEAVE_OUT}.",
    ),
    "propensity": ValueRule("is not a number", "Write a chance as 0.25, and not as 25%."),
}
"""For the quantities that cannot be blank, so that `na` alone is no fix."""


def records_model(
    levels: Mapping[str, Sequence[str]], ranges: Mapping[str, tuple[float, float]]
) -> Model:
    """Records after cleaning: labels as their match keys, numbers as doubles, and blanks null."""
    columns = {name: _level(keys) for name, keys in levels.items()}
    columns |= {name: _measure(*ends) for name, ends in ranges.items()}
    return Model(columns, name="records")


@cache
def quantities_model() -> Model:
    """The numbers that say how records were gathered, each under its key in the study."""
    columns = {"count": _count(), "weight": _weight(), "propensity": _propensity(), "time": _time()}
    return Model(columns, name="quantities")


def failures(
    model: Model, column: str, values: pl.Series
) -> Iterator[tuple[ValueRule, NDArray[np.bool_]]]:
    """Each rule that some values fail, and which. Pandera's own report would hold the records."""
    if (
        model.columns[column].metadata == _AN_INTERVAL
        and len(values) > 2
        and not values.has_nulls()
    ):
        extremes = pl.Series([values.min(), values.max()])
        if not any(failures(model, column, extremes)):
            return
    frame = values.alias(column).to_frame().lazy()
    for check in model.columns[column].checks:
        passed = check(frame, column).check_output.collect(engine="in-memory").to_series()
        if not passed.all():
            yield ValueRule(str(check.error), str(check.description)), ~passed.to_numpy()


def _level(keys: Sequence[str]) -> pa.Column:
    declared = _check(
        "declared_level",
        pl.first().is_in(keys),
        "is not one of its levels",
        "Add it to `levels`, name it in `na` if it means a blank, or leave it out with `where`.",
    )
    return pa.Column(pl.String, declared, nullable=True)


def _measure(low: float, high: float) -> pa.Column:
    inside = _check(
        "within_range",
        pl.first().is_between(low, high),
        f"is outside the range {low:g} to {high:g}",
        "Widen `range`, or name the value in `na` if it means a blank.",
    )
    return pa.Column(pl.Float64, inside, nullable=True)


def _count() -> pa.Column:
    n, fix = pl.first(), "A count is a whole number of units, 0 or more."
    weigh = f"{fix} {WEIGH}"
    checks = [
        _check("count_given", n.is_not_null(), "is blank", "Write 0 for a cell with no units."),
        _check("count_not_negative", n >= 0, "is negative", fix),
        _check("count_whole", n == n.floor(), "is not a whole number", weigh),
        _check("count_in_limit", n <= MOST_UNITS, f"is above the limit of {MOST_UNITS:.0e}", weigh),
    ]
    return pa.Column(pl.Float64, checks)


def _weight() -> pa.Column:
    w, (low, high) = pl.first(), WEIGHTS
    fix = f"A weight is a positive number. To leave such rows out, {_LEAVE_OUT}."
    scale = "Multiply or divide all weights by one number in [derive]."
    in_scale = (w <= 0) | w.is_between(low, high)
    checks = [
        _check("weight_given", w.is_not_null(), "is blank", fix),
        _check("weight_not_negative", w >= 0, "is negative", fix),
        _check("weight_not_zero", w != 0, "is zero", fix),
        _check("weight_in_scale", in_scale, f"is not from {low:g} to {high:g}", scale),
    ]
    return pa.Column(pl.Float64, checks, metadata=_AN_INTERVAL)


def _propensity() -> pa.Column:
    p, least = pl.first(), LEAST_PROPENSITY
    fix = "Give each unit's chance of the arm that it got, as 0.25 for 25%."
    checks = [
        _check("propensity_given", p.is_not_null(), "is blank", fix),
        _check("propensity_is_chance", (p > 0) & (p <= 1), "is not above 0 and at most 1", fix),
        _check("propensity_in_scale", (p <= 0) | (p >= least), f"is below {least:g}", fix),
    ]
    return pa.Column(pl.Float64, checks, metadata=_AN_INTERVAL)


def _time() -> pa.Column:
    fix = "A time runs from the start of follow-up. If the value means a blank, name it in `na`."
    since_start = _check("time_not_negative", pl.first() >= 0, "is negative", fix)
    return pa.Column(pl.Float64, since_start, nullable=True)


def _check(name: str, holds: pl.Expr, error: str, fix: str) -> pa.Check:
    def run(data: pa.PolarsData) -> Any:
        return data.lazyframe.select(data.key).select(holds.fill_null(True))

    return pa.Check(run, name=name, error=error, description=fix, ignore_na=False)
