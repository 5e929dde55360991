"""Every unit's menu, scored once and put aside, so that the passes over them need little memory."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from poc_core.hashing import Hashes, mix
from poc_core.model import Flags, Floats, Ints, sums
from poc_core.records import Coding, RowPart, UnitPart, read_units
from poc_core.records.text_hash import hash_ids
from poc_core.runner import Runner, Threads
from poc_core.selection.menus import NONE, Choices, Menus, uniform
from poc_core.stages.selecting.scoring import Candidates, Scoring
from poc_core.study.design import Design

T = TypeVar("T")

UNITS, COST, SCALE, SCORE, SCORED = range(5)
"""The rows of a tally, which is (5, actions, groups): sums over the units that get each action.
`SCORED` counts those that have a score. The groups are the strata, and then any leaves."""

_LEAST_PIECE, _MOST_PIECE = 1 << 14, 1 << 18


def tally(menus: Menus, choices: Choices | int, groups: int, units: Floats | None = None) -> Floats:
    actions, choices = len(menus.score), np.broadcast_to(choices, len(menus))
    rows = np.flatnonzero(choices != NONE)
    at, units = (
        (choices[rows].astype(np.int64), rows),
        (menus.units if units is None else units)[rows],
    )
    score = menus.score[at]
    values = (
        1,
        menus.whole("cost")[at],
        menus.whole("scale")[at],
        np.nan_to_num(score),
        score == score,
    )
    places = [at[0] * groups + group[rows] for group in menus.groups]
    found = [
        sum(sums(place, units * each, actions * groups) for place in places) for each in values
    ]
    return np.array(found).reshape(len(values), actions, groups)


def offered(menus: Menus, groups: int, given: Floats | None = None) -> Floats:
    """The tally of (actions, rows) units; by default, of each action for all."""
    units = np.broadcast_to(menus.units, menus.score.shape) if given is None else given
    return reduce(add, (tally(menus, action, groups, each) for action, each in enumerate(units)))


def held_out(lots: Hashes, share: float, actions: int) -> tuple[Flags, Choices]:
    """Who is in the holdout, and their actions. Each action, and none, is equally likely there."""
    if not share:
        return np.zeros(len(lots), dtype=np.bool_), np.full(len(lots), NONE, dtype=np.int16)
    place = uniform(mix(lots)) / share
    return place < 1, np.where(place < 1, np.floor(place * (actions + 1)) - 1, NONE).astype(
        np.int16
    )


@dataclass(frozen=True)
class Parked:
    """A value in a file of the run's own scratch folder; or, without one, in memory."""

    place: Any

    @classmethod
    def of(cls, value: object, path: Path | None) -> "Parked":
        if path:
            with path.open("wb") as file:
                pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
        return cls(path or value)

    def get(self) -> Any:
        if not isinstance(self.place, Path):
            return self.place
        with self.place.open("rb") as file:
            return pickle.load(file)


@dataclass(frozen=True)
class Piece:
    menus: Parked
    ids: Parked | None = None

    def load(self, strata: Menus | None) -> Menus:
        """If a unit's menu is its stratum's, only its stratum and its lot were kept."""
        kept = self.menus.get()
        if isinstance(kept, Menus):
            return kept
        assert strata is not None
        stratum, (lots, is_held) = kept[0].astype(np.int64), kept[1:]
        score, cost, scale = (
            strata.score.take(stratum, 1, mode="clip"),
            strata.cost[:, :1],
            strata.scale[:, :1],
        )
        return Menus(score, cost, scale, cost, 1.0 - is_held, stratum[None], lots)


@dataclass(frozen=True)
class Spool:
    pieces: Sequence[Sequence[Piece]]
    """For each part of the source."""
    strata: Menus | None
    held: Floats
    """Each stratum's units in the holdout."""
    holdout: Floats
    """The tally of their actions."""
    everyone: Floats
    """The tally of each action for every unit."""
    compared: Floats
    """(policies, ...) their tallies, with no regard to limits."""

    def __call__(self, work: Callable[[Menus], T]) -> Iterable[T]:
        pieces = [piece for part in self.pieces for piece in part]
        return Threads().map("", lambda piece: work(piece.load(self.strata)), pieces)

    @classmethod
    def of_strata(cls, strata: Menus) -> "Spool":
        everyone = offered(strata, len(strata))
        return cls(
            [[Piece(Parked(strata))]],
            strata,
            0 * strata.units,
            0 * everyone,
            everyone,
            everyone[None][:0],
        )


