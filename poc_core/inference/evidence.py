"""Tests each stratum's tables, and repairs them where chance can explain their faults."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from poc_core.bounds.population import Population
from poc_core.bounds.tables import Tables
from poc_core.inference import assumptions, repair
from poc_core.inference.conflict import LEVEL, conflict_test
from poc_core.model import Flags, Floats, Ints, Status, Statuses


@dataclass(frozen=True)
class Findings:
    """What the tests found in each stratum."""

    status: Statuses
    p_conflict: Floats
    fault: Ints
    """One of the `m * n` cells, then "unconfounded", then each linked set of assumptions; or -1."""
    mended: Ints
    repairs: Floats
    """(rows, columns, mended) the shares of the strata that were repaired."""

    @classmethod
    def nothing(cls, strata: int) -> "Findings":
        status, fault = np.zeros(strata, dtype=np.uint8), np.full(strata, -1)
        return cls(status, np.ones(strata), fault, fault[:0], np.empty((1, 1, 0)))


@dataclass(frozen=True)
class Evidence:
    """What questions are put to."""

    tables: Tables
    unpooled: Tables
    """The same, before the sources are pooled as unconfounded."""
    status: Statuses

    @classmethod
    def of(cls, tables: Tables, findings: Findings, *, unconfounded: bool) -> "Evidence":
        shares, conflicts = tables.observed, np.flatnonzero(findings.status == Status.conflict)
        if len(findings.mended) or len(conflicts):
            shares = shares.copy()
            shares[..., findings.mended] = findings.repairs
            shares[..., conflicts] = _stand_in(shares.shape)
        shares = repair.placeable(shares)
        fitted = tables if shares is tables.observed else tables.with_shares(shares)
        return cls(assumptions.agreed(tables) if unconfounded else fitted, fitted, findings.status)


def examine(
    tables: Tables,
    inconsistent: Flags,
    linked: Sequence[Population],
    *,
    unconfounded: bool,
    exact: bool,
) -> Findings:
    """Test and repair the `inconsistent` strata, then try the assumptions on all.

    In exact tables nothing is down to chance, so nothing is repaired.
    """
    findings = Findings.nothing(len(tables))
    status, p_conflict, fault = findings.status, findings.p_conflict, findings.fault
    if len(strata := np.flatnonzero(inconsistent)):
        p_conflict[strata], fault[strata] = conflict_test(tables.take(strata))
        is_conflict = (p_conflict[strata] < LEVEL) | exact
        status[strata] = np.where(is_conflict, Status.conflict, Status.repaired)
    if len(mended := np.flatnonzero(status == Status.repaired)):
        findings = replace(findings, mended=mended, repairs=repair.repaired(tables.take(mended)))

    def mark(code: int, off: Flags, refuted: Flags) -> None:
        found = np.where(refuted, Status.refuted, off * Status.repaired)
        fault[found > status] = code
        np.maximum(status, found.astype(np.uint8), out=status)

    cells = tables.m * (tables.counts.shape[1] - 1)
    if unconfounded:
        mark(cells, *assumptions.confounding(tables, test=not exact))
    if linked:
        fitted = Evidence.of(tables, findings, unconfounded=unconfounded).tables
        for code, population in enumerate(linked, cells + 1):
            mark(code, *assumptions.contradictions(population, fitted, test=not exact))
    return findings


def _stand_in(shape: tuple[int, ...]) -> Floats:
    """Some consistent table, for the engines to work on in a stratum whose answer is withheld."""
    m, n = shape[0] // 2, shape[1] - 1
    shares = np.zeros((*shape[:2], 1))
    shares[:m, :-1], shares[m:-1, :-1] = 1 / n, 1 / (m * n)
    return shares
