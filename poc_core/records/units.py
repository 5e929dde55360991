"""Streams the population unit by unit, cleaned as it was for counting."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from poc_core.errors import InputError, Problems
from poc_core.model import Ints, Role
from poc_core.records.cache.lake import Cache
from poc_core.records.cleaning.reading import Account, problems_in, read_part, shown_in
from poc_core.records.counting.directory import Directory, stratum_ids
from poc_core.records.counting.scanning import Task, grouped, scan
from poc_core.records.counting.tally import NO_FRAMES
from poc_core.records.recipe import Recipe, recipe_for
from poc_core.records.sources.parts import Part, parts_of
from poc_core.runner import Threads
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


def read_units(part: UnitPart, ids: Ints) -> Iterator[Units]:
    """The units that `where` keeps, in batches. `ids` is the tally's `counts.ids`."""
    account, directory = Account(part.part.name), Directory(ids)
    for records in read_part(part.recipe, part.part, account):
        if account.failed:
            break
        found = stratum_ids(part.recipe, records.columns, records.rows)
        kept = found if records.kept is None else found[records.kept]
        yield Units(directory.find(kept), records.ids)
    if account.failed:
        raise InputError(*(f"population: {problem}" for problem in problems_in([account])))
