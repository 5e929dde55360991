"""The sampling error of forms: the loops over strata.

`forms` is (forms, knots, cells). Coefficients within `tiny` of each other count as equal.
"""

import math

import numpy as np

from poc_core.bounds.tables import Samples
from poc_core.jit import inlined, kernel
from poc_core.model import Flags, Floats, Ints

Centred = tuple[Floats, Floats, Floats]
"""For each form: each cell's coefficient above the least of its sample, (forms, cells); and each
sample's least coefficient and their range, (forms, samples)."""


@inlined
def _cells(sample: int, samples: int, cells: int) -> tuple[np.uint64, np.uint64]:
    """Where a sample's cells start and stop. Unsigned, so that indexing needs no check."""
    columns = np.uint32(cells) // np.uint32(2 * samples - 1)
    stop = cells if sample == samples - 1 else (sample + 1) * columns
    return np.uint64(sample * columns), np.uint64(stop)


@inlined
def _centre(forms: Floats, form: int, along: float, tiny: float, out: Centred, at: int) -> None:
    """The form at a point from its first knot, 0, to its last, 1."""
    above, least, spread = out
    for sample in range(least.shape[1]):
        start, stop = _cells(sample, least.shape[1], forms.shape[2])
        low, high = np.inf, -np.inf
        for cell in range(start, stop):
            first = forms[form, 0, cell]
            above[at, cell] = value = first + along * (forms[form, -1, cell] - first)
            low, high = min(low, value), max(high, value)
        for cell in range(start, stop):
            above[at, cell] -= low
        least[at, sample], spread[at, sample] = low, high - low if high - low > tiny else 0.0


@kernel
def _centred(forms: Floats, along: float, samples: int, tiny: float) -> Centred:
    shape = len(forms), samples
    out = np.empty((len(forms), forms.shape[2])), np.empty(shape), np.empty(shape)
    for form in range(len(forms)):
        _centre(forms, form, along, tiny, out, form)
    return out


@inlined
def _sums(above: Floats, form: int, data: Samples, s: int, sample: int) -> tuple[float, float]:
    """The sums over a sample's records of the centred coefficient, and of its square."""
    counts, sizes, interior = data
    start, stop = _cells(sample, sizes.shape[1], counts.shape[1])
    total = squares = 0.0
    for cell in range(start, stop):
        part = counts[s, cell] * above[form, cell]
        total += part
        squares += part * above[form, cell]
    if interior.shape[1]:  # a numeric outcome's rows are its bottom, its top and its blanks
        for row in range(int(start) // 3, int(stop) // 3):
            squares -= interior[s, row] * (above[form, 3 * row + 1] - above[form, 3 * row]) ** 2
    return total, squares


@inlined
def _least_plausible(centred: Centred, form: int, data: Samples, s: int, z: float) -> float:
    """A form's value less its margin, with pseudo-records at both extremes of each sample."""
    (above, least, spreads), sizes = centred, data[1]
    active = 0
    for sample in range(sizes.shape[1]):
        active += spreads[form, sample] * sizes[s, sample] > 0
    extra = z * z / (2 * max(active, 1))
    value = variance = step = 0.0
    for sample in range(sizes.shape[1]):
        spread = spreads[form, sample]
        value += least[form, sample]
        if spread * sizes[s, sample] > 0:
            total, squares = _sums(above, form, data, s, sample)
            each = 1 / (sizes[s, sample] + 2 * extra)
            mean = (total + extra * spread) * each
            value += mean
            variance += ((squares + extra * spread * spread) * each - mean * mean) * each
            step = max(step, spread * each)
    return value - z * math.sqrt(max(variance, 0.0)) - step / 2


@kernel
def raise_limits(
    limits: Floats, forms: Floats, tried: Ints, hopes: Floats, z: Floats, data: Samples, tiny: float
) -> None:
    """Raise each stratum's confidence limit to that of its form `tried[s]`, if that is higher.

    A limit is below the form's own value, `hopes[s]`, which spares most of the work.
    """
    centred = _centred(forms, 0.0, data[1].shape[1], tiny)
    for s in range(len(limits)):
        if hopes[s] > limits[s]:
            limits[s] = max(limits[s], _least_plausible(centred, tried[s], data, s, z[s]))


@kernel
def raise_ratio_limits(
    limits: Floats, forms: Floats, tried: Ints, hopes: Floats, z: Floats, data: Samples, tiny: float
) -> None:
    """The same for a ratio, whose limits and hopes run from 0 to 1 between the knots.

    The limit is Fieller's: where `numerator - t * denominator` stops being surely positive.
    """
    centred = _centred(forms[:1], 0.0, data[1].shape[1], tiny)
    for s in range(len(limits)):
        low, high, at_low, at_high, side = limits[s], min(hopes[s], 1.0), 0.0, 0.0, 0
        for step in range(60):  # both ends, then false position with the Illinois rule
            if high - low < 1e-9:
                break
            if step < 2:
                along = low if step else high
            else:
                along = low + (high - low) * at_low / (at_low - at_high)
            _centre(forms, tried[s], along, tiny, centred, 0)
            at = _least_plausible(centred, 0, data, s, z[s]) + tiny
            if at >= 0:
                low, at_low, at_high, side = along, at, at_high / (2 if side > 0 else 1), 1
            else:
                high, at_high, at_low, side = along, at, at_low / (2 if side < 0 else 1), -1
            if 0 <= at < 100 * tiny:
                break
        limits[s] = low


@kernel
def moments(forms: Floats, tried: Ints, data: Samples, tiny: float, out: Floats) -> Flags:
    """Each stratum's form `tried[s]`: its value, unbiased variance and most that a record moves it.

    `out` is (3, knots, strata), with a ratio's midpoint as a third knot. Gives the strata in which
    the form reads a sample that has no records.
    """
    sizes, blind = data[1], np.zeros(len(tried), np.bool_)
    for knot in range(out.shape[1]):
        above, least, spreads = _centred(forms, knot / 2, sizes.shape[1], tiny)
        for s, form in enumerate(tried):
            value = variance = step = 0.0
            for sample in range(sizes.shape[1]):
                size, spread = sizes[s, sample], spreads[form, sample]
                value += least[form, sample]
                if spread * size > 0:
                    total, squares = _sums(above, form, data, s, sample)
                    each = 1 / size
                    scatter = (squares - total * total * each) * each
                    value += total * each
                    variance += scatter / (size - 1) if size > 1.5 else spread * spread / 4
                    step = max(step, spread * each)
                elif spread > 0:
                    blind[s] = True
            out[0, knot, s], out[1, knot, s], out[2, knot, s] = value, variance, step
    return blind
