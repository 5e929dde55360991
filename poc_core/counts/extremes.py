"""How far a numeric outcome's values reach, which is where its pseudo-records go."""

from dataclasses import replace

import numpy as np

from poc_core.counts.cells import Counts
from poc_core.model import Floats, Ints, Range, sums
from poc_core.tuning import TELLING_VALUES


def with_extremes(counts: Counts, declared: Range) -> Counts:
    """Each stratum's extremes in any sample.

    With few values they move towards the whole study's, and those towards the declared range.
    """
    parts = [
        (cells.stratum, cells.values, cells.n)
        for cells in counts.sources.values()
        if cells.values is not None
    ]
    stratum, values, n = map(np.concatenate, zip(*parts, strict=True))
    stratum, values, n = (each[~np.isnan(values)] for each in (stratum, values, n))
    order = np.argsort(values)
    stratum, values, n = stratum[order], values[order], n[order]
    study = _extremes(0 * stratum, values, n, 1, np.array(declared)[:, None])
    order = np.argsort(stratum, kind="stable")
    return replace(
        counts, extremes=_extremes(stratum[order], values[order], n[order], len(counts), study)
    )


def _extremes(group: Ints, values: Floats, n: Ints, groups: int, outer: Floats) -> Floats:
    """(2, groups), from cells that are sorted by group and value."""
    seen, commonest = np.tile(outer, groups).astype(np.float64), np.zeros(groups)
    if len(group):
        opens = np.diff(group, prepend=-1) != 0
        seen[:, group[opens]] = values[opens], values[np.roll(opens, -1)]
        runs = np.flatnonzero(opens | (np.diff(values, prepend=values[0]) != 0))
        np.maximum.at(commonest, group[runs], np.add.reduceat(n, runs).astype(np.float64))
    doubt = np.maximum(1 - (sums(group, n, groups) - commonest) / TELLING_VALUES, 0) ** 2
    return np.asarray(seen + doubt * (outer - seen))
