"""A trial record stands for all who were like it: it weighs 1 over its chance of its arm."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from poc_core.counts.cells import MASS, SQUARES, UNITS, Cells
from poc_core.hashing import Hashes, mix
from poc_core.model import Floats, quotient, sums


@dataclass(frozen=True)
class Waves:
    """A wave is the units that agree in all that allocation depended on."""

    arm: str
    by: tuple[str, ...]
    """The variables among those."""
    of_stratum: Hashes
    """(strata,) a hash of the strata columns among those."""
    is_weighed: bool
    """Whether the records' weights hold their chances already. The one variable in `by` is then
    the band of a unit's odds of its own arm."""

    def keys(self, cells: Cells) -> Hashes:
        keys = self.of_stratum[cells.stratum]
        for name in self.by:
            keys = mix(keys + cells.codes[name].astype(np.uint64))
        return keys


@dataclass(frozen=True)
class Allocation:
    waves: Waves
    keys: Hashes
    """Sorted."""
    sizes: Floats
    """(waves, arms) the units that each arm got, or with known chances those that stand for it."""

    @classmethod
    def of(cls, trial: Cells, waves: Waves) -> Self:
        keys, wave = np.unique(waves.keys(trial), return_inverse=True)
        width = trial.variables[waves.arm].blank + 1
        sizes = sums(wave * width + trial.codes[waves.arm], trial.sums(UNITS), len(keys) * width)
        sizes = sizes.reshape(-1, width)[:, :-1]
        if waves.is_weighed:
            # A unit with odds of 2^b on its own arm had at most 2^-b on any other. If all of that
            # arm's records had better odds, none is like the unit, and no weight can stand for it.
            band = np.empty(len(keys))
            band[wave] = bands_of(trial, *waves.by)
            sizes = (band <= -band[:, None]) @ sizes
        return cls(waves, keys, sizes)

    def weighed(self, trial: Cells) -> tuple[Cells, np.typing.NDArray[np.int64]]:
        """The cells with their weights, and which of the given cells each comes from.

        Where a wave lacks an arm, its units also stand in that arm, with nothing known of them.
        """
        sizes = self.sizes[np.searchsorted(self.keys, self.waves.keys(trial))]
        units, given, every = (
            trial.sums(UNITS),
            trial.codes[self.waves.arm],
            np.arange(len(trial.n)),
        )
        has_arm = given < sizes.shape[1]
        factors = quotient(sizes.sum(axis=1, keepdims=True), sizes)
        # A record of no arm could be of the rarest.
        factor = np.where(has_arm, factors[every, given * has_arm], factors.max(axis=1, initial=1))
        if self.waves.is_weighed:
            factor[:] = 1
        weights = np.array([units, trial.sums(MASS) * factor, trial.sums(SQUARES) * factor**2])
        is_other = np.arange(sizes.shape[1]) != given[:, None]
        cell, lacked = np.nonzero((sizes == 0) & has_arm[:, None] & is_other)
        absent = trial.take(cell)
        codes = {
            name: codes
            if name in self.waves.by
            else np.full_like(codes, trial.variables[name].blank)
            for name, codes in absent.codes.items()
        }
        absent = replace(
            absent,
            codes=codes | {self.waves.arm: lacked.astype(np.int32)},
            values=None if absent.values is None else absent.values * np.nan,
            time=None if absent.time is None else absent.time * np.nan,
            weights=np.array([0 * absent.n, absent.sums(MASS), absent.sums(SQUARES)]),
        )
        return Cells.joined([replace(trial, weights=weights), absent]), np.append(every, cell)

    def applied(self, trial: Cells) -> Cells:
        cells, _ = self.weighed(trial)
        return cells.take(np.argsort(cells.stratum, kind="stable"))


def bands_of(trial: Cells, name: str) -> Floats:
    """(cells,) the values of a variable whose labels are whole numbers."""
    return np.array([*map(float, trial.variables[name].keys), np.nan])[trial.codes[name]]


def as_allocated(trial: Cells) -> Cells:
    """The records with their sampling weights alone."""
    trial = trial.take(~trial.is_absent)
    units, mass, squares = map(trial.sums, (UNITS, MASS, SQUARES))
    return replace(trial, weights=np.array([units, units, squares * (units / mass) ** 2]))
