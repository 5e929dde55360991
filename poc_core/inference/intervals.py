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

    return np.sqrt(chdtri(np.arange(1, freedom.max() + 1), alpha))[freedom - 1]  # type: ignore[no-any-return]


def sample_of(tables: Tables) -> tuple[Floats, Floats, int]:
    return (*tables.by_stratum, tables.m)


def tiny_for(span: Range) -> float:
    return 1e-11 * max(map(abs, span))


def limit(bound: Bound, tables: Tables, span: Range, alpha: float) -> Floats:
    """The lower confidence limit in each stratum, from the counts as recorded."""
    z_shared, z_own = _critical_values(bound, alpha)
    is_ratio, width = bound.forms.shape[1] == 2, span[1] - span[0]
    hopes = linear.scores(bound.forms[: bound.shared], tables.observed, span)
    hopes = (hopes - span[0]) / width if is_ratio else hopes
    limits = np.full(len(tables), 0.0 if is_ratio else span[0])

    def attempt(tried: Ints, hope: Floats, z: Floats) -> None:
        margins.raise_limits(limits, bound.forms, tried, hope, z, sample_of(tables), tiny_for(span))

    best, first = linear.winners(hopes)
    attempt(first, best, z_shared)
    if len(bound.forms) > bound.shared:
        attempt(bound.best, np.where(bound.best < bound.shared, -np.inf, np.inf), z_own)
    hopes[first, np.arange(len(first))] = -np.inf
    for form, hope in enumerate(hopes):
        attempt(np.full(len(hope), form), hope, z_shared)
    return span[0] + width * limits if is_ratio else limits


def is_surely_positive(forms: Floats, tables: Tables, z: Floats) -> Flags:
    """Whether each stratum's own form, (strata, 1, cells), exceeds 0 by more than its margin."""
    limits, every = np.zeros(len(tables)), np.arange(len(tables))
    margins.raise_limits(limits, forms, every, limits + np.inf, z, sample_of(tables), 1e-11)
    return limits > 1e-9


def _critical_values(bound: Bound, alpha: float) -> tuple[Floats, Floats]:
    """For the shared forms, and for each stratum's own."""
    own = None if bound.freedom is None else scheffe(alpha, bound.freedom)
    least, most = np.min(bound.rivals), np.max(bound.rivals)
    if own is not None and not most:
        return own, own
    rivals = np.broadcast_to(bound.rivals, bound.value.shape)  # takes at most two values
    shared = np.where(rivals == least, bonferroni(alpha, least), bonferroni(alpha, most))
    return shared, shared if own is None else own
