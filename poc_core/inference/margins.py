"""The sampling error of forms: the loops over strata.

`forms` is (forms, knots, cells), `counts` is (strata, cells) and `interior` is (strata, rows), or
(strata, 0) unless the outcome is numeric. Coefficients within `tiny` of each other are equal.
"""

import math

import numpy as np

from poc_core.jit import kernel
from poc_core.model import Flags, Floats, Ints

_SIZE, _LOW, _RANGE, _SUM, _SQUARES = range(5)


@kernel
def _tally(form: Floats, counts: Floats, interior: Floats, out: Floats) -> None:
    """For each sample: its size, its least coefficient, their range, and sums above the least."""
    m = len(out) - 1
    columns = len(form) // (2 * m + 1)
    for sample in range(m + 1):
        start = np.uint64(sample * columns)
        stop = np.uint64(len(form) if sample == m else (sample + 1) * columns)
        low = high = form[start]
        for cell in range(start, stop):
            low, high = min(low, form[cell]), max(high, form[cell])
        size = total = squares = 0.0
        for cell in range(start, stop):
            above = form[cell] - low
            size += counts[cell]
            total += counts[cell] * above
            squares += counts[cell] * above * above
        out[sample, _SIZE], out[sample, _LOW], out[sample, _RANGE] = size, low, high - low
        out[sample, _SUM], out[sample, _SQUARES] = total, squares
    for row in range(len(interior)):
        rise = form[row * columns + 1] - form[row * columns]
        out[min(row, m), _SQUARES] -= interior[row] * rise * rise


@kernel
def _least_plausible(tally: Floats, z: float, tiny: float) -> float:
    """A form's value less its margin, with pseudo-records at both extremes of each sample."""
    active = 0
    for sample in range(len(tally)):
        active += tally[sample, _RANGE] > tiny and tally[sample, _SIZE] > 0
    extra = z * z / (2 * max(active, 1))
    value = variance = half_step = 0.0
    for sample in range(len(tally)):
        spread = tally[sample, _RANGE]
        value += tally[sample, _LOW]
        if spread > tiny and tally[sample, _SIZE] > 0:
            each = 1 / (tally[sample, _SIZE] + 2 * extra)
            mean = (tally[sample, _SUM] + extra * spread) * each
            square = (tally[sample, _SQUARES] + extra * spread * spread) * each
            value += mean
            variance += (square - mean * mean) * each
            half_step = max(half_step, spread * each / 2)
    return value - z * math.sqrt(max(variance, 0.0)) - half_step


@kernel
def _between(knots: Floats, along: float, out: Floats) -> Floats:
    for cell in range(len(out)):
        out[cell] = knots[0, cell] + along * (knots[-1, cell] - knots[0, cell])
    return out


@kernel
def raise_limits(
    limits: Floats,
    forms: Floats,
    tried: Ints,
    hopes: Floats,
    z: Floats,
    table: tuple[Floats, Floats, int],
    tiny: float,
) -> None:
    """Raise each stratum's confidence limit to that of its form `tried[s]`, if that is higher.

    A limit is below the form's own value, `hopes[s]`, which spares most of the work. For a ratio,
    limits and hopes run from 0 to 1 between the knots, and the limit is Fieller's: the point at
    which `numerator - t * denominator` is no longer surely positive.
    """
    counts, interior, m = table
    tally, blend = np.empty((m + 1, 5)), np.empty(forms.shape[2])
    for s in range(len(limits)):
        if hopes[s] <= limits[s]:
            continue
        if forms.shape[1] == 1:
            _tally(forms[tried[s], 0], counts[s], interior[s], tally)
            limits[s] = max(limits[s], _least_plausible(tally, z[s], tiny))
            continue
        low, high, at_low, at_high, side = limits[s], min(hopes[s], 1.0), 0.0, 0.0, 0
        for step in range(60):  # both ends, then false position with the Illinois rule
            if step < 2:
                along = low if step else high
            else:
                along = low + (high - low) * at_low / (at_low - at_high)
            _tally(_between(forms[tried[s]], along, blend), counts[s], interior[s], tally)
            at = _least_plausible(tally, z[s], tiny)
            if at >= -tiny:
                low, at_low, at_high, side = along, at, at_high / (2 if side > 0 else 1), 1
            else:
                high, at_high, at_low, side = along, at, at_low / (2 if side < 0 else 1), -1
            if high - low < 1e-9 or 0 <= at + tiny < 100 * tiny:
                break
        limits[s] = low


@kernel
def moments(
    forms: Floats, tried: Ints, table: tuple[Floats, Floats, int], tiny: float
) -> tuple[Floats, Floats, Floats, Flags]:
    """Each stratum's form `tried[s]`: its value, unbiased variance and most that a record moves it.

    Each is (knots, strata), with a ratio's midpoint as a third knot. The flags are the strata in
    which the form reads a sample that has no records.
    """
    counts, interior, m = table
    knots, strata = 2 * forms.shape[1] - 1, len(tried)
    value, variance = np.zeros((knots, strata)), np.zeros((knots, strata))
    step, blind = np.zeros((knots, strata)), np.zeros(strata, np.bool_)
    tally, blend = np.empty((m + 1, 5)), np.empty(forms.shape[2])
    for knot in range(knots):
        for s in range(strata):
            form = forms[tried[s], 0] if knot == 0 else _between(forms[tried[s]], knot / 2, blend)
            _tally(form, counts[s], interior[s], tally)
            for sample in range(m + 1):
                size, spread = tally[sample, _SIZE], tally[sample, _RANGE]
                value[knot, s] += tally[sample, _LOW]
                if spread > tiny and size > 0:
                    mean = tally[sample, _SUM] / size
                    scatter = tally[sample, _SQUARES] / size - mean * mean
                    value[knot, s] += mean
                    variance[knot, s] += scatter / (size - 1) if size > 1.5 else spread**2 / 4
                    step[knot, s] = max(step[knot, s], spread / size)
                elif spread > tiny:
                    blind[s] = True
    return value, variance, step, blind
