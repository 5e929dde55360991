"""Records as plans read them: every node and covariate side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from poc_core.counts.cells import Cells
from poc_core.lazy import lazy
from poc_core.model import Flags, Floats, Ints
from poc_core.models.features import Features
from poc_core.models.placed import frequencies
from poc_core.models.task import Kind, Task


@dataclass(frozen=True)
class Units:
    """Records, with all that any plan reads. A node's labels are its levels, blank, and absent."""

    features: Features
    exact: Mapping[str, Floats]
    """The numeric nodes, before they were rounded to features."""
    cells: Cells
    fold: Ints
    outcomes: Floats
    """(readings, rows) from 0 to 1, or NaN: the payoff, and then whatever else is asked for."""
    dropped: Mapping[str, Flags]
    """For each node, who leaves a plan there because of a blank."""

    def __len__(self) -> int:
        return len(self.fold)

    @lazy
    def weights(self) -> Floats:
        return frequencies(self.cells)

    def _place(self, name: str) -> int:
        return self.features.names.index(name) - int(self.features.numbers.shape[1])

    def codes(self, name: str) -> Ints:
        return self.features.labels[:, self._place(name)].astype(np.int64)

    def levels(self, name: str) -> int:
        return self.features.levels[self._place(name)] - 2

    def task(self, history: Sequence[str], rows: Flags, target: Floats | Flags, kind: Kind) -> Task:
        features, weights = self.features.only(history).take(rows), self.weights[rows]
        task = Task(features, target[rows].astype(np.float64), weights, self.fold[rows], kind)
        return task.discounted(self.cells.take(rows))

    def have(self, names: Sequence[str]) -> Flags:
        lost = [self.dropped[name] for name in names if name in self.dropped]
        return np.asarray(~np.any([np.zeros(len(self), np.bool_), *lost], axis=0))
