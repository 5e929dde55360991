"""The order of a selection's steps."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from poc_core.counts.folds import FOLDS
from poc_core.errors import listed
from poc_core.model import Estimate, Floats, Status
from poc_core.results.manifest import SelectionSummary
from poc_core.selection.prices import ROUGH
from poc_core.stages.frames import coded_labels
from poc_core.stages.selecting import (
    judging,
    net,
    policies,
    spool,
)
from poc_core.stages.selecting.allotting import allotted, left_by, market_of, spooled
from poc_core.stages.selecting.assignments import Assigner, assign
from poc_core.stages.selecting.case import Case
from poc_core.stages.selecting.choosing import learned
from poc_core.stages.selecting.donors import Donors
from poc_core.stages.selecting.judging import Panel
from poc_core.stages.selecting.policies import Entry, Learned, Usage
from poc_core.stages.selecting.publishing import published
from poc_core.stages.selecting.rule import Rule
from poc_core.stages.selecting.scoring import FINAL, Gains, Scoring
from poc_core.study.selection import SELECTION


def select(case: Case) -> tuple[SelectionSummary, Rule]:
    scoring, gains, expected = case.runner.call("learn", partial(learned, case))
    menus = [scoring.priced(case.design, case.target, each) for each in gains]
    panel, units = Panel(case.target, menus), spooled(case, scoring, menus[FINAL])
    holdout = Usage.of(units.holdout, len(case.labels))
    limits = left_by(case, holdout)
    markets = [market_of(case, each) for each in menus]
    allot = partial(allotted, case, units, markets[FINAL], limits)
    allotment, given, wanted = case.runner.call("select", allot)
    if case.store.unit_id:
        labels = coded_labels(case.labels)
        assigner = Assigner(case.campaign, allotment, scoring.bars, labels, case.store)
        case.parts["assignments"] = assign(case.runner, assigner, units, case.units)

    # If nobody is selected, there is no luck to allow for.
    versions = [
        m.solve(np.where(given[spool.UNITS].any(), limits, 0), ROUGH)[0] for m in markets[:FOLDS]
    ]
    course = Learned([*versions, allotment.policy], case.campaign.holdout)
    usage = Usage.of(given + units.holdout, len(case.labels))
    ours = Entry(SELECTION, course, usage, budget=case.campaign.budget)
    entries = [ours, *policies.rivals(case.campaign, units, len(case.labels), ours)]
    entries += policies.curve(markets, menus[FINAL], limits, case.campaign.holdout, holdout)
    donors = _donors(case, gains)
    totals = _judged(case, scoring, entries, panel, donors, expected)
    terms = net.UnitTerms.of(case.design, scoring, donors, units.everyone)
    publish = partial(published, case, scoring, terms, units, given, wanted, totals)
    rule = Rule(case.labels[:, 0].to_numpy(), case.coding, scoring, allotment)
    return case.runner.call("publish selection", publish), rule


def _donors(case: Case, gains: Sequence[Gains]) -> Donors | None:
    """Also notes the columns that the records lack."""
    study, lacking = case.design.study, dict[str, None]()
    roles = [role for role in study.sources if role != study.target]
    for role in roles if any(column.reads for column in case.campaign.columns) else ():
        for column, values in zip(case.campaign.columns, case.sample(role).menu, strict=True):
            lacking |= dict.fromkeys(column.reads if np.isnan(values).any() else ())
    if lacking:
        alike = "stratum and covariates" if study.covariates else "stratum"
        case.notes.append(
            f"selection: some records lack {listed(lacking)}, so the total gain takes an "
            f"action's effect to be unrelated to that, given the {alike}. To drop this "
            "assumption, give every source those columns."
        )
    return Donors.of(case.target, gains[:FOLDS]) if lacking else None


def _judged(
    case: Case,
    scoring: Scoring,
    entries: Sequence[Entry],
    panel: Panel,
    donors: Donors | None,
    expected: Floats,
) -> list[tuple[Entry, Estimate]]:
    judge = partial(judging.on_counts, case.design, case.runner, case.jobs, case.gains, expected)
    if case.adjusted:
        judge = partial(judging.on_records, case.adjusted, scoring, donors, expected)
    ends = judging.with_empty_folds(judge, entries, panel)
    unknown = np.where(case.gains.row.status == Status.conflict, 1, case.gains.row.unknown_share)
    return judging.totals(entries, ends, panel, unknown, case.design.alpha)
