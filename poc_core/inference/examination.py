"""Tests a block's tables, and marks for repair those whose faults chance can explain."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np

from poc_core.inference import assumptions
from poc_core.inference.assumptions import Assumed
from poc_core.inference.conflict import Excess, against_arms, among, excess_test
from poc_core.inference.evidence import Evidence, Findings, Samples
from poc_core.inference.instrument import Violation, inequality_test
from poc_core.inference.moments import Moments
from poc_core.model import Flags, Floats, Ints, Status
from poc_core.tuning import TEST_LEVEL


def judged(
    inconsistent: Flags, test: Callable[[Ints], tuple[Floats, Ints]], *, exact: bool
) -> Findings:
    """Which `inconsistent` strata conflict, by a `test` that gives their p-values and cells.

    In exact tables nothing is down to chance, so nothing is repaired.
    """
    findings = Findings.nothing(len(inconsistent))
    if len(strata := np.flatnonzero(inconsistent)):
        findings.p_conflict[strata], findings.fault[strata] = test(strata)
        is_conflict = (findings.p_conflict[strata] < TEST_LEVEL) | exact
        findings.status[strata] = np.where(is_conflict, Status.conflict, Status.repaired)
    return replace(findings, mended=np.flatnonzero(findings.status == Status.repaired))


def examine(samples: Samples, assumed: Assumed, inconsistent: Flags, *, exact: bool) -> Findings:
    """Test the `inconsistent` strata, then try the assumptions on all."""
    tolerance = assumed.setting.tolerance

    def test(strata: Ints) -> tuple[Floats, Ints]:
        return excess_test(*among(against_arms(samples.entries(), tolerance), strata))

    findings = judged(inconsistent, test, exact=exact)
    status, p_conflict, fault = findings.status, findings.p_conflict, findings.fault
    if assumed.instrument:  # here the program itself finds the nearest tables
        plain = Evidence(samples, assumed.nothing.setting, Findings.nothing(len(status)))
        is_off, p_conflict[:] = inequality_test(assumed.instrument, plain)
        is_conflict = (p_conflict[is_off] < TEST_LEVEL) | exact
        status[is_off], fault[is_off] = np.where(is_conflict, Status.conflict, Status.repaired), 0

    def mark(code: int, is_off: Flags, is_refuted: Flags) -> None:
        found = np.where(is_refuted, Status.refuted, is_off * Status.repaired)
        fault[found > status] = code
        np.maximum(status, found.astype(np.uint8), out=status)

    cells = assumed.setting.checks
    if assumed.setting.unconfounded and samples.has_both:
        mark(cells, *assumptions.confounding(samples, tolerance, exact=exact))
    evidence = Evidence(samples, assumed.setting, findings)
    for code, polytope in enumerate(assumed.linked, cells + 1):
        mark(code, *assumptions.contradictions(polytope, evidence, exact=exact))
    return findings


@dataclass(frozen=True)
class Pooled:
    """What the tests over all strata need. A stratum that fails by itself is left out of them."""

    conflict: Excess | Violation | None
    confounding: Excess | Violation | None
    violations: list[Moments]
    """For each linked set of assumptions."""

    @classmethod
    def of(cls, evidence: Evidence, assumed: Assumed, *, with_assumptions: bool) -> "Pooled":
        samples, status = evidence.samples, evidence.findings.status
        entries, agrees = samples.entries(), status != Status.conflict
        conflict: Excess | Violation | None = None
        if samples.has_both and not assumed.setting.k:
            sides = [(entries, entries.layout.takers), (entries, entries.layout.arms)]
            conflict = Excess.of(against_arms(entries, assumed.setting.tolerance), agrees, sides)
        elif assumed.instrument and with_assumptions:
            is_pooled = assumed.setting.unconfounded
            apart = replace(evidence, setting=assumed.nothing.setting) if is_pooled else evidence
            conflict = Violation(assumptions.summed_violation(assumed.instrument, apart, agrees))
        if not with_assumptions:
            return cls(conflict, None, [])
        stands, confounding = status < Status.refuted, None
        if assumed.setting.unconfounded and samples.has_both:
            confounding = assumptions.summed_confounding(samples, assumed.setting.tolerance, stands)
        violations = [
            assumptions.summed_violation(each, evidence, stands) for each in assumed.linked
        ]
        return cls(conflict, confounding, violations)

    def __add__(self, other: "Pooled") -> "Pooled":
        return Pooled(
            _both(self.conflict, other.conflict),
            _both(self.confounding, other.confounding),
            [_both(*pair) for pair in zip_longest(self.violations, other.violations)],
        )

    def refuted(self, cells: int) -> int | None:
        """The first assumption that fails, as in `Findings.fault`, after that many checks."""
        if (found := self.confounding) is not None:
            p = assumptions.p_confounding(found) if isinstance(found, Excess) else found.test()[0]
            if p < TEST_LEVEL:
                return cells
        failed = (assumptions.is_violated(each, len(self.violations)) for each in self.violations)
        return next((code for code, fails in enumerate(failed, cells + 1) if fails), None)


def _both(ours: Any, theirs: Any) -> Any:
    """The sum of those that there are."""
    return ours + theirs if ours and theirs else ours or theirs
