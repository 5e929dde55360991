"""From a policy, which meets the limits on average, to whole units that meet them exactly.

A unit at the margin draws its action by its lot. The few whose lots are near a cut are left
*open*, and a small linear program spends on them what the others leave.
"""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from itertools import count

import numpy as np

from poc_core.hashing import Hashes, mix
from poc_core.highs import program
from poc_core.model import Flags, Floats, Ints, quotient, sums
from poc_core.selection.menus import (
    BUDGET,
    CAPS,
    NONE,
    UNITS,
    Choices,
    Menus,
    Passes,
    Policy,
    at_margin,
    uniform,
)

_ALL_OPEN = 200
"""Up to this many units that are torn between the same actions are all open."""

_NEXT_IN_LINE = 100
"""Rows beyond the margin that may get what is left over, if that buys no unit at the margin."""


@dataclass(frozen=True)
class Allotment:
    policy: Policy
    lots: Hashes
    """Of the open rows, in order."""
    marks: Floats
    """The sum of each one's scores. A unit that has since changed is a new unit."""
    given: Floats
    """(actions, open rows) whole units."""
    chances: Floats
    """(open rows,) of what each got. NaN where the policy's own chances hold."""

    def find(self, menus: Menus) -> tuple[Ints, Ints]:
        """The rows that are open, and their places here."""
        lots = menus.lot
        leading = np.zeros(2**18, dtype=np.bool_)  # far quicker than a search for every row
        leading[self.lots >> np.uint64(46)] = True
        rows = np.flatnonzero(leading.take((lots >> np.uint64(46)).view(np.int64)))
        at = self.lots.searchsorted(lots[rows]).clip(max=len(self.lots) - 1)
        is_open = (self.lots[at] == lots[rows]) & (self.marks[at] == _marks(menus.take(rows)))
        return rows[is_open], at[is_open]

    def actions(self, menus: Menus, options: Choices) -> Choices:
        """Where each row is one unit."""
        choices, (rows, at) = self.policy.drawn(options, menus.lot), self.find(menus)
        given = self.given[:, at]
        choices[rows] = np.where(given.any(axis=0), given.argmax(axis=0), NONE)
        return choices

    def chance(self, menus: Menus, options: Choices, got: Choices) -> Floats:
        """That each unit had of being allotted the action that it `got`."""
        chance, (rows, at) = (options[0] == got).astype(np.float64), self.find(menus)
        torn = at_margin(options)
        chance[torn] = self.policy.shares @ (options[:, torn] == got[torn])
        own = self.chances[at]
        chance[rows] = np.where(np.isnan(own), np.where(chance[rows] > 0, chance[rows], 1), own)
        return np.asarray(chance)


def fill(over: Passes, policy: Policy, score: float, limits: Floats) -> tuple[Allotment, Menus]:
    """Also gives the open rows. `score` is the policy's total."""
    sizes: Counter[int] = Counter()
    for found in over(partial(_dilemmas, policy)) if len(policy.shares) > 1 else ():
        sizes.update(found)
    for attempt in count():
        parts = list(over(partial(_split, policy, sizes, 4.0**attempt)))
        closed = np.sum([totals for totals, *_ in parts], axis=0)
        menus, is_whole = (
            _merged(Menus.joined([part[1] for part in parts])),
            _widest(sizes, attempt),
        )
        left = limits * (1 + 1e-12 * (np.arange(len(limits)) == BUDGET)) - closed[1:]
        if (left >= 0).all() or is_whole:
            given = _best(menus, policy, left.clip(0))
            rounding = len(policy.shares) * np.fmax(menus.score, 0).max(initial=0)
            reached = closed[0] + np.nansum(given * menus.score)
            if is_whole or (len(menus) and reached >= score * (1 - 1e-8) - rounding):
                break
    is_small = _torn(policy.options(menus), sizes)[1] <= _ALL_OPEN
    given, waiting = _topped_up(menus, given, left - menus.usage(given)), menus.take(slice(0))
    spare = left - menus.usage(given)
    if policy.prices[:, BUDGET].any() and spare[BUDGET] >= min(part[2] for part in parts):
        waiting = _next_in_line(Menus.joined(list(over(partial(_waiting, policy)))))
        menus, given = (
            Menus.joined([menus, waiting]),
            np.hstack([given, np.zeros(waiting.score.shape)]),
        )
        given = _topped_up(menus, given, spare)
    is_own = np.append(is_small, np.zeros(len(waiting), dtype=np.bool_))
    chances = np.where(is_own, _share_of_equals(menus, given), np.nan)
    kept = np.flatnonzero((np.arange(len(menus)) < len(is_small)) | given.any(axis=0))
    kept = kept[np.argsort(menus.lot[kept])]
    menus = menus.take(kept)
    return Allotment(policy, menus.lot, _marks(menus), given[:, kept], chances[kept]), menus


