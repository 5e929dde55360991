"""The counts as tables: `counts` for people, and `cells`, with the design, for new questions."""

import numpy as np
import polars as pl

from poc_core.counts.cells import Counts
from poc_core.counts.placement import on_axes, stands_once
from poc_core.inference.evidence import Samples
from poc_core.model import Role, quotient, sums
from poc_core.schemas import columns as c
from poc_core.schemas.tables import TABLES, arm_name
from poc_core.stages.blocks import EVIDENCE, Block
from poc_core.stages.frames import coded, coded_labels, named
from poc_core.study.spec import Study

_WEIGHTS = [column.name for column in c.WEIGHT_SUMS]
_SOURCES = pl.Enum(c.CELL[0].values)


def count_frames(study: Study, block: Block, samples: Samples) -> dict[str, pl.DataFrame]:
    sources = block.counts.sources
    arm = arm_name(block.labels.columns)
    rows = {role: _rows(study, role, samples, arm) for role in EVIDENCE if role in sources}
    counts, frames = pl.concat(rows.values()).sort("stratum", maintain_order=True), {}
    if any(cells.has_design for cells in sources.values()):
        parts = [_with_design(study, role, block.counts, rows.get(role)) for role in sources]
        cells = pl.concat(parts, how="diagonal").sort("stratum", maintain_order=True)
        columns = TABLES["cells"].columns(block.labels.columns, has_arms=bool(study.assigned))
        frames["cells"] = cells.select(
            pl.Series(c.STRATUM_ID.name, block.counts.ids).gather(cells["stratum"]),
            *(column.name for column in columns[1:]),
        )
        keys = counts.drop(c.N.name, c.PROBABILITY.name).columns
        probability = pl.col(c.PROBABILITY.name)
        counts = counts.group_by(keys, maintain_order=True).agg(
            pl.sum(c.N.name), pl.when(probability.count() > 0).then(probability.sum().clip(0, 1))
        )
        counts = counts.filter(pl.col(c.N.name) > 0).with_columns(probability.round(12))
    return {
        "counts": coded_labels(block.labels)[counts["stratum"]].hstack(counts.drop("stratum")),
        **frames,
    }


def _rows(study: Study, role: Role, samples: Samples, arm: str) -> pl.DataFrame:
    """A row for each cell. Those that are dropped have no probability."""
    (x, y), cells = study.pair, on_axes(samples.counts, role, study.axes)
    if cells.values is None:
        outcome = coded([*cells.variables[y].labels, None], cells.codes[y])
    else:
        outcome = pl.Series(cells.values, nan_to_null=True).cast(pl.String).str.strip_suffix(".0")
    # A source's entries start with its cells that stand in one place, in their order.
    entries, probability = samples.entries(of=role), np.full(len(cells.n), np.nan)
    is_placed = stands_once(cells, role, study.axes, drop=samples.drop)
    placed = slice(is_placed.sum())
    mass, sample = entries.mass[placed], entries.sample[placed]
    probability[is_placed] = quotient(mass, sums(sample, mass, entries.samples)[sample])
    probability[cells.is_blank([y]) & samples.drop] = np.nan
    arms = {}
    if (z := study.assigned) and z in cells.codes:
        arms[arm] = named([*cells.variables[z].labels, None], cells.codes[z])
    elif z:
        arms[arm] = pl.repeat(None, len(cells.n), dtype=pl.String, eager=True)
    return pl.DataFrame(
        {
            "stratum": cells.stratum,
            "source": pl.repeat(role, len(cells.n), dtype=_SOURCES, eager=True),
            **arms,
            "treatment": coded([*cells.variables[x].labels, None], cells.codes[x]),
            "outcome": outcome,
            "n": cells.n * ~cells.is_absent,
            "probability": pl.Series(probability, nan_to_null=True),
        }
    )


def _with_design(
    study: Study, role: Role, counts: Counts, rows: pl.DataFrame | None
) -> pl.DataFrame:
    cells = counts.sources[role]
    if rows is None:
        rows = pl.DataFrame({"stratum": cells.stratum}).with_columns(source=pl.lit(role, _SOURCES))
    else:
        cells = on_axes(counts, role, study.axes)
    given = {c.N.name: cells.n, c.TIME.name: cells.time, c.CLUSTER.name: cells.cluster}
    given |= dict(
        zip(_WEIGHTS, [None] * 3 if cells.weights is None else cells.weights, strict=True)
    )
    kinds = {column.name: column.dtype for column in c.CELL}
    return rows.with_columns(
        pl.lit(None if values is None else pl.Series(values), kinds[name]).alias(name)
        for name, values in given.items()
    )
