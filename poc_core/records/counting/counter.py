"""Counts of the combinations of values, as batches arrive. Counts merge by being counted again."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from poc_core.errors import InputError
from poc_core.model import Ints
from poc_core.records.coded import Coded
from poc_core.records.counting.distinct import Distinct
from poc_core.records.counting.exact_sums import Addends, ExactSums
from poc_core.records.counting.grid import Grid, Weights, fits_densely, lookups, opens_run
from poc_core.study.spec import MOST_LEVELS

MOST_VALUES = 10_000_000
"""In one column; also the most strata."""

_LEAST_WAITING = 1 << 19


def check_strata(count: int) -> None:
    if count > MOST_VALUES:
        raise InputError(
            f"strata: there are at least {count:,}, and the limit is {MOST_VALUES:,}. "
            "Use fewer columns, or band the finest in [derive]."
        )


@dataclass(frozen=True)
class Cube:
    """Each combination of values that occurs, and its units."""

    columns: Sequence[Coded]
    n: Ints
    sums: ExactSums | None = None
    """Of its records' weights, if they have any; or of their binned values."""
    dropped: int = 0
    """The last bits that a numeric outcome's values have lost: see `binning`."""


class Counter:
    """Its memory depends on the number of combinations, and not on the number of records."""

    def __init__(self, names: Sequence[str], spare: Sequence[str] = (), strata: int = 0) -> None:
        """The first so many columns are the `strata`."""
        self.names, self.spare, self.strata = names, spare, strata
        self.clear()

    def clear(self) -> None:
        self.known: list[Distinct] = []
        self.grid: Grid | None = None
        self.waiting: list[tuple[Sequence[Coded], int, Weights, Addends | None]] = []
        self.rows = 0
        self.cells = 0
        """At least this many combinations occur."""
        self.unchecked = MOST_VALUES
        """With more combinations, the strata are counted again."""

    def add(
        self, columns: Sequence[Coded], rows: int, weights: Weights, addends: Addends | None
    ) -> None:
        """Count rows. A column's values have one type in every call, and none is null."""
        self.waiting.append((columns, rows, weights, addends))
        self.rows += rows
        # Matching values may hash all known ones again, so batches wait until it is worth it.
        waiting = sum(rows for _, rows, *_ in self.waiting)
        if waiting >= max(_LEAST_WAITING, 16 * sum(each.rehashed for each in self.known)):
            self._count_waiting()

    def merge(self, cube: Cube) -> None:
        if len(cube.n):
            self.cells = max(self.cells, len(cube.n))
            self.add(cube.columns, len(cube.n), cube.n, cube.sums)

    def exceeds(self, column: int, most: int) -> bool:
        """Whether it has more distinct values. Batches are counted at once if they may show so."""
        waiting = sum(len(columns[column].values) for columns, *_ in self.waiting)
        if waiting + (len(self.known[column]) if self.known else 0) > most:
            self._count_waiting()
        return bool(self.known) and len(self.known[column]) > most

    def cube(self) -> Cube:
        self._count_waiting()
        if self.grid is None:
            return Cube([], np.empty(0, dtype=np.int64))
        levels, n, sums = self.grid.cells()
        return Cube(list(map(Coded, levels, (each.values for each in self.known))), n, sums)

    def _count_waiting(self) -> None:
        batches, self.waiting = self.waiting, []
        if not batches:
            return
        by_column = list(zip(*(columns for columns, *_ in batches), strict=True))
        self.known = self.known or [Distinct(pieces[0].values.type) for pieces in by_column]
        tables = [self._learn(column, pieces) for column, pieces in enumerate(by_column)]
        grid = self._roomy_grid(has_sums=batches[0][-1] is not None)
        for at, (columns, rows, weights, addends) in enumerate(batches):
            pairs = zip(tables, columns, strict=True)
            levels = [(table[at], column.indices) for table, column in pairs]
            grid.add(levels, rows, weights, addends)
        if self.strata > 1 and grid.listed > self.unchecked:  # before the memory runs out
            self.unchecked = grid.listed * 3 // 2
            check_strata(int(opens_run(grid.cells()[0][: self.strata]).sum()))

    def _learn(self, column: int, pieces: Sequence[Coded]) -> list[Ints]:
        """Give new values the next free levels. Returns each piece's levels, by its own codes."""
        known = self.known[column]
        levels = known.numbered([piece.values for piece in pieces])
        if self.names[column] in self.spare and len(known) > MOST_LEVELS:
            # Its values stay one too many, which marks it, and it splits no more cells.
            known.keep(MOST_LEVELS + 1)
            return list(map(np.zeros_like, levels))
        if len(known) > MOST_VALUES:
            raise InputError(
                f"column {self.names[column]!r} has more than {MOST_VALUES:,} distinct values, "
                "which is the limit. Band or round it in [derive]."
            )
        return levels

    def _roomy_grid(self, *, has_sums: bool) -> Grid:
        """The grid, or a new one if values outgrew it or enough rows came to fill a dense one."""
        needed = [len(values) for values in self.known]
        old = self.grid
        if old is None:
            self.grid = Grid(needed, self.rows, self.cells, has_sums=has_sums)
            return self.grid
        sizes = [
            has if needs <= has else max(needs, has * 5 // 4)
            for needs, has in zip(needed, old.sizes, strict=True)
        ]
        if sizes == old.sizes and old.dense is not None:
            return old
        cells = old.listed if old.dense is None else int(np.count_nonzero(old.dense))
        self.cells = max(self.cells, cells)
        fits = fits_densely(sizes, self.rows, self.cells, has_sums=has_sums)
        if fits == (old.dense is not None) and old.extend(sizes):
            return old
        levels, n, sums = old.cells()
        self.cells = max(self.cells, len(n))
        self.grid = Grid(sizes, self.rows, self.cells, has_sums=has_sums)
        self.grid.add(lookups(levels, old.sizes), len(n), n, sums)
        return self.grid
