"""Where a sample has no records at all, though the target has many. Models smooth over that."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from poc_core.lazy import lazy
from poc_core.model import Flags, Floats, Ints, sums
from poc_core.models.features import Features
from poc_core.tuning import MISSED


@dataclass(frozen=True)
class Support:
    ends: Floats
    """(2, numbers) the least and the greatest value that is covered."""
    lacks_blank: Flags
    """(numbers,)"""
    lacks_label: list[Flags]
    """For each column of labels, (levels,)."""

    @classmethod
    def of(cls, sample: Features, size: float, target: Features, weights: Floats) -> Self:
        """`size` is the sample's effective size, and `weights` are the target's."""
        due = weights * size / weights.sum()

        def is_gap(is_outside: Flags) -> Flags:
            return np.asarray(due @ is_outside > MISSED)

        low = np.fmin.reduce(sample.numbers, initial=np.inf)
        high = np.fmax.reduce(sample.numbers, initial=-np.inf)
        ends = [
            np.where(is_gap(target.numbers < low), low, -np.inf),
            np.where(is_gap(target.numbers > high), high, np.inf),
        ]
        lacks_blank = is_gap(np.isnan(target.numbers)) & ~np.isnan(sample.numbers).any(axis=0)
        lacks_label = []
        for ours, theirs, levels in zip(
            sample.labels.T, target.labels.T, sample.levels, strict=True
        ):
            seen = np.bincount(ours, minlength=levels)
            missed = sums(theirs.astype(np.int64), due, levels) * (seen == 0)
            # Chance misses about as many records as there are labels seen once (Good, 1953).
            is_elsewhere = missed.sum() > MISSED + 2 * np.count_nonzero(seen == 1)
            lacks_label.append((missed > MISSED) | ((seen == 0) & is_elsewhere))
        return cls(np.array(ends), lacks_blank, lacks_label)

    @lazy
    def _cut(self) -> Ints:
        """The numbers that have a gap."""
        return np.flatnonzero((self.ends[0] > -np.inf) | (self.ends[1] < np.inf) | self.lacks_blank)

    @lazy
    def has_gaps(self) -> bool:
        return bool(len(self._cut)) or any(lacks.any() for lacks in self.lacks_label)

    def covers(self, features: Features) -> Flags:
        is_out = np.zeros(len(features), dtype=np.bool_)
        for at in self._cut:
            values, (low, high) = features.numbers[:, at], self.ends[:, at]
            is_out |= (values < low) | (values > high) | (np.isnan(values) & self.lacks_blank[at])
        for codes, lacks in zip(features.labels.T, self.lacks_label, strict=True):
            if lacks.any():
                is_out |= lacks.take(codes)
        return ~is_out
