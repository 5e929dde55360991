"""Verdicts, each stratum's best action, and the order in which strata are filled."""

from bisect import bisect_right
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from poc_core.model import Estimate, Flags, Floats, Ints
from poc_core.tuning import FEW_STRATA


@dataclass(frozen=True)
class Criteria:
    """How actions are scored, what they cost, and the limits."""

    rule: str
    costs: tuple[float, ...]
    budget: float | None = None
    max_units: int | None = None

    def score(self, gains: Estimate) -> Floats:
        if self.rule == "midpoint":
            return (gains.lower + gains.upper) / 2
        return gains.ci_lower if self.rule == "confident" else gains.lower

    def best(self, scores: Floats) -> tuple[Ints, Floats, Floats]:
        """From (actions, strata): each stratum's best action, its score, and its priority."""
        scores = np.nan_to_num(scores, nan=-np.inf, neginf=-np.inf)
        action, score = scores.argmax(axis=0), scores.max(axis=0)
        if self.budget is None:
            return action, score, score
        cost = np.array(self.costs)[action]
        return action, score, np.divide(score, cost, out=np.full(len(cost), np.inf), where=cost > 0)


@dataclass(frozen=True)
class Allotment:
    """Each array is over strata."""

    action: Ints
    """The action of highest positive score, or -1."""
    rank: Ints
    """From 1; 0 without an action."""
    selected: Ints
    """The units that get the action."""


def verdicts(gains: Estimate) -> dict[str, Flags]:
    """The first that holds is the verdict."""
    return {
        "gains": gains.ci_lower > 0,
        "loses": gains.ci_upper < 0,
        "need_more_data": (gains.lower > 0) | (gains.upper < 0),
        "undecided": np.ones(gains.lower.shape, dtype=np.bool_),
    }


def choose(criteria: Criteria, scores: Floats, units: Ints, ids: Ints) -> Allotment:
    """`scores` is (actions, strata), with NaN where an action is not to be taken."""
    action, score, priority = criteria.best(scores)
    pays = np.flatnonzero(score > 0)
    order = pays[np.lexsort((ids[pays], -score[pays], -priority[pays]))]
    rank, selected = np.zeros((2, len(units)), dtype=np.int64)
    rank[order] = 1 + np.arange(len(order))
    selected[order] = _fill(criteria, action[order], units[order])
    return Allotment(np.where(score > 0, action, -1), rank, selected)


def fold_choice(
    criteria: Criteria, scores: Floats, units: Ints, ids: Ints, made: Allotment
) -> Allotment:
    """The selection from a fold's scores, at about the size of the one that was `made`.

    A fold's noisier scores pass a threshold more or less often than the whole's. Among few strata
    the size that was made tells of their luck, so there the fold keeps more to its own.
    """
    own, (action, score, priority) = choose(criteria, scores, units, ids), criteria.best(scores)
    strata = np.count_nonzero(made.selected)
    size = own.selected.sum() + (made.selected.sum() - own.selected.sum()) * strata / (
        strata + FEW_STRATA
    )
    order = np.lexsort((ids, -score, -np.where(score > 0, priority, score), own.selected == 0))
    wanted = (units * np.isfinite(score))[order]
    selected = np.zeros_like(units)
    selected[order] = np.clip(round(size) - (wanted.cumsum() - wanted), 0, wanted)
    return Allotment(action, own.rank, selected)


def spent(criteria: Criteria, action: Ints, units: Ints) -> Fraction:
    """Money is added as the decimals that users wrote, so that 0.3 buys three at 0.1."""
    totals = np.bincount(action, units, len(criteria.costs))
    prices = map(_exact, criteria.costs)
    return sum(
        (price * int(total) for price, total in zip(prices, totals, strict=True)), Fraction()
    )


def _exact(amount: float) -> Fraction:
    return Fraction(repr(float(amount)))


def _fill(criteria: Criteria, action: Ints, units: Ints) -> Ints:
    """Fill the strata in order. What one cannot use up goes to later ones with cheaper actions."""
    filled, waiting = np.zeros_like(units), np.arange(len(units))
    room = int(units.sum()) if criteria.max_units is None else criteria.max_units
    money = spent(criteria, action, units) if criteria.budget is None else _exact(criteria.budget)
    while len(waiting) and room:
        whole = _whole_strata(criteria, action[waiting], units[waiting], room, money)
        done, last, waiting = waiting[:whole], waiting[whole : whole + 1], waiting[whole + 1 :]
        filled[done] = units[done]
        room, money = (
            room - int(units[done].sum()),
            money - spent(criteria, action[done], units[done]),
        )
        for stratum in last:
            price = _exact(criteria.costs[action[stratum]])
            filled[stratum] = part = min(room, money // price) if price else room
            room, money = room - part, money - part * price
        affordable = np.array([_exact(cost) <= money for cost in criteria.costs])
        waiting = waiting[affordable[action[waiting]]]
    return filled


def _whole_strata(criteria: Criteria, action: Ints, units: Ints, room: int, money: Fraction) -> int:
    """How many strata, from the first, fit whole."""
    fit = int(np.searchsorted(units.cumsum(), room, side="right"))
    return bisect_right(
        range(1, fit + 1), money, key=lambda k: spent(criteria, action[:k], units[:k])
    )
