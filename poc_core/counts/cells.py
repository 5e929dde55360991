"""Records, counted by stratum and by the variables that the questions read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from poc_core.model import Codes, Flags, Floats, Ints, Role, Variable, sums

BUCKETS = 1024
"""Clusters that share a bucket count as one larger cluster, which is as independent of the rest."""

UNITS, MASS, SQUARES = range(3)
"""Sums over a cell's records: of the sampling weight, of that over the propensity, and of the
square of that."""


@dataclass(frozen=True)
class Cells:
    """One source's counts: an entry for each combination that occurs, sorted by stratum first."""

    stratum: Ints
    """(cells,) positions in `Counts.ids`."""
    n: Ints
    """(cells,) records, each at least 1."""
    variables: Mapping[str, Variable]
    codes: Mapping[str, Codes]
    """(cells,) for each variable with levels."""
    values: Floats | None = None
    """(cells,) the numeric outcome, if there is one. A blank is NaN."""
    time: Floats | None = None
    """(cells,) under independent censoring: when the event came, or infinity if none had by the
    horizon. With a blank outcome, when the unit was censored; or NaN if it is a true blank."""
    cluster: Codes | None = None
    """(cells,) the bucket, below `BUCKETS`, that the records' cluster is hashed into."""
    weights: Floats | None = None
    """(3, cells) unless all records weigh alike: see `UNITS`, `MASS` and `SQUARES`."""

    def take(self, which: slice | Flags | Ints) -> Self:
        return replace(
            self,
            stratum=self.stratum[which],
            n=self.n[which],
            codes={name: codes[which] for name, codes in self.codes.items()},
            values=None if self.values is None else self.values[which],
            time=None if self.time is None else self.time[which],
            cluster=None if self.cluster is None else self.cluster[which],
            weights=None if self.weights is None else self.weights[:, which],
        )

    def block(self, start: int, stop: int) -> Self:
        cells = self.take(slice(*np.searchsorted(self.stratum, [start, stop])))
        return replace(cells, stratum=cells.stratum - start)

    @classmethod
    def joined(cls, parts: Sequence["Cells"]) -> "Cells":
        """One after another, and so not sorted. Only the variables that all have are kept."""

        def join(name: str, absent: Callable[[Cells], Any]) -> Any:
            given = [getattr(part, name) for part in parts]
            if all(each is None for each in given):
                return None
            filled = [
                absent(p) if each is None else each for p, each in zip(parts, given, strict=True)
            ]
            return np.concatenate(filled, axis=-1)

        names = [n for n in parts[0].variables if all(n in part.variables for part in parts)]
        coded = (name for name in names if name in parts[0].codes)
        return cls(
            np.concatenate([part.stratum for part in parts]),
            np.concatenate([part.n for part in parts]),
            {name: parts[0].variables[name] for name in names},
            {name: np.concatenate([part.codes[name] for part in parts]) for name in coded},
            join("values", lambda part: part.n * np.nan),
            join("time", lambda part: part.n * np.nan),
            join("cluster", lambda part: np.full(len(part.n), -1, dtype=np.int32)),
            join("weights", lambda part: np.tile(part.n * 1.0, (3, 1))),
        )

    def sums(self, which: int) -> Floats:
        """Each cell's `UNITS`, `MASS` or `SQUARES`."""
        return self.n.astype(np.float64) if self.weights is None else self.weights[which]

    @property
    def has_design(self) -> bool:
        return any(each is not None for each in (self.time, self.cluster, self.weights))

    @property
    def is_absent(self) -> Flags:
        """Which cells stand for units in an arm that their wave lacks. They are no records."""
        return np.zeros(len(self.n), np.bool_) if self.weights is None else self.weights[UNITS] == 0

    def marginal(self, names: Sequence[str]) -> Self:
        """Sum over all but the named variables, which include a numeric outcome, and the design."""
        return self if len(names) == len(self.variables) else self.merged(names)

    def merged(self, names: Sequence[str]) -> Self:
        """One cell for each combination of those."""
        codes = {name: self.codes[name] for name in names if name in self.codes}
        keys: list[NDArray[np.generic]] = [*self._packed(codes)]
        keys += [np.nan_to_num(k, nan=-np.inf) for k in (self.values, self.time) if k is not None]
        keys += [] if self.cluster is None else [self.cluster]
        keys += [] if self.weights is None else [self.is_absent]
        order = np.lexsort(keys[::-1])
        is_new = np.any([key[order][1:] != key[order][:-1] for key in keys], axis=0)
        starts = np.flatnonzero(np.append(len(order) > 0, is_new))
        variables = {name: self.variables[name] for name in names}
        first = replace(self, variables=variables, codes=codes).take(order[starts])
        weights = (
            None if self.weights is None else np.add.reduceat(self.weights[:, order], starts, 1)
        )
        return replace(first, n=np.add.reduceat(self.n[order], starts), weights=weights)

    def _packed(self, codes: Mapping[str, Codes]) -> list[Ints]:
        """The stratum and the codes in as few numbers as hold them, since each costs a sort."""
        keys, span = [self.stratum], int(self.stratum.max(initial=0)) + 1
        for each in codes.values():
            size = int(each.max(initial=0)) + 1
            if span * size < 2**63:
                keys[-1], span = keys[-1] * size + each, span * size
            else:
                keys, span = [*keys, each.astype(np.int64)], size
        return keys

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
        """Each stratum's records."""
        return sums(self.stratum, self.n * ~self.is_absent, strata).astype(np.int64)


@dataclass(frozen=True)
class Counts:
    """Every source's cells, over one list of strata."""

    ids: Ints
    """(strata,) each stratum's `stratum_id`, which also seeds whatever is random in it."""
    sources: Mapping[Role, Cells]
    extremes: Floats | None = None
    """(2, strata) the least and the greatest that a numeric outcome is taken to reach."""
    is_allocated: bool = False
    """Whether the trial's weights allow for `randomized_by`."""

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def cells(self) -> int:
        return sum(len(each.n) for each in self.sources.values())

    def block(self, start: int, stop: int) -> "Counts":
        sources = {role: cells.block(start, stop) for role, cells in self.sources.items()}
        return self._over(slice(start, stop), sources)

    def take(self, is_kept: Flags) -> "Counts":
        """Some of the strata."""
        if is_kept.all():
            return self
        place, sources = np.cumsum(is_kept) - 1, {}
        for role, cells in self.sources.items():
            kept = cells.take(is_kept[cells.stratum])
            sources[role] = replace(kept, stratum=place[kept.stratum])
        return self._over(is_kept, sources)

    def _over(self, strata: slice | Flags, sources: Mapping[Role, Cells]) -> "Counts":
        extremes = None if self.extremes is None else self.extremes[:, strata]
        return replace(self, ids=self.ids[strata], sources=sources, extremes=extremes)

    def totals(self, role: Role) -> Ints:
        if role not in self.sources:
            return np.zeros(len(self), dtype=np.int64)
        return self.sources[role].totals(len(self))

    def units(self, role: Role) -> Floats:
        """Each stratum's records, or the sum of their sampling weights."""
        cells = self.sources.get(role)
        return sums(cells.stratum, cells.sums(UNITS), len(self)) if cells else np.zeros(len(self))
