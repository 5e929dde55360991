"""The rows with the lowest keys, merged and sorted, so that only their content shows."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from poc_core.models.rows import Rows
from poc_core.records.counting.exact_sums import Addends, ExactSums
from poc_core.records.counting.grid import opens_run
from poc_core.records.rows.row_parts import ALL_KEYS, BATCH_ROWS, RowPart
from poc_core.runner import Runner

_ROWS_A_KEY = 20

Summed = tuple[Rows, Addends | None]
"""Rows, and their weights in a form that adds up alike in any order."""


def sample(parts: Sequence[RowPart], most: int, runner: Runner) -> tuple[Rows, int]:
    """Where rows repeat, few keys stand for many, so the threshold rises until enough are left.

    A key is taken whole or not at all, so a sample must also have many keys to be like its source.
    """
    threshold = min(ALL_KEYS, ALL_KEYS * most // sum(map(len, parts)))
    while True:
        rows, sums = _gathered(runner.map("sample", partial(_lowest, threshold), parts))
        size = min(len(rows), _ROWS_A_KEY * int(opens_run([rows.key]).sum()))
        if threshold == ALL_KEYS or 2 * size >= most:
            break
        threshold = min(ALL_KEYS, threshold * most // max(size, 1) + threshold // most)
    if isinstance(sums, ExactSums):
        rows = replace(rows, cells=replace(rows.cells, weights=sums.rounded()))
    return rows, threshold


def _lowest(threshold: int, part: RowPart) -> Summed:
    return _gathered(
        (rows, None if rows.cells.weights is None else rows.cells.weights.T)
        for rows in part.batches(threshold)
    )


def _gathered(batches: Iterable[Summed]) -> Summed:
    waiting: list[Summed] = []
    for batch in batches:
        waiting.append(batch)
        if sum(len(rows) for rows, _ in waiting) > 2 * len(waiting[0][0]) + BATCH_ROWS:
            waiting = [_merged(waiting)]
    return _merged(waiting)


def _merged(batches: Sequence[Summed]) -> Summed:
    rows = Rows.joined([rows for rows, _ in batches])
    cells = rows.cells
    others = (each for each in (cells.values, cells.time, cells.cluster) if each is not None)
    keys: list[NDArray[Any]] = [rows.key, cells.stratum, *cells.codes.values()]
    keys += [np.nan_to_num(each, nan=-np.inf) for each in others]
    order = np.lexsort(keys[::-1])
    opens = opens_run([key[order] for key in keys])
    merged = rows.take(order[opens])
    n = np.add.reduceat(cells.n[order], np.flatnonzero(opens))
    sums = None if cells.weights is None else ExactSums.zeros(len(n))
    slots = np.empty(len(order), dtype=np.int64)
    slots[order] = np.cumsum(opens) - 1
    for batch, addends in batches:
        if sums is not None and addends is not None:
            sums.add(slots[: len(batch)], addends)
        slots = slots[len(batch) :]
    return replace(merged, cells=replace(merged.cells, n=n)), sums
