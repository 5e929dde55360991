"""What a run would take: its counting as just measured, and its answers from a sample of strata."""

import sys
from dataclasses import dataclass, replace
from time import perf_counter

import numpy as np

from poc_core.analysis import Analysis
from poc_core.records import Tally
from poc_core.runner import Threads, Timed, cores
from poc_core.stages.blocks import cuts, most_strata, table_cells
from poc_core.stages.tipping import MOST_STRATA
from poc_core.study.design import Design

_START, _PER_ROW, _PER_STRATUM = 2.5, 4e-7, 1e-6
"""Seconds: for imports and a small report, to write a row, and to report on a stratum."""

_BASE, _CELL, _STRATUM = 0.4e9, 45, 150
"""Bytes: of the program, and of each cell and each stratum that it keeps."""
_BLOCK_CELL, _TABLE_CELL, _ROW = 330, 250, 200
"""Bytes in a worker's block: for each cell that occurs, each of the tables, and each answer."""

_LONG_ENOUGH = 0.5
"""Seconds, for a sample."""


@dataclass(frozen=True)
class Forecast:
    seconds: float
    memory: float
    """At its peak, in bytes."""
    left_out: list[str]
    """The work that neither includes."""


def forecast(design: Design, tally: Tally, spent: float, peak: float) -> Forecast:
    """It took `spent` seconds to count and check the records, and `peak` bytes to count them."""
    study, strata, cells = design.study, len(tally.counts), tally.counts.cells
    left_out = ["fitting and applying the models"] * study.is_modelled
    left_out += ["selecting the units"] * bool(study.selection) + ["exports"] * bool(study.exports)
    design = _on_counts(design)
    spans = list(cuts(design, strata, cells=cells))
    size, workers = max(span.stop - span.start for span in spans), min(cores(), len(spans))
    rows = strata * len(design.names)
    seconds = _START + spent + _PER_STRATUM * strata + _PER_ROW * (rows + cells + strata) / workers
    if rows > 10_000 or cells > 200_000 or strata > most_strata(design) // 16:
        block, once = _sampled(design, tally, size) if rows else (0, 0)
        seconds += block * -(-len(spans) // workers) + once
    block = (_BLOCK_CELL * cells + _ROW * rows) / len(spans)
    block += _TABLE_CELL * table_cells(design) * size
    memory = _BASE + _CELL * cells + _STRATUM * strata + workers * block
    return Forecast(seconds, max(memory, peak), left_out)


def _on_counts(design: Design) -> Design:
    """Without what needs the records one by one. An action's gain is then a query."""
    study = design.study.model_copy(update={"covariates": []})
    plans = None if design.study.is_modelled else design.plans
    return Design(study, design.assumed, [*design.queries, *design.actions], plans=plans)


def _sampled(design: Design, tally: Tally, size: int) -> tuple[float, float]:
    """The seconds to answer a block of that size, and for what is done once.

    The first sample only loads the code. Later ones grow until the strata's time outweighs what
    any block costs.
    """
    _timed(design, tally, 1)
    sizes, times = [0], [0.0]
    while True:
        sizes.append(min(size, 4 * sizes[-1] or 2))
        seconds, tipping = _timed(design, tally, sizes[-1])
        times.append(seconds)
        if sizes[-1] == size or seconds > max(_LONG_ENOUGH, 3 * min(times[1:])):
            break
    each = max(times[-1] - times[-2], 0) / (sizes[-1] - sizes[-2])
    block, tipped = (seconds + each * (n - sizes[-1]) for n in (size, min(size, MOST_STRATA)))
    return block, tipping * max(tipped / seconds, 1)


def _timed(design: Design, tally: Tally, size: int) -> tuple[float, float]:
    """The seconds to answer so many evenly spaced strata, and to find their tipping tolerances."""
    counts, is_kept = tally.counts, np.zeros(len(tally.counts), dtype=np.bool_)
    some = np.flatnonzero(counts.units(design.study.target))
    is_kept[some[(2 * np.arange(size) + 1) * len(some) // (2 * size)]] = True
    sample = replace(tally, counts=counts.take(is_kept), labels=tally.labels.filter(is_kept))
    timed = Timed(Threads())
    analysis, start = Analysis(design, sample, timed, is_prepared=True), perf_counter()
    analysis.answer()
    tipping = timed.seconds.get("tip", 0.0)
    return perf_counter() - start - timed.seconds["check"] - tipping, tipping


def peak_memory() -> float:
    """This process's so far, in bytes; or 0 where the system does not say."""
    if sys.platform == "win32":
        return 0
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
