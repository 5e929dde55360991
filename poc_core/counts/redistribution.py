"""Units whose outcome is lost at random hand their weight on to those who are still followed.

This is Efron's redistribution to the right. With `m` the cells' masses in order of time, and
`rest[j]` the mass after `j`, a cell that is kept ends with

    m[i] * factor[i],    factor[i] = product over the lost j before i of (1 + m[j] / rest[j]).

This gives Aalen and Johansen's estimate. An outcome that is dropped is lost at the very start.
Those who are lost after the last that is kept have nobody to hand on to, and stay as blanks.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from poc_core.counts.cells import MASS, Cells
from poc_core.jit import kernel
from poc_core.lazy import lazy
from poc_core.model import Flags, Floats, Ints


@dataclass(frozen=True)
class Redistribution:
    order: Ints
    """The cells by group and time. The other arrays are in this order."""
    is_last: Flags
    is_lost: Flags
    mass: Floats

    @classmethod
    def of(cls, group: Ints, time: Floats, is_lost: Flags, mass: Floats) -> Self:
        """Those who are lost at a time were still at risk of the events at that time."""
        order = np.lexsort((is_lost, time, group))
        is_last = np.diff(group[order], append=-1) != 0
        kept = np.cumsum(~is_lost[order])
        has_heir = kept[is_last][np.cumsum(is_last) - is_last] > kept
        return cls(order, is_last, is_lost[order] & has_heir, mass[order])

    @classmethod
    def among(cls, cells: Cells, group: Ints, is_blank: Flags, *, drop: bool) -> Self | None:
        """Of the censored, and with `drop` of the true blanks too, within groups. None if none."""
        time = np.where(is_blank, np.nan, np.inf) if cells.time is None else cells.time
        stays = is_blank & np.isnan(time) & (cells.is_absent | (not drop))
        if not (is_lost := is_blank & ~stays).any():
            return None
        return cls.of(2 * group + stays, np.nan_to_num(time, nan=-1), is_lost, cells.sums(MASS))

    @lazy
    def _steps(self) -> tuple[Floats, Floats]:
        return _factors(self.mass, self.is_lost, self.is_last)

    @lazy
    def factor(self) -> Floats:
        """(cells,) what each cell's weight is multiplied by: 0 if it is handed on."""
        return self._unsorted(self._steps[0] * ~self.is_lost)

    def slopes(self, values: Floats) -> Floats:
        """(cells,) how the sum of `mass * factor * values` grows with each cell's mass."""
        return self._unsorted(_slopes(values[self.order], *self._steps, self.mass, self.is_lost))

    def _unsorted(self, values: Floats) -> Floats:
        unsorted = np.empty_like(values)
        unsorted[self.order] = values
        return unsorted


@kernel
def _factors(mass: Floats, is_lost: Flags, is_last: Flags) -> tuple[Floats, Floats]:
    factor, rest = np.ones(len(mass)), np.zeros(len(mass))
    for i in range(len(mass) - 2, -1, -1):
        rest[i] = 0.0 if is_last[i] else rest[i + 1] + mass[i + 1]
    for i in range(len(mass) - 1):
        if not is_last[i]:
            factor[i + 1] = factor[i] * (1 + mass[i] / rest[i] if is_lost[i] else 1.0)
    return factor, rest


@kernel
def _slopes(values: Floats, factor: Floats, rest: Floats, mass: Floats, is_lost: Flags) -> Floats:
    """A lost cell is worth the mean of those after it. Each later unit dilutes what it hands on."""
    worth, later = values.copy(), 0.0
    for i in range(len(mass) - 1, -1, -1):
        worth[i] = later if is_lost[i] else values[i]
        later = (later * rest[i] + worth[i] * mass[i]) / (rest[i] + mass[i])
    slopes, dilution = np.empty(len(mass)), 0.0
    for i in range(len(mass)):
        slopes[i] = factor[i] * worth[i] - dilution
        if is_lost[i]:
            dilution += factor[i] * worth[i] * mass[i] / rest[i]
        dilution *= rest[i] > 0
    return slopes
