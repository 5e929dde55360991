"""Sums over a stream of records, which come out alike in any order."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from poc_core.counts.cells import BUCKETS
from poc_core.inference.clusters import sparse
from poc_core.jit import inlined, kernel
from poc_core.model import Floats, Ints

_LANES = 4
"""Sums of one group that are kept apart, so that an addition need not wait for the last."""


@dataclass
class Ledger:
    """Named sums over records.

    With `grids`, each term is first rounded to a power of two at which its sum is exact, so that
    the order of the records has no say.
    """

    grids: Mapping[Hashable, float] = field(default_factory=dict)
    totals: dict[Hashable, Any] = field(default_factory=dict)
    sizes: dict[Hashable, float] = field(default_factory=dict)
    """The sums of the terms' absolute values."""

    def _grid(self, key: Hashable, values: Floats) -> float:
        """0 if there is none. The terms' size is then noted, from which one can be had."""
        if not (grid := self.grids.get(key, 0.0)):
            self.sizes[key] = self.sizes.get(key, 0.0) + float(np.abs(values).sum())
        return grid

    def add(self, key: Hashable, index: Ints, values: Floats, size: int) -> None:
        found = _sums(index, values, size, self._grid(key, values)).sum(axis=0)
        self.totals[key] = self.totals.get(key, 0) + found

    def add_by_cluster(
        self, key: Hashable, stratum: Ints, bucket: Any, values: Floats, strata: int
    ) -> None:
        values = _on_grid(values, self._grid(key, values))
        part = sparse(values, stratum, bucket, (strata, BUCKETS))
        self.totals[key] = self.totals.get(key, 0) + part

    def __add__(self, other: "Ledger") -> "Ledger":
        totals, sizes = (
            {key: ours.get(key, 0) + theirs.get(key, 0) for key in {**ours, **theirs}}
            for ours, theirs in ((self.totals, other.totals), (self.sizes, other.sizes))
        )
        return Ledger(self.grids, totals, sizes)

    def grids_for(self, times: float) -> dict[Hashable, float]:
        """For up to this many times as many records, with room for rare ones that weigh more."""
        return {
            key: 2.0 ** (math.ceil(math.log2(size * times)) + 8 - 53)
            for key, size in self.sizes.items()
            if size > 1e-250
        }


@inlined
def _rounded(value: float, grid: float) -> float:
    return np.rint(value * (1 / grid)) * grid if grid else value


@kernel
def _on_grid(values: Floats, grid: float) -> Floats:
    found = np.empty(len(values))
    for at in range(len(values)):
        found[at] = _rounded(values[at], grid)
    return found


@kernel
def _sums(index: Ints, values: Floats, size: int, grid: float) -> Floats:
    """(lanes, size)"""
    lanes = _LANES if 16 * size < len(index) else 1
    totals = np.zeros((lanes, size))
    for at in range(len(index)):
        totals[np.uintp(at & (lanes - 1)), np.uintp(index[at])] += _rounded(values[at], grid)
    return totals
