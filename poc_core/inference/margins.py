"""The sampling error of a form, from what it shows in each of its samples. The loops over strata.

A *summary* has a row for each sample: its size, the mean and the variance of the form's coefficient
over its records, and the least and the greatest that the coefficient can be.

Rare values may not have shown yet, so `z^2 / 2` pseudo-records go at each extreme, as in Agresti
and Coull's interval. A few samples share them equally. Many share them by their *step*,
`(greatest - least) / size`, which is the most that one record moves the form, or else the one
that matters most would get next to none.

For tables, `forms` is (forms, knots, cells). Coefficients within `tiny` count as equal.
"""

import math

import numpy as np

from poc_core.counts.folds import FOLDS
from poc_core.counts.tables import ByStratum
from poc_core.jit import inlined, kernel
from poc_core.model import Flags, Floats, Ints

SIZE, MEAN, SPREAD, LEAST, GREATEST = range(5)
"""The columns of a summary."""

VALUE, VARIANCE, SIMPLE, BETWEEN, STEP, SHIFT, SCATTER = range(7)
"""The rows of moments: see `moments.Moments`."""

_FEW = 4


@kernel
def _step(summary: Floats, at: int) -> float:
    size = summary[at, SIZE]
    return float((summary[at, GREATEST] - summary[at, LEAST]) / size) if size > 0 else 0.0


@inlined
def _margin(summary: Floats, start: int, stop: int, z: float, effect: float) -> float:
    """How far the confidence limit is below the value. `effect` is the design effect."""
    steps = active = shift = variance = widest = 0.0
    for at in range(start, stop):
        step = _step(summary, at)
        steps, active = steps + step, active + (step > 0)
    for at in range(start, stop):
        step = _step(summary, at)
        if step > 0:
            extra = z * z / 2 * (1 / active if active <= _FEW else step / steps)
            size = summary[at, SIZE] / max(effect, 1.0)
            below = summary[at, MEAN] - summary[at, LEAST]
            above = summary[at, GREATEST] - summary[at, MEAN]
            each = 1 / (size + 2 * extra)
            moved = extra * (above - below) * each
            squares = size * summary[at, SPREAD] * min(effect, 1.0) + extra * (below**2 + above**2)
            # Bessel's correction, as far as the pseudo-records do not stand in for it.
            freedom = max(size - 1, 0.0) + 2 * extra + min(2 * extra, 1.0)
            variance += (squares * each - moved * moved) / freedom
            shift, widest = shift + moved, max(widest, (below + above) * each)
    return z * math.sqrt(max(variance, 0.0)) + widest / 2 - shift


@kernel
def _variance(summary: Floats, at: int) -> float:
    """Of a sample's mean. One record shows no spread, so it counts as the widest."""
    size, width = summary[at, SIZE], summary[at, GREATEST] - summary[at, LEAST]
    return float(summary[at, SPREAD] / (size - 1) if size > 1.5 else width * width / 4)


@inlined
def _add_moments(summary: Floats, start: int, stop: int, out: Floats, s: int) -> None:
    for at in range(start, stop):
        step = _step(summary, at)
        if step > 0:
            below = (summary[at, MEAN] - summary[at, LEAST]) / summary[at, SIZE]
            out[VARIANCE, s] = out[SIMPLE, s] = out[SIMPLE, s] + _variance(summary, at)
            out[STEP, s] += step
            out[SHIFT, s] += step * (step - 2 * below)
            out[SCATTER, s] += step * (below**2 + (step - below) ** 2)


@kernel
def margins(summary: Floats, starts: Ints, z: Floats, effect: Floats) -> Floats:
    """Of forms whose samples are the rows from each of `starts` to the next."""
    found = np.empty(len(z))
    for s in range(len(z)):
        found[s] = _margin(summary, starts[s], starts[s + 1], z[s], effect[s])
    return found


@kernel
def moments(summary: Floats, starts: Ints) -> Floats:
    """(7, strata) of the same forms, with 0 for their values."""
    found = np.zeros((7, len(starts) - 1))
    for s in range(len(starts) - 1):
        _add_moments(summary, starts[s], starts[s + 1], found, s)
    return found


