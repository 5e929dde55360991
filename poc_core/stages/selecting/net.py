"""Answers that are net of each unit's own scale and cost, for strata and for leaves."""

from dataclasses import dataclass, fields, replace
from functools import partial

import numpy as np

from poc_core.bounds.planner import BoundedQuery
from poc_core.counts.folds import FOLDS
from poc_core.inference.adjusted import AdjustedQuery, Adjustment, Batch
from poc_core.inference.answer import estimate
from poc_core.inference.ledger import Ledger
from poc_core.model import Estimate, Flags, Floats, Ints, Status, Statuses, quotient, sums
from poc_core.models.rows import Rows
from poc_core.selection.tree import Tree
from poc_core.stages.adjusted import Adjusted
from poc_core.stages.selecting.donors import Donors
from poc_core.stages.selecting.learning import HELD_OUT
from poc_core.stages.selecting.scoring import Candidates, Scoring
from poc_core.stages.selecting.spool import COST, SCALE, UNITS
from poc_core.study.design import Design
from poc_core.study.queries.compiled import assembled, plain_parts

_ENDS = [field.name for field in fields(Estimate)[:4]]

_RECORDS = ("records", "trial"), ("records", "registry")


@dataclass(frozen=True)
class UnitTerms:
    design: Design
    scoring: Scoring
    donors: Donors | None
    means: Floats
    """(2, actions, groups) the mean scale and cost in each stratum, and then in each leaf."""

    @classmethod
    def of(
        cls, design: Design, scoring: Scoring, donors: Donors | None, everyone: Floats
    ) -> "UnitTerms":
        return cls(design, scoring, donors, quotient(everyone[[SCALE, COST]], everyone[UNITS]))

    @property
    def _own(self) -> list[int]:
        assert self.design.campaign
        return [at for at, offer in enumerate(self.design.campaign.offers) if offer.is_per_unit]

    def __call__(self, rows: Rows) -> dict[str, tuple[Floats, Floats]]:
        assert self.design.campaign
        units, campaign = Candidates.of(rows), self.design.campaign
        alike = [units]
        if self.donors and np.isnan(units.menu).any():
            gains = self.scoring.gains.at(self.design, units, HELD_OUT)
            alike = self.donors.completed(units, gains, HELD_OUT)
        scale, cost = (
            np.mean([of(each.menu) for each in alike], axis=0) + 0 * units.units
            for of in (campaign.scales, campaign.costs)
        )
        return {campaign.names[at]: (scale[at], cost[at]) for at in self._own}

    def by_stratum(self, rows: Estimate, adjusted: Adjusted | None) -> Estimate:
        """From the (actions, strata) rows of the actions' queries."""
        if not self._own:
            return rows
        ends = {name: getattr(rows, name).copy() for name in _ENDS}
        if adjusted:
            queries = [self.design.actions[at] for at in self._own]
            ledger = adjusted.summed(
                "score", partial(adjusted.adjustment.score, queries, terms=self)
            )
            found = self._answers(adjusted, ledger, queries, rows.status[0])
        scale, cost = self.means[..., : rows.status.shape[-1]]
        for at in self._own:
            for name, values in ends.items():
                name_of = self.design.actions[at].name
                values[at] = (
                    getattr(found[name_of], name) if adjusted else values[at] * scale[at] - cost[at]
                )
        return replace(rows, **ends)

    def by_leaf(self, tree: Tree, adjusted: Adjusted) -> tuple[dict[str, Estimate], Ints]:
        """The leaves' answers, and the records in the smallest sample of each."""
        wanted = [*self.design.queries, *self.design.actions]
        queries = plain_parts(wanted)
        work = partial(
            _held_out, adjusted.adjustment, queries, tree, self, adjusted.status < Status.conflict
        )
        ledger = adjusted.summed("score leaves", work, samples=["population"])
        units = ledger.totals["units", "folds"].reshape(FOLDS, -1).sum(axis=0)
        sizes = np.concatenate(
            [n.reshape(-1, len(units)) for key, n in ledger.totals.items() if key in _RECORDS]
        )
        smallest = np.ma.masked_equal(sizes, 0).min(axis=0).filled(0).astype(np.int64)
        status = (units == 0) * np.uint8(Status.undefined)
        return assembled(wanted, self._answers(adjusted, ledger, queries, status)), smallest

    def _answers(
        self, adjusted: Adjusted, ledger: Ledger, queries: list[BoundedQuery], status: Statuses
    ) -> dict[str, Estimate]:
        # A sample's mean scale may be well above the population's.
        most = {
            self.design.actions[at].name: 10 * self.means[:, at].max(axis=1) for at in self._own
        }
        found = {}
        for at, query in enumerate(queries):
            scale = adjusted.scale(query)
            if query.name in most:
                (low, high), (times, cost) = scale.range, most[query.name]
                span = min(low * times, 0) - cost, max(high * times, 0)
                scale = replace(scale, range=span, allowed=span)
            found[query.name] = estimate(
                AdjustedQuery.of(ledger, at, scale, status), self.design.alpha
            )
        return found


def _held_out(
    adjustment: Adjustment,
    queries: list[BoundedQuery],
    tree: Tree,
    terms: UnitTerms,
    is_answered: Flags,
    batch: Batch,
    ledger: Ledger,
    scale: float,
) -> Ledger:
    def grouping(rows: Rows) -> tuple[Ints, int]:
        return tree.leaf(rows.features), len(tree.leaves)

    kept = batch.take(
        (batch.records.fold == HELD_OUT) & is_answered[batch.records.rows.cells.stratum]
    )
    if kept.role != "population":
        _count(terms.design, kept, tree, ledger)
    return adjustment.score(queries, kept, ledger, scale * FOLDS, grouping, terms)


def _count(design: Design, batch: Batch, tree: Tree, ledger: Ledger) -> None:
    """Add the records by arm and leaf. A registry is one sample, unless it stands for a trial."""
    study, rows, leaves = design.study, batch.records.rows, len(tree.leaves)
    column = study.assigned if batch.role == "trial" and study.assigned else study.pair[0]
    arms, arm = rows.cells.variables[column].blank, rows.cells.codes[column].astype(np.int64)
    if batch.role == "registry" and not (design.assumed and design.assumed.setting.unconfounded):
        arm = 0 * arm
    is_dropped = rows.cells.is_blank([study.outcome.column]) & (study.missing == "drop")
    records = rows.cells.n * ~rows.cells.is_absent * ~is_dropped * (arm < arms)
    place = np.minimum(arm, arms - 1) * leaves + tree.leaf(rows.features)
    key = "records", batch.role
    ledger.totals[key] = ledger.totals.get(key, 0) + sums(place, records, arms * leaves)
