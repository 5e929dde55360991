"""The loops of `weighting` and `scores`. Units come last, so most loops take several at a time.

Of `m` treatments, the registry's takers of `x` are in row `x - m - 1`, and its blanks in the last.
"""

import numpy as np

from poc_core.jit import inlined, kernel
from poc_core.model import Flags, Floats, Ints


@inlined
def _over(above: float, below: float) -> float:
    return above / below if below > 0 else 0.0


@kernel
def reach(
    sources: tuple[Floats, Floats, Flags],
    stratum: Ints,
    rows: Floats,
    view: tuple[Floats, float],
    least: Floats,
    edges: Ints,
    m: int,
) -> tuple[Flags, Flags, Floats]:
    """Which samples and rows have enough of each unit's like, and each source's part in the arms.

    A source's density is its records that are like a unit, per unit of the target. `view` has the
    chance that an outcome is seen, and the least that counts.
    """
    (densities, usable, is_registry), (seen, least_seen), units = sources, view, len(stratum)
    has_sample = np.empty((len(edges) - 1, units), np.bool_)
    has_row, parts = np.empty(rows.shape, np.bool_), np.empty((len(usable), m, units))
    own, total = np.empty((len(usable), units)), np.empty(units)
    for sample in range(len(has_sample)):
        total.fill(0)
        for role in range(len(usable)):
            _density(densities[role, sample], stratum, usable[role], own[role])
            if is_registry[role] and sample < m:  # a blank treatment could be in any arm
                density, takers, untold = own[role], rows[sample - m - 1], rows[-1]
                for u in range(units):
                    density[u] *= takers[u] + untold[u]
            density = own[role]
            for u in range(units):
                total[u] += density[u]
        _exceeds(total, least[0, edges[sample + 1] - 1], has_sample[sample])
        for row in range(edges[sample], edges[sample + 1]):
            total.fill(0)
            for role in range(len(usable)):
                chance = seen[row - m - 1 if is_registry[role] and row < m else row]
                density = own[role]
                for u in range(units):
                    total[u] += density[u] * (chance[u] if chance[u] > least_seen else 0.0)
                if row < m:
                    part = parts[role, row]
                    for u in range(units):
                        part[u] = density[u] * (chance[u] if chance[u] > least_seen else 0.0)
            _exceeds(total, least[1, row], has_row[row])
            if row < m:
                _exceeds(total, least[1, row], has_sample[row])
                for role in range(len(usable)):
                    part = parts[role, row]
                    for u in range(units):
                        part[u] = _over(part[u], total[u])
            in_row, in_sample = has_row[row], has_sample[sample]
            for u in range(units):
                in_row[u] &= in_sample[u]
    return has_sample, has_row, parts


@kernel
def _density(by_stratum: Floats, stratum: Ints, usable: Floats, out: Floats) -> None:
    for u in range(len(out)):
        out[u] = by_stratum[np.uintp(stratum[u])] * usable[u]


@kernel
def _exceeds(values: Floats, least: float, out: Flags) -> None:
    for u in range(len(out)):
        out[u] = values[u] > least


@kernel
def table(
    rows: Floats,
    predicted: Floats,
    pooled: Floats,
    overlap: tuple[Flags, Flags],
    sizes: Floats,
    sample: Ints,
) -> tuple[Floats, Floats]:
    """(rows, columns, units) each column's share of its row, and the counts.

    `pooled` has the registry's part in each arm, if it has any. A row without overlap is all blank.
    """
    columns, counts = np.empty_like(predicted), np.empty_like(predicted)
    (_, count, units), m = predicted.shape, len(pooled)
    mass, mixed = np.empty(units), np.empty((count, units))
    for row in range(len(rows)):
        has_sample, has_row, size = overlap[0][sample[row]], overlap[1][row], sizes[sample[row]]
        if row < m:
            _pool(predicted[row], predicted[row - m - 1], rows, row - m - 1, pooled[row], mixed)
        share, given = rows[row], mixed if row < m else predicted[row]
        for u in range(units):
            mass[u] = share[u] * (size * has_sample[u])
        for i in range(count):
            own, column, cell = given[i], columns[row, i], counts[row, i]
            empty = 1.0 * (i == count - 1)
            for u in range(units):
                found = own[u] * has_row[u] + empty * (1.0 - has_row[u])
                column[u], cell[u] = found, found * mass[u]
    return columns, counts


@kernel
def _pool(arm: Floats, takers: Floats, rows: Floats, row: int, part: Floats, out: Floats) -> None:
    """Mix an arm's (columns, units) with its takers'. Blank treatments count as blank outcomes."""
    told, untold = rows[row], rows[-1]
    known, total = np.empty(len(part)), np.zeros(len(part))
    for u in range(len(part)):
        known[u] = _over(told[u], told[u] + untold[u])
    for i in range(len(out) - 1):
        ours, theirs, mixed = arm[i], takers[i], out[i]
        for u in range(len(part)):
            share = theirs[u] * known[u]
            total[u] += share
            mixed[u] = _between(ours[u], share, part[u])
    ours, mixed = arm[-1], out[-1]
    for u in range(len(part)):
        mixed[u] = _between(ours[u], np.rint(max(1 - total[u], 0.0) * 1e12) / 1e12, part[u])


