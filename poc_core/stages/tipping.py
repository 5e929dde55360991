"""How much of each population answer rests on the registry being as assumed.

Each query is asked again at other tolerances. A large study is stood in for by a sample of it.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from poc_core.bounds.quotients import BoundedQuotient
from poc_core.bounds.space import SMALL
from poc_core.counts.cells import Counts
from poc_core.errors import InputError
from poc_core.inference.rollup import StratumWeights, rolled_up, summed
from poc_core.inference.tipping import tipping_point
from poc_core.model import Estimate, Floats
from poc_core.results.manifest import Tipping
from poc_core.stages.answer import Asker, Job
from poc_core.stages.banding import Banding
from poc_core.stages.blocks import Block, most_strata
from poc_core.study.design import Design
from poc_core.study.queries.compiled import BandedQuery, Compiled, plain_parts

if TYPE_CHECKING:
    from poc_core.stages.adjusted import Adjusted

MOST_QUERIES, MOST_STRATA = 30, 1000

_LEAST_STRATA = 50
"""A smaller sample cannot stand in for a study."""

_LEAST_NARROWING = 0.01
"""Of the width without the registry."""


@dataclass(frozen=True)
class Replay:
    """One query, ready to be answered for the whole population at any tolerance."""

    query: Compiled
    at: Callable[[float], Estimate]
    is_whole: bool
    """Whether its interval is that of all the records."""


def tipping_tolerances(
    design: Design,
    counts: Counts,
    labels: pl.DataFrame,
    units: Floats,
    adjusted: "Adjusted | None",
    rollups: pl.DataFrame,
) -> dict[str, Tipping]:
    study, found = design.study, {}
    if not (design.assumed and study.registry and study.method == "sharp"):
        return {}
    setting = design.assumed.setting
    if not (study.trial or setting.unconfounded) or setting.tolerance == 1:
        return {}
    rows = {row["query"]: row for row in rollups.filter(by="").head(MOST_QUERIES).rows(named=True)}
    queries = [it for it in design.summed if it.name in rows and rows[it.name]["lower"] is not None]
    if setting.unconfounded:
        queries = [
            it for it in queries if rows[it.name]["ci_lower"] != 0 != rows[it.name]["ci_upper"]
        ]
    replays = (
        _of_records(adjusted, queries)
        if adjusted
        else _of_counts(design, counts, labels, units, queries)
    )
    search = _to_null if setting.unconfounded else _to_no_narrowing
    for replay in replays:
        if all(part.split or part.space.size <= SMALL for part in plain_parts([replay.query])):
            with suppress(InputError):  # a few queries take no tolerance
                found[replay.query.name] = search(
                    replay, setting.tolerance, rows[replay.query.name]
                )
    return {name: each for name, each in found.items() if each}


def _of_counts(
    design: Design, counts: Counts, labels: pl.DataFrame, units: Floats, queries: list[Compiled]
) -> Iterator[Replay]:
    study, most = design.study, min(MOST_STRATA, most_strata(design))
    is_whole = len(counts) <= most
    if not (is_whole or most >= _LEAST_STRATA):
        return
    if is_whole:
        weights = StratumWeights.of(counts.sources[study.target], len(counts))
    else:  # evenly spaced units, each standing for its stratum
        drawn = np.searchsorted(units.cumsum(), (np.arange(most) + 0.5) / most * units.sum())
        times = np.bincount(drawn, minlength=len(counts)).astype(np.float64)
        counts, labels, units = counts.take(times > 0), labels.filter(times > 0), times[times > 0]
        weights = StratumWeights(units, units)
    reads_limits = is_whole and bool(design.assumed and design.assumed.setting.unconfounded)
    job = Job(Block(0, slice(len(counts)), counts, labels, units), [], with_errors=reads_limits)
    weights = weights if reads_limits else replace(weights, clusters=None)
    alpha, has_limits = design.alpha if reads_limits else None, reads_limits and len(counts) == 1
    group, whole = np.zeros(len(counts), np.int64), Asker(design, job, row_limits=has_limits)

    def at(asker: Asker, query: Compiled, tolerance: float) -> Estimate:
        sums = summed(asker.ask(query, tolerance), weights, group, 1)
        return rolled_up(sums, alpha, sampled=study.target != "population")

    for query in queries:
        banding = Banding.of(design, query, counts) if isinstance(query, BandedQuery) else None
        asker, asked = (whole.on(banding), banding.query) if banding else (whole, query)
        yield Replay(asked, partial(at, asker, asked), is_whole)


def _of_records(whole: "Adjusted", queries: list[Compiled]) -> Iterator[Replay]:
    for query in queries:
        banding = (
            Banding.of(whole.design, query, whole.counts)
            if isinstance(query, BandedQuery)
            else None
        )
        adjusted, asked = (whole.on(banding), banding.query) if banding else (whole, query)
        yield Replay(asked, partial(adjusted.sketched, asked), is_whole=False)


def _to_no_narrowing(replay: Replay, declared: float, _: dict[str, Any]) -> Tipping | None:
    """At a tolerance of 1, the registry says nothing."""
    # A quotient's ends may be infinite, and their angles are not.
    place = math.atan if isinstance(replay.query, BoundedQuotient) else float

    def width(tolerance: float) -> float:
        found = replay.at(tolerance)
        return place(found.upper.item()) - place(found.lower.item())

    without = width(1.0)
    if not (without > 0 and (narrowing := without - width(declared)) > _LEAST_NARROWING * without):
        return None
    point = tipping_point(lambda tolerance: (without - width(tolerance)) / narrowing, declared)
    return Tipping(kind="narrowing", tolerance=_rounded(point), null=None)


def _to_null(replay: Replay, declared: float, row: dict[str, Any]) -> Tipping | None:
    null = replay.query.null if isinstance(replay.query, BoundedQuotient) else 0.0
    if row["ci_lower"] <= null <= row["ci_upper"]:
        return None
    side = "lower" if row["ci_lower"] > null else "upper"
    limit: float = row[f"ci_{side}"]

    def end(tolerance: float) -> float:
        return float(
            getattr(replay.at(tolerance), f"ci_{side}" if replay.is_whole else side).item()
        )

    start = limit if replay.is_whole else end(declared)

    def left(tolerance: float) -> float:
        return 1 + (end(tolerance) - start) / (limit - null)

    if not (math.isfinite(start) and left(1.0) <= 1e-9):
        return None
    return Tipping(kind="null", tolerance=_rounded(tipping_point(left, declared)), null=null)


def _rounded(tolerance: float) -> float:
    return float(f"{tolerance:.3g}")
