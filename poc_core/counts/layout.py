"""The samples of a stratum's table, by name.

With `m` treatments and `n` outcomes, a table has `2m + 1` rows and `n + 1` columns:

    rows 0 .. m-1     the trial's arms, each a sample of its own
    rows m .. 2m-1    the registry, by treatment taken  }  one sample
    row 2m            the registry's blank treatments   }
    column n          blank outcomes

Where `k` arms only assign a treatment, each is a sample of (taken, outcome) like the registry, and
their `m + 1` rows each stand before the registry's. The trial then leaves the first `m` rows empty.

A sample without records has its whole share in its last, blank, cell. So a missing arm, a missing
source and a blank are one thing to everything downstream.
"""

from dataclasses import dataclass

import numpy as np

from poc_core.jit import kernel
from poc_core.lazy import lazy
from poc_core.model import Floats, Ints

BLANK = REGISTRY = -1
"""The last column, the last row and the last sample."""

_TILE = 512


@dataclass(frozen=True)
class Layout:
    m: int
    n: int
    k: int = 0

    @lazy
    def sample(self) -> Ints:
        """(rows,) the sample that each row is part of."""
        return np.repeat(np.arange(self.m + self.k + 1), [1] * self.m + [self.m + 1] * (self.k + 1))

    @lazy
    def known(self) -> Ints:
        """The rows of a known treatment, `m` at a time."""
        return np.delete(np.arange(len(self.sample)), self.untold)

    @property
    def untold(self) -> Ints:
        """The rows of blank treatments."""
        return self.edges[self.m + 1 :] - 1

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.sample), self.n + 1

    @property
    def cells(self) -> int:
        return len(self.sample) * (self.n + 1)

    @property
    def samples(self) -> int:
        return len(self.edges) - 1

    @lazy
    def edges(self) -> Ints:
        """(samples + 1,) each sample's first row, and then the number of rows."""
        return np.flatnonzero(np.diff(self.sample, prepend=-1, append=-1))

    @property
    def arms(self) -> slice:
        return slice(0, self.m)

    @property
    def assigned(self) -> slice:
        """The samples of the arms that only assign."""
        return slice(self.m, self.m + self.k)

    @property
    def trial(self) -> slice:
        """The samples that the trial fills."""
        return self.assigned if self.k else self.arms

    @property
    def registry(self) -> slice:
        return slice(self.m + self.k * (self.m + 1), None)

    @property
    def takers(self) -> slice:
        """The registry's rows of a known treatment."""
        return slice(self.registry.start, BLANK)

    def joint(self, rows: Floats) -> Floats:
        """A view of (rows, ...) as (k + 1, m + 1, ...): the samples of (taken, outcome)."""
        return rows[self.m :].reshape(self.k + 1, self.m + 1, *rows.shape[1:])

    def per_sample(self, rows: Floats) -> Floats:
        """(rows, ...) summed to (samples, ...)."""
        return np.concatenate([rows[self.arms], self.joint(rows).sum(axis=1)])

    def shares(self, counts: Floats, *, in_place: bool = False) -> Floats:
        """(rows, columns, strata) each cell's share of its sample."""
        return normalized(counts, self.edges, in_place=in_place)

    def blank(self, shares: Floats) -> Floats:
        """(samples, strata) the share that has a blank of any kind."""
        return _blank(np.ascontiguousarray(shares), self.edges)


def normalized(counts: Floats, edges: Ints, *, in_place: bool) -> Floats:
    """(rows, columns, strata) as shares of the rows from each of the `edges` to the next.

    Where those are empty, their last cell has the whole share.
    """
    rows, columns, strata = counts.shape
    cells = np.ascontiguousarray(counts, np.float64).reshape(rows * columns, strata)
    shares = cells if in_place else np.empty(cells.shape)
    _divide(cells, edges * columns, shares)
    return shares.reshape(counts.shape)


@kernel
def _divide(cells: Floats, starts: Ints, shares: Floats) -> None:
    """A few strata at a time, so that the cells are fetched from memory only once."""
    sizes, found = np.zeros(_TILE), np.zeros(_TILE)
    for first in range(0, cells.shape[1], _TILE):
        for sample in range(len(starts) - 1):
            sizes[:] = 0
            for cell in range(starts[sample], starts[sample + 1]):
                counts = cells[cell, first : first + _TILE]
                for s in range(len(counts)):
                    sizes[s] += counts[s]
            for cell in range(starts[sample], starts[sample + 1]):
                counts, if_empty = (
                    cells[cell, first : first + _TILE],
                    cell == starts[sample + 1] - 1,
                )
                for s in range(len(counts)):
                    found[s] = counts[s] / sizes[s] if sizes[s] else if_empty
                out = shares[cell, first : first + _TILE]  # which may be the counts
                for s in range(len(out)):
                    out[s] = found[s]


@kernel
def _blank(shares: Floats, edges: Ints) -> Floats:
    _, columns, strata = shares.shape
    found = np.zeros((len(edges) - 1, strata))
    for sample in range(len(found)):
        total, first, last = found[sample], edges[sample], edges[sample + 1] - 1
        for row in range(first, last + 1):
            for i in range(0 if first < row == last else columns - 1, columns):
                share = shares[row, i]
                for s in range(strata):
                    total[s] += share[s]
    return found