@kernel
def weights(
    entries: tuple[Ints, Ints, Floats, Flags],
    predicted: tuple[Floats, Floats, Floats],
    overlap: tuple[Flags, Flags],
    sample: Ints,
    m: int,
    is_taker: bool,
) -> Floats:
    """(3, entries) of the row, of the outcome if all were in view, and of the record's presence."""
    (units, own_row, mass, is_lost), (usable, rows, part) = entries, predicted
    (has_sample, has_row), found = overlap, np.empty((3, len(units)))
    for at in range(len(units)):
        u, row = np.uintp(units[at]), np.uintp(own_row[at])
        is_arm = own_row[at] < m
        weight = _over(mass[at], usable[u]) * has_sample[np.uintp(sample[row]), u]
        if is_arm and len(part):
            takers = rows[own_row[at] - m - 1, u] + rows[-1, u] if is_taker else 1.0
            weight *= _over(part[row, u], takers)
        of_outcome = weight * (has_row[row, u] & ~is_lost[at])
        found[0, at], found[1, at] = 0.0 if is_arm else weight, of_outcome
        found[2, at] = of_outcome if is_arm else weight
    return found


@kernel
def values(forms: Floats, best: Ints, shares: Floats) -> Floats:
    """(units,) the value on (cells, units) of each unit's own among (forms, cells)."""
    found = np.zeros(len(best))
    for cell in range(len(shares)):
        share, is_read = shares[cell], False
        for form in range(len(forms)):
            is_read |= forms[form, cell] != 0
        for u in range(len(best) if is_read else 0):
            found[u] += forms[np.uintp(best[u]), np.uintp(cell)] * share[u]
    return found


@kernel
def _varies(forms: Floats, sample: Ints) -> Flags:
    """(forms, samples) whether a form's coefficients differ within a sample."""
    found = np.zeros((len(forms), sample[-1] + 1), np.bool_)
    for form in range(len(forms)):
        first = 0.0
        for row in range(len(sample)):
            if not row or sample[row] != sample[row - 1]:
                first = forms[form, row, 0]
            for i in range(forms.shape[2]):
                found[form, sample[row]] |= forms[form, row, i] != first
    return found


@kernel
def residuals(
    forms: Floats,
    best: Ints,
    tables: tuple[Floats, Floats, Ints, Ints],
    entries: tuple[Ints, Ints, Ints, Floats],
    weights: tuple[Floats, Floats, Floats],
    extremes: Floats,
) -> tuple[Floats, Floats, Floats]:
    """Each unit's weighted residual. For each entry: its coefficient above the least that its
    sample could have shown, and the range of those. `forms` is (forms, rows, columns)."""
    (columns, rows, sample, edges), (units, own_row, own_column, place) = tables, entries
    residual, below, width = np.zeros(len(best)), np.zeros(len(units)), np.zeros(len(units))
    varies, blank, (by_row, by_outcome, factor) = (
        _varies(forms, sample),
        forms.shape[2] - 1,
        weights,
    )
    for at in range(len(units)):
        u, own = np.uintp(units[at]), np.uintp(own_row[at])
        form, own_sample = np.uintp(best[u]), sample[own]
        if not varies[form, np.uintp(own_sample)]:
            continue
        of_row = of_sample = 0.0
        low, high = np.inf, -np.inf
        for row in range(np.uintp(edges[own_sample]), np.uintp(edges[own_sample + 1])):
            mean = 0.0
            for i in range(np.uintp(blank + 1)):
                mean += forms[form, row, i] * columns[row, i, u]
            of_sample += rows[row, u] * mean
            of_row = mean if row == own else of_row
            if rows[row, u] > 0:
                for i in range(np.uintp(blank + (columns[row, np.uintp(blank), u] > 0))):
                    shown = forms[form, row, i]
                    if i < len(extremes):
                        shown = _between(forms[form, row, 0], forms[form, row, 1], extremes[i])
                    low, high = min(low, shown), max(high, shown)
        value = forms[form, own, np.uintp(own_column[at])]
        value += place[at] * (forms[form, own, 1] - forms[form, own, 0])
        found = by_row[at] * (of_row - of_sample) + by_outcome[at] * (value - of_row)
        residual[u] += found * factor[at]
        if high > low:
            below[at], width[at] = min(max(value - low, 0.0), high - low), high - low
    return residual, below, width


@inlined
def _between(start: float, end: float, along: float) -> float:
    return start + along * (end - start)
