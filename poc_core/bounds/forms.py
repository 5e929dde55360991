"""Linear forms on a table's cells. Every lower bound is the best of a few of them.

Only lower bounds appear here: negating a query turns its upper bound into one.

A plain quantity's form has one *knot*. A ratio's has two: `numerator - t * denominator` with `t` at
each end of the ratio's range. Between them the worst placing of blanks is concave in `t`, so the
line through the knots stays below it, and the ratio is at least where that line crosses zero.
"""

from dataclasses import dataclass, replace

import numpy as np

from poc_core.counts.layout import Layout
from poc_core.counts.tables import Tables, flat
from poc_core.jit import inlined, kernel
from poc_core.model import Floats, Ints, Range

_TILE = 256


@dataclass(frozen=True)
class Chain:
    """Forms in a row, each with nearly the error of the next."""

    links: int
    angle: Floats
    """(strata,) the mean over the links of the arc cosine of that correlation."""
    rows: Ints
    """(strata,) how many such rows a form is chosen from, as the sum of one from each."""


@dataclass(frozen=True)
class Bound:
    """A lower bound in each stratum, with the forms that prove it."""

    value: Floats
    """(strata,)"""
    forms: Floats
    """(forms, knots, cells) first those that all strata share, then those of single strata."""
    shared: int
    best: Ints
    """(strata,) the form that gives `value`."""
    multiplicity: Floats | float
    """How many forms, fixed before any data were seen, could be the best."""
    freedom: Ints | None = None
    """(strata,) if a stratum's own form is the best of all forms: their degrees of freedom."""
    curvature: Floats | None = None
    """(strata,) if its own form is only a tangent: the product of its factors' errors."""
    is_local: bool = False
    """Whether a ratio's own forms hold only from the first knot up to `value`."""
    chain: Chain | None = None
    """If the forms are a chain, in place of `multiplicity`. A `freedom` of 0 marks its strata."""

    def improved(self, strata: Ints, value: Floats, forms: Floats | None) -> "Bound":
        """Take these strata's own forms, (strata, knots, cells), where they are no worse."""
        better = value >= self.value[strata]
        values, best = self.value.copy(), self.best.copy()
        values[strata[better]] = value[better]
        if forms is None:
            return replace(self, value=values)
        best[strata[better]] = len(self.forms) + np.flatnonzero(better)
        return replace(self, value=values, best=best, forms=np.concatenate([self.forms, forms]))


def fill_worst(known: Floats, m: int) -> Floats:
    """Give each blank cell the least coefficient that it fits.

    From (..., known rows, n) to (..., cells), in a layout of `m` treatments.
    """
    *lead, rows, n = known.shape
    full = _filled(np.ascontiguousarray(known, dtype=np.float64).reshape(-1, rows, n), m)
    return full.reshape(*lead, full.shape[1] * (n + 1))