@dataclass(frozen=True)
class Spooler:
    design: Design
    scoring: Scoring
    ids: Ints
    coding: Coding | None
    groups: int
    folder: Path | None
    strata: Menus | None
    """Unless units of one stratum can have different menus."""

    def spool(self, runner: Runner, parts: Sequence[UnitPart | RowPart]) -> Spool:
        pieces, held, totals = [], np.zeros(1), np.zeros(1)
        for own, some, tallies in runner.map(
            "score units", partial(_spooled, self), [*enumerate(parts)]
        ):
            pieces.append(own)
            held, totals = held + some, totals + tallies
        everyone = totals[1] if self.strata is None else offered(self.strata, self.groups)
        return Spool(pieces, self.strata, held, totals[0], everyone, totals[2:])

    def batches(self, part: UnitPart | RowPart) -> Iterator[tuple[Candidates, Any]]:
        if isinstance(part, RowPart):
            yield from ((Candidates.of(rows).merged(), None) for rows in part.batches())
        else:
            yield from candidates_in(part, self.ids, self.coding)


def candidates_in(
    part: UnitPart, ids: Ints, coding: Coding | None
) -> Iterator[tuple[Candidates, pa.RecordBatch]]:
    """With their ids, in pieces of a size that suits both the processor's cache and a file."""
    batches = read_units(part, ids, coding)
    for first in batches:
        held, rows = [first], len(first.ids)
        while rows < _LEAST_PIECE and (more := next(batches, None)):
            held.append(more)
            rows += len(more.ids)
        units = first.joined(held) if held[1:] else first
        every = Candidates(
            units.stratum, np.ones(rows), hash_ids(units.ids), units.menu, units.features
        )
        for start in range(0, rows, _MOST_PIECE):
            yield every.take(slice(start, start + _MOST_PIECE)), units.ids.slice(start, _MOST_PIECE)


def _spooled(
    spooler: Spooler, job: tuple[int, UnitPart | RowPart]
) -> tuple[list[Piece], Floats, Floats]:
    """The part's pieces, its units in the holdout, and its tallies in the order of `Spool`'s."""
    (number, part), campaign, groups, pieces = job, spooler.design.campaign, spooler.groups, []
    assert campaign
    actions, compared = len(campaign.offers), len(campaign.compared)
    held, totals = np.zeros(groups), np.zeros((2 + compared, SCORED + 1, actions, groups))
    for at, (units, ids) in enumerate(spooler.batches(part)):
        kept: object
        lots = spooler.scoring.lots(units.key)
        is_held, drawn = held_out(lots, campaign.holdout, actions)
        if spooler.strata is None:
            menus = spooler.scoring.menus(spooler.design, units)
            totals[1] += offered(menus, groups)
            for policy, choices in enumerate(units.menu[len(units.menu) - compared :]):
                totals[2 + policy] += tally(menus, choices.astype(np.int16), groups)
            kept = replace(menus, units=menus.units * ~is_held)
        else:
            kept = units.stratum.astype(np.min_scalar_type(groups)), lots, is_held
        if is_held.any():
            some = units.take(is_held)
            menus = (
                menus.take(is_held)
                if spooler.strata is None
                else spooler.scoring.menus(spooler.design, some)
            )
            held += np.bincount(some.stratum, minlength=groups)
            totals[0] += tally(menus, drawn[is_held], groups)
        paths = [
            spooler.folder and spooler.folder / f"{name}-{number}-{at}" for name in ("menus", "ids")
        ]
        own_ids = None if ids is None else Parked.of(pa.concat_batches([ids]), paths[1])
        pieces.append(Piece(Parked.of(kept, paths[0]), own_ids))
    return pieces, held, totals
