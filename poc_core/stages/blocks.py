"""Strata in blocks, which are the pieces of work after counting."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, starmap

import numpy as np
import polars as pl

from poc_core.bounds.space import SMALL
from poc_core.counts.allocation import Allocation, Waves
from poc_core.counts.cells import Counts
from poc_core.counts.extremes import with_extremes
from poc_core.errors import InputError
from poc_core.hashing import mix
from poc_core.inference.assumptions import Assumed
from poc_core.inference.evidence import Samples
from poc_core.model import Flags, Floats, Ints, Role
from poc_core.schemas.records import MOST_UNITS
from poc_core.study.design import Design
from poc_core.study.labels import keys_of
from poc_core.study.queries.compiled import plain_parts
from poc_core.study.queries.merged import merged_setting
from poc_core.study.spec import Study

EVIDENCE: tuple[Role, Role] = ("trial", "registry")

_CELLS, _ROWS, _TYPES = 2**20, 2**21, 2**24
"""A block's strata times the cells of a table, its questions, and the types of its programs."""
_SLOWER, _LEAST_SLOW = 32, 8


@dataclass(frozen=True)
class Block:
    number: int
    span: slice
    """Its strata's positions among all."""
    counts: Counts
    labels: pl.DataFrame
    units: Floats

    def samples(self, study: Study) -> Samples:
        levels = levels_of(self.labels)
        return Samples(
            self.counts, study.axes, study.missing == "drop", levels, study.chances_known
        )


def parts_of(design: Design, labels: pl.DataFrame) -> list[tuple[Flags, Assumed]]:
    """The strata, by what is assumed of them. One with a blank label may hide a confounder."""
    assert design.assumed
    is_blank = has_blank(design.study, labels, design.study.strata)
    is_blank &= design.assumed.setting.unconfounded
    parts = [(~is_blank, design.assumed)]
    parts += [(is_blank, design.assumed.confounded)] if is_blank.any() else []
    return [part for part in parts if part[0].any()]


def levels_of(labels: pl.DataFrame) -> Ints:
    """(strata columns, strata) a code for each label."""
    codes = (column.rank("dense").fill_null(0).to_numpy() for column in labels[:, 1:])
    return np.array(list(codes), dtype=np.int64).reshape(-1, len(labels))


def prepared(study: Study, counts: Counts, labels: pl.DataFrame) -> Counts:
    """With a numeric outcome's extremes, and the trial weighed by its allocation."""
    if study.outcome.range:
        counts = with_extremes(counts, study.outcome.range)
    is_weighed = not counts.is_allocated and (study.wave_columns or study.chances_known)
    if not (is_weighed and (waves := waves_of(study, labels))):
        return counts
    trial = Allocation.of(counts.sources["trial"], waves).applied(counts.sources["trial"])
    return replace(counts, sources={**counts.sources, "trial": trial}, is_allocated=True)


def waves_of(study: Study, labels: pl.DataFrame) -> Waves | None:
    if not (study.trial and study.treatment):
        return None
    by, is_weighed = study.trial.randomized_by, bool(study.trial.propensity)
    if by is None:
        by = [] if is_weighed else study.strata
    of_stratum = np.zeros(len(labels), dtype=np.uint64)
    for codes in levels_of(labels)[np.isin(keys_of(study.strata), keys_of(by))]:
        of_stratum = mix(of_stratum + codes.astype(np.uint64))
    return Waves(study.axes[::2][-1], tuple(study.wave_columns), of_stratum, is_weighed)


def has_blank(study: Study, labels: pl.DataFrame, columns: Sequence[str]) -> Flags:
    """Which strata are blank in any of these strata columns."""
    is_blank = np.zeros(len(labels), dtype=np.bool_)
    for column in columns:
        is_blank |= labels[:, 1 + study.strata.index(column)].is_null().to_numpy()
    return is_blank


def units_of(study: Study, counts: Counts) -> Floats:
    role = study.target
    units = counts.units(role)
    if units.sum() > MOST_UNITS:
        raise InputError(
            f"{role}: the weights add up to more than the limit of {MOST_UNITS:.0e} units. "
            "Divide them all by one number, in `derive`."
        )
    return units


def cuts(design: Design, strata: int, least: int = 8192, cells: int = 0) -> Iterator[slice]:
    """Equal blocks, in pairs. Workers have no say in them, so that all runners give equal tables.

    A block has a fixed cost, so many strata make larger ones, as far as its limits allow. The
    `cells` that occur may be many more than a table's, with clusters or a numeric outcome.
    """
    if design.study.is_modelled:  # the work is then on the records, and is done by now
        return iter([slice(0, strata)])
    # Plans hold a tree of histories for each stratum, so their blocks stay small.
    wanted = max(least, min(strata // 6 + 1, 3 * least), strata // 128)
    wanted = least if design.plans else wanted
    blocks = max(-(-strata // min(wanted, most_strata(design))), -(-cells // _CELLS))
    edges = np.linspace(0, strata, min(strata, blocks + (blocks > 1) * (blocks % 2)) + 1)
    return starmap(slice, pairwise(edges.astype(int).tolist()))


def table_cells(design: Design) -> int:
    """Of the largest table that is made for each stratum."""
    tables = [each.assumed.setting.layout.cells for each in design.merged.values()]
    if design.assumed:
        layout = design.assumed.setting.layout
        tables.append(layout.samples if design.is_listed else layout.cells)
        if design.is_listed and design.assumed.linked:
            tested = merged_setting(design.assumed.setting, keeps_arms=design.study.chances_known)
            tables.append(tested[1].setting.layout.cells)
    return max(tables, default=1)


def most_strata(design: Design) -> int:
    """In a block, so that it fits in memory, and ends soon enough for progress to show."""
    room = min(_CELLS // table_cells(design), _ROWS // max(len(design.names), 1))
    asked = [each.query for each in design.merged.values()] or [*design.queries, *design.actions]
    types = sum(_cost(part.space.size) for part in plain_parts(asked) if not part.split)
    return max(1, min(room, max(_LEAST_SLOW, _TYPES // max(types, 1))))


def _cost(types: int) -> int:
    """Of a program. Its time grows faster than its types."""
    return types if types <= SMALL else _SLOWER * types


def blocks_of(design: Design, counts: Counts, labels: pl.DataFrame, units: Floats) -> list[Block]:
    return [
        Block(number, span, counts.block(span.start, span.stop), labels[span], units[span])
        for number, span in enumerate(cuts(design, len(counts), cells=counts.cells))
    ]
