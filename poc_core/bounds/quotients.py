"""One sum over another.

Where the denominator is positive, `N / D >= t` says that `N - t * D >= 0`. That is a plain query,
a *ray*, so every engine, design and sum over strata can answer it. A quotient is a fan of rays at
fixed slopes `t`, and `D` itself, which stands for both infinite slopes. A mean of two rays' forms
is a form for a slope between them, so the bound is where the line through two neighbours meets 0.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from poc_core.bounds.planner import BoundedQuery
from poc_core.bounds.polytope import MOST_TYPES, Kind, Polytope
from poc_core.bounds.program import Program
from poc_core.bounds.query import Event, Query, Quotient, Setting
from poc_core.bounds.solver import Solver
from poc_core.bounds.space import SMALL, Space
from poc_core.bounds.unconfounded import UnconfoundedProgram
from poc_core.counts.tables import Tables
from poc_core.errors import InputError
from poc_core.model import SIGNS, Floats, Range

_STEPS = np.array([0, 1 / 64, *2.0 ** np.arange(-4, 5), 64])
"""Between slopes a factor of 2 apart, the line widens an interval by under 1.5%."""


@dataclass(frozen=True)
class Fan:
    slopes: Floats
    range: Range
    """The least and the most that the quotient could be in any population."""

    def ends(self, lows: Floats, highs: Floats) -> tuple[Floats, Floats]:
        """The quotient's ends, from those of the denominator and then of each ray, (rays, strata).

        They are infinite if the denominator may have either sign, and cross for 0 over 0.
        """
        is_negative = (highs[0] <= 0) & (lows[0] < 0)
        lows, highs = np.where(is_negative, -highs, lows), np.where(is_negative, -lows, highs)
        lower = _last_root(np.vstack([lows, -highs[:1]]), self.slopes)
        upper = -_last_root(np.vstack([lows[:1], -highs[:0:-1], -highs[:1]]), -self.slopes[::-1])
        return lower, upper


def _last_root(values: Floats, slopes: Floats) -> Floats:
    """How far up the slopes the values stay at 0 or more. The two outermost are at infinity."""
    run, rise = np.array([0, *np.ones(len(slopes)), 0]), np.array([-1, *slopes, 1])
    fails, strata = values < 0, np.arange(values.shape[1])
    after = fails.argmax(axis=0)
    held, lost = values[after - 1, strata], -values[after, strata]
    with np.errstate(divide="ignore", invalid="ignore"):
        root = (lost * rise[after - 1] + held * rise[after]) / (
            lost * run[after - 1] + held * run[after] + 0.0
        )
    return np.where(after > 0, root, np.where(fails[0], -np.inf, np.inf))


class BoundedQuotient:
    """A compiled quotient."""

    def __init__(self, name: str, query: Quotient, setting: Setting) -> None:
        self.name, self.query, self.setting = name, query, setting
        above, below = Query(query.above.numerator), Query(query.below.numerator)
        self._space = Space([*above.events, *below.events], setting)
        self._is_loose = setting.is_banded and any(
            e.comparisons for e in above.events + below.events
        )
        """Whether one type may hold units that the sums tell apart."""
        is_listed = self._space.size <= MOST_TYPES and not self._is_loose
        tops, bottoms = _payoffs(above, below, self._space) if is_listed else _corners(above, below)
        if not bottoms.any():
            raise InputError("this divides by zero.")
        if (bottoms <= 0).all():
            above, below, tops, bottoms = above.scaled(-1), below.scaled(-1), -tops, -bottoms
        self.fan, self._sums = _fan(tops, bottoms), (above, below)
        rays = [below, *(above.plus(below.scaled(-float(t))) for t in self.fan.slopes)]
        self.rays = [BoundedQuery(f"{name}\0{at}", ray, setting) for at, ray in enumerate(rays)]
        self._programs: list[tuple[Setting, _Fractional]] = []

    @property
    def null(self) -> float:
        """Its value where no treatment has any effect, if that is one number; or else 0."""
        taken, outcome = np.indices((self.setting.m, self.setting.n)).reshape(2, -1)
        arms = [(taken, outcome)] * self.setting.k
        above, below = (
            np.array([*each.weights.values()])
            @ np.reshape(
                [e.holds(taken, lambda _: outcome, arms) for e in each.weights], (-1, len(taken))
            )
            for each in self._sums
        )
        ratio = float(above @ below / (below @ below or 1))
        return round(ratio, 12) if np.allclose(above, ratio * below) else 0.0

    def program(self, setting: Setting) -> "_Fractional | None":
        """The line falls short where the bound bends between two rays, and this program does not.

        None where the rays need no program and it would be a large one.
        """
        if setting.unconfounded and setting.tolerance:  # only the rays' forms allow for that
            return None
        if self._is_loose or (self._space.size > SMALL and all(ray.split for ray in self.rays)):
            return None
        for known, program in self._programs:
            if known == setting:
                return program
        self._programs.append((setting, _Fractional(*self._sums, setting)))
        return self.program(setting)


def _payoffs(above: Query, below: Query, space: Space) -> tuple[Floats, Floats]:
    found = np.array([space.payoff(each.weights) for each in (above, below)])
    found[np.abs(found) < 1e-13 * np.abs(found).max(axis=1, keepdims=True)] = 0
    return found[0], found[1]


def _corners(above: Query, below: Query) -> tuple[Floats, Floats]:
    """Of a box around the types' payoffs."""
    ranges = []
    for each in (above, below):
        weights = np.array([w for event, w in each.weights.items() if event != Event()])
        reach = np.array([weights.clip(max=0).sum(), weights.clip(min=0).sum()])
        ranges.append(each.weights.get(Event(), 0) + reach)
    return ranges[0].repeat(2), np.tile(ranges[1], 2)


