"""Where each source's cells stand in a stratum's table."""

from collections.abc import Iterator

import numpy as np

from poc_core.counts.cells import Cells, Counts
from poc_core.counts.layout import Layout
from poc_core.model import Ints

Placed = tuple[Cells, Ints, Ints]
"""Cells, with a row and a column for each."""


def layout_of(counts: Counts, pair: tuple[str, str]) -> Layout:
    some = counts.sources.get("trial") or counts.sources["registry"]
    treatment, outcome = (some.variables[name] for name in pair)
    return Layout(treatment.blank, 2 if outcome.range else outcome.blank)


def placed(
    counts: Counts, pair: tuple[str, str], layout: Layout, pooled: bool, drop: bool
) -> Iterator[Placed]:
    """A record of no arm could be in any, so each counts it as a blank, unless blanks `drop` out.

    `pooled` is what "unconfounded" does to the counts: the registry's records join the arms, and
    the registry itself keeps only their treatments.
    """
    for role in ("trial", "registry"):
        if role not in counts.sources:
            continue
        cells = counts.sources[role].marginal(pair)
        cells = cells.take(~cells.is_blank(pair[:1]) | cells.is_absent) if drop else cells
        x = cells.codes[pair[0]].astype(np.int64)
        y = cells.codes.get(pair[1], layout.n * cells.is_blank(pair[1:])).astype(np.int64)
        if role == "registry":
            yield cells, layout.registry.start + x, np.full_like(y, layout.n) if pooled else y
        if role == "trial" or pooled:
            known, stray = x < layout.m, np.flatnonzero(x == layout.m)
            yield cells.take(known), x[known], y[known]
            arms = np.tile(np.arange(layout.m), len(stray))
            yield cells.take(stray.repeat(layout.m)), arms, np.full_like(arms, layout.n)