@kernel
def _filled(known: Floats, m: int) -> Floats:
    forms, rows, n = known.shape
    full = np.full((forms, rows + rows // m - 1, n + 1), np.inf)
    blocks = np.arange(rows) // m  # each but the first is followed by its row of blank treatments
    for form in range(forms):
        for at in range(rows):
            block = int(blocks[at])
            row, untold = at + max(block - 1, 0), (block + 1) * (m + 1) - 2
            for i in range(n):
                value = full[form, row, i] = known[form, at, i]
                full[form, row, n] = min(full[form, row, n], value)
                if block:
                    full[form, untold, i] = min(full[form, untold, i], value)
                    full[form, untold, n] = min(full[form, untold, n], value)
    return full


def at_knots(numerator: Floats, denominator: Floats | None, span: Range, m: int) -> Floats:
    """(forms, known rows, n) as (forms, knots, cells)."""
    if denominator is None:
        return fill_worst(numerator[:, None], m)
    return fill_worst(np.stack([numerator - t * denominator for t in span], axis=1), m)


def less(forms: Floats, constants: Floats, layout: Layout) -> Floats:
    """Each form less a constant, or one for each knot. That goes on the registry's cells, whose
    shares add up to 1."""
    in_registry = np.arange(layout.cells) >= layout.registry.start * layout.shape[1]
    return np.asarray(forms - constants.reshape(len(forms), -1, 1) * in_registry)


def ranges(forms: Floats, layout: Layout) -> Floats:
    """(forms, samples) how far each form's coefficients spread in each sample."""
    starts = layout.edges[:-1] * layout.shape[1]
    return np.maximum.reduceat(forms, starts, -1) - np.minimum.reduceat(forms, starts, -1)


def crossing(start: Floats, end: Floats, span: Range) -> Floats:
    """Where the line through two knots meets zero, not clipped to `span`.

    A flat line means that nobody can meet the condition, and then any bound is true.
    """
    width = span[1] - span[0]
    fall, tiny = start - end, 1e-13 * width
    along = np.where(fall > tiny, start / np.maximum(fall, tiny), np.where(end >= -tiny, 1, -1))
    return span[0] + width * along


def scores(forms: Floats, shares: Floats, span: Range) -> Floats:
    """(forms, strata) the bound that each shared form gives."""
    values = apply(forms.reshape(-1, forms.shape[-1]), flat(shares))
    return values if forms.shape[1] == 1 else crossing(values[::2], values[1::2], span)


def best_of(forms: Floats, tables: Tables, span: Range) -> tuple[Floats, Ints]:
    """Each stratum's best score, and the first form that has it."""
    if forms.shape[1] > 1:
        return winners(scores(forms, tables.shares, span))
    return _best_of(forms[:, 0] * tables.is_live, flat(tables.shares))


def own_values(forms: Floats, shares: Floats) -> Floats:
    """(knots, strata) the values of (strata, knots, cells), a form for each stratum."""
    return np.asarray(np.einsum("skc,sc->ks", forms, flat(shares).T.copy()))


def own_scores(forms: Floats, shares: Floats, span: Range) -> Floats:
    """(strata,) the bound that each stratum's own form gives."""
    start, *end = own_values(forms, shares)
    return crossing(start, end[0], span) if end else start


@kernel
def _any(values: Floats) -> bool:
    for value in values:  # noqa: SIM110 (Numba has no generator expressions)
        if value != 0:
            return True
    return False


@inlined
def _add_row(weights: Floats, cells: Floats, start: int, total: Floats) -> None:
    """Unlike BLAS it skips zeros, and rounds every stratum in the same way."""
    waiting, width = -1, min(len(total), cells.shape[1] - start)
    for cell, weight in enumerate(weights):
        if weight != 0 and waiting < 0:
            waiting = cell
        elif weight != 0:  # two cells in one pass
            before = weights[waiting]
            for s in range(width):
                at = np.uint64(start + s)
                total[s] = total[s] + before * cells[waiting, at] + weight * cells[cell, at]
            waiting = -1
    last = weights[waiting]
    for s in range(width if waiting >= 0 else 0):
        total[s] += last * cells[waiting, np.uint64(start + s)]


@kernel
def apply(matrix: Floats, cells: Floats) -> Floats:
    """`matrix @ cells`"""
    product = np.zeros((len(matrix), cells.shape[1]))
    matrix = matrix * np.array([_any(row) for row in cells])
    for start in range(0, cells.shape[1], _TILE):
        for row in range(len(matrix)):
            _add_row(matrix[row], cells, start, product[row, start : start + _TILE])
    return product


@kernel
def _overtake(best: Floats, rows: Ints, values: Floats, row: int) -> None:
    for s in range(len(best)):
        rows[s] = max(rows[s], row * (values[s] > best[s]))  # the rows come in order
        best[s] = np.fmax(best[s], values[s])


@kernel
def _best_of(matrix: Floats, cells: Floats) -> tuple[Floats, Ints]:
    """`winners(matrix @ cells)`, without the trip to memory."""
    best, rows = np.full(cells.shape[1], -np.inf), np.zeros(cells.shape[1], dtype=np.int64)
    total = np.empty(_TILE)
    for start in range(0, len(best), _TILE):
        for row in range(len(matrix)):
            total[:] = 0
            _add_row(matrix[row], cells, start, total)
            _overtake(best[start : start + _TILE], rows[start : start + _TILE], total, row)
    return best, rows


@kernel
def winners(values: Floats) -> tuple[Floats, Ints]:
    """Each column's largest value, and its first row that has it."""
    best = values[0].copy()
    rows = np.zeros(len(best), dtype=np.int64)
    for row in range(1, len(values)):
        _overtake(best, rows, values[row], row)
    return best, rows
