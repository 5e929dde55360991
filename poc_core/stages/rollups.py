"""The groups that strata are rolled up into, and their table."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import add

import numpy as np
import polars as pl

from poc_core.errors import InputError
from poc_core.inference.rollup import Sums, rolled_up
from poc_core.model import Ints
from poc_core.records import id_terms
from poc_core.schemas.columns import BY, QUERY, STRATUM_ID
from poc_core.stages.frames import answer_frame
from poc_core.study.design import Design
from poc_core.study.labels import key_of, match_keys

MOST_ROWS = 2_000_000


@dataclass(frozen=True)
class Grouping:
    labels: pl.DataFrame
    """For each group, the columns of `rollups` up to `by`."""
    group: Ints
    """For each stratum."""


def groupings(design: Design, labels: pl.DataFrame) -> list[Grouping]:
    """The whole population first."""
    strata = [key_of(name) for name in design.study.strata]
    wanted = [
        tuple(dict.fromkeys(strata.index(key_of(n)) for n in by)) for by in design.study.rollups
    ]
    found = [_grouping(design, labels, by) for by in dict.fromkeys([(), *wanted])]
    if (rows := sum(len(each.labels) for each in found) * len(design.names)) > MOST_ROWS:
        raise InputError(
            f"rollups: these make {rows:,} rows, and the limit is {MOST_ROWS:,}. "
            "Roll up by coarser columns."
        )
    return found


def _grouping(design: Design, labels: pl.DataFrame, by: Sequence[int]) -> Grouping:
    names = labels.columns[1:]
    kept = [names[at] for at in by]
    groups, group = labels.head(1), np.zeros(len(labels), dtype=np.int64)
    if kept:
        order = [key for n in kept for key in (pl.col(n).cast(pl.Float64, strict=False), pl.col(n))]
        groups = labels.unique(kept).sort(order, nulls_last=True)
        numbered = groups.select(kept).with_row_index(STRATUM_ID.name)
        joined = labels.select(kept).join(
            numbered, on=kept, nulls_equal=True, maintain_order="left"
        )
        group = joined[STRATUM_ID.name].to_numpy().astype(np.int64)
    groups = groups.with_columns(pl.lit(None, pl.String).alias(n) for n in names if n not in kept)
    ids = np.zeros(len(groups), dtype=np.int64)
    for at in by:
        keep_case = design.study.keeps_case(design.study.strata[at])
        ids += id_terms(match_keys(groups[names[at]], keep_case=keep_case), at)
    groups = groups.with_columns(
        pl.Series(STRATUM_ID.name, ids),
        pl.lit(",".join(design.study.strata[at] for at in by)).alias(BY.name),
    )
    return Grouping(groups, group)


class Totals:
    """Each question's sums in each grouping, as the blocks come in."""

    def __init__(self, groupings: Sequence[Grouping]) -> None:
        self.groupings = groupings
        self.sums: dict[str, list[Sums]] = {}

    def groups(self, strata: slice) -> list[Ints]:
        return [each.group[strata] for each in self.groupings]

    def add(self, groups: Sequence[Ints], sums: dict[str, list[Sums]]) -> None:
        for name, parts in sums.items():
            each = zip(parts, groups, self.groupings, strict=True)
            placed = [part.placed(present, len(by.labels)) for part, present, by in each]
            self.sums[name] = [*map(add, self.sums[name], placed)] if name in self.sums else placed

    def table(self, design: Design) -> pl.DataFrame:
        sampled, frames = design.study.target != "population", []
        for at, grouping in enumerate(self.groupings):
            estimates = [
                rolled_up(self.sums[name][at], design.alpha, sampled=sampled)
                for name in design.names
            ]
            frames.append(answer_frame(grouping.labels, QUERY.name, design.names, estimates))
        return pl.concat(frames)
