"""From a record's labels to its stratum's id, and from that to its place in the counts."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from poc_core.errors import ServiceError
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


class Directory:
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
