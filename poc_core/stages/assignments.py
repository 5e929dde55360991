"""Every unit of the population, with its action. The units stream through, and are never held."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa

from poc_core.errors import PocError, ServiceError
from poc_core.hashing import Hashes
from poc_core.model import Ints
from poc_core.records import UnitPart, Units, read_units
from poc_core.records.text_hash import hash_ids
from poc_core.results.store import Part, Store, rows_in
from poc_core.runner import Runner
from poc_core.schemas.columns import ASSIGNED, REASON, REASONS
from poc_core.schemas.tables import id_columns
from poc_core.stages.frames import named
from poc_core.stages.selection import Selected

_LEAST_PIECE = 1 << 14
_TOP = 2**64 - 1
_CHANGED = "The population changed after it was counted. Run again."


@dataclass(frozen=True)
class _Cut:
    """A stratum of which only some are selected: those whose ids have the least hashes.

    Hashes are uniform, so the last one selected is in a narrow window that is known beforehand.
    """

    stratum: int
    wanted: int
    window: tuple[np.uint64, np.uint64]

    @classmethod
    def of(cls, stratum: int, wanted: int, units: int) -> "_Cut":
        reach = 50 + 6 * int(units**0.5)  # twelve standard deviations, or more
        low, high = (min(max(wanted + by, 0), units) * _TOP // units for by in (-reach, reach))
        return cls(stratum, wanted, (np.uint64(low), np.uint64(high)))


def assign(
    runner: Runner,
    store: Store,
    parts: Sequence[UnitPart],
    labels: pl.DataFrame,
    units: Ints,
    selected: Selected,
    actions: Sequence[str],
) -> list[Part]:
    ids, wanted = labels[:, 0].to_numpy(), selected.choice.selected
    cuts = [
        _Cut.of(stratum, int(wanted[stratum]), int(units[stratum]))
        for stratum in np.flatnonzero((wanted > 0) & (wanted < units)).tolist()
    ]
    last: dict[int, np.uint64] = {}
    if cuts:
        found = zip(*runner.map("draw lots", partial(_near_cuts, ids, cuts), parts), strict=True)
        last = {cut.stratum: _last_hash(cut, near) for cut, near in zip(cuts, found, strict=True)}
    # Two rows for each stratum: that of a unit left alone, and that of a unit selected.
    cases = pl.concat([labels, labels]).with_columns(
        named([None, *actions], np.append(0 * wanted, selected.choice.action + 1)).alias(
            ASSIGNED.name
        ),
        named(REASONS, np.append(selected.reasons, 0 * wanted)).alias(REASON.name),
    )
    work = partial(_write, store, cases, wanted > 0, last)
    written = list(runner.map("assign", work, list(enumerate(parts))))
    totals = sum(counts for _, counts in written)
    if not np.array_equal(totals, np.append(units - wanted, wanted)):
        raise ServiceError(_CHANGED)
    stored = [part for pieces, _ in written for part in pieces]
    if (rows := rows_in(stored)) != units.sum():
        raise PocError(f"Of {units.sum():,} units, {rows:,} were written. Nothing is published.")
    return stored


def _near_cuts(ids: Ints, cuts: Sequence[_Cut], part: UnitPart) -> list[tuple[int, Hashes]]:
    """For each cut: how many of the part's hashes are below its window, and those within it."""
    found = [(0, np.empty(0, dtype=np.uint64)) for _ in cuts]
    for units in read_units(part, ids):
        for at, cut in enumerate(cuts):
            hashes = hash_ids(units.ids.take(np.flatnonzero(units.stratum == cut.stratum)))
            is_below = hashes < cut.window[0]
            within = hashes[~is_below & (hashes <= cut.window[1])]
            found[at] = found[at][0] + int(is_below.sum()), np.append(found[at][1], within)
    return found


def _last_hash(cut: _Cut, near: Sequence[tuple[int, Hashes]]) -> np.uint64:
    within = np.sort(np.concatenate([hashes for _, hashes in near]))
    place = cut.wanted - 1 - sum(below for below, _ in near)
    if not 0 <= place < len(within):
        raise ServiceError(_CHANGED)
    return np.uint64(within[place])


def _write(
    store: Store,
    cases: pl.DataFrame,
    is_selected: np.typing.NDArray[np.bool_],
    last: dict[int, np.uint64],
    numbered: tuple[int, UnitPart],
) -> tuple[list[Part], Ints]:
    """One part's rows, and how many of them are of each case."""
    (number, part), strata = numbered, len(is_selected)
    pieces, counts = [], np.zeros(len(cases), dtype=np.int64)
    for piece, units in enumerate(_gathered(read_units(part, cases[:strata, 0].to_numpy()))):
        gets = is_selected[units.stratum]
        for stratum, last_hash in last.items():
            members = np.flatnonzero(units.stratum == stratum)
            gets[members] = hash_ids(units.ids.take(members)) <= last_hash
        case = units.stratum + strata * gets
        counts += np.bincount(case, minlength=len(cases))
        rows = cases[case]
        for name, ids in zip(id_columns(store.unit_id), units.ids.columns, strict=True):
            rows.insert_column(rows.width - 2, pl.Series(name, ids))
        pieces.append(store.put("assignments", number, rows, piece))
    return pieces, counts


def _gathered(batches: Iterator[Units]) -> Iterator[Units]:
    """Small batches together, so that a source of thousands does not give thousands of files."""
    for first in batches:
        held, rows = [first], len(first.ids)
        while rows < _LEAST_PIECE and (units := next(batches, None)):
            held.append(units)
            rows += len(units.ids)
        strata = np.concatenate([units.stratum for units in held])
        yield Units(strata, pa.concat_batches([units.ids for units in held])) if held[1:] else first
