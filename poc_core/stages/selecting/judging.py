"""What each policy gains in all, free of the winner's curse.

A policy is a query whose form differs from unit to unit. All that shaped a fold's version of it
came from the other folds, so that fold's records judge it fairly. The policy that is published had
a quarter more records, and differs from those versions for a few units. That difference alone is
valued by the shrunken gains:

    total = the folds' gain, as judged + (the final policy - the folds' mean) * expected gains

A policy that takes an action away, as a difference does, counts that action's other end.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add

import numpy as np

from poc_core.bounds.planner import BoundedQuery
from poc_core.counts.folds import FOLDS
from poc_core.inference.adjusted import Adjustment, Batch
from poc_core.inference.answer import Scale, finished
from poc_core.inference.evidence import Evidence
from poc_core.inference.intervals import of_sums
from poc_core.inference.ledger import Ledger
from poc_core.inference.margins import BETWEEN, SIMPLE, VALUE, VARIANCE
from poc_core.inference.moments import Moments
from poc_core.inference.queries import AskedQuery, judged
from poc_core.inference.scores import Scorer, Scores, cross_fit
from poc_core.model import SIGNS, Estimate, Flags, Floats, Ints, Status, quotient, spans, sums
from poc_core.models.rows import Rows
from poc_core.runner import Runner, Threads
from poc_core.selection.menus import Menus
from poc_core.stages.adjusted import Adjusted
from poc_core.stages.answer import Asker, Job
from poc_core.stages.selecting.appraisal import Appraisal
from poc_core.stages.selecting.donors import Donors
from poc_core.stages.selecting.policies import Course, Entry, Fixed, Learned, Replayed, Usage
from poc_core.stages.selecting.scoring import FINAL, Candidates, Scoring
from poc_core.stages.selecting.spool import COST
from poc_core.study.design import Design
from poc_core.tuning import SWAYED

Ends = list[Moments]


@dataclass(frozen=True)
class Panel:
    """The target's units, or a sample of them, in order of stratum."""

    units: Candidates
    menus: Sequence[Menus]
    """For each fold, and then the final ones."""

    def block(self, span: slice) -> "Panel":
        rows = slice(*self.units.stratum.searchsorted([span.start, span.stop]))
        units = replace(self.units, features=None).take(rows)
        units = replace(units, stratum=units.stratum - span.start)
        return Panel(units, [each.take(rows) for each in self.menus])

    def given(self, course: Course, folds: Sequence[int] = (*range(FOLDS), FINAL)) -> Floats:
        """(folds + 1, actions, rows) the units that get each action."""
        chances = [course.chances(self.menus[k], self.units.menu, k) for k in folds]
        return np.asarray(np.array(chances) * self.units.units)


def _worth(amounts: Floats, ends: Floats) -> Floats:
    """(2,) both ends of a sum, from its amounts of some gains and those gains' (2, ...) ends."""
    if amounts.min(initial=0) >= 0:
        return np.array([(amounts * end).sum() for end in ends])
    more, less = amounts.clip(0), (-amounts).clip(0)
    return np.array([(more * ends[end] + less * ends[1 - end]).sum() for end in (0, 1)])


def with_empty_folds(
    judge: Callable[[Sequence[Entry], Panel], list[Ends]], entries: Sequence[Entry], panel: Panel
) -> list[Ends]:
    """Each entry's ends, where the selection may be close to taking nobody.

    Cross-fitting is unbiased because runs that just fail to select show a loss. Those report 0, so
    the runs that just succeed must bear that loss. By symmetry, it is the luck of the folds without
    whose records nobody would be selected.
    """
    ends, ours = judge(entries, panel), entries[0].course
    assert isinstance(ours, Learned)
    *is_empty, is_nobody = (
        not p.chances(m).any() for p, m in zip(ours.policies, panel.menus, strict=True)
    )
    if is_nobody or not any(is_empty):
        return ends
    amounts = (1 - ours.holdout) * np.array([[*is_empty, 0], [*[np.mean(is_empty)] * FOLDS, 0]])
    nothing = Usage(0 * entries[0].usage.totals)
    replays = [Entry(None, Replayed(ours.policies[FINAL], each), nothing) for each in amounts]
    theirs, usual = judge(replays, replace(panel, menus=[panel.menus[FINAL]] * (FOLDS + 1)))
    luck = [one.value - other.value for one, other in zip(theirs, usual, strict=True)]
    for at, entry in enumerate(entries):
        if at == 0 or entry.against:
            lost = luck[::-1] if entry.against else luck
            ends[at] = [end.plus(VALUE, -each) for end, each in zip(ends[at], lost, strict=True)]
    return ends


