"""The sampling error of a form, from what it shows in each of its samples. The loops over strata.

A *summary* has a row for each sample: its size, the mean and the variance of the form's coefficient
over its records, and the least and the greatest that the coefficient can be.

Rare values may not have shown yet, so `z^2 / 2` pseudo-records go at each extreme, as in Agresti
and Coull's interval. A few samples share them equally. Many share them by their *step*,
`(greatest - least) / size`, which is the most that one record moves the form, or else the one
that matters most would get next to none.

Strata are gathered into *lanes*, the last axis of every working array. The innermost loops run over
those and have no branches, so that the processor takes several strata with each instruction.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from poc_core.counts.folds import FOLDS
from poc_core.inference.support import Support
from poc_core.jit import inlined, kernel, subroutine
from poc_core.model import Flags, Floats, Ints

SIZE, MEAN, SPREAD, LEAST, GREATEST = range(5)
"""The columns of a summary."""

VALUE, VARIANCE, SIMPLE, BETWEEN, STEP, SHIFT, SCATTER = range(7)
"""The rows of moments: see `moments.Moments`."""

_FEW, _LANES = 4, 128

Gathered = tuple[Ints, Floats, Floats, Floats, Floats]
"""Each lane's stratum, and the `shares`, `sizes`, `squares` and `extremes` that a support reads."""


@inlined
def _step(summary: Floats, at: int, t: int) -> float:
    size, width = summary[at, SIZE, t], summary[at, GREATEST, t] - summary[at, LEAST, t]
    return float(width * (size > 0) / (size + (size <= 0)))


@subroutine
def _margins(summary: Floats, z: Floats, effect: Floats, work: Floats) -> None:
    """Put in `work[0]` how far the confidence limit is below the value, at a design `effect`."""
    work[:] = 0
    widest, variance, shift = work[0], work[1], work[2]
    steps, active, extras = work[3], work[4], work[5]
    for at in range(len(summary)):
        for t in range(len(z)):
            step = _step(summary, at, t)
            steps[t] += step
            active[t] += step > 0
    for at in range(len(summary)):
        for t in range(len(z)):
            step, count, total = _step(summary, at, t), active[t], steps[t]
            part, whole = (1.0 * (step > 0), count) if count <= _FEW else (step, total)
            extras[t] = z[t] * z[t] / 2 * part / max(whole, 1e-300)
        for t in range(len(z)):
            extra, size = extras[t], summary[at, SIZE, t] / max(effect[t], 1.0)
            below = summary[at, MEAN, t] - summary[at, LEAST, t]
            above = summary[at, GREATEST, t] - summary[at, MEAN, t]
            each = (extra > 0) / max(size + 2 * extra, 1e-300)
            moved = extra * (above - below) * each
            squares = size * summary[at, SPREAD, t] * min(effect[t], 1.0)
            squares += extra * (below * below + above * above)
            # Bessel's correction, as far as the pseudo-records do not stand in for it.
            freedom = max(size - 1, 0.0) + 2 * extra + min(2 * extra, 1.0)
            variance[t] += (squares * each - moved * moved) / max(freedom, 1e-300)
            shift[t] += moved
            extras[t] = (below + above) * each
        for t in range(len(z)):
            widest[t] = max(widest[t], extras[t])
    for t in range(len(z)):
        widest[t] = z[t] * math.sqrt(max(variance[t], 0.0)) + widest[t] / 2 - shift[t]


@subroutine
def _add_moments(summary: Floats, out: Floats) -> None:
    """To (7, lanes). One record shows no spread, so it counts as the widest."""
    for at in range(len(summary)):
        for t in range(out.shape[1]):
            step, size, spread = _step(summary, at, t), summary[at, SIZE, t], summary[at, SPREAD, t]
            below = (summary[at, MEAN, t] - summary[at, LEAST, t]) / (size + (size <= 0))
            variance = spread / (size - 1) if size > 1.5 else (step * size) ** 2 / 4
            out[SIMPLE, t] += variance * (step > 0)
            out[STEP, t] += step
            out[SHIFT, t] += step * (step - 2 * below)
            out[SCATTER, t] += step * (below**2 + (step - below) ** 2)
    for t in range(out.shape[1]):
        out[VARIANCE, t] = out[SIMPLE, t]