def _marks(menus: Menus) -> Floats:
    return sum(np.nan_to_num(menus.score), np.zeros(len(menus)))


def _reach(units: Floats) -> Floats:
    """How far from a cut, in lots, a unit is open: four standard deviations of the draw."""
    return np.where(units <= _ALL_OPEN, 1, 2 / np.sqrt(units) + 20 / units)


def _widest(sizes: Counter[int], attempt: int) -> bool:
    return bool(4.0**attempt * _reach(np.array(max(sizes.values(), default=1.0))) >= 1)


def _codes(options: Choices) -> tuple[Ints, Hashes]:
    """The rows on which the vectors disagree, and for each a hash of how."""
    rows = at_margin(options)
    codes = np.zeros(len(rows), dtype=np.uint64)
    for choices in options[:, rows]:
        codes = mix(codes + choices.astype(np.uint64))
    return rows, codes


def _dilemmas(policy: Policy, menus: Menus) -> dict[int, float]:
    """How many units are torn in each way."""
    rows, codes = _codes(policy.options(menus))
    kinds, kind = np.unique(codes, return_inverse=True)
    units = sums(kind, menus.units[rows], len(kinds))
    return dict(zip(kinds.tolist(), units.tolist(), strict=True))


def _torn(options: Choices, sizes: Counter[int]) -> tuple[Ints, Floats]:
    """The rows at the margin, and how many units share each one's dilemma."""
    (rows, codes), kinds = _codes(options), sorted(sizes)
    units = np.array([sizes[kind] for kind in kinds], dtype=np.float64)
    return rows, units[np.array(kinds, dtype=np.uint64).searchsorted(codes)]


def _split(
    policy: Policy, sizes: Counter[int], widening: float, menus: Menus
) -> tuple[Floats, Menus, float]:
    """The totals of the closed rows, the open rows, and the least that any action costs."""
    options = policy.options(menus)
    choices, (rows, units) = policy.drawn(options, menus.lot), _torn(options, sizes)
    gap = np.abs(uniform(menus.lot[rows]) - policy.cuts[:, None]).min(axis=0, initial=1)
    opened = rows[(gap <= widening * _reach(units.clip(1))) & (menus.units[rows] > 0)]
    choices[opened] = NONE
    cheapest = menus.cost.min(initial=np.inf, where=menus.cost > 0)
    return menus.totals(choices), menus.take(opened), float(cheapest)


def _waiting(policy: Policy, menus: Menus) -> Menus:
    is_left = (policy.options(menus) == NONE).all(axis=0) & (menus.units > 0)
    return _next_in_line(menus.take(is_left & (menus.score > 0).any(axis=0)))


def _next_in_line(menus: Menus) -> Menus:
    """For each action, the rows that gain most for its cost."""
    kept = np.zeros(len(menus), dtype=np.bool_)
    for ratio in np.where(menus.score > 0, quotient(menus.score, menus.cost), 0):
        last = max(len(ratio) - _NEXT_IN_LINE, 0)
        least = np.partition(ratio, last)[last] if len(ratio) else 0
        tied = np.unique(menus.lot[ratio == least])[:_NEXT_IN_LINE]
        kept |= (ratio > least) | (
            (ratio == least) & (least > 0) & (menus.lot <= tied.max(initial=0))
        )
    return _merged(menus.take(kept))


def _merged(menus: Menus) -> Menus:
    """In order of lot. Rows without ids that are equal have one lot, and become one."""
    _, first, same = np.unique(menus.lot, return_index=True, return_inverse=True)
    return replace(menus.take(first), units=sums(same, menus.units, len(first)))


