"""`poc.bound`: counts in NumPy arrays, to bounds in NumPy arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from poc_core.bounds.quotients import BoundedQuotient
from poc_core.counts.cells import Cells, Counts
from poc_core.errors import InputError
from poc_core.inference.answer import estimate
from poc_core.inference.evidence import Samples
from poc_core.inference.queries import AskedQuery
from poc_core.inference.quotients import stratum_rows
from poc_core.model import Floats, Role, Status, Statuses
from poc_core.runner import Threads
from poc_core.stages.blocks import cuts
from poc_core.stages.check import evidence_of
from poc_core.study.design import Design, compile_study
from poc_core.study.labels import Label
from poc_core.study.load import load_study
from poc_core.study.queries.compiled import plain_parts


@dataclass(frozen=True)
class Bounds:
    """What `bound` returns. Each array is (queries, strata), with NaN where there is no number.

    Attributes:
        queries: The names of the rows.
        lower: The least value that the counts allow, taken as exact.
        upper: The greatest.
        ci_lower: The lower end of the interval, which allows for sampling error too.
        ci_upper: Its upper end.
        status: A word for each answer, such as "ok" or "conflict".
    """

    queries: list[str]
    lower: Floats
    upper: Floats
    ci_lower: Floats
    ci_upper: Floats
    status_codes: Statuses

    @cached_property
    def status(self) -> NDArray[np.str_]:
        return np.array([status.name for status in Status])[self.status_codes]


def bound(
    queries: str | Sequence[str] | Mapping[str, str],
    trial: ArrayLike | None = None,
    registry: ArrayLike | None = None,
    *,
    treatments: Sequence[Label],
    outcomes: Sequence[Label],
    confidence: float | Literal[False] = 0.95,
    method: Literal["sharp", "li-pearl"] = "sharp",
    assume: Sequence[str] = (),
    utility: Mapping[Label, float] | None = None,
    tolerance: float = 0.0,
) -> Bounds:
    """Bound queries in many strata at once, from arrays of counts.

    Args:
        queries: One query, a list of them, which their own texts name, or a dict of them by name.
        trial: The counts of randomized units, of shape (strata, treatments, outcomes). For one
            stratum, the first axis may be left out.
        registry: Likewise, those of units that chose their treatment. Either source may be None.
        treatments: The labels of the second axis.
        outcomes: The labels of the third axis, from worst to best.
        confidence: The level of the intervals. With False the tables are taken as exact, and may
            hold probabilities.
        method: "sharp" for the narrowest bounds, or "li-pearl" for those of that paper's theorems.
        assume: Assumptions, as a study's `assume` has them.
        utility: The value of each outcome, for queries about means.
        tolerance: How far the registry may be from what is assumed of it, in total variation.

    Returns:
        Bounds, intervals and statuses, each of shape (queries, strata).

    Example:
        >>> found = poc.bound(
        ...     "PNS(drug, placebo, cured)",
        ...     trial=[[40, 60], [70, 30]],
        ...     treatments=["drug", "placebo"],
        ...     outcomes=["ill", "cured"],
        ... )
        >>> print(found.lower.round(2), found.upper.round(2))
        [[0.3]] [[0.6]]
    """
    texts = [queries] if isinstance(queries, str) else queries
    given: dict[Role, ArrayLike | None] = {"trial": trial, "registry": registry}
    study = {
        "treatment": {"column": "treatment", "levels": np.asarray(treatments, object).tolist()},
        "outcome": {
            "column": "outcome",
            "levels": np.asarray(outcomes, object).tolist(),
            "utility": utility,
        },
        "queries": dict(texts) if isinstance(texts, Mapping) else {text: text for text in texts},
        "confidence": confidence,
        "method": method,
        "assume": assume,
        **{str(role): {} for role, counts in given.items() if counts is not None},
    }
    if tolerance and registry is None:
        raise InputError("`tolerance` speaks of the registry, and none is given.")
    study |= {"registry": {"tolerance": tolerance}} if tolerance else {}
    design = compile_study(load_study(study))
    shape = len(treatments), len(outcomes)
    arrays = {
        role: _as_counts(role, counts, shape)
        for role, counts in given.items()
        if counts is not None
    }
    if len(strata := {len(counts) for counts in arrays.values()}) > 1:
        raise InputError(f"The trial and the registry differ in their strata: {sorted(strata)}.")
    size = len(design.queries), strata.pop()
    lower, upper = np.empty(size), np.empty(size)
    ci = (lower, upper) if design.alpha is None else (np.empty(size), np.empty(size))
    bounds = Bounds(design.names, lower, upper, *ci, np.empty(size, dtype=np.uint8))
    design = replace(design, may_merge=False)  # the arrays hold every cell already
    spans = list(cuts(design, size[1], least=2**15))
    list(Threads().map("answer", lambda span: _fill(bounds, design, arrays, span), spans))
    return bounds


def _as_counts(role: str, given: ArrayLike, shape: tuple[int, int]) -> np.ndarray:
    wanted = f"{role} must be counts of shape (strata, {shape[0]}, {shape[1]})"
    try:
        counts = np.asarray(given)
        counts = counts if counts.dtype.kind in "iuf" else counts.astype(np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{wanted}, and is no array of numbers.") from None
    if counts.ndim not in (2, 3) or counts.shape[-2:] != shape:
        raise InputError(f"{wanted}, not {counts.shape}.")
    return counts.reshape(-1, *shape)


def _cells(design: Design, role: str, counts: np.ndarray, span: slice) -> Cells:
    """The cells of one stratum, each with a count for every stratum."""
    n = counts[span].transpose(1, 2, 0).astype(np.float64, order="C")
    is_valid = (n >= 0) & (n < 2**53)
    if design.alpha is not None and counts.dtype.kind == "f":
        is_valid &= n == np.floor(n)
    if not is_valid.all():
        j, i, s = np.argwhere(~is_valid)[0]
        raise InputError(
            f"{role}[{span.start + s}, {j}, {i}] is {n[j, i, s]:g}, which is no count. "
            "Counts are whole numbers from 0, unless confidence=False."
        )
    pair, codes = design.study.pair, np.indices(n.shape[:2], np.int32).reshape(2, -1)
    variables = {name: design.study.variable(name) for name in pair}
    by_cell: Any = n.reshape(codes.shape[1], -1)
    return Cells(
        np.zeros(len(by_cell), np.int64), by_cell, variables, dict(zip(pair, codes, strict=True))
    )


def _fill(bounds: Bounds, design: Design, arrays: Mapping[Role, np.ndarray], span: slice) -> None:
    assert design.assumed
    one, has_intervals = np.zeros(1, np.int64), design.alpha is not None
    counts = Counts(one, {role: _cells(design, role, each, span) for role, each in arrays.items()})
    evidence = evidence_of(
        design, Samples(counts, design.study.pair, False, one[None]), design.assumed
    )
    for at, query in enumerate(design.queries):
        found, *others = (
            estimate(AskedQuery(part, evidence, with_forms=has_intervals), design.alpha)
            for part in plain_parts([query])
        )
        if isinstance(query, BoundedQuotient):
            every = [(np.ones(len(found.status), np.bool_), evidence.tables, evidence.setting)]
            found = stratum_rows(query, [found, *others], every, has_limits=has_intervals)
        bounds.lower[at, span], bounds.upper[at, span] = found.lower, found.upper
        bounds.status_codes[at, span] = found.status
        if has_intervals:
            bounds.ci_lower[at, span], bounds.ci_upper[at, span] = found.ci_lower, found.ci_upper
