"""Every unit with its action: those of the run's population, and new ones later."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from poc_core.errors import PocError, ServiceError
from poc_core.model import Floats, Ints
from poc_core.results.store import Part, Store, rows_in
from poc_core.runner import Runner
from poc_core.schemas.columns import REASONS
from poc_core.schemas.tables import TABLES
from poc_core.selection.fill import Allotment
from poc_core.selection.menus import NONE, Menus
from poc_core.stages.frames import coded
from poc_core.stages.selecting.spool import Piece, Spool, held_out
from poc_core.study.selection import Campaign


@dataclass(frozen=True)
class Assigner:
    campaign: Campaign
    allotment: Allotment
    bars: Ints
    labels: pl.DataFrame
    store: Store

    def rows(self, menus: Menus, ids: pa.RecordBatch, stratum: Ints) -> pl.DataFrame:
        """`stratum` is each unit's row of `labels`."""
        share, actions = self.campaign.holdout, len(menus.score)
        options = self.allotment.policy.options(menus)
        chosen = self.allotment.actions(menus, options)
        is_held, drawn = held_out(menus.lot, share, actions)
        got = np.where(is_held, drawn, chosen)
        chance = share / (actions + 1) + (1 - share) * self.allotment.chance(menus, options, got)
        score, selected = np.fmax.reduce(menus.score), np.flatnonzero(chosen != NONE)
        reason = self._reasons(menus, score)
        score[selected], reason[selected] = menus.score[chosen[selected], selected], 0
        reason[is_held] = REASONS.index("holdout")
        own = (
            *map(pl.Series, ids.columns),
            coded([None, *self.campaign.names], got + 1),
            coded(REASONS, reason),
            pl.Series(score + 0.0, nan_to_null=True),
            pl.Series(chance.round(12)),
        )
        columns = TABLES["assignments"].columns(self.store.strata, self.store.unit_id)[-len(own) :]
        return self.labels[stratum].hstack(
            [s.alias(c.name) for s, c in zip(own, columns, strict=True)]
        )

    def _reasons(self, menus: Menus, best: Floats) -> NDArray[np.uint8]:
        """Why each unit would get no action, if it gets none."""
        cases = np.array(
            [*map(REASONS.index, ("no_gain", "limit_reached", "no_evidence"))], np.uint8
        )
        reason = cases.take((best > 0).view(np.uint8) + 2 * np.isnan(best).view(np.uint8))
        unscored = np.flatnonzero(np.isnan(best))
        bars = self.bars[menus.groups[0, unscored]]
        reason[unscored] = np.where(bars, bars, reason[unscored])
        return np.asarray(reason)


def assign(runner: Runner, assigner: Assigner, spool: Spool, units: Ints) -> list[Part]:
    work = partial(_write, assigner, spool.strata)
    written = list(runner.map("assign", work, list(enumerate(spool.pieces))))
    if not np.array_equal(sum(counts for _, counts in written), units):
        raise ServiceError("The population changed after it was counted. Run again.")
    stored = [part for pieces, _ in written for part in pieces]
    if (rows := rows_in(stored)) != units.sum():
        raise PocError(f"Of {units.sum():,} units, {rows:,} were written. Nothing is published.")
    return stored


def _write(
    assigner: Assigner, strata: Menus | None, job: tuple[int, Sequence[Piece]]
) -> tuple[list[Part], Ints]:
    """One part's rows, and how many of them each stratum has."""
    (number, pieces), parts, counts = job, [], np.zeros(len(assigner.labels), dtype=np.int64)
    for at, piece in enumerate(pieces):
        assert piece.ids
        menus = piece.load(strata)
        counts += np.bincount(menus.groups[0], minlength=len(counts))
        rows = assigner.rows(menus, piece.ids.get(), menus.groups[0])
        parts.append(assigner.store.put("assignments", number, rows, at))
    return parts, counts