def totals(
    entries: Sequence[Entry],
    ends: Sequence[Ends],
    panel: Panel,
    unknown: Floats,
    alpha: float | None,
) -> list[tuple[Entry, Estimate]]:
    """The selection is the first entry, and a difference follows its policy. `unknown` is each
    action's share in each stratum."""
    found: list[Estimate] = []
    for entry, each in zip(entries, ends, strict=True):
        given = np.abs(panel.given(entry.course, [FINAL]))
        share = quotient((given * unknown[:, panel.units.stratum]).sum(), given.sum())
        if given.sum() < 0.5:
            each = [Moments.exact(np.zeros((1, 1)))] * 2
            if entry.against:  # one policy under two names has one answer
                found[-1] = found[0]
        z = alpha and of_sums(alpha, is_chosen=not isinstance(entry.course, Fixed))
        values, limits = [end.value[0] for end in each], [end.limit(z) for end in each if z]
        reach = 2 * float(np.abs(values + limits).max() + np.abs(entry.usage.totals[COST]).sum())
        scale, status = Scale((-reach, reach), (-reach, reach)), np.zeros(1, dtype=np.uint8)
        found.append(
            finished(values, limits or None, scale, status, share.clip(0, 1).round(9)[None])
        )
    return list(zip(entries, found, strict=True))


@dataclass(frozen=True)
class _Hearing:
    job: Job
    panel: Panel
    judged: Floats
    expected: Floats
    variance: Floats
    scales: Sequence[Floats | None]


def on_counts(
    design: Design,
    runner: Runner,
    jobs: Sequence[Job],
    gains: Appraisal,
    expected: Floats,
    entries: Sequence[Entry],
    panel: Panel,
) -> list[Ends]:
    """Where a unit's gain is its stratum's."""
    assert design.campaign
    hearings = [
        _Hearing(
            job,
            panel.block(span),
            gains.judged[..., span],
            expected[..., span],
            gains.variance[..., span],
            [None if e.usage.scales is None else e.usage.scales[:, span] for e in entries],
        )
        for job in jobs
        for span in [job.block.span]
    ]
    work = partial(_hear, design, [entry.course for entry in entries])
    blocks, found = list(runner.map("judge", work, hearings)), []
    for entry, *parts in zip(entries, *blocks, strict=True):
        cost = entry.usage.totals[COST] @ design.campaign.unpaid[:, 0]
        ends = zip(SIGNS, zip(*parts, strict=True), strict=True)
        found.append([reduce(add, each).plus(VALUE, -sign * cost) for sign, each in ends])
    return found


def _hear(design: Design, courses: Sequence[Course], hearing: _Hearing) -> list[Ends]:
    panel, strata, found = hearing.panel, hearing.variance.shape[-1], []
    parts = list(_forms(design, hearing.job)) if design.alpha else []
    for course, exact in zip(courses, hearing.scales, strict=True):
        given = panel.given(course) * panel.menus[FINAL].scale
        amounts = np.array([[sums(panel.units.stratum, row, strata) for row in k] for k in given])
        folds, final = amounts[:FOLDS], amounts[FINAL] if exact is None else exact
        values = _worth(final, hearing.expected)
        if not design.alpha:
            found.append([Moments.exact(np.array([[value]])) for value in values])
            continue
        values += _worth(folds, hearing.judged - hearing.expected[:, None]) / FOLDS
        apart = ((final - folds.mean(axis=0)) ** 2 * hearing.variance).sum()
        ends = [reduce(add, (part.moments(folds, end) for part in parts)) for end in (0, 1)]
        ends = [each.plus(BETWEEN, (SWAYED - 1) * each.rows[BETWEEN]) for each in ends]
        found.append(
            [
                each.plus(VALUE, value - each.value).plus(SIMPLE, apart).plus(VARIANCE, apart)
                for each, value in zip(ends, values, strict=True)
            ]
        )
    return found


@dataclass(frozen=True)
class _Forms:
    """The actions' forms in some of a block's strata, on tables that have every treatment."""

    evidence: Evidence
    strata: Flags
    counts: Flags
    """Which of those strata are summed from these forms."""
    actions: Sequence[Sequence[tuple[Floats, Ints]]]
    """For each action and end: the forms, and the one that each fold and stratum chose."""

    def moments(self, folds: Floats, end: int) -> Moments:
        """Of the sum of (folds, actions, strata) amounts."""
        tables, amounts = self.evidence.entries.tables, folds[..., self.strata] * self.counts
        forms = np.zeros((FOLDS * len(tables), 1, tables.layout.cells))
        for ends, own in zip(
            self.actions, amounts.swapaxes(0, 1).reshape(len(self.actions), -1), strict=True
        ):
            for (choices, best), part in ((ends[end], own), (ends[1 - end], -own)):
                at = np.flatnonzero(part > 0)
                forms[at, 0] += part[at, None] * choices[best[at]]
        groups = tuple((arm,) for arm in range(tables.layout.m))
        tiny = 1e-13 * np.abs(forms).max(initial=0)
        return judged(
            forms, np.arange(len(forms)), groups, tables, self.evidence, tiny
        ).moments.total()


def _forms(design: Design, job: Job) -> Iterator[_Forms]:
    asker = Asker(design, job, row_limits=False)
    for flags, evidence in asker.parts + asker.relaxed:
        tables, actions = evidence.entries.tables, []
        for query in (action.under(evidence.setting) for action in design.actions):
            ends = []
            for bound in AskedQuery(query, evidence).out_of_fold:
                forms = tables.widened(bound.forms[:, 0], query.space.groups)
                forms[:, tables.layout.registry] *= query.polytope.reads_registry
                ends.append((forms.reshape(len(forms), -1), bound.best))
            actions.append(ends)
        yield _Forms(evidence, flags, evidence.findings.status < Status.refuted, actions)


