"""Streams the population unit by unit, cleaned as it was for counting."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

from poc_core.errors import InputError, Problems, ServiceError
from poc_core.model import Ints, Role
from poc_core.records.cache.lake import Cache
from poc_core.records.cleaning.batch import Records
from poc_core.records.cleaning.reading import Account, problems_in, read_part, shown_in
from poc_core.records.counting.grid import add_up
from poc_core.records.counting.scanning import Task, grouped, scan
from poc_core.records.counting.strata import id_terms
from poc_core.records.counting.tally import NO_FRAMES
from poc_core.records.recipe import Recipe, recipe_for
from poc_core.records.sources.parts import Part, parts_of
from poc_core.runner import Threads
from poc_core.study.labels import match_keys
from poc_core.study.spec import Study


@dataclass(frozen=True)
class UnitPart:
    """A share of the population that can be read by itself, in any process."""

    recipe: Recipe
    part: Part


@dataclass(frozen=True)
class Units:
    stratum: Ints
    """(units,) positions in `Counts.ids`."""
    ids: pa.RecordBatch
    """A column of text for each part of the id, none of it null. `hash_ids` takes it as it is."""


def unit_parts(
    study: Study, *, lake: Path | None = None, frames: Mapping[Role, object] = NO_FRAMES
) -> list[UnitPart]:
    """The population's parts, in the order of its files and rows. It must have an `id`.

    With the `lake` that counted it, no record is read to learn how its columns are spelled.
    """
    recipe, problems = recipe_for(study, "population", ()), Problems()
    with problems.at("population"):
        parts, _ = parts_of(study, "population", frames, lake)
    problems.raise_any()
    shown = {}
    if recipe.own or recipe.shared or recipe.where:  # only formulas read numbers and dates here
        cache = Cache(lake, recipe) if lake else None
        tasks = [Task(recipe, group, cache, refresh=False) for group in grouped(parts)]
        shown = shown_in(
            [a for found in Threads().map("count", scan, tasks) for a in found.accounts]
        )
    return [UnitPart(replace(recipe, shown={p.name: shown.get(p.name, {})}), p) for p in parts]


def read_units(part: UnitPart, stratum_ids: Ints) -> Iterator[Units]:
    """The units that `where` keeps, in batches. `stratum_ids` is the tally's `counts.ids`."""
    account, directory = Account(part.part.name), _Directory(stratum_ids)
    for records in read_part(part.recipe, part.part, account):
        if account.failed:
            break
        yield Units(directory.find(_stratum_ids(part.recipe, records)), records.ids)
    if account.failed:
        raise InputError(*(f"population: {problem}" for problem in problems_in([account])))


def _stratum_ids(recipe: Recipe, records: Records) -> Ints:
    terms = []
    for at, (name, column) in enumerate(zip(recipe.strata, records.columns, strict=True)):
        keys = match_keys(pl.Series(column.values), keep_case=recipe.keeps_case(name))
        terms.append((id_terms(keys, at), column.indices))
    ids = np.zeros(records.rows, dtype=np.int64)
    add_up(ids, terms)
    return ids if records.kept is None else ids[records.kept]


class _Directory:
    """Finds ids by their leading bits. They are hashes, so few share them."""

    def __init__(self, ids: Ints) -> None:
        self.order = np.argsort(ids.view(np.uint64))
        self.ids = ids.view(np.uint64)[self.order]
        bits = len(ids).bit_length() + 2
        self.shift = np.uint64(64 - bits)
        sizes = np.bincount((self.ids >> self.shift).view(np.int64), minlength=1 << bits)
        self.starts = (np.cumsum(sizes) - sizes).astype(np.int32)

    def find(self, ids: Ints) -> Ints:
        wanted = ids.view(np.uint64)
        at = self.starts.take((wanted >> self.shift).view(np.int64))
        missed = np.flatnonzero(self.ids.take(at, mode="clip") != wanted)
        while len(missed):
            at[missed] += 1
            found = self.ids.take(at[missed], mode="clip")
            if (found > wanted[missed]).any() or at[missed].max() >= len(self.ids):
                raise ServiceError("The population changed after it was counted. Run again.")
            missed = missed[found != wanted[missed]]
        return self.order.take(at)
