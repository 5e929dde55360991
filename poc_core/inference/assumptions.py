"""Whether the data bear out what the study assumes: in each stratum, and over all together."""

from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from poc_core.bounds.forms import fill_worst, own_values
from poc_core.bounds.polytope import Polytope
from poc_core.bounds.query import Setting
from poc_core.bounds.tolerance import loosened
from poc_core.counts.layout import BLANK
from poc_core.counts.tables import TOLERANCE, Tables
from poc_core.errors import InputError
from poc_core.inference import intervals
from poc_core.inference.conflict import Comparison, Excess, excess_test
from poc_core.inference.evidence import Evidence, Samples
from poc_core.inference.moments import Moments
from poc_core.inference.queries import cross_fit
from poc_core.inference.variance import Linearized
from poc_core.lazy import lazy
from poc_core.model import Flags, Floats, quotient
from poc_core.tuning import TEST_LEVEL


@dataclass(frozen=True)
class Assumed:
    setting: Setting
    linked: list[Polytope]
    """The assumptions in sets that share no treatment, so that each set is a small program."""

    @classmethod
    def of(cls, setting: Setting) -> "Assumed":
        sets: list[Polytope] = []
        for assumption in setting.assumptions:
            linked = setting.bearing_on(assumption.treatments)
            if any(linked == polytope.assumptions for polytope in sets):
                continue
            polytope = Polytope([], linked, setting)
            polytope.check_size()
            if not polytope.constraints((not setting.unconfounded, False)).is_possible():
                texts = " and ".join(repr(each.text) for each in linked)
                raise InputError(f"no population at all can meet {texts}. Check the levels' order.")
            sets.append(polytope)
        if setting.k and setting.unconfounded and not sets:  # only the program can compare them
            sets.append(Polytope([], (), setting))
            sets[0].check_size()
        return cls(setting, sets)

    @lazy
    def instrument(self) -> Polytope | None:
        """All that arms which only assign can show. Past the limit on types, no query needs it."""
        polytope = Polytope([], (), self.nothing.setting) if self.setting.k else None
        return polytope if polytope and polytope.space.size <= polytope.most_types else None

    @lazy
    def confounded(self) -> "Assumed":
        """All but "unconfounded"."""
        return Assumed.of(replace(self.setting, unconfounded=False))

    @property
    def nothing(self) -> "Assumed":
        return Assumed(replace(self.setting, assumptions=(), unconfounded=False), [])


def violations(polytope: Polytope, view: Tables) -> tuple[Flags, Floats]:
    """The strata that contradict a set of assumptions, and by how much, (strata, 1, cells).

    The distance to the nearest table that fits is a form too: one that is at most 0 if they hold.
    """
    is_off, forms = np.zeros(len(view), dtype=np.bool_), np.zeros((len(view), 1, view.layout.cells))
    for kind, strata in polytope.kinds(view):
        part, constraints = view.take(strata), polytope.constraints(kind)
        rhs = constraints.rhs(part)
        nearest, proof = constraints.nearest(rhs, part.sizes)
        if len(moved := np.flatnonzero(np.abs(nearest - rhs).max(axis=1) > 1e-10)):
            is_off[strata[moved]] = True
            known = constraints.forms(proof.duals[moved])[:, None]
            forms[strata[moved]] = fill_worst(known, view.layout.m)
    if (setting := polytope.space.setting).unconfounded and setting.tolerance:
        forms = loosened(forms, view.layout, setting)  # elsewhere the constraints allow for it
        is_off &= own_values(forms, view.shares)[0] > 1e-10
        forms[~is_off] = 0
    return is_off, forms


def contradictions(polytope: Polytope, evidence: Evidence, *, exact: bool) -> tuple[Flags, Flags]:
    """The strata that contradict the assumptions, and those that do so beyond sampling error."""
    view = polytope.view(evidence.tables)
    is_off, forms = violations(polytope, view)
    if exact or not is_off.any():
        return is_off, is_off
    z, every = intervals.scheffe(TEST_LEVEL, polytope.freedom(view)), np.arange(len(view))
    effects = evidence.design_effect(polytope.space.groups, forms, every, np.zeros(len(view)), z)
    return is_off, intervals.is_surely_positive(forms, view, z, effects)


def summed_violation(polytope: Polytope, evidence: Evidence, is_counted: Flags) -> Moments:
    """Cross-fitted, since some strata always stray by chance. Each weighs as its least sample."""
    _, forms = violations(polytope, polytope.view(evidence.predicted))
    found = cross_fit(forms, np.arange(len(forms)), polytope, evidence, (0, 1)).moments
    sizes = polytope.view(evidence.entries.tables).sizes
    least: Floats = np.where(sizes > 0, sizes, sizes.max(axis=0)).min(axis=0)
    return (found * (least * is_counted)).total()


def is_violated(violation: Moments, tests: int) -> Flags:
    return violation.limit(NormalDist().inv_cdf(1 - TEST_LEVEL / tests)) > 1e-9


def _between_sources(samples: Samples, tolerance: float) -> Comparison:
    """(2, m, n, strata) each source's arms against the other's, with all doubt in their favour."""

    def parts(entries: Linearized) -> list[Floats]:
        arms = entries.tables.counts[entries.layout.arms]
        counted = (
            arms[:, :BLANK],
            arms.sum(axis=1, keepdims=True),
            arms[:, :BLANK] + arms[:, BLANK:],
        )
        return [each / entries.cell_effects[entries.layout.arms] for each in counted]

    known, sizes, most = map(np.array, zip(*map(parts, samples.as_trials), strict=True))
    return known, sizes, (most + tolerance * sizes)[::-1], sizes[::-1]


def confounding(samples: Samples, tolerance: float, *, exact: bool) -> tuple[Flags, Flags]:
    """The strata whose sources show other effects, and those that do so beyond sampling error."""
    differ = (samples.least_effects[0].sum(axis=1) > 1 + tolerance + TOLERANCE).any(axis=0)
    if exact:
        return differ, differ
    return differ, differ & (excess_test(*_between_sources(samples, tolerance))[0] < TEST_LEVEL)


def summed_confounding(samples: Samples, tolerance: float, is_counted: Flags) -> Excess:
    compared, pooled = _between_sources(samples, tolerance), samples.entries(pooled=True)
    tables, arms = pooled.tables, pooled.layout.arms
    sides = [(entries, arms) for entries in samples.as_trials]
    if tables.squares is None or tables.extremes is None:
        return Excess.of(compared, is_counted, sides)
    # The sum of u * (1 - u), from the squares about the least extreme.
    (bottom, top, _), (least, most) = tables.counts[arms].transpose(1, 0, 2), tables.extremes
    interior = top - tables.squares[arms] - least * (2 * top - least * (bottom + top))
    share = quotient(interior, tables.sizes[arms])[:, None]
    return Excess.of(compared, is_counted, sides, share, float((most - least).max()))


def p_confounding(excess: Excess) -> float:
    """For each outcome, the arms' squared differences add up to a chi-squared."""
    from scipy.special import chdtrc

    squares = 2 * excess.surprise.max(axis=0)
    return min(1.0, float(squares.shape[1] * chdtrc(len(squares), squares.sum(axis=0).max())))
