"""A sample's features one by one, in the user's own terms."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from poc_core.lazy import lazy
from poc_core.model import Flags, Ints
from poc_core.models.features import Features
from poc_core.records.recipe import Kind
from poc_core.records.rows.coding import Coding

BLANK, OTHER = "(blank)", "(other)"


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    values: NDArray[Any]
    """Numbers, less `origin`; or the codes of `levels`."""
    origin: float = 0
    levels: tuple[str, ...] = ()
    """The labels, and then `BLANK` and `OTHER`."""
    is_stratum: bool = False

    @property
    def is_blank(self) -> Flags:
        return np.asarray(
            self.values == len(self.levels) - 2 if self.levels else np.isnan(self.values)
        )

    @lazy
    def codes(self) -> Ints:
        """A number's are in its order, with 0 for a blank."""
        if self.levels:
            return self.values
        return np.asarray((np.unique(self.values, return_inverse=True)[1] + 1) * ~self.is_blank)


def columns_of(coding: Coding, features: Features) -> list[Column]:
    numbers = zip(coding.numbers, features.numbers.T.astype(np.float64, order="C"), strict=True)
    labels = zip(coding.labels, features.labels.T.astype(np.int64, order="C"), strict=True)
    return [Column(each.name, each.kind, values, each.origin) for each, values in numbers] + [
        Column(each.name, "label", codes, 0, (*each.labels, BLANK, OTHER), each.is_stratum)
        for each, codes in labels
    ]