def _fan(tops: Floats, bottoms: Floats) -> Fan:
    low, high, unit = -np.inf, np.inf, (np.abs(tops).max() or 1) / np.abs(bottoms).max()
    if (bottoms >= 0).all():
        ratios, alone = tops[bottoms > 0] / bottoms[bottoms > 0], tops[bottoms == 0]
        low = -np.inf if (alone < 0).any() else ratios.min()
        high = np.inf if (alone > 0).any() else ratios.max()
    if np.isfinite([low, high]).all():
        slopes = np.append(low + (high - low) * _STEPS / (1 + _STEPS), high)
    elif np.isfinite([low, high]).any():
        slopes = low + unit * _STEPS if np.isfinite(low) else high - unit * _STEPS
    else:
        slopes = unit * np.append(-_STEPS, _STEPS)
    # Bounds tend to bend where terms cancel.
    slopes = np.append(slopes, [t for t in (0, 1) if low < t < high])
    return Fan(np.unique(slopes) + 0.0, (float(low), float(high)))


class _Fractional:
    """A stratum's sharp bounds, by Dinkelbach's method."""

    def __init__(self, above: Query, below: Query, setting: Setting) -> None:
        events = [*above.events, *below.events]
        self.polytope = Polytope(events, setting.assumptions_of(events), setting)
        is_averaged = setting.unconfounded and any(event.is_factual for event in events)
        kind = UnconfoundedProgram if is_averaged else Program
        self._parts = [kind(each, self.polytope, 1, (0, 1)) for each in (above, below)]
        self._solvers: dict[Kind, Solver] = {}

    @cached_property
    def _payoffs(self) -> tuple[Floats, float]:
        """(2, parts, types) each of order 1, and what their ratio is multiplied by."""
        payoffs = np.concatenate([part.payoffs for part in self._parts])
        sizes = np.abs(payoffs).max(axis=(1, 2)).clip(1e-300)
        return payoffs / sizes[:, None, None], sizes[0] / sizes[1]

    def _solver(self, kind: Kind) -> Solver:
        if kind not in self._solvers:
            constraints, payoffs = self.polytope.constraints(kind), self._payoffs[0]
            costs = constraints.padded(payoffs.reshape(-1, payoffs.shape[-1]))
            usual = np.repeat([0.5, -0.5], payoffs.shape[1]) / payoffs.shape[1]
            self._solvers[kind] = Solver(constraints.matrix, costs, usual, constraints.generic)
        return self._solvers[kind]

    def bounds(self, tables: Tables, signs: Floats) -> Floats:
        """(ends, strata) given the denominator's sign in each. NaN where it finds none."""
        view, found = self.polytope.view(tables), np.empty((2, len(tables)))
        for kind, strata in self.polytope.kinds(view):
            for end, sign in enumerate(SIGNS):
                turned = np.outer([sign, 1], signs[strata])
                found[end, strata] = self._least(kind, view.take(strata), turned)
        return np.asarray(found * self._payoffs[1])

    def _least(self, kind: Kind, tables: Tables, signs: Floats) -> Floats:
        """From the greatest denominator, each round moves to a population with a lower ratio."""
        solver, rhs = self._solver(kind), self.polytope.constraints(kind).rhs(tables)
        mix = signs[..., None] * self._parts[0].mix(tables)
        found, live = np.full(len(tables), np.nan), np.arange(len(tables))
        ray = np.outer([0.0, -1.0], np.ones(len(tables)))
        for _ in range(100):
            solution = solver.solve(rhs[live], np.hstack(list(ray[..., None] * mix[:, live])))
            totals = solution.total(solver.costs).reshape(2, -1, len(live))
            top, bottom = np.einsum("kps,ksp->ks", totals, mix[:, live])
            is_lower = ray[0] * top + ray[1] * bottom < -1e-12
            is_open = solution.solved & is_lower & (bottom > 1e-12)
            found[live[~solution.solved | (is_lower & ~is_open)]] = np.nan
            live, t = live[is_open], top[is_open] / bottom[is_open]
            found[live], ray = t, np.array([np.ones(len(t)), -t]) / (1 + np.abs(t))
            if not len(live):
                break
        found[live] = np.nan
        return found
