"""What is known of each unit, as arrays."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from poc_core.model import Codes


@dataclass(frozen=True)
class Features:
    numbers: NDArray[np.float32]
    """(rows, columns) a date is its days since 1970, and a blank is NaN."""
    labels: Codes
    """(rows, columns) each from 0 to below its `levels`. A blank is a level."""
    levels: tuple[int, ...]
    names: tuple[str, ...]
    """Of the numbers, and then of the labels."""

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, rows: Any) -> Self:
        if isinstance(rows, slice):
            return replace(self, numbers=self.numbers[rows], labels=self.labels[rows])
        at = np.flatnonzero(rows) if np.asarray(rows).dtype == np.bool_ else rows
        return replace(self, numbers=self.numbers.take(at, 0), labels=self.labels.take(at, 0))

    def only(self, names: Collection[str]) -> "Features":
        """Those of these columns that it has, in its own order."""
        is_kept = np.array([name in names for name in self.names], dtype=np.bool_)
        numbers, labels = np.split(is_kept, [self.numbers.shape[1]])
        levels, kept = tuple(compress(self.levels, labels)), tuple(compress(self.names, is_kept))
        return Features(self.numbers[:, numbers], self.labels[:, labels], levels, kept)

    @classmethod
    def joined(cls, parts: Sequence["Features"]) -> "Features":
        numbers = np.concatenate([part.numbers for part in parts])
        return replace(parts[0], numbers=numbers, labels=np.concatenate([p.labels for p in parts]))
