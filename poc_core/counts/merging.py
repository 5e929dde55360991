"""Counts with fewer levels: those that a question does not tell apart are one."""

from dataclasses import dataclass, replace

import numpy as np

from poc_core.counts.cells import Cells, Counts
from poc_core.counts.placement import Axes
from poc_core.model import Role, Variable


@dataclass(frozen=True)
class Merging:
    """Each level's new code."""

    treatments: tuple[int, ...]
    outcomes: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, int]:
        return max(self.treatments) + 1, max(self.outcomes) + 1

    def applied(self, counts: Counts, pair: Axes) -> Counts:
        sources = {
            role: cells if role == "population" else self._cells(role, cells, pair)
            for role, cells in counts.sources.items()
        }
        return replace(counts, sources=sources)

    def _cells(self, role: Role, cells: Cells, pair: Axes) -> Cells:
        """Several arms together are no arm for those who take any of them, so they are left out."""
        variables, codes = {}, {}
        for name, levels, size in zip(
            pair, (self.treatments, self.outcomes), self.shape, strict=True
        ):
            labels = tuple(map(str, range(size)))
            variables[name] = Variable(name, labels, labels)
            codes[name] = np.array([*levels, size], dtype=np.int32)[cells.codes[name]]
        cells = replace(cells, variables=variables, codes=codes)
        if role == "trial":
            is_alone = np.append(np.bincount(self.treatments) == 1, True)
            cells = cells.take(is_alone[codes[pair[0]]])
        return cells.merged(pair)
