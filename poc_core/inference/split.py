"""Random halves of each stratum's records, for choosing on one half and judging on the other."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from poc_core.hashing import Hashes, mix
from poc_core.inference.hypergeometric import halve
from poc_core.model import Cells, Floats, Ints


def split(
    cells: Cells, ids: Ints, *, within: Sequence[str] = (), salt: int = 0
) -> tuple[Cells, Cells]:
    """Halve each stratum, or each of its groups of `within`. The halves keep cells of no units.

    The draws are seeded by the stratum's id and `salt`, so other strata have no say in them.
    """
    sample = cells.stratum
    for name in within:
        sample = sample * (cells.variables[name].blank + 1) + cells.codes[name]
    order = np.argsort(sample, kind="stable")
    starts = np.flatnonzero(np.diff(sample[order], prepend=-1, append=-1))
    position = np.arange(len(order)) - np.searchsorted(cells.stratum, cells.stratum)
    seeds = mix(
        mix(ids.view(np.uint64) + np.uint64(salt))[cells.stratum] + position.view(np.uint64)
    )
    first = np.empty_like(cells.n)
    first[order] = halve(cells.n[order], starts, _uniform(mix(seeds[starts[:-1]])), _uniform(seeds))
    return replace(cells, n=first), replace(cells, n=cells.n - first)


def _uniform(seeds: Hashes) -> Floats:
    return (seeds >> np.uint64(40)) / 2.0**24 + 2.0**-25
