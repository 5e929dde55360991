"""Costs and scales for records that lack them, from the target's units that are most like them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from poc_core.hashing import mix
from poc_core.model import Floats, Ints
from poc_core.selection.menus import uniform
from poc_core.stages.selecting.scoring import Candidates, Gains

_DONORS, _REACH = 8, 0.005
"""Each record takes this many, from among those within this share of all units on either side."""


@dataclass(frozen=True)
class Donors:
    """Units are alike if they share a stratum, and have about the same gains."""

    menu: Floats
    unit: float
    """A usual size of a gain."""
    orders: Sequence[tuple[Ints, Floats, Floats]]
    """For each fold: the units in order of likeness, their likeness, and the units before each."""

    @classmethod
    def of(cls, units: Candidates, gains: Sequence[Gains]) -> "Donors":
        unit, orders = float(np.abs(np.nan_to_num(gains[0].score)).mean()) or 1.0, []
        for each in gains:
            order = np.argsort(likeness := _likeness(units, each, unit), kind="stable")
            orders.append((order, likeness[order], np.append(0, units.units[order].cumsum())))
        return cls(units.menu, unit, orders)

    def completed(self, units: Candidates, gains: Gains, fold: int) -> list[Candidates]:
        """Versions of the units in which nothing is lacking."""
        if not (is_lacking := np.isnan(units.menu)).any():
            return [units]
        (order, likeness, before), own = self.orders[fold], _likeness(units, gains, self.unit)
        first, last = (before[likeness.searchsorted(units.stratum + end)] for end in (0, 1))
        first, last = np.where(first < last, [first, last], [[0], [before[-1]]])
        low = np.maximum(before[likeness.searchsorted(own)] - _REACH * before[-1], first)
        high = np.minimum(before[likeness.searchsorted(own, "right")] + _REACH * before[-1], last)
        places = (
            low + (high - low) * (np.arange(_DONORS)[:, None] + uniform(mix(units.key))) / _DONORS
        )
        donors = order.take(before.searchsorted(places, "right") - 1, mode="clip")
        return [
            replace(units, menu=np.where(is_lacking, self.menu[:, d], units.menu)) for d in donors
        ]


def _likeness(units: Candidates, gains: Gains, unit: float) -> Floats:
    """The stratum, plus from 0 to 1 for the gains."""
    return np.asarray(units.stratum + 0.5 + np.arctan(np.nansum(gains.score, axis=0) / unit) / 4)