@inlined
def _summarize(f: Floats, data: ByStratum, s: int, tiny: float, summary: Floats) -> float:
    """Fill in the summary of the coefficients `f` in a stratum's table, and give their value."""
    shares, sizes, edges, squares, extremes = data
    columns, value = np.uint64(len(f) // edges[-1]), 0.0  # unsigned, so indexing needs no check
    for sample in range(len(summary)):
        start, stop = np.uint64(edges[sample]) * columns, np.uint64(edges[sample + 1]) * columns
        low = high = origin = f[start]
        first = second = 0.0
        for cell in range(start, stop):
            part = shares[s, cell] * (f[cell] - origin)
            first, second = first + part, second + part * (f[cell] - origin)
            low, high = min(low, f[cell]), max(high, f[cell])
        mean, spread, varies = origin + first, second - first * first, high - low > tiny
        if varies and extremes.shape[1]:  # the rows of a numeric outcome: bottom, top and blank
            low, high, spread = np.inf, -np.inf, 0.0
            for row in range(edges[sample], edges[sample + 1]):
                known, blank = shares[s, 3 * row] + shares[s, 3 * row + 1], shares[s, 3 * row + 2]
                slope = f[3 * row + 1] - f[3 * row]
                least = f[3 * row] + slope * extremes[s, 0]
                most = f[3 * row] + slope * extremes[s, 1]
                beyond = slope * (shares[s, 3 * row + 1] - known * extremes[s, 0])
                spread += slope**2 * squares[s, row] + blank * (f[3 * row + 2] - mean) ** 2
                spread += (least - mean) * (2 * beyond + known * (least - mean))
                # The last of several rows is of blank treatments, which need not occur.
                if known > 0 or row < max(edges[sample + 1] - 1, edges[sample] + 1):
                    low, high = min(low, least, most), max(high, least, most)
                if blank > 0:
                    low, high = min(low, f[3 * row + 2]), max(high, f[3 * row + 2])
        summary[sample, SIZE], summary[sample, MEAN] = sizes[s, sample] * varies, mean
        summary[sample, SPREAD] = max(spread, 0.0)
        summary[sample, LEAST], summary[sample, GREATEST] = low, high
        value += mean
    return value


@kernel
def summaries(forms: Floats, data: ByStratum, tiny: float) -> Floats:
    """(strata, samples, 5) of a plain form for each stratum."""
    found = np.empty((len(forms), data[1].shape[1], 5))
    for s in range(len(forms)):
        _summarize(forms[s, 0], data, s, tiny, found[s])
    return found


@inlined
def _place(f: Floats, forms: Floats, form: int, along: float) -> None:
    """The form at a point from its first knot, 0, to its last, 1."""
    for cell in range(len(f)):
        f[cell] = forms[form, 0, cell] + along * (forms[form, -1, cell] - forms[form, 0, cell])


@kernel
def raise_limits(
    limits: Floats,
    forms: Floats,
    tried: Ints,
    values: Floats,
    z: Floats,
    effect: Floats,
    data: ByStratum,
    tiny: float,
) -> None:
    """Raise each stratum's confidence limit to that of its form `tried[s]`, if that is higher.

    A limit is below the form's own value, `values[s]`, which spares most of the work. A ratio's
    limits and values run from 0 to 1 between the knots. Its limit is Fieller's: where
    `numerator - t * denominator` stops being surely positive.
    """
    f, summary = np.empty(forms.shape[2]), np.empty((data[1].shape[1], 5))
    is_ratio = forms.shape[1] > 1
    for s in range(len(limits)):
        low, high = limits[s], min(values[s], 1.0) if is_ratio else values[s]
        at_low, at_high, side = 0.0, 0.0, 0
        for step in range(60):  # both ends, then false position with the Illinois rule
            if high - low <= 1e-9 * is_ratio:
                break
            if step < 2:
                along = low if step else high
            else:
                along = low + (high - low) * at_low / (at_low - at_high)
            _place(f, forms, tried[s], along if is_ratio else 0.0)
            value = _summarize(f, data, s, tiny, summary)
            at = value - _margin(summary, 0, len(summary), z[s], effect[s])
            if not is_ratio:
                low = max(low, at)
                break
            at += tiny
            if at >= 0:
                low, at_low, at_high, side = along, at, at_high / (2 if side > 0 else 1), 1
            else:
                high, at_high, at_low, side = along, at, at_low / (2 if side < 0 else 1), -1
            if 0 <= at < 100 * tiny:
                break
        limits[s] = low


@kernel
def _reads(forms: Floats, edges: Ints) -> Flags:
    """(forms, samples) whether a form has any coefficient there. Most have few."""
    found, columns = np.zeros((len(forms), len(edges) - 1), np.bool_), forms.shape[1] // edges[-1]
    for form in range(len(forms)):
        for sample in range(len(edges) - 1):
            for cell in range(edges[sample] * columns, edges[sample + 1] * columns):
                found[form, sample] |= forms[form, cell] != 0
    return found


@kernel
def fold_moments(
    forms: Floats, chosen: Ints, judges: Floats, live: Ints, data: ByStratum, tiny: float
) -> tuple[Floats, Floats, Floats]:
    """For the plain forms, (forms, cells), that the folds have `chosen`, (strata, folds):

    the moments of their mean; their mean variance about it; and each one's value on its own
    `judges`, which are (strata, cells, folds) for the `live` cells. All other cells are empty.
    """
    (shares, sizes, edges, _, extremes), (strata, _), cells = data, chosen.shape, forms.shape[1]
    found, disagreement, values = np.zeros((7, strata)), np.zeros(strata), np.zeros((FOLDS, strata))
    f, mean, summary = np.empty(cells), np.empty(cells), np.empty((sizes.shape[1], 5))
    ends = np.searchsorted(live, edges[1:] * (cells // edges[-1]))
    reads, is_read = _reads(forms, edges), np.empty(len(ends), np.bool_)
    for s in range(strata):
        agree, is_zero = True, True
        for fold in range(1, FOLDS):
            agree &= chosen[s, fold] == chosen[s, 0]
        for sample in range(len(ends)):
            is_read[sample] = False
            for fold in range(1 if agree else FOLDS):
                is_read[sample] |= reads[np.uint64(chosen[s, fold]), sample]
            is_zero &= not is_read[sample]
        if is_zero:
            continue
        mean[:] = 0
        for fold in range(1 if agree else FOLDS):
            form, part = np.uint64(chosen[s, fold]), 1.0 if agree else 1 / FOLDS
            for cell in range(np.uint64(cells)):
                mean[cell] += forms[form, cell] * part
        _summarize(mean, data, s, tiny, summary)
        _add_moments(summary, 0, len(summary), found, s)
        for fold in range(FOLDS):
            form, value, stop = np.uint64(chosen[s, fold]), 0.0, np.uint64(0)
            for sample in range(len(ends)):
                start, stop = stop, np.uint64(ends[sample])
                if reads[form, sample]:
                    for at in range(start, stop):
                        value += forms[form, np.uint64(live[at])] * judges[s, at, fold]
                # A lone record judges all the folds alike, so it adds no disagreement.
                if agree or extremes.shape[1] or not is_read[sample] or sizes[s, sample] <= 1.5:
                    continue
                first = second = 0.0
                for at in range(start, stop):
                    kept = np.uint64(live[at])
                    apart = forms[form, kept] - mean[kept]
                    first += shares[s, kept] * apart
                    second += shares[s, kept] * apart * apart
                disagreement[s] += max(second - first**2, 0.0) / (sizes[s, sample] - 1) / FOLDS
            values[fold, s] = value
            if extremes.shape[1] and not agree:  # numbers vary less than the two ends would
                for cell in range(cells):
                    f[cell] = forms[form, cell] - mean[cell]
                _summarize(f, data, s, tiny, summary)
                for sample in range(len(summary)):
                    if summary[sample, SIZE] > 1.5:
                        disagreement[s] += _variance(summary, sample) / FOLDS
    return found, disagreement, values