def _equals(menus: Menus) -> tuple[Ints, Ints]:
    """The first row that has each menu, and each row's place among those."""
    codes = np.zeros(len(menus), dtype=np.uint64)
    for values in (*menus.score, *menus.whole("cost")):
        codes = mix(codes ^ np.nan_to_num(values).view(np.uint64))
    _, first, kind = np.unique(codes, return_index=True, return_inverse=True)
    order = np.argsort(first)
    return first[order], np.argsort(order)[kind]


def _best(menus: Menus, policy: Policy, left: Floats) -> Floats:
    """(actions, rows) units, by the linear program. Equal rows take theirs in order of lot."""
    if not len(menus):
        return np.zeros(menus.score.shape)
    first, kind = _equals(menus)
    kinds = replace(menus.take(first), units=sums(kind, menus.units, len(first)))
    row, action = np.nonzero(policy.chances(kinds).T)
    score, cost = kinds.score[action, row], kinds.whole("cost")[action, row]
    every, dearest = np.arange(len(row)), cost.max() or 1.0
    limit = np.concatenate([0 * row + BUDGET, 0 * row + UNITS, CAPS + action, len(left) + row])
    order, values = (
        np.argsort(limit, kind="stable"),
        np.append(cost / dearest, np.ones(3 * len(row))),
    )
    most = np.append(left / np.append(dearest, np.ones(len(left) - 1)), kinds.units)
    entries = limit[order], np.tile(every, 4)[order], values[order]
    model = program(-score / score.max(), entries, np.full(len(most), -np.inf), most)
    totals = np.zeros(kinds.score.shape)
    totals[action, row] = np.maximum(model.getSolution().col_value, 0)
    totals = _in_turn(totals, kinds.score)
    # Each row's place in the queue of its equals.
    queue = np.argsort(kind, kind="stable")
    before = np.empty(len(menus))
    before[queue] = menus.units[queue].cumsum() - menus.units[queue]
    before -= before[first][kind]
    starts, stops = (np.clip(end[:, kind] - before, 0, menus.units) for end in totals)
    return np.asarray(stops - starts)


def _in_turn(totals: Floats, score: Floats) -> Floats:
    """(2, actions, kinds) where each action's whole units start and stop, the best action first.
    The fractions are left for the top-up."""
    order = np.argsort(-np.nan_to_num(score), axis=0, kind="stable")
    whole = np.floor(totals * (1 + 1e-14) + 1e-9)
    stops = np.empty_like(whole)
    np.put_along_axis(stops, order, np.take_along_axis(whole, order, 0).cumsum(axis=0), 0)
    return np.array([stops - whole, stops])


def _topped_up(menus: Menus, given: Floats, left: Floats) -> Floats:
    """Spend what rounding left: greedily by score, or by score per cost if that gains more."""
    score = np.nan_to_num(menus.score)
    orders = score, score / np.maximum(menus.cost, 1e-100)
    tries = [_greedy(menus, given.copy(), left.clip(0), order) for order in orders]
    return max(tries, key=lambda each: (each * score).sum())


def _greedy(menus: Menus, given: Floats, left: Floats, priority: Floats) -> Floats:
    cost = menus.whole("cost")
    for _ in range(2 * _NEXT_IN_LINE):
        room = np.minimum(
            menus.units - given.sum(axis=0), np.minimum(left[CAPS:], left[UNITS])[:, None]
        )
        bought = np.where(cost > 0, left[BUDGET] / np.maximum(cost, 1e-100), np.inf)
        room = np.floor(np.minimum(room, bought) + 1e-9)
        is_open: Flags = (room >= 1) & (priority > 0)
        if not is_open.any():
            break
        at = np.unravel_index(np.where(is_open, priority, 0).argmax(), priority.shape)
        given[at] += room[at]
        left[[BUDGET, UNITS, CAPS + int(at[0])]] -= room[at] * np.array([cost[at], 1, 1])
    return given


def _share_of_equals(menus: Menus, given: Floats) -> Floats:
    """Of the rows with the same menu, the share that got the same."""
    kind = _equals(menus)[1]
    both = kind * (len(given) + 1) + np.where(given.any(axis=0), 1 + given.argmax(axis=0), 0)
    return np.asarray(np.bincount(both)[both] / np.bincount(kind)[kind])
