"""The values that pass between stages: counts on the way in, estimates on the way out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Codes = NDArray[np.int32]
Flags = NDArray[np.bool_]
Statuses = NDArray[np.uint8]
Role = Literal["trial", "registry", "population"]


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
class Cells:
    """One source's counts: an entry for each combination that occurs, sorted by stratum first."""

    stratum: Ints
    """(cells,) positions in `Counts.ids`."""
    n: Ints
    """(cells,) units, each at least 1."""
    variables: Mapping[str, Variable]
    codes: Mapping[str, Codes]
    """(cells,) for each variable with levels."""
    values: Floats | None = None
    """(cells,) the numeric outcome, if there is one. A blank is NaN."""

    def take(self, which: slice | Flags | Ints) -> Self:
        return replace(
            self,
            stratum=self.stratum[which],
            n=self.n[which],
            codes={name: codes[which] for name, codes in self.codes.items()},
            values=None if self.values is None else self.values[which],
        )

    def block(self, start: int, stop: int) -> Self:
        cells = self.take(slice(*np.searchsorted(self.stratum, [start, stop])))
        return replace(cells, stratum=cells.stratum - start)

    def marginal(self, names: Sequence[str]) -> Self:
        """Sum over all but the named variables, which include a numeric outcome."""
        if len(names) == len(self.variables) or not len(self.n):
            return self
        codes = {name: self.codes[name] for name in names if name in self.codes}
        keys: list[NDArray[np.generic]] = [self.stratum, *codes.values()]
        if self.values is not None:
            keys.append(np.nan_to_num(self.values, nan=np.inf))
        order = np.lexsort(keys[::-1])
        is_new = np.any([key[order][1:] != key[order][:-1] for key in keys], axis=0)
        starts = np.flatnonzero(np.append(True, is_new))
        variables = {name: self.variables[name] for name in names}
        first = replace(self, variables=variables, codes=codes).take(order[starts])
        return replace(first, n=np.add.reduceat(self.n[order], starts))

    def is_blank(self, names: Sequence[str]) -> Flags:
        """Which cells have a blank in any of the named variables."""
        blank = np.zeros(len(self.n), dtype=np.bool_)
        for name in names:
            if name in self.codes:
                blank |= self.codes[name] == self.variables[name].blank
            elif self.values is not None:
                blank |= np.isnan(self.values)
        return blank

    def totals(self, strata: int) -> Ints:
        return np.bincount(self.stratum, self.n, strata).astype(np.int64)


@dataclass(frozen=True)
class Counts:
    """All that the statistics see of the records."""

    ids: Ints
    """(strata,) each stratum's `stratum_id`, which also seeds whatever is random in it."""
    sources: Mapping[Role, Cells]

    def __len__(self) -> int:
        return len(self.ids)

    def block(self, start: int, stop: int) -> "Counts":
        sources = {role: cells.block(start, stop) for role, cells in self.sources.items()}
        return Counts(self.ids[start:stop], sources)

    def totals(self, role: Role) -> Ints:
        if role not in self.sources:
            return np.zeros(len(self), dtype=np.int64)
        return self.sources[role].totals(len(self))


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
