"""Tables that have been tested, and repaired where chance can explain their faults."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from poc_core.bounds.population import Population
from poc_core.bounds.tables import Tables
from poc_core.inference import assumptions, repair
from poc_core.inference.conflict import LEVEL, conflict_test
from poc_core.model import Flags, Floats, Ints, Status, Statuses


@dataclass(frozen=True)
class Evidence:
    tables: Tables
    """What questions are put to."""
    unpooled: Tables
    """The same, before the sources are pooled as unconfounded."""
    status: Statuses
    p_conflict: Floats
    fault: Ints
    """What is at fault: one of the `m * n` cells, then "unconfounded", then each linked set of
    assumptions. -1 for nothing."""


def weigh(
    tables: Tables,
    inconsistent: Flags,
    linked: Sequence[Population] = (),
    *,
    unconfounded: bool = False,
    exact: bool = False,
) -> Evidence:
    """Test and repair the `inconsistent` strata, then try the assumptions on all.

    In exact tables nothing is down to chance, so nothing is repaired.
    """
    status = np.zeros(len(tables), dtype=np.uint8)
    p_conflict, fault = np.ones(len(tables)), np.full(len(tables), -1)
    shares = tables.observed
    if len(strata := np.flatnonzero(inconsistent)):
        p_conflict[strata], fault[strata] = conflict_test(tables.take(strata))
        is_conflict = (p_conflict[strata] < LEVEL) | exact
        status[strata] = np.where(is_conflict, Status.conflict, Status.repaired)
        shares = shares.copy()
        shares[..., strata[is_conflict]] = _stand_in(shares.shape)
        if len(mild := strata[~is_conflict]):
            shares[..., mild] = repair.repaired(tables.take(mild))
    shares = repair.placeable(shares)
    tables = unpooled = tables if shares is tables.observed else tables.with_shares(shares)

    def mark(code: int, off: Flags, refuted: Flags) -> None:
        found = np.where(refuted, Status.refuted, off * Status.repaired)
        fault[found > status] = code
        np.maximum(status, found.astype(np.uint8), out=status)

    cells = tables.m * (shares.shape[1] - 1)
    if unconfounded:
        tables, *verdict = assumptions.unconfounded(tables, test=not exact)
        mark(cells, *verdict)
    for code, population in enumerate(linked, cells + 1):
        mark(code, *assumptions.contradictions(population, tables, test=not exact))
    return Evidence(tables, unpooled, status, p_conflict, fault)


def _stand_in(shape: tuple[int, ...]) -> Floats:
    """Some consistent table, for the engines to work on in a stratum whose answer is withheld."""
    m, n = shape[0] // 2, shape[1] - 1
    shares = np.zeros((*shape[:2], 1))
    shares[:m, :-1], shares[m:-1, :-1] = 1 / n, 1 / (m * n)
    return shares
