"""Records one by one, each with its covariates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from poc_core.counts.cells import Cells
from poc_core.hashing import Hashes
from poc_core.models.features import Features


@dataclass(frozen=True)
class Rows:
    cells: Cells
    """A cell for each row, in no order, coded as in the source's counts."""
    features: Features
    """The covariates, and the strata columns as labels."""
    key: Hashes
    """A stable hash of the stratum and the covariates, and of nothing else."""

    def __len__(self) -> int:
        return len(self.key)

    def take(self, rows: Any) -> "Rows":
        return Rows(self.cells.take(rows), self.features.take(rows), self.key[rows])

    @classmethod
    def joined(cls, parts: Sequence["Rows"]) -> "Rows":
        cells = Cells.joined([part.cells for part in parts])
        features = Features.joined([part.features for part in parts])
        return cls(cells, features, np.concatenate([part.key for part in parts]))
