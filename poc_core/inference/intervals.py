"""Critical values, and a stratum's confidence limit for the best of several noisy forms."""

from collections.abc import Callable
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from poc_core.bounds import forms as linear
from poc_core.bounds.forms import Bound, Chain
from poc_core.counts.tables import Tables
from poc_core.inference import margins
from poc_core.inference.support import support
from poc_core.model import Flags, Floats, Ints, Range
from poc_core.tuning import KEPT_MARGIN, LONE_RATIO, UNANIMOUS

DesignEffect = Callable[[Floats, Ints, Floats, Floats], Floats]
"""From forms, the one that each stratum tries, how far between its knots, and `z`."""


def bonferroni(alpha: float, multiplicity: float = 1) -> float:
    """The critical value for one end, shared among that many forms."""
    return -NormalDist().inv_cdf(alpha / 2 / multiplicity)


def of_sums(alpha: float, *, is_chosen: bool) -> float:
    """The critical value for `Moments`, which add their own allowance."""
    return bonferroni(alpha, UNANIMOUS if is_chosen else 1)


def scheffe(alpha: float, freedom: Ints) -> Floats:
    """The critical value that covers every form at once."""
    from scipy.special import chdtri

    by_freedom: Floats = np.sqrt(chdtri(np.arange(1, freedom.max() + 1), alpha))
    return by_freedom[freedom - 1]


def max_t(alpha: float, chain: Chain) -> Floats:
    """(strata,) the critical value for the greatest of a chain's errors.

    It passes `z` only if the first does, or some link crosses `z` upwards (Hunter 1976; Worsley
    1982). The chance of that is concave in the link's angle, so the mean angle is on the safe side.
    """
    by_rows = (np.interp(chain.angle, *_max_t(alpha, chain.links, rows)) for rows in (1, 2))
    return np.where(chain.rows == 1, *by_rows)


@lru_cache(maxsize=64)
def _max_t(alpha: float, links: int, rows: int) -> tuple[Floats, Floats]:
    """Some angles, and the value at each. Two rows count as the product of their multiplicities."""
    from scipy.special import ndtr, owens_t

    angles, z = np.linspace(0, 1, 257) ** 2 * np.pi / 2, np.zeros(257)
    for step in 16 * 0.5 ** np.arange(1, 25):
        tail = ndtr(-z - step)
        multiplicity = 1 + links * 2 * owens_t(z + step, np.tan(angles / 2)) / tail
        z += step * (tail * multiplicity**rows > alpha / 2)
    return angles, z


def tiny_for(span: Range) -> float:
    return 1e-11 * max(map(abs, span))


def limit(bound: Bound, tables: Tables, span: Range, alpha: float, effect: DesignEffect) -> Floats:
    """The lower confidence limit in each stratum, from the counts as recorded."""
    is_ratio, shared = bound.forms.shape[1] == 2, bound.forms[: bound.shared]
    z_shared, z_own = _critical_values(bound, alpha, LONE_RATIO if is_ratio else 1)
    start, width = (span[0], span[1] - span[0]) if is_ratio else (0.0, 1.0)
    limits = np.full(len(tables), span[0] - start)

    def attempt(forms: Floats, tried: Ints, values: Floats, z: Floats) -> None:
        along = (values - start) / width if is_ratio else values
        # A limit is below the form's own value, which spares most of the work.
        wanted = np.flatnonzero((np.minimum(along, 1) - 1e-9 if is_ratio else along) > limits)
        if len(wanted):
            read, effects = support(forms, tables, tiny_for(span)), effect(forms, tried, along, z)
            margins.raise_limits(limits, wanted, read, tried, along, z, effects)

    values = linear.scores(shared, tables.observed, span)
    best, first = linear.winners(values)
    attempt(shared, first, best, z_shared)
    if len(bound.forms) > bound.shared:
        forms = bound.forms[bound.best]
        own = linear.own_scores(forms, tables.observed, span)
        if bound.is_local:
            own = np.minimum(own, bound.value)
        if bound.curvature is not None:
            forms = linear.less(forms, z_own**2 * bound.curvature, tables.layout)
        has_own = bound.best >= bound.shared
        attempt(forms, np.arange(len(own)), np.where(has_own, own, -np.inf), z_own)
        best = np.maximum(best, own)
    values[first, np.arange(len(first))] = -np.inf
    alike = np.zeros(len(tables), np.int64)
    for form, value in zip(shared, values, strict=True):
        attempt(form[None], alike, value, z_shared)
    return kept_below(bound.value, best, start + width * limits)


def kept_below(moved: Floats, value: Floats, limit: Floats) -> Floats:
    """The limit of a `value` that is reported as `moved`."""
    return np.asarray(np.minimum(limit, moved - KEPT_MARGIN * (value - limit)))


def is_surely_positive(forms: Floats, tables: Tables, z: Floats, effects: Floats) -> Flags:
    """Whether each stratum's own form, (strata, 1, cells), exceeds 0 by more than its margin."""
    limits, every = np.zeros(len(tables)), np.arange(len(tables))
    margins.raise_limits(limits, every, support(forms, tables, 1e-11), every, limits, z, effects)
    return limits > 1e-9


def _critical_values(bound: Bound, alpha: float, least: float) -> tuple[Floats, Floats]:
    """For the shared forms, and for each stratum's own."""
    few, many = np.min(bound.multiplicity), np.max(bound.multiplicity)  # it takes no other value
    shared = np.full(len(bound.value), bonferroni(alpha, max(least, many)))
    if few < many:
        shared[bound.multiplicity == few] = bonferroni(alpha, max(least, few))
    if bound.chain:
        shared = max_t(alpha, bound.chain)
    if bound.freedom is None:
        return shared, shared
    own = np.where(bound.freedom > 0, scheffe(alpha, bound.freedom), shared)
    return np.minimum(shared, own), own