@kernel
def margins(summary: Floats, starts: Ints, z: Floats, effect: Floats) -> Floats:
    """Of forms whose samples are the rows from each of `starts` to the next."""
    found, lane, work = np.empty(len(z)), summary.copy().reshape(-1, 5, 1), np.empty((6, 1))
    for s in range(len(z)):
        _margins(lane[starts[s] : starts[s + 1]], z[s : s + 1], effect[s : s + 1], work)
        found[s] = work[0, 0]
    return found


@kernel
def moments(summary: Floats, starts: Ints) -> Floats:
    """(7, strata) of the same forms, with 0 for their values."""
    found, lane = np.zeros((len(starts) - 1, 7, 1)), summary.copy().reshape(-1, 5, 1)
    for s in range(len(found)):
        _add_moments(lane[starts[s] : starts[s + 1]], found[s])
    return found.reshape(-1, 7).T.copy()


@inlined
def _room(read: Support, strata: int) -> tuple[Gathered, Floats]:
    """Lanes to gather that many strata into, some at a time; and their summary."""
    cells, samples, width = len(read.cells), len(read.samples), min(max(strata, 1), _LANES)
    shares, sizes = np.zeros((cells, width)), np.zeros((samples, width))
    squares, extremes = np.zeros((cells // 3, width)), np.zeros((2, width))
    lanes = np.zeros(width, np.int64), shares, sizes, squares, extremes
    return lanes, np.zeros((samples, 5, width))


@inlined
def _take(out: NDArray[Any], row: int, values: NDArray[Any], of: int, places: Ints) -> None:
    for t in range(len(places)):
        out[row, t] = values[of, np.uint64(places[t])]  # unsigned, so indexing needs no check


@subroutine
def _gather(read: Support, wanted: Ints, start: int, lanes: Gathered) -> None:
    """The next of the `wanted` strata. The last fills the lanes that are left."""
    strata, shares, sizes, squares, extremes = lanes
    cells, is_numeric = read.cells, len(read.extremes) > 0
    for t in range(len(strata)):
        strata[t] = wanted[min(start + t, len(wanted) - 1)]
    for sample in range(len(read.samples)):
        _take(sizes, sample, read.sizes, read.samples[sample], strata)
        for at in range(read.edges[sample, 0] + 1 - is_numeric, read.edges[sample, 1]):
            _take(shares, at, read.shares, cells[at], strata)
    for row in range(len(squares) * is_numeric):
        _take(squares, row, read.squares, cells[3 * row] // 3, strata)
    for end in range(len(read.extremes)):
        _take(extremes, end, read.extremes, end, strata)


@subroutine
def _spreads(f: Floats, read: Support, lanes: Gathered, summary: Floats) -> None:
    """Fill in the means and the spreads of the coefficients `f`, (cells read, lanes)."""
    shares, edges, width = lanes[1], read.edges, f.shape[1]
    for sample in range(len(summary)):
        first, mean, spread = edges[sample, 0], summary[sample, MEAN], summary[sample, SPREAD]
        mean[:] = spread[:] = 0
        for at in range(first + 1, edges[sample, 1]):
            for t in range(width):
                apart = f[at, t] - f[first, t]
                part = shares[at, t] * apart
                mean[t] += part
                spread[t] += part * apart
        for t in range(width):
            spread[t], mean[t] = max(spread[t] - mean[t] ** 2, 0.0), mean[t] + f[first, t]
        if len(read.extremes):
            _follow_values(f, lanes, first // 3, edges[sample, 2] // 3, summary[sample])


@subroutine
def _summarize(f: Floats, read: Support, lanes: Gathered, summary: Floats) -> None:
    """The whole summary. A sample in which the coefficients do not vary gets no size."""
    sizes, edges, width, tiny = lanes[2], read.edges, f.shape[1], read.tiny
    for sample in range(len(summary)):
        low, high = summary[sample, LEAST], summary[sample, GREATEST]
        low[:], high[:] = np.inf, -np.inf
        for at in range(edges[sample, 0], edges[sample, 2]):
            for t in range(width):
                low[t], high[t] = np.fmin(low[t], f[at, t]), np.fmax(high[t], f[at, t])
        for t in range(width):
            summary[sample, SIZE, t] = sizes[sample, t] * (high[t] - low[t] > tiny)
    _spreads(f, read, lanes, summary)


@subroutine
def _follow_values(f: Floats, lanes: Gathered, start: int, stop: int, summary: Floats) -> None:
    """Numbers vary less than the ends of their range. A row has a bottom, a top and a blank."""
    _, shares, _, squares, extremes = lanes
    for t in range(f.shape[1]):
        low, high, spread, mean = np.inf, -np.inf, 0.0, summary[MEAN, t]
        for row in range(start, stop):
            bottom, top, blank = shares[3 * row, t], shares[3 * row + 1, t], shares[3 * row + 2, t]
            slope, if_blank = f[3 * row + 1, t] - f[3 * row, t], f[3 * row + 2, t]
            least = f[3 * row, t] + slope * extremes[0, t]
            most = f[3 * row, t] + slope * extremes[1, t]
            beyond = slope * (top - (bottom + top) * extremes[0, t])
            spread += slope**2 * squares[row, t] + blank * (if_blank - mean) ** 2
            spread += (least - mean) * (2 * beyond + (bottom + top) * (least - mean))
            # The last of several rows is of blank treatments, which need not occur.
            if bottom + top > 0 or row < max(stop - 1, start + 1):
                low, high = min(low, least, most), max(high, least, most)
            if blank > 0:
                low, high = min(low, if_blank), max(high, if_blank)
        summary[SPREAD, t], summary[LEAST, t], summary[GREATEST, t] = max(spread, 0.0), low, high


@subroutine
def _coefficients(f: Floats, forms: Floats, tried: Ints) -> None:
    """Each lane's form, from (cells read, forms)."""
    for at in range(len(f)):
        if forms.shape[1] == 1:
            f[at] = forms[at, 0]
        else:
            _take(f, at, forms, at, tried)


@kernel
def summaries(read: Support) -> Floats:
    """(samples, strata, 5) of a plain form for each stratum."""
    every = np.arange(read.sizes.shape[1])
    lanes, summary = _room(read, len(every))
    found, f = np.zeros((len(read.sizes), len(every), 5)), np.zeros(lanes[1].shape)
    for start in range(0, len(every), _LANES):
        _gather(read, every, start, lanes)
        _coefficients(f, read.forms[0], lanes[0])
        _summarize(f, read, lanes, summary)
        for at, sample in enumerate(read.samples):
            for t, s in enumerate(lanes[0]):
                for column in range(5):
                    found[sample, s, column] = summary[at, column, t]
    return found


@kernel
def raise_limits(
    limits: Floats,
    wanted: Ints,
    read: Support,
    tried: Ints,
    values: Floats,
    z: Floats,
    effect: Floats,
) -> None:
    """Raise each `wanted` stratum's confidence limit to that of its form `tried[s]`, if higher.

    A ratio's limits, and the forms' own `values`, run from 0 to 1 between the knots. Its limit is
    Fieller's: where `numerator - t * denominator` stops being surely positive.
    """
    lanes, summary = _room(read, len(wanted))
    is_ratio, width, form = len(read.forms) > 1, len(lanes[0]), np.zeros(len(lanes[0]), np.int64)
    knots, given = np.zeros((3, len(read.cells), width)), np.zeros((2, width))
    work, search = np.zeros((6, width)), np.zeros((6, width))
    for start in range(0, len(wanted), _LANES):
        _gather(read, wanted, start, lanes)
        for t, s in enumerate(lanes[0]):
            form[t], given[0, t], given[1, t] = tried[s], z[s], effect[s]
        for knot in range(len(read.forms)):
            _coefficients(knots[knot], read.forms[knot], form)
        search[:] = 0
        for t, s in enumerate(lanes[0]):
            search[0, t] = limits[s]
            search[1, t] = search[2, t] = min(values[s], 1.0)
        for step in range(60):
            for at in range(len(read.cells) * is_ratio):
                for t in range(width):
                    origin = knots[0, at, t]
                    knots[2, at, t] = origin + search[2, t] * (knots[1, at, t] - origin)
            _summarize(knots[2 * is_ratio], read, lanes, summary)
            _margins(summary, given[0], given[1], work)
            for sample in range(len(summary)):
                for t in range(width):
                    work[0, t] -= summary[sample, MEAN, t]
            if not (is_ratio and _narrowed(search, work[0], step, read.tiny)):
                break
        for t, s in enumerate(lanes[0]):
            limits[s] = max(limits[s], search[0, t] if is_ratio else -work[0, t])


@subroutine
def _narrowed(search: Floats, short: Floats, step: int, tiny: float) -> bool:
    """One step towards each lane's root: both ends, then false position with the Illinois rule.

    The limits at the last points fell `short` of 0. Says whether any lane has further to go.
    """
    goes_on = False
    for t in range(len(short)):
        low, high, along = search[0, t], search[1, t], search[2, t]
        at_low, at_high, side, at = search[3, t], search[4, t], search[5, t], tiny - short[t]
        if high - low <= 1e-9:
            continue
        if at >= 0:
            low, at_low, at_high, side = along, at, at_high / (2 if side > 0 else 1), 1
            high = low if at < 100 * tiny else high
        else:
            high, at_high, at_low, side = along, at, at_low / (2 if side < 0 else 1), -1
        if high - low > 1e-9:
            along = low + (high - low) * at_low / (at_low - at_high) if step else low
            goes_on = True
        search[0, t], search[1, t], search[2, t] = low, high, along
        search[3, t], search[4, t], search[5, t] = at_low, at_high, side
    return goes_on


@kernel
def reading_any(forms: Floats, chosen: Ints) -> Flags:
    """The strata in which some fold's form is not zero."""
    reads, found = np.zeros(forms.shape[1], np.bool_), np.zeros(chosen.shape[1], np.bool_)
    for at in range(len(forms)):
        for form in range(len(reads)):
            reads[form] |= forms[at, form] != 0
    for fold in range(FOLDS):
        for s in range(len(found)):
            found[s] |= reads[np.uint64(chosen[fold, s])]
    return found


@kernel
def fold_moments(
    read: Support, wanted: Ints, chosen: Ints, judges: Floats
) -> tuple[Floats, Floats]:
    """For the plain forms that the folds have `chosen`, (folds, strata), where `wanted`:

    the moments of their mean, with their mean value and their mean variance about it; and each
    one's value on its own `judges`, which are (cells, folds, strata).
    """
    forms, edges = read.forms[0], read.edges
    found, values = np.zeros((7, chosen.shape[1])), np.zeros(chosen.shape)
    lanes, summary = _room(read, len(wanted))
    strata, width, weights = lanes[0], len(lanes[0]), np.zeros(lanes[2].shape)
    f, mean = np.zeros((FOLDS, len(forms), width)), np.zeros((len(forms), width))
    form, sums = np.zeros((FOLDS, width), np.int64), np.zeros((7 + FOLDS, width))
    for start in range(0, len(wanted), _LANES):
        _gather(read, wanted, start, lanes)
        sums[:] = 0
        for fold in range(FOLDS):
            _take(form, fold, chosen, fold, strata)
            _coefficients(f[fold], forms, form[fold])
            for sample in range(len(edges)):
                first = edges[sample, 0]
                for t in range(width):
                    sums[7 + fold, t] += f[fold, first, t]
                for at in range(first + 1, edges[sample, 1]):
                    cell = read.cells[at]
                    for t in range(width):
                        share = judges[cell, fold, np.uint64(strata[t])]
                        sums[7 + fold, t] += (f[fold, at, t] - f[fold, first, t]) * share
        _centre(f, mean)
        _summarize(mean, read, lanes, summary)
        _add_moments(summary, sums)
        for sample in range(len(summary)):
            for t in range(width):  # a lone record judges all the folds alike, so it adds nothing
                size = lanes[2][sample, t]
                weights[sample, t] = (size > 1.5) / (FOLDS * max(size - 1, 0.5))
        for fold in range(FOLDS):
            _spreads(f[fold], read, lanes, summary)
            for sample in range(len(summary)):
                for t in range(width):
                    sums[BETWEEN, t] += summary[sample, SPREAD, t] * weights[sample, t]
            for t in range(width):
                sums[VALUE, t] += sums[7 + fold, t] * (1 / FOLDS)
        for row in range(7 + FOLDS):
            out = found[row] if row < 7 else values[row - 7]
            for t in range(width):
                out[np.uint64(strata[t])] = sums[row, t]
    return found, values


@subroutine
def _centre(f: Floats, mean: Floats) -> None:
    """Take the folds' mean from each. Where they agree, exactly nothing is left."""
    for at in range(len(mean)):
        for t in range(mean.shape[1]):
            apart = 0.0
            for fold in range(1, FOLDS):
                apart += f[fold, at, t] - f[0, at, t]
            mean[at, t] = f[0, at, t] + apart * (1 / FOLDS)
        for fold in range(FOLDS):
            own, centre = f[fold, at], mean[at]
            for t in range(len(own)):
                own[t] -= centre[t]
