"""Whether a trial and a registry can describe one population (Tian and Pearl 2000)."""

from collections.abc import Mapping

import numpy as np
import pandera.polars as pa
import polars as pl
from numpy.typing import NDArray

_ROUNDING = 1e-12


def _is_within_limits(data: pa.PolarsData) -> pl.LazyFrame:
    joint, treated = pl.col("joint"), pl.col("treated")
    return data.lazyframe.select(
        (joint <= pl.col("effect_most") + _ROUNDING)
        & (pl.col("effect_least") <= joint + 1 - treated + _ROUNDING)
    )


CONSISTENCY = pa.Check(
    _is_within_limits,
    name="consistency",
    description="P(x, y) <= P(y_x) <= P(x, y) + 1 - P(x), for some placing of the blanks",
)


def consistent(cells: Mapping[str, NDArray[np.float64]]) -> NDArray[np.bool_]:
    """Which cells pass the check. The arrays and the result all have one shape.

    `joint` is the registry's P(x, y), and `treated` its sum over y. `effect_least` and
    `effect_most` are the trial's P(y_x) with the fewest blanks placed in y, and with the most.
    """
    frame = pl.DataFrame({name: values.ravel() for name, values in cells.items()})
    passed = CONSISTENCY(frame.lazy()).check_output
    return passed.collect().to_series().to_numpy().reshape(cells["joint"].shape)  # type: ignore[no-any-return]
