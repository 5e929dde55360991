"""The cells that some forms read. Most forms read few, and their errors need no others."""

from typing import NamedTuple

import numpy as np

from poc_core.counts.tables import Tables, flat
from poc_core.jit import kernel
from poc_core.model import Flags, Floats, Ints

_REMEMBERED = 16
"""How many of the cells before it an empty cell is compared with."""


class Support(NamedTuple):
    """Some forms, and the tables that they are put to. Coefficients within `tiny` count as equal.

    A sample's shares add up to 1, so its first cell stands for all with the same coefficients.
    Then come the others that have records, and last the empty ones, which only widen its range.
    """

    forms: Floats
    """(knots, cells read, forms)"""
    cells: Ints
    samples: Ints
    """Those in which any form has a coefficient."""
    edges: Ints
    """(samples read, 3) among `cells`: its first, its first empty one, and its end."""
    shares: Floats
    """(cells, strata)"""
    sizes: Floats
    """(samples, strata)"""
    squares: Floats
    """(rows, strata) per record. This and `extremes` have no rows unless the outcome is numeric."""
    extremes: Floats
    tiny: float


def support(forms: Floats, tables: Tables, tiny: float, is_live: Flags | bool = False) -> Support:
    """Of (forms, knots, cells). Cells that are `is_live` count as having records."""
    layout, (squares, extremes) = tables.layout, tables.numbers
    cells, samples, edges = _read(
        np.ascontiguousarray(forms.reshape(-1, layout.cells)),
        layout.edges * layout.shape[1],
        tables.has_records | is_live,
        bool(len(extremes)),
    )
    read = np.ascontiguousarray(forms.take(cells, axis=2).transpose(1, 2, 0))
    shares = np.ascontiguousarray(flat(tables.observed))
    return Support(read, cells, samples, edges, shares, tables.sizes, squares, extremes, tiny)


@kernel
def _are_alike(forms: Floats, cell: int, other: int) -> bool:
    """Whether the two have the same coefficients. Those of -1 are zeros."""
    for form in range(len(forms)):
        if forms[form, cell] != (forms[form, other] if other >= 0 else 0):
            return False
    return True


@kernel
def _read(forms: Floats, starts: Ints, is_live: Flags, is_whole: bool) -> tuple[Ints, Ints, Ints]:
    """A numeric outcome's samples are kept whole, since their rows' cells belong together."""
    cells, samples = np.empty(starts[-1], np.int64), np.empty(len(starts), np.int64)
    edges, count, read = np.empty((len(starts), 3), np.int64), 0, 0
    for sample in range(len(starts) - 1):
        start, stop = starts[sample], starts[sample + 1]
        origin, zeros, first = start, 0, count
        for cell in range(start, stop):
            if _are_alike(forms, cell, -1):
                origin, zeros = start if is_whole else cell, zeros + 1
        if zeros == stop - start:
            continue
        cells[count], count = origin, count + 1
        for cell in range(start, stop):
            differs = is_live[cell] and not _are_alike(forms, cell, origin)
            if cell != origin and (is_whole or differs):
                cells[count], count = cell, count + 1
        live = count
        for cell in range(start, start if is_whole else stop):
            is_new = not (is_live[cell] or _are_alike(forms, cell, origin))
            for at in range(max(first, count - _REMEMBERED), count):
                is_new = is_new and not _are_alike(forms, cell, cells[at])
            if is_new:
                cells[count], count = cell, count + 1
        samples[read], edges[read, 0], edges[read, 1], edges[read, 2] = sample, first, live, count
        read += 1
    return cells[:count], samples[:read], edges[:read]
