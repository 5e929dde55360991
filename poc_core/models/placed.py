"""Where each record stands in its own table. With covariates, every unit has one."""

from dataclasses import dataclass, replace

import numpy as np

from poc_core.counts.allocation import Allocation
from poc_core.counts.bands import Cuts, banded
from poc_core.counts.cells import UNITS, Cells, Counts
from poc_core.counts.layout import Layout
from poc_core.counts.placement import Axes, placed
from poc_core.model import Flags, Floats, Ints, Range, Role
from poc_core.models.rows import Rows


@dataclass(frozen=True)
class Sampling:
    """How a study's records were gathered, and whom they are to answer for."""

    layout: Layout
    axes: Axes
    drop: bool
    span: Range | None
    """Of a numeric outcome."""
    target: Role
    allocation: Allocation | None
    cuts: Cuts | None = None
    """If a numeric outcome is read in bands."""


@dataclass(frozen=True)
class Placed:
    """A source's entries. A record may have several, or none."""

    cells: Cells
    unit: Ints
    """The row of the records that each comes from."""
    row: Ints
    column: Ints
    u: Floats
    """A numeric outcome, from 0 to 1 over its range."""
    is_censored: Flags
    is_dropped: Flags

    @property
    def is_lost(self) -> Flags:
        return self.is_censored | self.is_dropped


def place(sampling: Sampling, role: Role, rows: Rows, *, pooled: bool = False) -> Placed:
    cells, unit = rows.cells, np.arange(len(rows))
    if sampling.cuts is not None:
        cells = banded(cells, sampling.axes[1], sampling.cuts)
    if role == "trial" and sampling.allocation:
        cells, unit = sampling.allocation.weighed(cells)
    names = [name for name in sampling.axes if name in cells.variables]
    cells = replace(
        cells,
        stratum=unit,
        variables={name: cells.variables[name] for name in names},
        codes={name: cells.codes[name] for name in names if name in cells.codes},
    )
    found = placed(
        Counts(unit, {role: cells}), sampling.axes, sampling.layout, pooled, sampling.drop
    )
    parts, row, column = zip(*found, strict=True)
    cells, column_of = Cells.joined(parts), np.concatenate(column)
    is_blank, u = column_of == sampling.layout.n, np.zeros(len(cells.n))
    if sampling.span and cells.values is not None:
        u = np.where(is_blank, 0, (cells.values - sampling.span[0]) / np.ptp(sampling.span))
    is_censored = is_blank & (False if cells.time is None else ~np.isnan(cells.time))
    is_dropped = is_blank & ~is_censored & ~cells.is_absent & sampling.drop
    return Placed(cells, cells.stratum, np.concatenate(row), column_of, u, is_censored, is_dropped)


def is_placed(sampling: Sampling, cells: Cells) -> Flags:
    """Which records have a row. One whose treatment or arm is blank has none if blanks drop out."""
    names = [name for name in sampling.axes[::2] if name in cells.variables]
    return ~(cells.is_blank(names) & sampling.drop)


def frequencies(cells: Cells) -> Floats:
    """Sampling weights that add up to the number of equal records that would say as much."""
    units = cells.sums(UNITS)
    return np.asarray(units * units.sum() / max((units**2 / cells.n).sum(), 1e-300))
