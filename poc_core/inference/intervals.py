"""Confidence limits for a bound that is the best of several noisy forms."""

from statistics import NormalDist

import numpy as np

from poc_core.bounds import forms as linear
from poc_core.bounds.forms import Bound, Range
from poc_core.bounds.tables import Tables
from poc_core.inference import margins
from poc_core.model import Flags, Floats, Ints


def bonferroni(alpha: float, rivals: float) -> float:
    """The critical value for one end, shared among its rival forms."""
    return -NormalDist().inv_cdf(alpha / 2 / rivals)


def scheffe(alpha: float, freedom: Ints) -> Floats:
    """The critical value that covers every form at once."""
    from scipy.special import chdtri

    by_freedom: Floats = np.sqrt(chdtri(np.arange(1, freedom.max() + 1), alpha))
    return by_freedom[freedom - 1]


def tiny_for(span: Range) -> float:
    return 1e-11 * max(map(abs, span))


def limit(bound: Bound, tables: Tables, span: Range, alpha: float) -> Floats:
    """The lower confidence limit in each stratum, from the counts as recorded."""
    z_shared, z_own = _critical_values(bound, alpha)
    is_ratio, shared = bound.forms.shape[1] == 2, bound.forms[: bound.shared]
    raise_limits = margins.raise_ratio_limits if is_ratio else margins.raise_limits
    start, width = (span[0], span[1] - span[0]) if is_ratio else (0.0, 1.0)
    limits = np.full(len(tables), span[0] - start)

    def attempt(forms: Floats, tried: Ints, hope: Floats, z: Floats) -> None:
        along = (hope - start) / width if is_ratio else hope
        raise_limits(limits, forms, tried, along, z, tables.by_stratum, tiny_for(span))

    hopes = linear.scores(shared, tables.observed, span)
    best, first = linear.winners(hopes)
    attempt(shared, first, best, z_shared)
    if len(bound.forms) > bound.shared:
        forms = bound.forms[bound.best]
        own = linear.own_scores(forms, tables.observed, span)
        if bound.curvature is not None:
            forms = linear.less(forms, z_own**2 * bound.curvature, tables.m)
        has_own = bound.best >= bound.shared
        attempt(forms, np.arange(len(own)), np.where(has_own, own, -np.inf), z_own)
        best = np.maximum(best, own)
    hopes[first, np.arange(len(first))] = -np.inf
    for form, hope in enumerate(hopes):
        attempt(shared, np.full(len(hope), form), hope, z_shared)
    limits = start + width * limits
    # Repair can move a bound past its limit. Half the margin stays, or it would pass for certain.
    return np.asarray(np.minimum(limits, bound.value - (best - limits) / 2))


def is_surely_positive(forms: Floats, tables: Tables, z: Floats) -> Flags:
    """Whether each stratum's own form, (strata, 1, cells), exceeds 0 by more than its margin."""
    limits, every = np.zeros(len(tables)), np.arange(len(tables))
    margins.raise_limits(limits, forms, every, limits + np.inf, z, tables.by_stratum, 1e-11)
    return limits > 1e-9


def _critical_values(bound: Bound, alpha: float) -> tuple[Floats, Floats]:
    """For the shared forms, and for each stratum's own."""
    least, most = np.min(bound.rivals), np.max(bound.rivals)
    rivals = np.broadcast_to(bound.rivals, bound.value.shape)  # takes at most two values
    shared = np.where(rivals == least, bonferroni(alpha, least), bonferroni(alpha, most))
    if bound.freedom is None:
        return shared, shared
    own = scheffe(alpha, bound.freedom)
    return np.minimum(shared, own), own
