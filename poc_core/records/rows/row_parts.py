"""A source's rows, coded as its counts are, in parts that can be read in any process."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from poc_core.counts.cells import Cells
from poc_core.hashing import mix
from poc_core.model import Ints, Variable
from poc_core.models.rows import Rows
from poc_core.records.cleaning.levels import declared_levels
from poc_core.records.coded import encode
from poc_core.records.counting.directory import Directory, stratum_ids
from poc_core.records.counting.strata import cells_of
from poc_core.records.recipe import Recipe
from poc_core.records.rows.coding import Coding
from poc_core.records.rows.shelf import Shelf, Ticket

ALL_KEYS = 2**64 - 1
BATCH_ROWS = 100_000


@dataclass(frozen=True)
class RowPart:
    recipe: Recipe
    variables: Mapping[str, Variable]
    """As in the source's `Cells`."""
    coding: Coding
    ids: Ints
    """`Counts.ids`."""
    shelf: Shelf
    tables: Sequence[tuple[Ticket, int]]
    """Each with its number of rows."""
    with_nodes: bool = False
    """Whether the rows have the numeric nodes, which then count towards their keys."""

    def __len__(self) -> int:
        return sum(rows for _, rows in self.tables)

    def batches(self, threshold: int = ALL_KEYS) -> Iterator[Rows]:
        """The rows whose key is at most `threshold`: if there are none, one empty batch."""
        directory = Directory(self.ids)
        waiting: list[Rows] = []
        is_first = True
        for ticket, _ in self.tables:
            table = self.shelf.get(ticket)
            if self.with_nodes:
                table = _rekeyed(table)
            if threshold < ALL_KEYS:
                table = table.filter(table["key"].to_numpy() <= np.uint64(threshold))
            rows = self._rows(table, directory)
            for start in range(0, len(rows) or 1, BATCH_ROWS):
                waiting.append(rows.take(slice(start, start + BATCH_ROWS)))
                if sum(map(len, waiting)) >= BATCH_ROWS // 2:
                    yield waiting[0] if len(waiting) == 1 else Rows.joined(waiting)
                    waiting, is_first = [], False
        if is_first or any(waiting):
            yield Rows.joined(waiting)

    def _rows(self, table: pa.RecordBatch, directory: Directory) -> Rows:
        strata = dict(zip(self.recipe.strata, _named(table, "cell"), strict=False))
        covariates = dict(zip(self.recipe.covariates, _named(table, "covariate"), strict=True))
        ids = stratum_ids(self.recipe, list(map(encode, strata.values())), len(table))
        features = self.coding.features(covariates | strata, len(table))
        menu = np.array(
            [each.to_numpy() for each in _named(table, "menu")] or np.empty((0, len(ids)))
        )
        cells = self._cells(table, directory.find(ids))
        nodes = [each.to_numpy() for each in _named(table, "node") if self.with_nodes]
        key = table["key"].to_numpy()
        return Rows(cells, features, key, menu, np.column_stack(nodes) if nodes else None)

    def _cells(self, table: pa.RecordBatch, stratum: Ints) -> Cells:
        columns = _named(table, "cell")[len(self.recipe.strata) :]
        coded = list(map(self._coded, self.variables.values(), columns))
        others = coded + [column.to_numpy() for column in columns[len(coded) :]]
        n = table["n"].to_numpy() if "n" in table.schema.names else np.ones(len(table), np.int64)
        terms = np.array(found) if (found := _named(table, "term")) else None
        return cells_of(self.recipe, self.variables, stratum, n, iter(others), terms)

    def _coded(self, variable: Variable, column: pa.Array) -> NDArray[Any]:
        if variable.range:
            return np.asarray(column)
        texts, keep_case = pl.Series(column.dictionary), self.recipe.keeps_case(variable.name)
        codes = declared_levels(variable, texts, keep_case=keep_case).codes
        return codes.astype(np.int32).take(np.asarray(column.indices))


def _rekeyed(table: pa.RecordBatch) -> pa.RecordBatch:
    keys = table["key"].to_numpy()
    for values in _named(table, "node"):
        keys = mix(keys ^ np.nan_to_num(values.to_numpy(), nan=np.inf).view(np.uint64))
    return table.set_column(table.schema.get_field_index("key"), "key", pa.array(keys))


def _named(table: pa.RecordBatch, prefix: str) -> list[pa.Array]:
    return [table[name] for name in table.schema.names if name.startswith(prefix)]
