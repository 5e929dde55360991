"""The tables of many strata, side by side."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from poc_core.counts.layout import BLANK, REGISTRY, Layout
from poc_core.jit import kernel
from poc_core.lazy import lazy
from poc_core.model import Flags, Floats, Ints

Groups = tuple[tuple[int, ...], ...]
"""A partition of the treatments."""

TOLERANCE = 1e-12
"""Shares that are closer than this differ by rounding alone."""


@dataclass(frozen=True)
class Tables:
    """A numeric outcome has two levels, the ends of its range. A value at `u` of the way between
    them counts `u` towards the top and `1 - u` towards the bottom."""

    layout: Layout
    counts: Floats
    """(rows, columns, strata) each sample's shares as recorded, times its effective size."""
    fitted: Floats | None = None
    """(rows, columns, strata) the shares that choose the forms, if they are not the recorded."""
    squares: Floats | None = None
    """(rows, strata) for a numeric outcome, the sum of `(u - least extreme)^2`."""
    extremes: Floats | None = None
    """(2, strata) for a numeric outcome, in terms of `u`."""
    _views: dict[Groups, "Tables"] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return int(self.counts.shape[-1])

    @lazy
    def sizes(self) -> Floats:
        """(samples, strata) the number of equal, independent records that would say as much."""
        return self.layout.per_sample(self.counts.sum(axis=1))

    @lazy
    def observed(self) -> Floats:
        return self.layout.shares(self.counts)

    @property
    def shares(self) -> Floats:
        return self.observed if self.fitted is None else self.fitted

    @lazy
    def is_live(self) -> Flags:
        """(cells,) which have a share in any stratum."""
        return _any_in_rows(np.ascontiguousarray(flat(self.shares)))

    @lazy
    def unknown(self) -> Floats:
        """(samples, strata) the share that is blank or unseen."""
        return self.layout.blank(self.observed)

    @lazy
    def open(self) -> Flags:
        """(samples, strata) where `shares` leave some units unplaced."""
        return self.layout.blank(self.shares) > TOLERANCE

    @lazy
    def has_records(self) -> Flags:
        """(cells,) the same by the shares as recorded."""
        return _any_in_rows(np.ascontiguousarray(flat(self.observed)))

    @lazy
    def numbers(self) -> tuple[Floats, Floats]:
        """`squares` per record, and `extremes`. They have no rows unless the outcome is numeric."""
        if self.squares is None or self.extremes is None:
            return np.empty((0, len(self))), np.empty((0, len(self)))
        sizes = np.maximum(self.sizes, TOLERANCE)[self.layout.sample]
        return self.squares / sizes, np.ascontiguousarray(self.extremes)

    def with_shares(self, fitted: Floats) -> Self:
        tables = replace(self, fitted=fitted)
        known = vars(self).keys() & {"sizes", "observed", "unknown"}
        vars(tables).update({name: getattr(self, name) for name in known})
        return tables

    def repeated(self, copies: int) -> "Tables":
        """All the strata, and then all again."""
        parts = self.fitted, self.squares, self.extremes
        tiled = (part if part is None else np.tile(part, copies) for part in parts)
        tables = Tables(self.layout, np.tile(self.counts, copies), *tiled)
        vars(tables).update(
            sizes=np.tile(self.sizes, copies), unknown=np.tile(self.unknown, copies)
        )
        return tables

    def take(self, strata: Ints) -> "Tables":
        if len(strata) == len(self):
            return self
        parts = self.fitted, self.squares, self.extremes
        taken = (part if part is None else part.take(strata, axis=-1) for part in parts)
        return Tables(self.layout, self.counts.take(strata, axis=-1), *taken)

    def rows_in(self, groups: Groups) -> Ints:
        """(rows,) each row's place in the `narrowed` tables. An arm that has none gets -1."""
        if len(groups) == self.layout.m:
            return np.arange(self.layout.shape[0])
        arm, taken = np.full((2, self.layout.m), -1)
        for at, group in enumerate(groups):
            arm[list(group)] = at if len(group) == 1 else -1
            taken[list(group)] = len(groups) + at
        return np.concatenate([arm, taken, [2 * len(groups)]])

    def widened(self, forms: Floats, groups: Groups) -> Floats:
        """(forms, rows, columns) from (forms, cells) on the `narrowed` tables."""
        rows = forms.reshape(len(forms), -1, self.layout.n + 1)
        if len(groups) == self.layout.m:
            return rows
        return np.pad(rows, ((0, 0), (0, 1), (0, 0)))[:, self.rows_in(groups)]

    def narrowed(self, groups: Groups) -> "Tables":
        """Each group as one treatment. A group of several has registry records, but no arm."""
        if len(groups) == self.layout.m:
            return self
        if groups not in self._views:
            if len(self._views) > 8:
                self._views.clear()
            layout, places = replace(self.layout, m=len(groups)), self.rows_in(groups)

            def merged(rows: Floats) -> Floats:
                return np.stack([rows[places == at].sum(axis=0) for at in range(layout.shape[0])])

            fitted = None if self.fitted is None else merged(self.fitted)
            if fitted is not None:
                fitted[np.flatnonzero([len(group) > 1 for group in groups]), BLANK] = 1
            squares = None if self.squares is None else merged(self.squares)
            counts = merged(self.counts)
            self._views[groups] = Tables(layout, counts, fitted, squares, self.extremes)
        return self._views[groups]

    @lazy
    def without_registry(self) -> "Tables":
        counts, fitted = self.counts.copy(), None if self.fitted is None else self.fitted.copy()
        counts[self.layout.registry] = 0
        if fitted is not None:
            fitted[self.layout.registry] = 0
            fitted[REGISTRY, BLANK] = 1
        return replace(self, counts=counts, fitted=fitted)


def flat(cells: Floats) -> Floats:
    """(rows, columns, strata) as (cells, strata)."""
    return cells.reshape(cells.shape[0] * cells.shape[1], -1)


@kernel
def _any_in_rows(cells: Floats) -> Flags:
    """Unlike NumPy, it stops at a row's first share."""
    found = np.zeros(len(cells), np.bool_)
    for cell in range(len(cells)):
        for first in range(0, cells.shape[1], 256):
            part, shares = cells[cell, first : first + 256], 0
            for s in range(len(part)):
                shares += part[s] != 0
            if shares:
                found[cell] = True
                break
    return found
