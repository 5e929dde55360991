"""A selection's tables."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from poc_core.lazy import lazy
from poc_core.model import Estimate, Flags, Floats, Ints, quotient
from poc_core.results.manifest import Gain
from poc_core.schemas.columns import ACTION, ANSWER
from poc_core.schemas.tables import TABLES
from poc_core.stages.frames import answer_frame, named
from poc_core.stages.selecting.policies import Entry
from poc_core.stages.selecting.spool import COST, SCORE, SCORED, UNITS
from poc_core.study.selection import Campaign


def verdicts(gains: Estimate) -> dict[str, Flags]:
    """The first that holds is the verdict."""
    return {
        "gains": gains.ci_lower > 0,
        "loses": gains.ci_upper < 0,
        "need_more_data": (gains.lower > 0) | (gains.upper < 0),
        "undecided": np.ones(gains.lower.shape, dtype=np.bool_),
    }


@dataclass(frozen=True)
class Choice:
    """What became of the strata. Each array ends in (actions, strata)."""

    campaign: Campaign
    labels: pl.DataFrame
    units: Ints
    gains: Estimate
    everyone: Floats
    given: Floats

    @lazy
    def score(self) -> Floats:
        mean = quotient(self.everyone[SCORE], self.everyone[SCORED])
        return np.where(self.everyone[SCORED] > 0, mean, np.nan)

    @lazy
    def selected(self) -> Ints:
        return np.asarray(np.floor(self.given[UNITS] + 1e-6).astype(np.int64))

    @lazy
    def rank(self) -> Ints:
        """From 1 where some unit gets the action, or none gets any and it is the best that pays."""
        score, is_given = np.nan_to_num(self.score), self.selected > 0
        is_best = (np.arange(len(score))[:, None] == score.argmax(axis=0)) & (score > 0)
        at = np.nonzero(is_given | (is_best & ~is_given.any(axis=0)))
        score = np.where(is_given, quotient(self.given[SCORE], self.given[UNITS]), score)[at]
        cost = quotient(self.everyone[COST], self.everyone[UNITS])[at]
        priority = score if self.campaign.keys.budget is None else score / np.maximum(cost, 1e-100)
        keys = (
            self.labels[:, 0].to_numpy()[at[1]],
            -_rounded(score),
            -_rounded(priority),
            ~is_given[at],
        )
        rank = np.zeros(is_given.shape, dtype=np.int64)
        rank[at] = 1 + np.argsort(np.lexsort(keys))
        return rank

    def rows(self, cut: slice) -> pl.DataFrame:
        names, strata = self.campaign.names, self.labels.columns[1:]
        estimates = [self.gains.take((action, cut)) for action in range(len(names))]
        cases = verdicts(self.gains.take((slice(None), cut)))
        rank, selected, score = (
            e[:, cut].T.ravel() for e in (self.rank, self.selected, self.score)
        )
        own = (
            named(list(cases), np.argmax(list(cases.values()), axis=0).T.ravel()),
            pl.Series(rank > 0),
            pl.Series(rank).set(pl.Series(rank == 0), None),
            pl.Series(self.units[cut].repeat(len(names))),
            pl.Series(selected),
            pl.Series(score * 1.0, nan_to_null=True),
        )
        columns = TABLES["selection"].columns(strata)[-len(own) :]
        frame = answer_frame(self.labels[cut], ACTION.name, names, estimates)
        return frame.hstack([each.alias(c.name) for each, c in zip(own, columns, strict=True)])


def _rounded(values: Floats) -> Floats:
    """To 12 digits, so that the noise of sums breaks no tie."""
    fraction, exponent = np.frexp(values)
    rounded: Floats = np.ldexp(np.rint(fraction * 2.0**40) / 2.0**40, exponent)
    return rounded


def gain_of(entry: Entry, found: Estimate) -> Gain:
    lower, upper, ci_lower, ci_upper = (getattr(found, column.name).item() for column in ANSWER[:4])
    units, cost = entry.usage.spent
    return Gain(
        units=units, cost=cost, lower=lower, upper=upper, ci_lower=ci_lower, ci_upper=ci_upper
    )


def policy_frame(table: str, entries: Sequence[tuple[Entry, Estimate]]) -> pl.DataFrame:
    rows = [
        {"policy": entry.name, "against": entry.against, "budget": entry.budget, "status": "ok"}
        | {"unknown_share": found.unknown_share.item(), **gain_of(entry, found)}
        for entry, found in entries
    ]
    return pl.DataFrame(rows, {column.name: column.dtype for column in TABLES[table].own})
