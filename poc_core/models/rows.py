"""Records one by one, each with its covariates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from poc_core.counts import folds
from poc_core.counts.cells import Cells
from poc_core.hashing import Hashes
from poc_core.model import Flags, Floats, Ints
from poc_core.models.features import Features


@dataclass(frozen=True)
class Rows:
    cells: Cells
    """A cell for each row, in no order, coded as in the source's counts."""
    features: Features
    """The covariates, and the strata columns as labels."""
    key: Hashes
    """A stable hash of all that is known before treatment, and of nothing else."""
    menu: Floats
    """(columns, rows) what a selection reads of each unit."""
    nodes: Floats | None = None
    """(rows, columns) the graph's numeric nodes, if plans are to read them."""

    def __len__(self) -> int:
        return len(self.key)

    def take(self, rows: Any) -> "Rows":
        cells, features = self.cells.take(rows), self.features.take(rows)
        nodes = None if self.nodes is None else self.nodes[rows]
        return Rows(cells, features, self.key[rows], self.menu[:, rows], nodes)

    @classmethod
    def joined(cls, parts: Sequence["Rows"]) -> "Rows":
        cells = Cells.joined([part.cells for part in parts])
        features = Features.joined([part.features for part in parts])
        keys, menus = zip(*((part.key, part.menu) for part in parts), strict=True)
        nodes = [part.nodes for part in parts if part.nodes is not None]
        return cls(
            cells,
            features,
            np.concatenate(keys),
            np.hstack(menus),
            np.vstack(nodes) if nodes else None,
        )


@dataclass(frozen=True)
class Folded:
    """Rows, each with the fold whose models never saw it."""

    rows: Rows
    fold: Ints

    @classmethod
    def dealt(cls, rows: Rows, arm: Ints) -> "Folded":
        """Rows in a fixed order, dealt evenly in each arm. One of several records may be split."""
        places = np.arange(arm.max(initial=0) + 1)
        parts = folds.parts(rows.cells, arm, folds.seeds_of(places[:1], 0 * places, places))
        row, fold = np.nonzero(parts)
        rows, part = rows.take(row), parts[row, fold]
        weights = None if rows.cells.weights is None else rows.cells.weights * part
        n = np.rint(rows.cells.n * part).astype(np.int64).clip(1)
        return cls(replace(rows, cells=replace(rows.cells, n=n, weights=weights)), fold)

    @classmethod
    def unseen(cls, rows: Rows) -> "Folded":
        """Rows that no model saw, though it may have seen others of their clusters."""
        by = rows.key if rows.cells.cluster is None else rows.cells.cluster
        return cls(rows, (by % folds.FOLDS).astype(np.int64))

    def take(self, rows: Any) -> "Folded":
        return Folded(self.rows.take(rows), self.fold[rows])

    def by_fold(self, is_kept: Flags) -> "Folded":
        """Some of the rows, with each fold's together, where its models read them fastest."""
        order = np.argsort(
            np.where(is_kept, self.fold, folds.FOLDS).astype(np.uint8), kind="stable"
        )
        return self.take(order[: np.count_nonzero(is_kept)])
