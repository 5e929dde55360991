"""From what is known of a unit to its menu: by its stratum, by models, or by its leaf."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from poc_core.bounds.query import Setting
from poc_core.counts.cells import UNITS, Cells
from poc_core.counts.folds import FOLDS
from poc_core.hashing import Hashes, mix
from poc_core.inference.adjusted import pieces
from poc_core.inference.weighting import Weighed, Weighting
from poc_core.model import Flags, Floats, Ints, Role, sums
from poc_core.models.features import Features
from poc_core.models.learner import CrossFitted
from poc_core.models.nuisance import Predicted
from poc_core.models.rows import Folded, Rows
from poc_core.schemas.columns import REASONS
from poc_core.selection.menus import Menus
from poc_core.selection.tree import Tree
from poc_core.study.design import Design

FINAL = -1
"""Stands where a fold would, for the scores that all the records give."""


@dataclass(frozen=True)
class Candidates:
    """Units that might be selected. A row stands for some that are alike."""

    stratum: Ints
    """-1 for one that the run did not have."""
    units: Floats
    key: Hashes
    """Of the unit's id, or else of what is known of it."""
    menu: Floats
    features: Features | None = None

    @classmethod
    def of(cls, rows: Rows) -> "Candidates":
        units = rows.cells.sums(UNITS)
        return cls(rows.cells.stratum, units, rows.key, rows.menu, rows.features)

    def take(self, rows: Any) -> "Candidates":
        known = self.stratum[rows], self.units[rows], self.key[rows], self.menu[:, rows]
        return Candidates(*known, None if self.features is None else self.features.take(rows))

    def merged(self) -> "Candidates":
        """With one row for each key, in order of stratum."""
        _, first, same = np.unique(self.key, return_index=True, return_inverse=True)
        merged = replace(self.take(first), units=sums(same, self.units, len(first)))
        return merged.take(np.argsort(merged.stratum, kind="stable"))


@dataclass(frozen=True)
class Gains:
    """Each array is (actions, rows)."""

    score: Floats
    """Of the action's query."""
    is_tried: Flags
    leaf: Ints | None = None
    """(rows,) with a rule. The score is then the leaf's, net of all costs."""
    cost: Floats | None = None
    """The leaf's mean."""

    @classmethod
    def joined(cls, parts: Sequence["Gains"]) -> "Gains":
        arrays = zip(*(vars(part).values() for part in parts), strict=True)
        found: list[Any] = [None if it[0] is None else np.concatenate(it, -1) for it in arrays]
        return cls(*found)


@dataclass(frozen=True)
class ByStratum:
    scores: Floats
    """(folds + 1, actions, strata)"""
    is_tried: Flags

    def at(self, design: Design, units: Candidates, fold: int) -> Gains:
        return Gains(self.scores[fold].take(units.stratum, 1), self.is_tried.take(units.stratum, 1))

    def final(self) -> "ByStratum":
        return replace(self, scores=self.scores[FINAL:])


