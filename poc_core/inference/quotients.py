"""A quotient's answer, from those of its rays. Its interval is Fieller's: the slopes that the rays'
own intervals do not rule out."""

from collections.abc import Sequence
from dataclasses import fields, replace

import numpy as np

from poc_core.bounds.query import Setting
from poc_core.bounds.quotients import BoundedQuotient, Fan
from poc_core.counts.tables import Tables
from poc_core.model import Estimate, Flags, Floats, Status

_DIGITS = 10


def combined(fan: Fan, rays: Sequence[Estimate]) -> Estimate:
    lows, highs, ci_lows, ci_highs, statuses, _ = (
        np.array([getattr(ray, field.name) for ray in rays]) for field in fields(Estimate)
    )
    lower, upper = fan.ends(lows, highs)
    is_void = (lower == np.inf) & (upper == -np.inf)
    status = np.maximum(statuses.max(axis=0), is_void * np.uint8(Status.undefined))
    ends = lower, upper, *fan.ends(ci_lows, ci_highs)
    return _tidied(fan, Estimate(*ends, status, rays[-1].unknown_share))


def stratum_rows(
    quotient: BoundedQuotient,
    rays: Sequence[Estimate],
    parts: Sequence[tuple[Flags, Tables, Setting]],
    *,
    has_limits: bool,
) -> Estimate:
    """The same, with the bounds of each stratum that has a table of its own made sharp."""
    found, below = combined(quotient.fan, rays), rays[0]
    signs = np.select([below.lower >= 0, below.upper <= 0], [1.0, -1.0])
    is_open = (found.status == Status.ok) & (found.lower < found.upper) & (signs != 0)
    lower, upper = found.lower.copy(), found.upper.copy()
    for flags, tables, setting in parts:
        strata = np.flatnonzero(flags & is_open)
        if len(strata) and (program := quotient.program(setting)):
            part = tables.take(np.flatnonzero(is_open[flags]))
            least, most = program.bounds(part, signs[strata])
            lower[strata], upper[strata] = (
                np.fmax(lower[strata], least),
                np.fmin(upper[strata], -most),
            )
    limits = (found.ci_lower, found.ci_upper) if has_limits else (lower, upper)
    found = replace(found, lower=lower, upper=upper, ci_lower=limits[0], ci_upper=limits[1])
    return _tidied(quotient.fan, found)


def _tidied(fan: Fan, found: Estimate) -> Estimate:
    """In range, in order and without rounding noise, so that bounds which meet are equal."""

    def tidy(values: Floats) -> Floats:
        size = np.abs(np.nan_to_num(values, posinf=1, neginf=1)).clip(1e-2 * _least_step(fan))
        unit = 10.0 ** (_DIGITS - np.ceil(np.log10(size)))
        values = np.clip(np.rint(values * unit) / unit, *fan.range) + 0.0
        return np.where(found.status >= Status.undefined, np.nan, values)

    meet = (found.lower > found.upper) | np.isclose(found.lower, found.upper, 10.0**-_DIGITS, 0)
    lower, upper = tidy(found.lower), tidy(np.where(meet, found.lower, found.upper))
    limits = np.minimum(tidy(found.ci_lower), lower), np.maximum(tidy(found.ci_upper), upper)
    return Estimate(lower, upper, *limits, found.status, found.unknown_share)


def _least_step(fan: Fan) -> float:
    return float(np.diff(fan.slopes).min(initial=1))
