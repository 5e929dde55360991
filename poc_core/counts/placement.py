"""Where each source's cells stand in a stratum's table."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from poc_core.counts.cells import Cells, Counts
from poc_core.counts.layout import Layout
from poc_core.model import Flags, Ints, Role

Placed = tuple[Cells, Ints, Ints]
"""Cells, with a row and a column for each."""


Axes = tuple[str, ...]
"""The names of the treatment and the outcome, and then of the arm if it only assigns."""


def layout_of(counts: Counts, axes: Axes) -> Layout:
    some = counts.sources.get("trial") or counts.sources["registry"]
    treatment, outcome, *arm = (some.variables[name] for name in axes if name in some.variables)
    return Layout(
        treatment.blank, 2 if outcome.range else outcome.blank, arm[0].blank if arm else 0
    )


def on_axes(counts: Counts, role: Role, axes: Axes) -> Cells:
    """A source's cells, summed over all else. Only the trial has arms."""
    return counts.sources[role].marginal(axes if role == "trial" else axes[:2])


def stands_once(cells: Cells, role: Role, axes: Axes, *, drop: bool) -> Flags:
    """Which of those have one place: they are of a known sample, and are not dropped."""
    arm = [axes[-1] if len(axes) > 2 else axes[0]] if role == "trial" else []
    return ~cells.is_blank([*arm, axes[0]] if drop else arm)


def placed(
    counts: Counts, axes: Axes, layout: Layout, pooled: bool, drop: bool
) -> Iterator[Placed]:
    """`pooled` is what "unconfounded" does to the counts: the registry's records join the arms, and
    the registry itself keeps only their treatments."""
    for role in ("trial", "registry"):
        if role not in counts.sources:
            continue
        cells = on_axes(counts, role, axes)
        if drop:
            cells = cells.take(stands_once(cells, role, axes, drop=True))
        x = cells.codes[axes[0]].astype(np.int64)
        y = cells.codes.get(axes[1], layout.n * cells.is_blank(axes[1:2])).astype(np.int64)
        if role == "registry":
            yield cells, layout.registry.start + x, np.full_like(y, layout.n) if pooled else y
        if role == "trial" and layout.k:
            arm, cells = cells.codes[axes[2]], _without(cells, axes[2])
            rows = layout.edges[layout.m + arm] + x
            yield from _in_arms(cells, arm == layout.k, rows, y, layout.untold[:-1], layout.n)
        elif role == "trial" or pooled:
            yield from _in_arms(cells, x == layout.m, x, y, np.arange(layout.m), layout.n)


def _without(cells: Cells, name: str) -> Cells:
    """The same cells, with the variables of a source that lacks this one."""
    variables = {other: each for other, each in cells.variables.items() if other != name}
    codes = {other: each for other, each in cells.codes.items() if other != name}
    return replace(cells, variables=variables, codes=codes)


def _in_arms(
    cells: Cells, is_stray: Flags, rows: Ints, columns: Ints, last_rows: Ints, blank: int
) -> Iterator[Placed]:
    """A record of no arm could be in any, so each counts it as a blank, in its last row."""
    stray = np.flatnonzero(is_stray)
    known = ~is_stray if len(stray) else slice(None)
    yield cells.take(known), rows[known], columns[known]
    everywhere = np.tile(last_rows, len(stray))
    yield cells.take(stray.repeat(len(last_rows))), everywhere, np.full_like(everywhere, blank)
