"""Streams the population unit by unit, cleaned as it was for counting."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from poc_core.errors import InputError
from poc_core.model import Floats, Ints
from poc_core.models.features import Features
from poc_core.records.cleaning.reading import Account, problems_in, read_part
from poc_core.records.counting.directory import Directory, stratum_ids
from poc_core.records.recipe import Recipe
from poc_core.records.rows.coding import Coding
from poc_core.records.rows.pieces import as_array, features_in
from poc_core.records.sources.parts import Part

ROW = "row"
"""Stands for the id of units that have none."""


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
    menu: Floats
    features: Features | None

    @classmethod
    def joined(cls, parts: Sequence["Units"]) -> "Units":
        strata, ids, menus, features = zip(*(vars(part).values() for part in parts), strict=True)
        known = None if features[0] is None else Features.joined(features)
        return cls(np.concatenate(strata), pa.concat_batches(ids), np.hstack(menus), known)


def read_units(part: UnitPart, ids: Ints, coding: Coding | None = None) -> Iterator[Units]:
    """The units that `where` keeps, in batches. `ids` is the tally's `counts.ids`."""
    account, directory, recipe = Account(part.part.name), Directory(ids), part.recipe
    for records in read_part(recipe, part.part, account):
        if account.failed:
            break
        kept = slice(None) if records.kept is None else np.flatnonzero(records.kept)
        stratum = directory.find(stratum_ids(recipe, records.columns, records.rows)[kept])
        names, features = records.ids, None
        if names is None:
            rows = np.asarray(records.fields.batch.numbers) + records.fields.table.rows_before()
            names = pa.record_batch({ROW: pa.array(rows[kept]).cast(pa.large_string())})
        if coding:
            columns = {n: as_array(each, kept) for n, each in features_in(recipe, records).items()}
            features = coding.features(columns, len(stratum))
        menu = np.array(records.menu).reshape(-1, records.rows)[:, kept]
        yield Units(stratum, names, menu, features)
    if account.failed:
        raise InputError(*(f"population: {problem}" for problem in problems_in([account])))
