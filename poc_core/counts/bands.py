"""A numeric outcome as levels: each of some values, the *cuts*, and the bands around them.

Level `2i + 1` is cut `i` itself, and level `2i` the values just below it, down to the last cut.
"""

from dataclasses import replace

import numpy as np

from poc_core.counts.cells import Cells, Counts
from poc_core.model import Floats, Ints, Variable, sums

Cuts = tuple[float, ...]


def band_of(values: Floats, cuts: Cuts) -> Ints:
    """A blank gets the level after the last."""
    levels = np.searchsorted(cuts, values, "left") + np.searchsorted(cuts, values, "right")
    return np.where(np.isnan(values), 2 * len(cuts) + 1, levels)


def banded(cells: Cells, name: str, cuts: Cuts) -> Cells:
    if cells.values is None:
        return cells
    labels = tuple(map(str, range(2 * len(cuts) + 1)))
    return replace(
        cells,
        variables={**cells.variables, name: Variable(name, labels, labels)},
        codes={**cells.codes, name: band_of(cells.values, cuts).astype(np.int32)},
        values=None,
    )


def in_bands(counts: Counts, name: str, cuts: Cuts) -> Counts:
    sources = {role: banded(cells, name, cuts) for role, cells in counts.sources.items()}
    return replace(counts, sources=sources, extremes=None)


def histogram(counts: Counts) -> tuple[Floats, Floats]:
    """The values that occur in any source, in order, and their records."""
    parts = [(each.values, each.n) for each in counts.sources.values() if each.values is not None]
    values, n = map(np.concatenate, zip(*parts, strict=True))
    is_known = ~np.isnan(values)
    distinct, place = np.unique(values[is_known], return_inverse=True)
    return distinct, sums(place, n[is_known], len(distinct))


def spaced(values: Floats, records: Floats, most: int) -> Cuts:
    """All of a histogram's values if they are few, or else its quantiles.

    A rare value is passed by a hair, so that it makes no level of a record or two.
    """
    if len(values) <= most:
        return tuple(values.tolist())
    shares = records / records.sum()
    at = np.unique(np.searchsorted(shares.cumsum(), np.arange(1, most + 1) / (most + 1)))
    is_rare = (shares[at] < 0.05 / max(most, 1)) | (records[at] < 2)
    return tuple(np.where(is_rare, np.nextafter(values[at], np.inf), values[at]).tolist())
