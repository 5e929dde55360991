"""Sums of positive doubles that do not depend on the order of their terms.

A double is a whole number of its last bit, so it can be written in fixed point, as three digits of
27 bits. Digits are integers, and add up exactly. Only the finished sum is rounded.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from poc_core.model import Flags, Floats, Ints

BITS = 27
"""Compiled kernels and the lake's entries depend on it, so it never changes."""
MOST_TERMS = 2 ** (63 - BITS)
"""A digit is never carried, and this many terms cannot overflow it."""

_PLACES = 80  # enough for every double
_LEAST_POWER = -1075  # the worth of a double's last bit, if its stored exponent is 0


@dataclass
class ExactSums:
    """For each slot, the sums of a few series. Only places that some term reaches are kept."""

    digits: Ints
    """(slots, places)"""
    places: Ints = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    """(places,) in order: the series times `_PLACES`, plus the digit's place in it."""

    @classmethod
    def zeros(cls, slots: int) -> Self:
        return cls(np.zeros((slots, 0), dtype=np.int64))

    def __len__(self) -> int:
        return len(self.digits)

    def __getitem__(self, which: slice | Flags | Ints) -> "ExactSums":
        return ExactSums(self.digits[which], self.places)

    def add(self, slots: Ints, addends: "Addends") -> None:
        """Add each row of `addends` to its slot."""
        from poc_core.records.counting import kernels

        if isinstance(addends, ExactSums):
            columns = self._columns(addends.places)
            kernels.add_rows(self.digits, slots, addends.digits, columns)
            return
        words = np.ascontiguousarray(addends).view(np.int64)
        column_of = np.zeros((words.shape[1], _PLACES), dtype=np.int64)
        kernels.mark_places(column_of, words)
        places = np.flatnonzero(column_of)
        column_of.flat[places] = self._columns(places)
        kernels.add_digits(self.digits, slots, words, column_of)

    def rounded(self) -> Floats:
        """(series, slots)"""
        series, places = np.divmod(self.places, _PLACES)
        sums = np.zeros((series[-1] + 1, len(self)))
        for row, place, digits in zip(series, places, self.digits.T, strict=True):
            sums[row] += digits * 2.0 ** (BITS * place + _LEAST_POWER)
        return sums

    def _columns(self, places: Ints) -> Ints:
        """Where these places are, once there is room for them."""
        if len(wider := np.union1d(self.places, places)) > len(self.places):
            digits = np.zeros((len(self), len(wider)), dtype=np.int64)
            digits[:, wider.searchsorted(self.places)] = self.digits
            self.digits, self.places = digits, wider
        return self.places.searchsorted(places)


Addends = Floats | ExactSums
"""(rows, series) terms, each 0 or a normal positive double; or sums of such terms."""
