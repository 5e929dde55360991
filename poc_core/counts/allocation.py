"""A trial record stands for all who were like it: it weighs 1 over its chance of its arm."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from poc_core.counts.cells import MASS, SQUARES, UNITS, Cells
from poc_core.model import Ints, quotient, sums


def allocated(trial: Cells, arm: str, by: Sequence[str], of_stratum: Ints) -> Cells:
    """Weigh by the arms' shares in each wave: the units that agree in the variables `by`, and in
    `of_stratum`, which numbers the strata by those of their columns that allocation depended on.

    Where a wave lacks an arm, its units also stand in that arm, with nothing known of them.
    """
    wave, arms = of_stratum[trial.stratum], trial.variables[arm].blank
    for name in by:
        key = wave * (trial.variables[name].blank + 1) + trial.codes[name]
        _, wave = np.unique(key, return_inverse=True)
    units, given = trial.sums(UNITS), trial.codes[arm]
    sizes = sums(wave * (arms + 1) + given, units, (wave.max() + 1) * (arms + 1))
    sizes = sizes.reshape(-1, arms + 1)
    factor = quotient(sizes[:, :arms].sum(axis=1)[wave], sizes[wave, given])
    factor[given == arms] = 1
    weights = np.array([units, units * factor, trial.sums(SQUARES) * factor**2])
    lacking = (sizes[:, :arms] == 0)[wave] & (given < arms)[:, None]
    cell, lacked = np.nonzero(lacking)
    absent = trial.take(cell)
    blanks = {
        n: np.full_like(c, trial.variables[n].blank) for n, c in absent.codes.items() if n not in by
    }
    absent = replace(
        absent,
        codes={**absent.codes, **blanks, arm: lacked.astype(np.int32)},
        values=None if absent.values is None else absent.values * np.nan,
        time=None if absent.time is None else absent.time * np.nan,
        weights=np.array([0 * absent.n, absent.sums(MASS), absent.sums(SQUARES)]),
    )
    both = Cells.joined([replace(trial, weights=weights), absent])
    return both.take(np.argsort(both.stratum, kind="stable"))
