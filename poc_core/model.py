"""The array types, variables and estimates that every layer shares."""

from dataclasses import dataclass, fields
from enum import IntEnum
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Codes = NDArray[np.int32]
Flags = NDArray[np.bool_]
Statuses = NDArray[np.uint8]
Range = tuple[float, float]
Role = Literal["trial", "registry", "population"]

SIGNS = (1, -1)
"""The two ends of a question: the lower bounds of it, and of minus it."""


class Status(IntEnum):
    """How far an answer can be trusted. From `undefined` on, its numbers are null."""

    ok = 0
    repaired = 1
    undefined = 2
    refuted = 3
    conflict = 4


@dataclass(frozen=True)
class Variable:
    """A counted column. Level `i` has code `i`, and a blank has code `len(labels)`."""

    name: str
    labels: tuple[str, ...] = ()
    """The levels as users spell them. Empty while they are still to be read from the records."""
    keys: tuple[str, ...] = ()
    """The levels as they are matched: see `study.labels`."""
    range: tuple[float, float] | None = None
    """Set for a numeric outcome, which has no levels: its cells hold values."""

    @property
    def blank(self) -> int:
        return len(self.labels)


@dataclass(frozen=True)
class Estimate:
    """One question's answer in each stratum or group, which are the arrays' last axis."""

    lower: Floats
    upper: Floats
    ci_lower: Floats
    ci_upper: Floats
    status: Statuses
    unknown_share: Floats

    def take(self, index: Any) -> "Estimate":
        return Estimate(*(getattr(self, field.name)[index] for field in fields(self)))


def spans(span: Range) -> tuple[Range, Range]:
    """The ranges of a question's two ends."""
    return span, (-span[1], -span[0])


def sums(group: Ints, values: Floats | Ints | Flags, groups: int) -> Floats:
    """Each group's sum."""
    return np.bincount(group, values, groups).astype(np.float64, copy=False)


def combined(*columns: Ints | Codes) -> Ints:
    """A code from 0 up for each combination that occurs, in order. No column is negative."""
    codes = np.zeros(len(columns[0]), dtype=np.int64)
    for column in columns:
        codes = codes * (int(column.max(initial=0)) + 1) + column
        if codes.max(initial=0) < 4 * len(codes):
            codes = (np.cumsum(np.bincount(codes) > 0) - 1)[codes]
        else:
            codes = np.unique(codes, return_inverse=True)[1]
    return codes


def quotient(above: Floats, below: Floats) -> Floats:
    """`above / below`, and 0 where there is nothing to divide by."""
    shape = np.broadcast_shapes(np.shape(above), np.shape(below))
    return np.divide(above, below, out=np.zeros(shape), where=below > 0)
