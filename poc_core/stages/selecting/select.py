"""The order of a selection's steps."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from poc_core.counts.cells import Counts
from poc_core.counts.folds import FOLDS
from poc_core.errors import InputError, listed
from poc_core.lazy import lazy
from poc_core.model import Estimate, Flags, Floats, Ints, Role, Status
from poc_core.models.rows import Rows
from poc_core.records import Coding, RowPart, UnitPart
from poc_core.records.text_hash import hash_text
from poc_core.results.manifest import SelectionSummary
from poc_core.results.store import Part, Store
from poc_core.runner import Runner, Threads
from poc_core.selection import menus as limit
from poc_core.selection.fill import Allotment, fill
from poc_core.selection.menus import NONE, Menus, held
from poc_core.selection.prices import EXACT, ROUGH, Market
from poc_core.selection.tree import Grower
from poc_core.stages.adjusted import Adjusted
from poc_core.stages.answer import Job
from poc_core.stages.blocks import EVIDENCE, Block, cuts, levels_of
from poc_core.stages.covariates import Covariates
from poc_core.stages.selecting import (
    appraisal,
    explanation,
    judging,
    learning,
    net,
    policies,
    spool,
    tables,
)
from poc_core.stages.selecting.appraisal import Appraisal
from poc_core.stages.selecting.assignments import Assigner, assign
from poc_core.stages.selecting.donors import Donors
from poc_core.stages.selecting.judging import Panel
from poc_core.stages.selecting.policies import Entry, Learned, Usage
from poc_core.stages.selecting.rule import Rule
from poc_core.stages.selecting.scoring import FINAL, ByLeaf, ByStratum, Candidates, Gains, Scoring
from poc_core.stages.selecting.spool import Spool, Spooler
from poc_core.stages.selecting.subgroups import Describer, Leaves
from poc_core.study.design import Design
from poc_core.study.selection import SELECTION, Campaign

_VERSIONS = (*range(FOLDS), FINAL)


@dataclass
class Selector:
    design: Design
    campaign: Campaign
    runner: Runner
    store: Store
    scratch: Path | None
    jobs: Sequence[Job]
    labels: pl.DataFrame
    units: Ints
    is_unseen: Flags
    gains: Appraisal
    population: Sequence[UnitPart]
    records: Covariates | None
    """If the study has covariates, or reads its units' own columns."""
    adjusted: Adjusted | None
    """If the policies must be judged record by record."""

    parts: dict[str, list[Part]] = field(default_factory=dict, init=False)
    notes: list[str] = field(default_factory=list, init=False)

    def select(self) -> tuple[SelectionSummary, Rule]:
        scoring, gains, expected = self.runner.call("learn", self._learned)
        menus = [scoring.priced(self.design, self.target, each) for each in gains]
        panel, units = Panel(self.target, menus), self._spool(scoring, menus[FINAL])
        holdout = Usage.of(units.holdout, len(self.labels))
        limits = self._left_by(holdout)
        markets = [self._market(each) for each in menus]
        allot = partial(self._allotted, units, markets[FINAL], limits)
        allotment, given, wanted = self.runner.call("select", allot)
        if self.store.unit_id:
            assigner = Assigner(self.campaign, allotment, scoring.bars, self.labels, self.store)
            self.parts["assignments"] = assign(self.runner, assigner, units, self.units)

        # If nobody is selected, there is no luck to allow for.
        versions = [
            m.solve(np.where(given[spool.UNITS].any(), limits, 0), ROUGH)[0]
            for m in markets[:FOLDS]
        ]
        course = Learned([*versions, allotment.policy], self.campaign.holdout)
        usage = Usage.of(given + units.holdout, len(self.labels))
        ours = Entry(SELECTION, course, usage, budget=self.campaign.budget)
        entries = [ours, *policies.rivals(self.campaign, units, len(self.labels), ours)]
        entries += policies.curve(markets, menus[FINAL], limits, self.campaign.holdout, holdout)
        donors = self._donors(gains)
        totals = self._judged(scoring, entries, panel, donors, expected)
        terms = net.UnitTerms.of(self.design, scoring, donors, units.everyone)
        publish = partial(self._publish, scoring, terms, units, given, wanted, totals)
        rule = Rule(self.labels[:, 0].to_numpy(), self.coding, scoring, allotment)
        return self.runner.call("publish selection", publish), rule

    @lazy
    def target(self) -> Candidates:
        """The strata; or, where their units differ, the target's fitted sample."""
        if not self.records:
            keys, strata = self.labels[:, 0].to_numpy().view(np.uint64), np.arange(len(self.labels))
            return Candidates(strata, self.units.astype(np.float64), keys, np.empty((0, len(keys))))
        sample = Candidates.of(self._sample(self.design.study.target)).merged()
        return replace(sample, units=sample.units * self.units.sum() / sample.units.sum())

    @property
    def coding(self) -> Coding | None:
        return (
            self.records.records.coding if self.records and self.design.study.covariates else None
        )

    def _sample(self, role: Role) -> Rows:
        assert self.records
        return self.records.sample(role, self.design.study.axes[::2][-1], self.runner)[0].rows

    def _learned(self) -> tuple[Scoring, list[Gains], Floats]:
        """The scoring, its gains for `target` by fold, and the best guess at both true bounds: by
        stratum, or if the records are judged one by one, for each row of `target`."""
        design, status, levels = self.design, self.gains.row.status[0], levels_of(self.labels)
        cases = {"conflict": status == Status.conflict, "refuted": status == Status.refuted}
        bars = Scoring.bars_of({"no_evidence": self.is_unseen, **cases})
        seed = int(hash_text(pl.Series([self.campaign.seed]))[0])
        expected = appraisal.expected(design, self.gains, levels)
        is_learned = self.campaign.keys.rule == "learned" and design.study.covariates
        if self.adjusted and is_learned:
            scoring = Scoring(learning.learn(self.adjusted, bars[:-1] > 0), bars, seed)
        else:
            scores = appraisal.scores(design, self.gains, levels, expected)
            scoring = Scoring(ByStratum(scores, self.gains.records > 0), bars, seed)
        gains = self._by_fold(scoring)
        expected = appraisal.cautious(self.gains, expected) if design.alpha else expected
        expected = expected[..., self.target.stratum] if self.adjusted else expected
        if is_learned:
            expected = np.array([gains[FINAL].score, expected.sum(axis=0) - gains[FINAL].score])
        if self.campaign.keys.subgroups:
            scoring = replace(scoring, gains=self._distilled(scoring, gains))
            gains = self._by_fold(scoring)
        return scoring, gains, expected

    def _by_fold(self, scoring: Scoring) -> list[Gains]:
        at = partial(scoring.gains.at, self.design, self.target)
        return list(Threads().map("", at, _VERSIONS[::-1]))[::-1]

    def _distilled(self, scoring: Scoring, gains: Sequence[Gains]) -> ByLeaf:
        assert self.records
        assert self.target.features is not None
        menus = [scoring.priced(self.design, self.target, each) for each in gains]
        share = self.campaign.holdout / (len(self.campaign.offers) + 1)
        random = np.broadcast_to(share * self.target.units, menus[FINAL].score.shape)
        limits = (self.campaign.limits - menus[FINAL].usage(random)).clip(0)
        prices = [self._market(each).solve(limits, EXACT)[0] for each in menus[:FOLDS]]
        origins = [number.origin for number in self.records.records.coding.numbers]
        rows, is_open = (
            self._sample(self.design.study.target),
            scoring.bars[self.target.stratum] == 0,
        )
        records = self.target.units * rows.cells.n.sum() / self.units.sum()
        grower = Grower(self.target.features, origins, self.target.units * is_open, records)
        leaves = int(self.campaign.keys.subgroups or 0)
        return learning.distil(grower, leaves, gains, menus, prices, self.campaign.unpaid)

    def _market(self, menus: Menus) -> Market:
        free = replace(menus, units=menus.units * (1 - self.campaign.holdout))
        return Market(held(free), len(menus.score))

    def _spool(self, scoring: Scoring, menus: Menus) -> Spool:
        parts: Sequence[UnitPart | RowPart] = self.population
        if not self.store.unit_id:
            if not self.records:
                return Spool.of_strata(menus)
            parts = self.records.records.parts[self.design.study.target]
        if self.scratch:
            self.scratch.mkdir(mode=0o700, exist_ok=True)
        leaves = len(scoring.gains.trees[FINAL].leaves) if isinstance(scoring.gains, ByLeaf) else 0
        coding = None if isinstance(scoring.gains, ByStratum) else self.coding
        final = replace(scoring, gains=scoring.gains.final())
        given = self.labels[:, 0].to_numpy(), coding, len(self.labels) + leaves, self.scratch
        return Spooler(self.design, final, *given, None if self.records else menus).spool(
            self.runner, parts
        )

    def _left_by(self, holdout: Usage) -> Floats:
        names = self.campaign.limit_names
        for name, most, used in zip(names, self.campaign.limits, holdout.of_limits, strict=True):
            if used > most * (1 + 1e-12):
                raise InputError(
                    f"selection.holdout: its random actions alone take {used:,.10g}, and {name} is "
                    f"{most:,.10g}. Hold out fewer, or raise the limit."
                )
        return np.maximum(self.campaign.limits - holdout.of_limits, 0)

    def _allotted(
        self, units: Spool, guide: Market, limits: Floats
    ) -> tuple[Allotment, Floats, float]:
        """The allotment, its tally, and the units that would be selected if nothing were scarce."""
        strata, actions = units.strata, len(self.campaign.offers)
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

    def _donors(self, gains: Sequence[Gains]) -> Donors | None:
        """Also notes the columns that the records lack."""
        study, lacking = self.design.study, dict[str, None]()
        roles = [role for role in study.sources if role != study.target]
        for role in roles if any(column.reads for column in self.campaign.columns) else ():
            for column, values in zip(self.campaign.columns, self._sample(role).menu, strict=True):
                lacking |= dict.fromkeys(column.reads if np.isnan(values).any() else ())
        if lacking:
            alike = "stratum and covariates" if study.covariates else "stratum"
            self.notes.append(
                f"selection: some records lack {listed(lacking)}, so the total gain takes an "
                f"action's effect to be unrelated to that, given the {alike}. To drop this "
                "assumption, give every source those columns."
            )
        return Donors.of(self.target, gains[:FOLDS]) if lacking else None

    def _judged(
        self,
        scoring: Scoring,
        entries: Sequence[Entry],
        panel: Panel,
        donors: Donors | None,
        expected: Floats,
    ) -> list[tuple[Entry, Estimate]]:
        judge = partial(
            judging.on_counts, self.design, self.runner, self.jobs, self.gains, expected
        )
        if self.adjusted:
            judge = partial(judging.on_records, self.adjusted, scoring, donors, expected)
        ends = judging.with_empty_folds(judge, entries, panel)
        unknown = np.where(
            self.gains.row.status == Status.conflict, 1, self.gains.row.unknown_share
        )
        return judging.totals(entries, ends, panel, unknown, self.design.alpha)

    def _publish(
        self,
        scoring: Scoring,
        terms: net.UnitTerms,
        units: Spool,
        given: Floats,
        wanted: float,
        totals: Sequence[tuple[Entry, Estimate]],
    ) -> SelectionSummary:
        strata, sql, keys = len(self.labels), None, self.campaign.keys
        rows = terms.by_stratum(self.gains.row, self.adjusted)
        choice = tables.Choice(
            self.campaign,
            self.labels,
            self.units,
            rows,
            units.everyone[..., :strata],
            given[..., :strata],
        )
        blocks = enumerate(cuts(self.design, strata, least=2**18))
        self.parts["selection"] = [
            self.store.put("selection", n, choice.rows(cut)) for n, cut in blocks
        ]
        points = [totals[0], *(pair for pair in totals if pair[0].name is None)]
        frames = {
            "policies": tables.policy_frame(
                "policies", [pair for pair in totals if pair[0].name is not None]
            ),
            "gain_curve": tables.policy_frame("gain_curve", points).sort("cost", "units"),
        }
        if isinstance(scoring.gains, ByLeaf) and self.adjusted:
            tree, sizes = scoring.gains.trees[FINAL], units.everyone[spool.UNITS, 0, strata:]
            described = Describer.of(self.coding, self.target.features)
            leaves = Leaves(tree, described, self.campaign.names, sizes, given[..., strata:])
            frames["subgroups"], sql = leaves.table(*terms.by_leaf(tree, self.adjusted)), leaves.sql
        self.parts |= {name: [self.store.put(name, 0, frame)] for name, frame in frames.items()}
        singles = zip(self.campaign.names, totals[1::2], strict=False)
        name, best = max(singles, key=lambda it: it[1][1].lower.item())
        return SelectionSummary(
            rule=keys.rule,
            total=tables.gain_of(*totals[0]),
            best_single_action={"action": name, **tables.gain_of(*best)},
            budget=self.campaign.budget,
            max_units=None if keys.max_units is None else int(keys.max_units),
            holdout=round(units.holdout[spool.UNITS, :, :strata].sum()),
            why=explanation.why(choice, totals[0][0].usage.of_limits, wanted),
            sql=sql,
        )


