"""What is known of each unit, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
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
        return replace(self, numbers=self.numbers[rows], labels=self.labels[rows])

    @classmethod
    def joined(cls, parts: Sequence["Features"]) -> "Features":
        numbers = np.concatenate([part.numbers for part in parts])
        return replace(parts[0], numbers=numbers, labels=np.concatenate([p.labels for p in parts]))
