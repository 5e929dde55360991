"""The Pandera model of a source's records.

Every check looks at one value, so it is run on a column's distinct values, however many records
hold them.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandera.polars as pa
import polars as pl
from numpy.typing import NDArray

MOST_UNITS = 10**15
"""Whole numbers up to here are exact as doubles, which the statistics use."""

Model = pa.DataFrameSchema


class ValueRule(NamedTuple):
    error: str
    """Ends the sentence "the value ..."."""
    fix: str


def records_model(
    levels: Mapping[str, Sequence[str]],
    ranges: Mapping[str, tuple[float, float]],
    count: str | None,
) -> Model:
    """Records after cleaning: labels as their match keys, numbers as doubles, and blanks null."""
    columns = {name: _level(keys) for name, keys in levels.items()}
    columns |= {name: _measure(*ends) for name, ends in ranges.items()}
    return Model(columns | ({count: _count()} if count else {}), name="records")


def failures(
    model: Model, column: str, values: pl.Series
) -> Iterator[tuple[ValueRule, NDArray[np.bool_]]]:
    """Each rule that some values fail, and which. Pandera's own report would hold the records."""
    frame = values.alias(column).to_frame().lazy()
    for check in model.columns[column].checks:
        passed = check(frame, column).check_output.collect().to_series()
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
    checks = [
        _check("count_given", n.is_not_null(), "is blank", "Write 0 for a cell with no units."),
        _check("count_not_negative", n >= 0, "is negative", fix),
        _check("count_whole", n == n.floor(), "is not a whole number", fix),
        _check("count_in_limit", n <= MOST_UNITS, f"is above the limit of {MOST_UNITS:.0e}", fix),
    ]
    return pa.Column(pl.Float64, checks)


def _check(name: str, holds: pl.Expr, error: str, fix: str) -> pa.Check:
    def run(data: pa.PolarsData) -> Any:
        return data.lazyframe.select(data.key).select(holds.fill_null(True))

    return pa.Check(run, name=name, error=error, description=fix, ignore_na=False)
