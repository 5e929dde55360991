"""The samples of many strata, side by side.

With `m` treatments and `n` outcomes, a stratum's table has `2m + 1` rows and `n + 1` columns:

    rows 0 .. m-1     the trial's arms, each a sample of its own
    rows m .. 2m-1    the registry, by treatment taken  }  one sample
    row 2m            the registry's blank treatments   }
    column n          blank outcomes

A sample without records has its whole share in its last, blank, cell. So a missing arm, a missing
source and a blank are one thing to everything downstream.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from poc_core.model import Cells, Flags, Floats, Ints

Groups = tuple[tuple[int, ...], ...]
"""A partition of the treatments."""

Samples = tuple[Floats, Floats, Floats]
"""`counts`, `sizes` and `interior` with the strata first, for loops over one stratum at a time."""

TOLERANCE = 1e-12
"""Shares that are closer than this differ by rounding alone."""


@dataclass(frozen=True)
class Tables:
    counts: Floats
    """(rows, columns, strata) as recorded. Intervals come from these."""
    fitted: Floats | None = None
    """(rows, columns, strata) the shares after repair, if there was any."""
    interior: Floats | None = None
    """(rows, strata) the sum of `u * (1 - u)` for a numeric outcome. A value at `u` of its range
    counts `u` towards the top and `1 - u` towards the bottom, and varies less by that much."""
    _views: dict[Groups, "Tables"] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return int(self.counts.shape[-1])

    @property
    def m(self) -> int:
        return len(self.counts) // 2

    @cached_property
    def sizes(self) -> Floats:
        """(m + 1, strata) the units in each arm, and in the registry."""
        return self.per_sample(self.counts.sum(axis=1))

    @cached_property
    def observed(self) -> Floats:
        """(rows, columns, strata) each cell's share of its sample."""
        m, empty = self.m, self.sizes == 0
        shares: Floats = self.counts / self._by_row(self.sizes + empty)[:, None]
        shares[:m, -1] += empty[:m]
        shares[-1, -1] += empty[m]
        return shares

    @property
    def shares(self) -> Floats:
        """What the bounds come from."""
        return self.observed if self.fitted is None else self.fitted

    @cached_property
    def unknown(self) -> Floats:
        """(m + 1, strata) the share of each sample that is blank or unseen."""
        return self._blank(self.observed)

    @cached_property
    def open(self) -> Flags:
        """(m + 1, strata) the samples whose `shares` leave some units unplaced."""
        return self._blank(self.shares) > TOLERANCE

    @cached_property
    def by_stratum(self) -> Samples:
        interior = np.empty((0, len(self))) if self.interior is None else self.interior
        return flat(self.counts).T.copy(), self.sizes.T.copy(), interior.T.copy()

    def per_sample(self, rows: Floats) -> Floats:
        return np.concatenate([rows[: self.m], rows[self.m :].sum(axis=0, keepdims=True)])

    def _blank(self, shares: Floats) -> Floats:
        rows = shares[:, -1].copy()
        rows[-1] = shares[-1].sum(axis=0)
        return self.per_sample(rows)

    def with_shares(self, fitted: Floats) -> Self:
        tables = replace(self, fitted=fitted)
        vars(tables).update(sizes=self.sizes, observed=self.observed)
        return tables

    def resized(self, sizes: Floats) -> "Tables":
        """The same shares, in samples of these sizes."""
        factor = self._by_row(sizes / np.maximum(self.sizes, 1))
        interior = None if self.interior is None else self.interior * factor
        return Tables(self.counts * factor[:, None], interior=interior)

    def _by_row(self, samples: Floats) -> Floats:
        return samples[np.minimum(np.arange(len(self.counts)), self.m)]

    def take(self, strata: Ints) -> Self:
        if len(strata) == len(self):
            return self
        parts = (self.counts, self.fitted, self.interior)
        return type(self)(*(p if p is None else p.take(strata, axis=-1) for p in parts))  # type: ignore[arg-type]

    def narrowed(self, groups: Groups) -> "Tables":
        """Each group as one treatment. A group of several has registry records, but no arm."""
        if len(groups) == self.m:
            return self
        if groups not in self._views:
            if len(self._views) > 8:
                self._views.clear()
            fitted = None if self.fitted is None else _merged(self.fitted, groups)
            if fitted is not None:
                fitted[np.flatnonzero([len(group) > 1 for group in groups]), -1] = 1
            interior = None if self.interior is None else _merged(self.interior, groups)
            self._views[groups] = Tables(_merged(self.counts, groups), fitted, interior)
        return self._views[groups]

    @cached_property
    def without_registry(self) -> "Tables":
        counts, fitted = self.counts.copy(), self.shares.copy()
        counts[self.m :] = fitted[self.m :] = 0
        fitted[-1, -1] = 1
        return replace(self, counts=counts, fitted=fitted)


def flat(cells: Floats) -> Floats:
    """(rows, columns, strata) as (cells, strata)."""
    return cells.reshape(cells.shape[0] * cells.shape[1], -1)


def _merged(rows: Floats, groups: Groups) -> Floats:
    m = len(rows) // 2
    merged = np.zeros((2 * len(groups) + 1, *rows.shape[1:]))
    merged[-1] = rows[-1]
    for at, group in enumerate(groups):
        if len(group) == 1:
            merged[at] = rows[group[0]]
        for treatment in group:
            merged[len(groups) + at] += rows[m + treatment]
    return merged


def from_arrays(trial: Floats, registry: Floats, interior: Floats | None = None) -> Tables:
    """From each source's counts, of shape (m + 1, n + 1, strata) with the blanks last.

    A trial record of no arm could be in any, so every arm counts it as a blank outcome.
    """
    counts = np.concatenate([trial[:-1], registry])
    counts[: len(trial) - 1, -1] += trial[-1].sum(axis=0)
    return Tables(counts, interior=interior)


def from_cells(sources: Sequence[Cells | None], strata: int, names: tuple[str, str]) -> Tables:
    """From the trial's and the registry's cells, by the named treatment and outcome."""
    some = next(cells for cells in sources if cells is not None)
    (trial, trial_interior), (registry, registry_interior) = (
        dense(some.take(slice(0)) if cells is None else cells, strata, names) for cells in sources
    )
    if trial_interior is None or registry_interior is None:
        return from_arrays(trial, registry)
    return from_arrays(trial, registry, np.concatenate([trial_interior[:-1], registry_interior]))


def dense(cells: Cells, strata: int, names: tuple[str, str]) -> tuple[Floats, Floats | None]:
    """One source's (m + 1, n + 1, strata) counts, and its interior if the outcome is numeric."""
    treatment, outcome = (cells.variables[name] for name in names)
    rows, row = treatment.blank + 1, cells.codes[names[0]].astype(np.int64)

    def add(index: Ints, weights: Floats | Ints, size: int) -> Floats:
        sums = np.bincount(index * strata + cells.stratum, weights, size * strata)
        return sums.astype(np.float64, copy=False).reshape(size, strata)

    if outcome.range is None or cells.values is None:
        columns = outcome.blank + 1
        counts = add(row * columns + cells.codes[names[1]], cells.n, rows * columns)
        return counts.reshape(rows, columns, strata), None
    low, high = outcome.range
    blank = np.isnan(cells.values)
    top = np.where(blank, 0, (cells.values - low) / (high - low))
    columns_of = [add(row, cells.n * part, rows) for part in (1 - top - blank, top, blank)]
    return np.stack(columns_of, axis=1), add(row, cells.n * top * (1 - top), rows)
