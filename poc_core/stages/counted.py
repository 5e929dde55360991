"""The counts as tables: `counts` for people, and `cells`, with the design, for new questions."""

import numpy as np
import polars as pl

from poc_core.counts.cells import Cells
from poc_core.inference.evidence import Samples
from poc_core.model import Role, quotient, sums
from poc_core.schemas import columns as c
from poc_core.stages.blocks import EVIDENCE, Block
from poc_core.stages.frames import named
from poc_core.study.spec import Study

_WEIGHTS = [column.name for column in c.WEIGHT_SUMS]


def count_frames(study: Study, block: Block, samples: Samples) -> dict[str, pl.DataFrame]:
    sources = block.counts.sources
    rows = {role: _rows(study, role, samples) for role in EVIDENCE if role in sources}
    counts, frames = pl.concat(rows.values()).sort("stratum", maintain_order=True), {}
    if any(cells.has_design for cells in sources.values()):
        parts = [
            _with_design(study, role, cells, rows.get(role)) for role, cells in sources.items()
        ]
        cells = pl.concat(parts, how="diagonal").sort("stratum", maintain_order=True)
        frames["cells"] = cells.select(
            pl.Series(c.STRATUM_ID.name, block.counts.ids).gather(cells["stratum"]),
            *(column.name for column in c.CELL),
        )
        keys = counts.drop(c.N.name, c.PROBABILITY.name).columns
        probability = pl.col(c.PROBABILITY.name)
        counts = counts.group_by(keys, maintain_order=True).agg(
            pl.sum(c.N.name), pl.when(probability.count() > 0).then(probability.sum().clip(0, 1))
        )
        counts = counts.filter(pl.col(c.N.name) > 0).with_columns(probability.round(12))
    return {"counts": block.labels[counts["stratum"]].hstack(counts.drop("stratum")), **frames}


def _rows(study: Study, role: Role, samples: Samples) -> pl.DataFrame:
    """A row for each cell. Those that are dropped have no probability."""
    (x, y), cells = study.pair, samples.counts.sources[role].marginal(study.pair)
    if cells.values is None:
        outcome = named([*cells.variables[y].labels, None], cells.codes[y])
    else:
        outcome = pl.Series(cells.values, nan_to_null=True).cast(pl.String).str.strip_suffix(".0")
    # A source's entries start with its cells that stand in one place, in their order.
    entries, probability = samples.entries(of=role), np.full(len(cells.n), np.nan)
    is_placed = ~cells.is_blank([x]) | (role == "registry" and not samples.drop)
    placed = slice(is_placed.sum())
    mass, sample = entries.mass[placed], entries.sample[placed]
    probability[is_placed] = quotient(mass, sums(sample, mass, entries.samples)[sample])
    probability[cells.is_blank([y]) & samples.drop] = np.nan
    return pl.DataFrame(
        {
            "stratum": cells.stratum,
            "source": pl.repeat(role, len(cells.n), dtype=pl.String, eager=True),
            "treatment": named([*cells.variables[x].labels, None], cells.codes[x]),
            "outcome": outcome,
            "n": cells.n * ~cells.is_absent,
            "probability": pl.Series(probability, nan_to_null=True),
        }
    )


def _with_design(study: Study, role: Role, cells: Cells, rows: pl.DataFrame | None) -> pl.DataFrame:
    if rows is None:
        rows = pl.DataFrame({"stratum": cells.stratum}).with_columns(source=pl.lit(role))
    else:
        cells = cells.marginal(study.pair)
    given = {c.N.name: cells.n, c.TIME.name: cells.time, c.CLUSTER.name: cells.cluster}
    given |= dict(
        zip(_WEIGHTS, [None] * 3 if cells.weights is None else cells.weights, strict=True)
    )
    kinds = {column.name: column.dtype for column in c.CELL}
    return rows.with_columns(
        pl.lit(None if values is None else pl.Series(values), kinds[name]).alias(name)
        for name, values in given.items()
    )
