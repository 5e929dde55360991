"""Signs that a column is no covariate: it numbers the records, or it alone fixes a variable."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from poc_core.lazy import lazy
from poc_core.model import Codes, Floats, Ints, combined, quotient, sums

Values = Floats | Ints | Codes

_LEAST_NEIGHBOURS = 40
_WHOLE = 2**24
"""Single precision holds every whole number below this."""

_LEAST_RECORDS, _LEAST_OTHERS = 100, 20
"""In all, and apart from those with the commonest value. Fewer can be separated by luck."""

_MOST_LEVELS = 200


def is_serial(values: Floats, records: Floats) -> bool:
    """Whether these are whole numbers that are often neighbours, and yet next to never equal.

    Two measurements are equal at least half as often as they are 1 apart. Two ids never are.
    """
    is_exact = np.abs(values) < _WHOLE
    values, records = values[is_exact], records[is_exact]
    if (values != np.rint(values)).any():
        return False
    distinct = np.unique(values)
    neighbours = np.count_nonzero(np.diff(distinct) == 1)
    return bool(neighbours >= max(_LEAST_NEIGHBOURS, 20 * (records.sum() - len(distinct))))


@dataclass(frozen=True)
class Target:
    """A variable that a column might give away. Each array is (rows,)."""

    values: Floats | Ints
    """Codes of levels, or else a number's ranks, which no outlier can sway."""
    records: Floats
    is_number: bool

    @classmethod
    def of(cls, values: Values, records: Floats, *, is_number: bool) -> Self | None:
        """None if it varies too little to tell."""
        codes = np.unique(values, return_inverse=True)[1]
        sizes = sums(codes, records, 1)
        if sizes.sum() < _LEAST_RECORDS or sizes.sum() - sizes.max() < _LEAST_OTHERS:
            return None
        ranks = (sizes.cumsum() - sizes / 2) / sizes.sum()
        return cls(ranks[codes] if is_number else codes, records, is_number)

    def unexplained(self, column: Ints, *, is_ordered: bool) -> float:
        """The share of its variance that is left among records that are alike in the column.

        The column has codes, which for a number are in its order, with 0 for a blank. The share is
        about 1 if the column tells nothing, however many values it has, and 0 if it tells all.
        """
        within = min(map(self._variance, self._groupings(column, is_ordered)))
        return within / self._whole

    @lazy
    def _whole(self) -> float:
        return self._variance(np.zeros(len(self.records), np.int64))

    def _groupings(self, column: Ints, is_ordered: bool) -> Iterator[Ints]:
        codes = combined(column)
        if not is_ordered or codes.max() < min(_MOST_LEVELS, self.records.sum() / 4):
            yield codes
            return
        # Neighbouring values in pairs, both ways, since one way may straddle a threshold.
        for shift in (2, 3):
            yield (codes + shift) // 2 * (column > 0)

    def _variance(self, group: Ints) -> float:
        """Within groups, without bias; for levels, Gini's. Infinite if most records are alone."""
        sizes = sums(group, self.records, 0)
        freedom = sizes.sum() - np.count_nonzero(sizes)
        if freedom < sizes.sum() / 3:
            return np.inf
        if self.is_number:
            means = quotient(sums(group, self.records * self.values, 0), sizes)
            return float((self.records * (self.values - means[group]) ** 2).sum() / freedom)
        cell = combined(group, self.values.astype(np.int64))
        unlike = 1 - sums(cell, self.records, 0)[cell] / sizes[group]
        return float((self.records * unlike).sum() / freedom)