@dataclass(frozen=True)
class ByUnit:
    """The mean of two estimates of a unit's lower bound, whose errors differ: that of its predicted
    table, and a regression of the doubly robust scores. The folds' models are averaged at last."""

    weighting: Weighting
    is_confounded: Flags
    """(strata,) those of which "unconfounded" is not assumed."""
    models: tuple[CrossFitted | None, ...]
    """For each action, that regression."""
    shifts: Floats
    """(folds, actions) what makes the mean that of the scores, which no outlier was cut from."""

    def at(self, design: Design, units: Candidates, fold: int) -> Gains:
        return self.at_each(design, units, [fold])[0]

    def at_each(self, design: Design, units: Candidates, versions: Sequence[int]) -> list[Gains]:
        """For each of some folds, or `FINAL`. A fold's models predict once for all of them."""
        shape = len(self.models), len(units.key)
        found = [Gains(np.empty(shape), np.empty(shape, dtype=np.bool_)) for _ in versions]
        folds = range(FOLDS) if FINAL in versions else versions
        for role, piece, setting in self._pieces(design, units):
            features, rows = piece.rows.features, piece.rows.cells.n
            predicted = {
                k: self.weighting.nuisance.predict(features, piece.fold + k) for k in folds
            }
            fits = [
                {k: model.predict(features, piece.fold + k)[0] for k in folds} if model else {}
                for model in self.models
            ]
            for version, gains in zip(versions, found, strict=True):
                own = list(folds) if version == FINAL else [version]
                mean = Predicted.mean([predicted[k] for k in own])
                tables = Weighed(self.weighting, role, piece, mean, setting.unconfounded).tables
                for at, (action, fit) in enumerate(zip(design.actions, fits, strict=True)):
                    query = action.under(setting)
                    lower = query.bounds(query.view(tables), with_forms=False, ends=1)[0].value
                    tried = query.records(tables, has_trial=design.study.trial is not None) > 0
                    if fit:
                        blend = (lower + np.mean([fit[k] for k in own], axis=0)) / 2
                        lower = np.where(tried, blend + self.shifts[own, at].mean(), lower)
                    gains.score[at, rows], gains.is_tried[at, rows] = lower, tried
        return found

    def _pieces(self, design: Design, units: Candidates) -> Iterator[tuple[Role, Folded, Setting]]:
        """The units in fold 0, by what is assumed of them."""
        assert design.assumed
        assert units.features is not None
        places = np.arange(len(units.key))
        cells = Cells(units.stratum, places, {}, {})  # `n` serves to find the rows again
        records = Folded(Rows(cells, units.features, units.key, units.menu), 0 * places)
        is_confounded = self.is_confounded[units.stratum]
        for is_part, confounded in ((~is_confounded, False), (is_confounded, True)):
            part = records if is_part.all() else records.take(is_part)
            for role, piece in pieces(self.weighting.nuisance.sampling, "population", part):
                assumed = design.assumed.confounded if confounded else design.assumed
                yield role, piece, assumed.setting

    def final(self) -> "ByUnit":
        return self


@dataclass(frozen=True)
class ByLeaf:
    trees: tuple[Tree, ...]
    """For each fold, and then the final one. So are the next two."""
    scores: tuple[Floats, ...]
    """(actions, leaves)"""
    costs: tuple[Floats, ...]

    def at(self, design: Design, units: Candidates, fold: int) -> Gains:
        assert units.features is not None
        leaf = self.trees[fold].leaf(units.features)
        score, cost = (each[fold].take(leaf, 1) for each in (self.scores, self.costs))
        return Gains(score, np.ones(score.shape, dtype=np.bool_), leaf, cost)

    def final(self) -> "ByLeaf":
        return ByLeaf(self.trees[FINAL:], self.scores[FINAL:], self.costs[FINAL:])


@dataclass(frozen=True)
class Scoring:
    gains: ByStratum | ByUnit | ByLeaf
    bars: Ints
    """(strata + 1,) the code of a reason to select nobody there, or else 0."""
    seed: int

    @staticmethod
    def bars_of(cases: dict[str, Flags]) -> Ints:
        codes = np.select(list(cases.values()), list(map(REASONS.index, cases)), 0)
        return np.append(codes, REASONS.index("no_evidence"))

    def lots(self, keys: Hashes) -> Hashes:
        return mix(keys ^ np.uint64(self.seed))

    def menus(self, design: Design, units: Candidates, fold: int = FINAL) -> Menus:
        return self.priced(design, units, self.gains.at(design, units, fold))

    def priced(self, design: Design, units: Candidates, gains: Gains) -> Menus:
        assert design.campaign
        scale, cost = design.campaign.scales(units.menu), design.campaign.costs(units.menu)
        score, groups = gains.score, [units.stratum]
        if gains.leaf is None:
            score = score * scale - cost * design.campaign.unpaid
        else:
            groups.append(len(self.bars) - 1 + gains.leaf)
        is_open = (gains.is_tried | (score > 0)) & (self.bars[units.stratum] == 0)
        priced = cost if gains.cost is None else gains.cost
        given = cost, scale, priced, units.units, np.array(groups), self.lots(units.key)
        return Menus(np.where(is_open, score, np.nan), *given)