def _closed(allotment: Allotment, groups: int, menus: Menus) -> Floats:
    choices = allotment.policy.drawn(allotment.policy.options(menus), menus.lot)
    choices[allotment.find(menus)[0]] = NONE
    return spool.tally(menus, choices, groups)


def by_record(
    design: Design,
    runner: Runner,
    counts: Counts,
    labels: pl.DataFrame,
    records: Covariates,
    gains: Appraisal,
) -> tuple[Adjusted | None, Appraisal]:
    """Without covariates, units' own columns may still tell those who gain from the others. If the
    trial or the registry has them, its records must judge the policies one by one."""
    assert design.campaign
    study, reads = design.study, [bool(column.reads) for column in design.campaign.columns]
    roles = [role for role in EVIDENCE if role in study.sources and any(reads)]
    samples = (records.sample(role, study.axes[::2][-1], runner)[0].rows for role in roles)
    if all(np.isnan(rows.menu[reads]).all() for rows in samples):
        return None, gains
    adjusted = Adjusted(replace(design, queries=[]), counts, labels, records, runner)
    answers = adjusted.answers()
    block = Block(0, slice(0, len(labels)), counts, labels, counts.units(study.target))
    found = [
        appraisal.from_scores(design, each, answers[each.name], block) for each in design.actions
    ]
    return adjusted, replace(gains, by_fold=Appraisal.stacked([found]).by_fold)
