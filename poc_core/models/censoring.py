"""The chance of still being followed: each row's Kaplan-Meier, to the power of a unit's rate."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from poc_core.model import Flags, Floats, Ints, quotient, sums

_MOST_TIMES = 500


@dataclass(frozen=True)
class Baseline:
    times: Floats
    """Sorted. Censoring counts at the last of them that is not later."""
    hazard: Floats
    """(rows, times + 1) the cumulative hazard of censoring before each time, and after the last."""

    @classmethod
    def of(
        cls, row: Ints, time: Floats, is_censored: Flags, weights: Floats, rows: int, rate: Floats
    ) -> Self:
        """Given each unit's `rate`, as in Breslow's estimate."""
        times = np.unique(time[is_censored])
        times = times[:: -(-len(times) // _MOST_TIMES)]
        width = len(times) + 1
        step = row * width + _steps(times, time, is_censored)
        left, lost, rates = (
            sums(step, weights * each, rows * width).reshape(rows, width)
            for each in (1, is_censored, rate)
        )
        at_risk, exposed = (each[:, ::-1].cumsum(axis=1)[:, ::-1] for each in (left, rates))
        jumps = -np.log(np.maximum(1 - quotient(lost, at_risk), 1e-6))
        return cls(times, (jumps * quotient(at_risk, exposed)).cumsum(axis=1))

    def exposure(self, row: Ints, time: Floats, is_censored: Flags | bool = False) -> Floats:
        """The hazard that each unit ran. An event comes before any censoring at its time."""
        return np.where(np.isnan(time), 0, self.hazard[row, _steps(self.times, time, is_censored)])

    def followed(self, row: Ints, time: Floats | None, rate: Floats) -> Floats:
        assert time is not None
        return np.asarray(np.exp(-rate * self.exposure(row, time)))


def _steps(times: Floats, time: Floats, is_censored: Flags | bool) -> Ints:
    return np.where(
        is_censored, times.searchsorted(time, "right"), times.searchsorted(time, "left")
    )
