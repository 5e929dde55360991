"""Strata in blocks, which are the pieces of work after counting."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, starmap

import numpy as np
import polars as pl

from poc_core.bounds.tables import Tables, from_cells
from poc_core.inference.split import split
from poc_core.model import Counts, Ints, Role
from poc_core.study.design import Design
from poc_core.study.spec import Study

EVIDENCE: tuple[Role, Role] = ("trial", "registry")


@dataclass(frozen=True)
class Block:
    number: int
    span: slice
    """Its strata's positions among all."""
    counts: Counts
    labels: pl.DataFrame
    units: Ints


def used(study: Study, counts: Counts) -> Counts:
    """The counts that queries see."""
    if study.missing != "drop" or study.treatment is None:
        return counts
    complete = {
        role: cells.take(~cells.is_blank(study.pair)) if role in EVIDENCE else cells
        for role, cells in counts.sources.items()
    }
    return Counts(counts.ids, complete)


def tables_of(study: Study, counts: Counts) -> Tables:
    return from_cells([counts.sources.get(role) for role in EVIDENCE], len(counts), study.pair)


def halves_of(study: Study, counts: Counts) -> list[Tables]:
    """The tables of two random halves of each arm, and of the registry."""
    sources = (counts.sources.get(role) for role in EVIDENCE)
    trial, registry = (cells and cells.marginal(study.pair) for cells in sources)
    arms = split(trial, counts.ids, within=study.pair[:1]) if trial else (None, None)
    choices = split(registry, counts.ids, salt=1) if registry else (None, None)
    return [from_cells(half, len(counts), study.pair) for half in zip(arms, choices, strict=True)]


def weighing_source(study: Study) -> Role:
    roles: tuple[Role, ...] = ("population", "registry", "trial")
    return next(role for role in roles if role in study.sources)


def units_of(study: Study, counts: Counts) -> Ints:
    return used(study, counts).totals(weighing_source(study))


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
