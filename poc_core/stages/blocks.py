"""Strata in blocks, which are the pieces of work after counting."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, starmap

import numpy as np
import polars as pl

from poc_core.bounds.tables import Tables, from_cells
from poc_core.inference.split import split
from poc_core.model import Cells, Counts, Ints, Role
from poc_core.study.design import Design

EVIDENCE: tuple[Role, Role] = ("trial", "registry")


@dataclass(frozen=True)
class Block:
    number: int
    span: slice
    """Its strata's positions among all."""
    counts: Counts
    labels: pl.DataFrame
    units: Ints

    def used(self, design: Design) -> list[Cells | None]:
        """The trial's and the registry's cells that queries see."""
        used = _used(design, self.counts).sources
        return [used.get(role) for role in EVIDENCE]

    def tables(self, design: Design, cells: Sequence[Cells | None] = ()) -> Tables:
        return from_cells(cells or self.used(design), len(self.counts), design.pair)

    def halves(self, design: Design) -> list[Tables]:
        """The tables of two random halves of each arm, and of the registry."""
        trial, registry = (cells and cells.marginal(design.pair) for cells in self.used(design))
        arms = split(trial, self.counts.ids, within=design.pair[:1]) if trial else (None, None)
        choices = split(registry, self.counts.ids, salt=1) if registry else (None, None)
        return [self.tables(design, half) for half in zip(arms, choices, strict=True)]


def _used(design: Design, counts: Counts) -> Counts:
    if design.study.missing != "drop" or design.setting is None:
        return counts
    complete = {
        role: cells.take(~cells.is_blank(design.pair)) if role in EVIDENCE else cells
        for role, cells in counts.sources.items()
    }
    return Counts(counts.ids, complete)


def weighing_source(design: Design) -> Role:
    roles: tuple[Role, ...] = ("population", "registry", "trial")
    return next(role for role in roles if role in design.study.sources)


def units_of(design: Design, counts: Counts) -> Ints:
    return _used(design, counts).totals(weighing_source(design))


def cuts(design: Design, strata: int, least: int = 8192) -> Iterator[slice]:
    """Even blocks. Workers have no say in them, so that all runners give equal tables.

    A block has a fixed cost, so many strata make larger ones, as far as its memory allows.
    """
    cells = (2 * design.setting.m + 1) * (design.setting.n + 1) if design.setting else 1
    # Plans hold a tree of histories for each stratum, so their blocks stay small.
    wanted = least if design.plans else max(least, strata // 32)
    size = min(wanted, max(1, 2**21 // max(cells, len(design.names))))
    edges = np.linspace(0, strata, -(-strata // size) + 1).astype(int)
    return starmap(slice, pairwise(edges.tolist()))


def blocks_of(design: Design, counts: Counts, labels: pl.DataFrame, units: Ints) -> list[Block]:
    return [
        Block(number, span, counts.block(span.start, span.stop), labels[span], units[span])
        for number, span in enumerate(cuts(design, len(counts)))
    ]