@dataclass(frozen=True)
class _Judge:
    design: Design
    adjustment: Adjustment
    scoring: Scoring
    courses: Sequence[Course]
    donors: Donors | None
    in_conflict: Flags

    def __call__(self, batch: Batch, ledger: Ledger, scale: float) -> Ledger:
        for assumed, scorer in self.adjustment.scorers(batch, ledger, scale, _all_in_one):
            queries = [action.under(assumed.setting) for action in self.design.actions]
            ends = list(zip(*(self._scores(scorer, query) for query in queries), strict=True))
            for at, (amounts, cost) in enumerate(self._amounts(scorer)):
                for end, sign in enumerate(SIGNS):
                    more = zip(amounts.clip(0), ends[end], strict=True)
                    less = zip((-amounts).clip(0), ends[1 - end], strict=True)
                    scorer.add_forms((at, end), [scorer.combined([*more, *less], -sign * cost)])
        return ledger

    def _scores(self, scorer: Scorer, query: BoundedQuery) -> Iterator[Scores]:
        view, is_open = query.view(scorer.weighed.tables), self.in_conflict[scorer.weighed.stratum]
        for bound, (least, _) in zip(
            query.bounds(view, with_forms=True), spans(query.allowed), strict=True
        ):
            (found,) = scorer.scores(bound.forms, bound.best, view, query.space.groups)
            yield scorer.combined([(np.where(is_open, 0.0, 1), found)], np.where(is_open, least, 0))

    def _amounts(self, scorer: Scorer) -> Iterator[tuple[Floats, Floats]]:
        """For each policy: (actions, rows) each record's amount of each gain, and its cost."""
        assert self.design.campaign
        records, versions = scorer.weighed.batch, []
        order = np.argsort(records.fold, kind="stable")
        places, edges = np.argsort(order), np.append(0, np.bincount(records.fold).cumsum())
        for k in np.unique(records.fold).tolist():
            rows = slice(edges[k], edges[k + 1])
            units = Candidates.of(records.rows.take(order[rows]))
            is_replay = isinstance(self.courses[0], Replayed)
            gains = self.scoring.gains.at(self.design, units, FINAL if is_replay else k)
            alike = self.donors.completed(units, gains, k) if self.donors else [units]
            priced = (self.scoring.priced(self.design, each, gains) for each in alike)
            versions += [(k, rows, units.menu, menus, 1 / len(alike)) for menus in priced]
        for course in self.courses:
            amounts, cost = np.zeros((len(self.design.actions), len(order))), np.zeros(len(order))
            for k, rows, menu, menus, share in versions:
                chances = course.chances(menus, menu, k)
                amounts[:, rows] += chances * (menus.scale * share)
                unpaid = menus.cost * self.design.campaign.unpaid * share
                cost[rows] += (chances * unpaid).sum(axis=0)
            yield amounts.take(places, axis=1), cost.take(places)


def _all_in_one(rows: Rows) -> tuple[Ints, int]:
    return np.zeros(len(rows), dtype=np.int64), 1


def on_records(
    adjusted: Adjusted,
    scoring: Scoring,
    donors: Donors | None,
    expected: Floats,
    entries: Sequence[Entry],
    panel: Panel,
) -> list[Ends]:
    """Where units have gains of their own. `expected` is (ends, actions, the panel's rows)."""
    design, final, found = adjusted.design, panel.menus[FINAL], []
    assert design.campaign
    courses, in_conflict = [entry.course for entry in entries], adjusted.status == Status.conflict
    judge = _Judge(design, adjusted.adjustment, scoring, courses, donors, in_conflict)
    ledger = adjusted.summed("judge", judge, samples=["population"])
    units = np.array([adjusted.counts.units(design.study.target).sum()])
    net = expected * final.scale - np.multiply.outer(SIGNS, final.cost * design.campaign.unpaid)
    spread = quotient(final.scale**2, panel.units.units)

    def corrections(course: Course) -> tuple[Floats, Floats]:
        given = panel.given(course)
        moved = _worth(given[FINAL], net) - sum(_worth(each, net) for each in given[:FOLDS]) / FOLDS
        # The folds' versions differ by this share of their variance.
        mean = given[:FOLDS].mean(axis=0)
        apart = sum(((each - mean) ** 2 * spread).sum() for each in given[:FOLDS]) / FOLDS
        return moved, quotient(np.asarray(apart), (mean**2 * spread).sum())

    for at, (moved, share) in enumerate(Threads().map("", corrections, courses)):
        ends = (cross_fit(ledger, (at, end), 1, 1).moments * units for end in (0, 1))
        found.append(
            [
                each.plus(VALUE, value).plus(BETWEEN, share * each.rows[SIMPLE])
                for each, value in zip(ends, moved, strict=True)
            ]
        )
    return found
