"""Whether arms that only assign can describe one population: the instrumental inequality.

If an arm acts only through the treatment taken, then for every `x` (Pearl 1995)

    sum over y of (the greatest P(x, y | arm) of any arm) <= 1

and a registry counts as one more arm. With more arms or levels there are further inequalities, so
the test is the program's: the distance to the nearest table that some population could give.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from poc_core.bounds.polytope import Polytope
from poc_core.inference import intervals
from poc_core.inference.assumptions import violations
from poc_core.inference.evidence import Evidence
from poc_core.inference.moments import Moments
from poc_core.model import Flags, Floats
from poc_core.tuning import TEST_LEVEL

_MOST_ERRORS = 32.0
"""Standard errors. The p-value is below 1e-200 by then."""


def inequality_test(polytope: Polytope, evidence: Evidence) -> tuple[Flags, Floats]:
    """The strata that break an inequality, and each stratum's p-value, by Scheffé's method."""
    from scipy.special import chdtrc

    tables = evidence.tables
    (is_off, forms), p = violations(polytope, tables), np.ones(len(tables))
    if len(off := np.flatnonzero(is_off)):
        freedom, every = polytope.freedom(tables), np.arange(len(tables))
        z = intervals.scheffe(TEST_LEVEL, freedom)
        effects = evidence.design_effect(polytope.space.groups, forms, every, 0 * z, z)[off]
        forms, part = forms[off], tables.take(off)
        z = _errors(lambda z: intervals.is_surely_positive(forms, part, z, effects), len(off))
        p[off] = chdtrc(freedom[off], z**2)
    return is_off, p


@dataclass(frozen=True)
class Violation:
    """That distance, cross-fitted and summed over strata."""

    moments: Moments
    multiplicity: int = 1

    def __add__(self, other: "Violation") -> "Violation":
        return Violation(self.moments + other.moments)

    @property
    def p_values(self) -> Floats:
        from scipy.special import ndtr

        z = _errors(lambda z: self.moments.limit(z) > 1e-9, self.moments.value.shape[1])
        return np.where(z > 0, np.minimum(self.multiplicity * ndtr(-z), 1), 1)

    def test(self) -> tuple[float, int]:
        """The p-value of a sum, and the code of the only fault that there is."""
        return self.p_values.item(), 0


def _errors(is_surely_positive: Callable[[Floats], Flags], count: int) -> Floats:
    """The largest critical value at which each is still surely positive, by bisection."""
    z = np.zeros(count)
    for step in _MOST_ERRORS * 0.5 ** np.arange(1, 17):
        z += step * is_surely_positive(z + step)
    return z
