"""A population whose response types are known, and samples from it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from poc_core.bounds.query import FACTUAL, Event, Query, Quotient
from poc_core.model import Flags, Floats, Ints

MOST_TYPES = 324


@dataclass(frozen=True)
class World:
    n: int
    taken: Ints
    """(types,) the treatment that each type takes when it may choose."""
    responses: Ints
    """(m, types) its outcome under each treatment."""
    shares: Floats
    """(strata, types) each type's share of each stratum."""
    mix: Floats
    """(strata,) each stratum's share of the population."""

    @property
    def m(self) -> int:
        return len(self.responses)

    @cached_property
    def effects(self) -> Floats:
        """(strata, m, n) P(y_x)."""
        cells = self.responses[:, None] == np.arange(self.n)[:, None]
        return self._shares_in(cells)

    @cached_property
    def joint(self) -> Floats:
        """(strata, m, n) P(x, y)."""
        took = (self.taken == np.arange(self.m)[:, None])[:, None]
        return self._shares_in(took & (self._outcome(FACTUAL) == np.arange(self.n)[:, None]))

    def _shares_in(self, cells: np.typing.NDArray[np.bool_]) -> Floats:
        shares = self.shares @ cells.reshape(self.m * self.n, -1).T
        return np.minimum(shares, 1).reshape(-1, self.m, self.n)

    def _outcome(self, treatment: int) -> Ints:
        if treatment == FACTUAL:
            return np.take_along_axis(self.responses, self.taken[None], axis=0)[0]  # type: ignore[no-any-return]
        return self.responses[treatment]  # type: ignore[no-any-return]

    def truth(self, query: Query | Quotient) -> Floats:
        """The query's value in each stratum, and last in the whole population."""
        if isinstance(query, Quotient):
            return self.ratio(self._payoffs(query.above), self._payoffs(query.below))
        given = (query.condition or Event()).holds(self.taken, self._outcome)
        return self.ratio(self._payoffs(query), given)

    def _payoffs(self, query: Query) -> Floats:
        """(types,) 0 for those outside the condition."""
        terms = (w * event.holds(self.taken, self._outcome) for event, w in query.numerator.items())
        return np.asarray(sum(terms, np.zeros(len(self.taken))))

    def ratio(self, above: Floats, below: Floats | Flags) -> Floats:
        """Of two means over the types: in each stratum, and last in the whole population."""
        shares = np.vstack([self.shares, self.mix @ self.shares])
        top, bottom = shares @ above, shares @ below
        return np.divide(top, bottom, out=np.full(len(top), np.nan), where=bottom != 0)  # type: ignore[no-any-return]

    def type_at(self, stratum: Ints, quantile: Floats) -> Ints:
        """The type at each quantile of its stratum, from the worst outcomes to the best."""
        order = np.argsort(self.responses.sum(axis=0), kind="stable")
        place = np.searchsorted(self.shares[:, order].cumsum(), stratum + quantile)
        return order[(place - stratum * len(order)).clip(0, len(order) - 1)]  # type: ignore[no-any-return]

    def cells(self, role: str) -> Floats:
        """(strata, m, n) where a source's record falls. The trial's arms are equally likely."""
        within = self.effects / self.m if role == "trial" else self.joint
        cells = within * self.mix[:, None, None]
        return cells / cells.sum()  # type: ignore[no-any-return]

    def draw(self, role: str, units: int, random: np.random.Generator) -> Ints:
        """(strata, m, n) the counts of a sample."""
        cells = self.cells(role)
        return random.multinomial(units, cells.ravel()).reshape(cells.shape)

    def stream(self, role: str, units: int, random: np.random.Generator) -> Iterator[Ints]:
        """A sample as records in random order, in batches: each is a flat index of a cell."""
        size = 2**23
        for start in range(0, units, size):
            counts = self.draw(role, min(size, units - start), random).ravel()
            yield random.permutation(np.repeat(np.arange(len(counts)), counts))


def all_types(m: int, n: int) -> tuple[Ints, Ints]:
    grid = np.indices((m, *[n] * m)).reshape(m + 1, -1)
    return grid[0], grid[1:]


def random_world(
    strata: int, m: int, n: int, random: np.random.Generator, concentration: float = 1.0
) -> World:
    """Each stratum's shares are Dirichlet over all types, or over a random few if they are many."""
    if m * n**m <= MOST_TYPES:
        taken, responses = all_types(m, n)
    else:
        taken, responses = np.arange(MOST_TYPES) % m, random.integers(n, size=(m, MOST_TYPES))
    shares = random.dirichlet(np.full(len(taken), concentration), strata)
    return World(n, taken, responses, shares, np.full(strata, 1 / strata))
