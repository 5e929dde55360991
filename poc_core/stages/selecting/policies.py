"""The policies whose gain is estimated: the selection, at several budgets, and its rivals."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from poc_core.model import Floats, quotient
from poc_core.runner import Threads
from poc_core.selection import menus as limit
from poc_core.selection.menus import Menus, Policy
from poc_core.selection.prices import ROUGH, Market
from poc_core.stages.selecting.scoring import FINAL
from poc_core.stages.selecting.spool import COST, SCALE, UNITS, Spool
from poc_core.study.selection import SELECTION, Campaign

_CURVE_STEPS = 10


@dataclass(frozen=True)
class Usage:
    """What a policy gives out."""

    totals: Floats
    """(2, actions) units and their cost."""
    scales: Floats | None = None
    """(actions, strata) the sum of those units' scales, where it is known exactly."""
    size: float = 0
    """Of a difference: the greater of the two costs."""

    @classmethod
    def of(cls, tally: Floats, strata: int) -> "Usage":
        return cls(tally[[UNITS, COST], :, :strata].sum(axis=-1), tally[SCALE, :, :strata])

    @property
    def spent(self) -> tuple[int, float]:
        """Whole units, and their cost without the noise of its sum."""
        units, cost = self.totals.sum(axis=1)
        size = max(self.size, abs(cost), 1e-100)
        return round(units), round(float(cost), 10 - math.floor(math.log10(size))) + 0.0

    @property
    def of_limits(self) -> Floats:
        return np.array([self.totals[COST].sum(), self.totals[UNITS].sum(), *self.totals[UNITS]])


@dataclass(frozen=True)
class Learned:
    """Made from the records, so each fold is judged on a version that was made without it."""

    policies: Sequence[Policy]
    """For each fold, and then the final one."""
    holdout: float

    def chances(self, menus: Menus, menu: Floats, fold: int) -> Floats:
        random = self.holdout / (len(menus.score) + 1)
        return random + (1 - self.holdout) * self.policies[fold].chances(menus)


@dataclass(frozen=True)
class Fixed:
    """One action for all, or the one that a column of the menu names. To keep to the limits, only
    a random share of each action's units get it."""

    kept: Floats
    column: int | None = None

    def chances(self, menus: Menus, menu: Floats, fold: int) -> Floats:
        if self.column is None:
            return np.broadcast_to(self.kept[:, None], menus.score.shape)
        return np.asarray(
            self.kept[:, None] * (menu[self.column] == np.arange(len(self.kept))[:, None])
        )


@dataclass(frozen=True)
class Difference:
    one: Fixed
    other: Learned

    def chances(self, menus: Menus, menu: Floats, fold: int) -> Floats:
        return self.one.chances(menus, menu, fold) - self.other.chances(menus, menu, fold)


@dataclass(frozen=True)
class Replayed:
    """The final policy, put to some folds only, in these amounts."""

    policy: Policy
    amounts: Floats
    """For each fold, and then 0."""

    def chances(self, menus: Menus, menu: Floats, fold: int) -> Floats:
        return np.asarray(self.amounts[fold] * self.policy.chances(menus))


Course = Learned | Fixed | Difference | Replayed


@dataclass(frozen=True)
class Entry:
    """A row of `policies`; or, without a name, of `gain_curve`."""

    name: str | None
    course: Course
    usage: Usage
    against: str | None = None
    budget: float | None = None


def rivals(campaign: Campaign, spool: Spool, strata: int, ours: Entry) -> Iterator[Entry]:
    """Each single action and each policy to compare, and its difference from the selection."""
    assert isinstance(ours.course, Learned)
    assert ours.usage.scales is not None
    actions, every = np.eye(len(campaign.offers)), np.ones(len(campaign.offers))
    names = (f"{name} (the action)" if name == SELECTION else name for name in campaign.names)
    given = [(name, spool.everyone, own, None) for name, own in zip(names, actions, strict=True)]
    columns = (campaign.columns.index(column) for column in campaign.compared.values())
    for name, tally, wanted, column in (
        *given,
        *zip(
            campaign.compared, spool.compared, [every] * len(spool.compared), columns, strict=True
        ),
    ):
        kept = _within(campaign.limits, Usage.of(tally, strata).totals, wanted)
        usage, course = Usage.of(tally * kept[:, None], strata), Fixed(kept, column)
        assert usage.scales is not None
        yield Entry(name, course, usage)
        size = max(usage.spent[1], ours.usage.spent[1])
        apart = Usage(usage.totals - ours.usage.totals, usage.scales - ours.usage.scales, size)
        yield Entry(name, Difference(course, ours.course), apart, against=SELECTION)


def _within(limits: Floats, totals: Floats, wanted: Floats) -> Floats:
    """For each action, the share of its units that the limits leave room for."""
    kept = wanted * np.minimum(1, quotient(limits[limit.CAPS :], totals[UNITS]))
    shared = zip(limits[: limit.CAPS], totals[[COST, UNITS]] @ kept, strict=True)
    kept *= min([1, *(most / used for most, used in shared if used > most)])
    units = float(totals[UNITS] @ kept)
    return np.asarray(
        kept * (np.floor(units + 1e-6) / units if (kept != wanted).any() and units else 1)
    )


def curve(
    markets: Sequence[Market], final: Menus, limits: Floats, holdout: float, spent: Usage
) -> Iterator[Entry]:
    """The selection at other budgets, up to the one that buys all that gains. If nothing costs
    anything, at other `max_units`. The markets are those of `limits`, which is what the holdout
    left after it had `spent` its part."""
    axis = limit.BUDGET if markets[FINAL].unlimited[1 + limit.BUDGET] else limit.UNITS
    along = np.arange(len(limits)) == axis
    most = markets[FINAL].solve(np.where(along, np.inf, limits), ROUGH)[1][1 + axis]
    ends = [0, limits[axis], most] if 0 < limits[axis] < 0.9 * most else [0, most]
    steps = np.interp(np.linspace(0, len(ends) - 1, _CURVE_STEPS + 1), range(len(ends)), ends)
    steps = steps[(steps > 0) & ~np.isclose(steps, min(limits[axis], most))]

    def solved(market: Market) -> list[Policy]:
        return [market.solve(np.where(along, step, limits), ROUGH)[0] for step in steps]

    for step, *policies in zip(steps, *Threads().map("", solved, markets), strict=True):
        given = policies[FINAL].chances(final) * final.units * (1 - holdout)
        totals = spent.totals + np.array([given.sum(axis=1), (given * final.cost).sum(axis=1)])
        budget = step + spent.totals[COST].sum() if axis == limit.BUDGET else None
        yield Entry(None, Learned(policies, holdout), Usage(totals), budget=budget)
