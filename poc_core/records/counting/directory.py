"""From a record's labels to its stratum's id, and from that to its place in the counts."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from poc_core.errors import ServiceError
from poc_core.hashing import IdIndex
from poc_core.model import Ints
from poc_core.records.coded import Coded
from poc_core.records.counting.grid import add_up
from poc_core.records.counting.strata import id_terms
from poc_core.records.recipe import Recipe
from poc_core.study.labels import match_keys


def stratum_ids(recipe: Recipe, columns: Sequence[Coded], rows: int) -> Ints:
    """The strata are the first of the `columns`."""
    terms = []
    for at, (name, column) in enumerate(zip(recipe.strata, columns, strict=False)):
        keys = match_keys(pl.Series(column.values), keep_case=recipe.keeps_case(name))
        terms.append((id_terms(keys, at), column.indices))
    ids = np.zeros(rows, dtype=np.int64)
    add_up(ids, terms)
    return ids


class Directory(IdIndex):
    def find(self, ids: Ints) -> Ints:
        places = self.places(ids)
        if places.min(initial=0) < 0:
            raise ServiceError("The population changed after it was counted. Run again.")
        return places
