"""From arrays over strata to the rows of a published table."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from poc_core.model import Estimate, Status
from poc_core.schemas.columns import ANSWER, STATUS


def named(names: Sequence[str | None], codes: NDArray[np.integer]) -> pl.Series:
    """Each code's name."""
    return pl.Series(names, dtype=pl.String).gather(codes)


def status_names(codes: NDArray[np.integer]) -> pl.Series:
    return named([status.name for status in Status], codes)


def answer_frame(
    labels: pl.DataFrame, key: str, names: Sequence[str], estimates: Sequence[Estimate]
) -> pl.DataFrame:
    """A row for each row of `labels` and each name: the labels, the name as `key`, the answer."""
    rows = np.repeat(np.arange(len(labels), dtype=np.uint32), len(names))
    columns = {key: named(names, np.tile(np.arange(len(names), dtype=np.uint32), len(labels)))}
    for column in ANSWER:
        values = np.stack([getattr(each, column.name) for each in estimates], axis=1).ravel()
        columns[column.name] = (
            status_names(values) if column is STATUS else pl.Series(values + 0.0, nan_to_null=True)
        )
    return labels[rows].with_columns(**columns)
