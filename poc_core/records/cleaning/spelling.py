"""Which of two readings a column of a file has: 1.500 and 01/02/2026 each have two.

The values that fit only one reading decide, wherever in the file they are. A batch is read by what
the column has shown so far; if the rest of the file shows more, the part is read again.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl

NEITHER, FIRST, SECOND = 0, 1, 2

Shown = Mapping[str, int]
"""By column, the readings that some value fits alone, as bits."""


@dataclass
class Spelling:
    shown: dict[str, int] = field(default_factory=dict)
    assumed: dict[str, int] = field(default_factory=dict)
    """What each column had shown when its first ambiguous value was read."""

    def decide(self, column: str, shown: int, *, is_ambiguous: bool) -> int:
        self.shown[column] = self.shown.get(column, NEITHER) | shown
        if is_ambiguous:
            self.assumed.setdefault(column, self.shown[column])
        return self.shown[column]

    def choose(
        self, column: str, first: pl.Series, second: pl.Series, usual: pl.Series | None = None
    ) -> pl.Series:
        """Of two readings of the same values, null where they fail, the column's.

        A value that fits both is null if the column shows both, and `usual` if it shows neither.
        """
        shown = FIRST * (first.is_not_null() & second.is_null()).any()
        shown |= SECOND * (second.is_not_null() & first.is_null()).any()
        ambiguous = (first != second).fill_null(False)
        shown = self.decide(column, shown, is_ambiguous=ambiguous.any())
        chosen = {NEITHER: usual, FIRST: first, SECOND: second}.get(shown)
        chosen = first.clear(len(first)) if chosen is None else chosen
        return chosen.zip_with(ambiguous, first.fill_null(second))

    def holds(self, shown: Shown) -> bool:
        """Whether knowing this much from the start would have changed nothing."""
        return all(shown.get(column, was) == was for column, was in self.assumed.items())
