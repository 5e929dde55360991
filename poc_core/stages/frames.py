"""From arrays over strata to the rows of a published table."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from poc_core.model import Estimate, Status
from poc_core.schemas.columns import ANSWER, STATUS

_MOST_CODED = 5000

Naming = Callable[[Sequence[str | None], NDArray[np.integer]], pl.Series]


def named(names: Sequence[str | None], codes: NDArray[np.integer]) -> pl.Series:
    """Each code's name."""
    return pl.Series(names, dtype=pl.String).gather(codes)


def coded(names: Sequence[str | None], codes: NDArray[np.integer]) -> pl.Series:
    """The same as an Enum, for long tables: the store takes it as text, and far more quickly."""
    return _as_enum(pl.Series(names, dtype=pl.String)).gather(codes)


def coded_labels(labels: pl.DataFrame) -> pl.DataFrame:
    """Likewise, for labels that are about to be repeated. Many distinct ones stay text."""
    texts = labels.select(pl.col(pl.String))
    return labels.with_columns(_as_enum(it) for it in texts if it.n_unique() <= _MOST_CODED)


def _as_enum(texts: pl.Series) -> pl.Series:
    return texts.cast(pl.Enum(texts.drop_nulls().unique(maintain_order=True)))


def status_names(codes: NDArray[np.integer], text: Naming = named) -> pl.Series:
    return text([status.name for status in Status], codes)


def answer_frame(
    labels: pl.DataFrame,
    key: str,
    names: Sequence[str],
    estimates: Sequence[Estimate],
    text: Naming = named,
) -> pl.DataFrame:
    """A row for each row of `labels` and each name: the labels, the name as `key`, the answer."""
    rows = np.repeat(np.arange(len(labels), dtype=np.uint32), len(names))
    columns = {key: text(names, np.tile(np.arange(len(names), dtype=np.uint32), len(labels)))}
    for column in ANSWER:
        values = np.array([getattr(each, column.name) for each in estimates]).T
        if column is STATUS:
            columns[column.name] = status_names(values.ravel(), text)
        else:  # adding makes -0.0 into 0.0
            values = np.add(values, 0.0, order="C").ravel()
            columns[column.name] = pl.Series(values, nan_to_null=True)
    return labels[rows].with_columns(**columns)
