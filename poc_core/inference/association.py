"""Whether a column predicts a category, such as the arm, beyond chance.

The test is a bet. Within one level of the column, stake a share of one's capital, unit after unit,
on a category being commoner than it should be. If it is not, the capital is an e-value: by
Markov's inequality it reaches `1 / p` with a chance of at most `p`. That needs no large sample, so
tiny levels, rare arms, heavy weights and few clusters are all safe.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from poc_core.model import Codes, Flags, Floats, Ints, combined, quotient, sums

_STAKES = 4 * 0.4 ** np.arange(11)
"""The shares of the capital that are put on a typical unit. The capital is split among them."""

_MOST_LOST = 0.9


@dataclass(frozen=True)
class Draws:
    """Cells of records, each of which drew a category. Every array is (cells,)."""

    category: Ints
    block: Ints
    """Records of one block had the same chances, which are estimated from them."""
    units: Floats
    """The sum of the sampling weights."""
    records: Floats
    """As many equal records would carry the same information (Kish)."""
    cluster: Codes | None = None
    mass: Floats | None = None
    """Where the chances are known: the sum of each weight over its chance. Blocks play no part."""

    def take(self, which: Flags | Ints) -> Self:
        arrays = {name: array[which] for name, array in vars(self).items() if array is not None}
        return replace(self, **arrays)

    def merged(self, column: Ints) -> tuple["Draws", Ints]:
        """One cell for all that agree in the column and the design, and the column for those."""
        cluster = () if self.cluster is None else (self.cluster,)
        cell = combined(column, self.category, self.block, *cluster)
        one = np.empty(cell.max(initial=-1) + 1, dtype=np.int64)
        one[cell] = np.arange(len(cell))
        own = self.units if self.mass is None else self.mass
        units, mass, squares = (sums(cell, x, 0) for x in (self.units, own, own**2 / self.records))
        merged = replace(self.take(one), units=units, records=mass**2 / squares)
        return merged if self.mass is None else replace(merged, mass=mass), column[one]


def bands(values: Floats, most: int, repeats: Ints | None = None) -> Ints:
    """Levels for a number: its quantile, with a level for the least value and one for NaN."""
    is_seen, found = np.isfinite(values), np.full(len(values), most + 1)
    if is_seen.any():
        seen, weights = values[is_seen], None if repeats is None else repeats[is_seen]
        edges = np.quantile(seen, np.arange(most) / most, weights=weights, method="inverted_cdf")
        found[is_seen] = np.searchsorted(edges, seen)
    return found


def p_unrelated(draws: Draws, column: Ints) -> float:
    """The p-value of the claim that a column, (cells,) of codes, tells nothing of the category."""
    if not len(column):
        return 1.0
    level = combined(column)
    bets = _Bets.of(draws, level)
    capital = np.full((len(_STAKES), len(bets.typical)), -np.inf)
    categories = np.flatnonzero(np.bincount(draws.category))
    for got, due in _payoffs(draws, level, bets, categories):
        capital = np.logaddexp(capital, bets.log_capital(got, due) - np.log(len(categories)))
    # A few levels may be far off, or many a little. The second takes all levels' bets together.
    few = np.logaddexp.reduce(capital, axis=1) - np.log(capital.shape[1])
    many = (capital / _overlap(draws, bets)).sum(axis=1)
    evidence = np.logaddexp.reduce(np.append(few, many)) - np.log(2 * len(_STAKES))
    return float(np.exp(-max(evidence, 0)))


@dataclass(frozen=True)
class _Bets:
    """One for each record; with clusters, one for all of a cluster's records in a level."""

    of_cell: Ints
    level: Ints
    repeats: Floats
    """(bets,) how many equal bets each stands for."""
    units: Floats
    """(bets,) in all its repeats."""
    most: Floats
    """(bets,) the most units that one of them could have been on, whatever it drew."""
    typical: Floats
    """(levels,) the units in the bet that the average unit is in."""

    @classmethod
    def of(cls, draws: Draws, level: Ints) -> Self:
        of_cell, repeats = np.arange(len(level)), draws.records
        if draws.cluster is not None:
            of_cell = combined(level, draws.cluster)
            repeats = np.ones(of_cell.max() + 1)
        levels, own = int(level.max()) + 1, np.empty(len(repeats), dtype=np.int64)
        own[of_cell] = level
        units = sums(of_cell, draws.units, len(repeats))
        # Weights may follow the arm, so any record could have been the heaviest of all.
        heaviest = (draws.units / draws.records).max()
        largest = np.full(levels, heaviest)
        np.maximum.at(largest, own, units / repeats)
        most = np.minimum(largest[own], heaviest * sums(of_cell, draws.records, 0) / repeats)
        typical = sums(own, units**2 / repeats, levels) / sums(own, units, levels)
        return cls(of_cell, own, repeats, units, most, typical)

    def log_capital(self, got: Floats, due: Floats) -> Floats:
        """(stakes, levels) after betting that cells got more of a category than was due."""
        got, due = (sums(self.of_cell, each, 0) for each in (got, due))
        won, typical = (got - due) / self.repeats, self.typical[self.level]
        limit = quotient(_MOST_LOST * self.units, self.most * due)
        growth = (np.log1p(np.minimum(stake / typical, limit) * won) for stake in _STAKES)
        return np.array([sums(self.level, self.repeats * each, 0) for each in growth])


def _payoffs(
    draws: Draws, level: Ints, bets: _Bets, categories: Ints
) -> Iterator[tuple[Floats, Floats]]:
    """For each category, what each cell got of it, and the mean of that under the claim."""
    if draws.mass is not None:
        # If some categories were left out of the records, the rest all have too much mass.
        mass, units = (sums(level, each, 0) for each in (draws.mass, draws.units))
        surplus = np.maximum(mass / units, mass.sum() / units.sum()) / len(categories)
        fair = draws.mass / np.maximum(surplus, 1)[level]
        yield from ((fair * (draws.category == each), draws.units) for each in categories)
        return
    # By precision, or a level of a few heavy units would move the chance that the others face.
    say, blocks = draws.units / bets.typical[level], int(draws.block.max()) + 1
    total = sums(draws.block, say, blocks)
    for category in categories:
        drew = draws.category == category
        chance = quotient(sums(draws.block, say * drew, blocks), total)
        yield draws.units * drew, draws.units * chance[draws.block]


def _overlap(draws: Draws, bets: _Bets) -> Floats:
    """(levels,) how often a level's evidence may be counted in others (Finner's inequality)."""
    overlap, records = np.ones(len(bets.typical)), draws.records
    if draws.cluster is not None:
        cluster = np.empty(len(bets.level), dtype=np.int64)
        cluster[bets.of_cell] = draws.cluster
        np.maximum.at(overlap, bets.level, np.bincount(cluster)[cluster])
        together = combined(draws.block, draws.cluster)
        records = np.zeros(len(together))
        records[np.unique(together, return_index=True)[1]] = 1
    if draws.mass is None:  # in a block of two, what one gains the other loses
        records = sums(draws.block, records, 0)
        records = records[records >= 2]
        overlap *= max(records.sum(), 1) / max(records.sum() - len(records), 1)
    return overlap
