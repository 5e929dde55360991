"""Which way the units are scored: by their strata, by models, or by a rule's leaves."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from poc_core.counts.folds import FOLDS
from poc_core.model import Floats, Status
from poc_core.records.text_hash import hash_text
from poc_core.runner import Threads
from poc_core.selection.prices import EXACT
from poc_core.selection.tree import Grower
from poc_core.stages.blocks import levels_of
from poc_core.stages.selecting import (
    appraisal,
    learning,
)
from poc_core.stages.selecting.allotting import market_of
from poc_core.stages.selecting.case import Case
from poc_core.stages.selecting.scoring import FINAL, ByLeaf, ByStratum, ByUnit, Gains, Scoring

_VERSIONS = (*range(FOLDS), FINAL)
_ROWS = 1 << 14


def learned(case: Case) -> tuple[Scoring, list[Gains], Floats]:
    """The scoring, its gains for `target` by fold, and the best guess at both true bounds: by
    stratum, or if the records are judged one by one, for each row of `target`."""
    design, status, levels = case.design, case.gains.row.status[0], levels_of(case.labels)
    cases = {"conflict": status == Status.conflict, "refuted": status == Status.refuted}
    bars = Scoring.bars_of({"no_evidence": case.is_unseen, **cases})
    seed = int(hash_text(pl.Series([case.campaign.seed]))[0])
    expected = appraisal.expected(design, case.gains, levels)
    is_learned = case.campaign.keys.rule == "learned" and design.study.covariates
    if case.adjusted and is_learned:
        scoring = Scoring(learning.learn(case.adjusted, bars[:-1] > 0), bars, seed)
    else:
        scores = appraisal.scores(design, case.gains, levels, expected)
        scoring = Scoring(ByStratum(scores, case.gains.records > 0), bars, seed)
    gains = _by_fold(case, scoring)
    expected = appraisal.cautious(case.gains, expected) if design.alpha else expected
    expected = expected[..., case.target.stratum] if case.adjusted else expected
    if is_learned:
        expected = np.array([gains[FINAL].score, expected.sum(axis=0) - gains[FINAL].score])
    if case.campaign.keys.subgroups:
        scoring = replace(scoring, gains=_distilled(case, scoring, gains))
        gains = _by_fold(case, scoring)
    return scoring, gains, expected


def _by_fold(case: Case, scoring: Scoring) -> list[Gains]:
    gains, design, units = scoring.gains, case.design, case.target
    if not isinstance(gains, ByUnit):
        return list(Threads().map("", partial(gains.at, design, units), _VERSIONS))
    parts = [units.take(slice(at, at + _ROWS)) for at in range(0, len(units.key), _ROWS)]
    found = Threads().map("", partial(gains.at_each, design, versions=_VERSIONS), parts)
    return list(map(Gains.joined, zip(*found, strict=True)))


def _distilled(case: Case, scoring: Scoring, gains: Sequence[Gains]) -> ByLeaf:
    assert case.records
    assert case.target.features is not None
    menus = [scoring.priced(case.design, case.target, each) for each in gains]
    share = case.campaign.holdout / (len(case.campaign.offers) + 1)
    random = np.broadcast_to(share * case.target.units, menus[FINAL].score.shape)
    limits = (case.campaign.limits - menus[FINAL].usage(random)).clip(0)
    prices = [market_of(case, each).solve(limits, EXACT)[0] for each in menus[:FOLDS]]
    origins = [number.origin for number in case.records.records.coding.numbers]
    rows, is_open = case.sample(case.design.study.target), scoring.bars[case.target.stratum] == 0
    records = case.target.units * rows.cells.n.sum() / case.units.sum()
    grower = Grower(case.target.features, origins, case.target.units * is_open, records)
    leaves = int(case.campaign.keys.subgroups or 0)
    return learning.distil(grower, leaves, gains, menus, prices, case.campaign.unpaid)
