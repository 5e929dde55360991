"""Sums of positive doubles that do not depend on the order of their terms.

A double is a whole number of its last bit, so it can be written in fixed point, as three digits of
27 bits. Digits are integers, and add up exactly. Only the finished sum is rounded.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from poc_core.model import Floats, Ints

BITS = 27
"""Compiled kernels and the lake's entries depend on it, so it never changes."""
MOST_TERMS = 2 ** (63 - BITS)
"""A digit is never carried, and this many terms cannot overflow it."""

_OFFSET = 9  # so that all terms from 1/64 to two million have the same three places
_PLACE_OF, _SHIFT_OF = np.divmod(np.arange(2048) + _OFFSET, BITS)
"""By a double's stored exponent: the place of its last bit, and where in that digit it is."""
_PLACES = int(_PLACE_OF[-1]) + 3
_LEAST_POWER = -1075 - _OFFSET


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

    def take(self, slots: Ints, axis: int = 0) -> "ExactSums":
        return ExactSums(self.digits.take(slots, axis), self.places)

    def add(self, slots: Ints, addends: "Addends") -> None:
        """Add each row of `addends` to its slot."""
        from poc_core.records.counting import kernels

        if isinstance(addends, ExactSums):
            self._make_room(addends.places)
            columns = self.places.searchsorted(addends.places)
            kernels.add_rows(self.digits, slots, addends.digits, columns)
            return
        words = np.ascontiguousarray(addends.T).view(np.int64)
        occurs = np.zeros((len(words), len(_PLACE_OF)), dtype=np.bool_)
        kernels.mark_exponents(occurs, words.view(np.uint64))
        occurs[:, 0] = False  # the exponent of 0
        lowest = _PLACES * np.arange(len(words))[:, np.newaxis] + _PLACE_OF
        self._make_room(lowest[occurs, np.newaxis] + np.arange(3))
        kernels.add_digits(self.digits, slots, words, self.places.searchsorted(lowest), _SHIFT_OF)

    def rounded(self) -> Floats:
        """(series, slots)"""
        series, places = np.divmod(self.places, _PLACES)
        sums = np.zeros((series[-1] + 1, len(self)))
        for row, place, digits in zip(series, places, self.digits.T, strict=True):
            sums[row] += digits * 2.0 ** (BITS * place + _LEAST_POWER)
        return sums

    def _make_room(self, places: Ints) -> None:
        if len(wider := np.union1d(self.places, places)) > len(self.places):
            digits = np.zeros((len(self), len(wider)), dtype=np.int64)
            digits[:, wider.searchsorted(self.places)] = self.digits
            self.digits, self.places = digits, wider


Addends = Floats | ExactSums
"""(rows, series) terms, each 0 or a normal positive double; or sums of such terms."""
