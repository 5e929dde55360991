"""What each unit could be given, and what it picks once the limits have prices.

At prices `p`, a unit takes the action with the greatest

    score - p[BUDGET] * cost - p[UNITS] - p[CAPS + action]

if that is above 0. Limits, prices and usage are all vectors in that order.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from poc_core.hashing import Hashes
from poc_core.jit import kernel
from poc_core.model import Floats, Ints

T = TypeVar("T")

BUDGET, UNITS, CAPS = range(3)
NONE = -1

Choices = NDArray[np.int16]
"""An action for each row, or `NONE`."""


@dataclass(frozen=True)
class Menus:
    """A row stands for some units that are alike. Each array has the rows last."""

    score: Floats
    """(actions, rows) the gain less the cost. NaN where the action is not to be taken."""
    cost: Floats
    """(actions, rows), or (actions, 1) if it is the same for all. So are the next two."""
    scale: Floats
    """What the gain was multiplied by."""
    priced: Floats
    """The cost that a choice goes by. It is a leaf's mean, where a whole leaf is to act alike."""
    units: Floats
    groups: Ints
    """(groupings, rows) what is tallied by: the stratum, and any leaf."""
    lot: Hashes
    """Uniform, and seeded. It breaks ties."""

    def __len__(self) -> int:
        return len(self.units)

    def take(self, rows: Any) -> "Menus":
        arrays = (getattr(self, field.name) for field in fields(self))
        return Menus(*(a[..., rows] if a.shape[-1] == len(self) else a for a in arrays))

    @classmethod
    def joined(cls, parts: Sequence["Menus"]) -> "Menus":
        return cls(
            *(np.concatenate([p.whole(field.name) for p in parts], -1) for field in fields(cls))
        )

    def whole(self, name: str) -> Any:
        """An array with a value for every row."""
        array = getattr(self, name)
        return np.broadcast_to(array, (*array.shape[:-1], len(self)))

    def choices(self, prices: Floats) -> Choices:
        return _choices(np.ascontiguousarray(self.score), np.ascontiguousarray(self.priced), prices)

    def totals(self, choices: Choices) -> Floats:
        """The score, and then the usage of each limit."""
        score, cost, units = map(np.ascontiguousarray, (self.score, self.cost, self.units))
        return _totals(score, cost, units, choices)

    def usage(self, given: Floats) -> Floats:
        """Of (actions, rows) units."""
        return np.array([(given * self.cost).sum(), given.sum(), *given.sum(axis=1)])


class Passes(Protocol):
    """Does some work on each batch of a population's menus, which need not fit in memory."""

    def __call__(self, work: Callable[[Menus], T]) -> Iterable[T]: ...


def held(menus: Menus) -> Passes:
    def over(work: Callable[[Menus], T]) -> Iterable[T]:
        return [work(menus)]

    return over


@dataclass(frozen=True)
class Policy:
    """A lottery among a few vectors of prices. They differ only on units that are at the margin."""

    prices: Floats
    """(vectors, limits)"""
    shares: Floats

    def options(self, menus: Menus) -> Choices:
        """(vectors, rows)"""
        return np.stack([menus.choices(prices) for prices in self.prices])

    def chances(self, menus: Menus) -> Floats:
        """(actions, rows)"""
        total = np.zeros(menus.score.shape)
        for share, prices in zip(self.shares, self.prices, strict=True):
            _add_chances(total, menus.choices(prices), share)
        return total

    @property
    def cuts(self) -> Floats:
        """Where a lot, from 0 to 1, passes from one vector to the next."""
        return self.shares.cumsum()[:-1]

    def drawn(self, options: Choices, lot: Hashes) -> Choices:
        choices, torn = options[0].copy(), at_margin(options)
        choices[torn] = options[self.cuts.searchsorted(uniform(lot[torn]), "right"), torn]
        return np.asarray(choices)


def at_margin(options: Choices) -> Ints:
    """The rows on which a policy's vectors disagree."""
    return np.flatnonzero((options != options[0]).any(axis=0))


def uniform(lot: Hashes) -> Floats:
    """From 0 to below 1."""
    return np.asarray((lot >> np.uint64(11)).view(np.int64) / 2.0**53)


@kernel
def _choices(score: Floats, cost: Floats, prices: Floats) -> Choices:
    best, choices = np.zeros(score.shape[1]), np.full(score.shape[1], NONE, np.int16)
    for action in range(len(score)):
        scores, costs, fee = score[action], cost[action], prices[UNITS] + prices[CAPS + action]
        varies, price, first = len(costs) > 1, prices[BUDGET], costs[0] if len(costs) else 0.0
        for row in range(len(best)):
            surplus = scores[row] - price * (costs[row] if varies else first) - fee
            choices[row] = max(choices[row], (action + 1) * (surplus > best[row]) - 1)
            best[row] = np.fmax(best[row], surplus)
    return choices


@kernel
def _add_chances(total: Floats, choices: Choices, share: float) -> None:
    for action in range(len(total)):
        for row in range(len(choices)):
            total[action, row] += share * (choices[row] == action)


@kernel
def _totals(score: Floats, cost: Floats, units: Floats, choices: Choices) -> Floats:
    totals, varies = np.zeros(1 + CAPS + len(score)), cost.shape[1] != 1
    for row, action in enumerate(choices):
        if action != NONE:
            totals[0] += units[row] * score[action, row]
            totals[1 + BUDGET] += units[row] * cost[action, row] if varies else 0.0
            totals[1 + CAPS + action] += units[row]
    for action in range(len(score)):
        totals[1 + UNITS] += totals[1 + CAPS + action]
        totals[1 + BUDGET] += 0.0 if varies else totals[1 + CAPS + action] * cost[action, 0]
    return totals
