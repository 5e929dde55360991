"""From every unit's menu to the units that get each action, within the limits."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from poc_core.errors import InputError
from poc_core.model import Floats
from poc_core.records import RowPart, UnitPart
from poc_core.selection import menus as limit
from poc_core.selection.fill import Allotment, fill
from poc_core.selection.menus import NONE, Menus, held
from poc_core.selection.prices import EXACT, ROUGH, Market
from poc_core.stages.selecting import spool
from poc_core.stages.selecting.case import Case
from poc_core.stages.selecting.policies import Usage
from poc_core.stages.selecting.scoring import FINAL, ByLeaf, ByStratum, Scoring
from poc_core.stages.selecting.spool import Spool, Spooler


def market_of(case: Case, menus: Menus) -> Market:
    free = replace(menus, units=menus.units * (1 - case.campaign.holdout))
    return Market(held(free), len(menus.score))


def spooled(case: Case, scoring: Scoring, menus: Menus) -> Spool:
    parts: Sequence[UnitPart | RowPart] = case.population
    if not case.store.unit_id:
        if not case.records:
            return Spool.of_strata(menus)
        parts = case.records.records.parts[case.design.study.target]
    if case.scratch:
        case.scratch.mkdir(mode=0o700, exist_ok=True)
    leaves = len(scoring.gains.trees[FINAL].leaves) if isinstance(scoring.gains, ByLeaf) else 0
    coding = None if isinstance(scoring.gains, ByStratum) else case.coding
    final = replace(scoring, gains=scoring.gains.final())
    given = case.labels[:, 0].to_numpy(), coding, len(case.labels) + leaves, case.scratch
    return Spooler(case.design, final, *given, None if case.records else menus).spool(
        case.runner, parts
    )


def left_by(case: Case, holdout: Usage) -> Floats:
    names = case.campaign.limit_names
    for name, most, used in zip(names, case.campaign.limits, holdout.of_limits, strict=True):
        if used > most * (1 + 1e-12):
            raise InputError(
                f"selection.holdout: its random actions alone take {used:,.10g}, and {name} is "
                f"{most:,.10g}. Hold out fewer, or raise the limit."
            )
    return np.maximum(case.campaign.limits - holdout.of_limits, 0)


def allotted(
    case: Case, units: Spool, guide: Market, limits: Floats
) -> tuple[Allotment, Floats, float]:
    """The allotment, its tally, and the units that would be selected if nothing were scarce."""
    strata, actions = units.strata, len(case.campaign.offers)
    if strata is None:
        market = Market(units, actions)
        for prices in guide.solve(limits, ROUGH)[0].prices:  # the sample's are nearly right
            market.attempt(prices)
    else:
        market = Market(held(replace(strata, units=strata.units - units.held)), actions)
    policy, totals = market.solve(limits, EXACT)
    allotment, opened = fill(units, policy, totals[0], limits)
    groups = units.everyone.shape[-1]
    closed = units(partial(_closed, allotment, groups))
    given = sum(closed, spool.offered(opened, groups, allotment.given))
    return allotment, given, market.unlimited[1 + limit.UNITS]


def _closed(allotment: Allotment, groups: int, menus: Menus) -> Floats:
    choices = allotment.policy.drawn(allotment.policy.options(menus), menus.lot)
    choices[allotment.find(menus)[0]] = NONE
    return spool.tally(menus, choices, groups)
