"""A trial's cells as draws of an arm, with the chances that the study declares."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from poc_core.counts.allocation import bands_of
from poc_core.counts.cells import MASS, SQUARES, UNITS, Cells
from poc_core.inference.association import Draws
from poc_core.model import Codes, Flags, Ints, combined
from poc_core.records.recipe import Recipe
from poc_core.study.labels import key_of, keys_of
from poc_core.study.spec import CERTAIN, ODDS_BAND


def codes_of(labels: pl.Series) -> Ints:
    """A code for each label, with 0 for a blank."""
    return labels.rank("dense").fill_null(0).cast(pl.Int64).to_numpy()


def strata_codes(recipe: Recipe, cells: Cells, labels: pl.DataFrame) -> dict[str, Ints]:
    """For each strata column, (cells,)."""
    return {name: codes_of(labels[name])[cells.stratum] for name in recipe.strata}


def is_declared(recipe: Recipe) -> bool:
    return recipe.randomized_by is not None or "propensity" in recipe.quantities


def allows_for(recipe: Recipe, column: str) -> bool:
    """Whether allocation is taken to depend on this column."""
    named = (recipe.randomized_by or ()) if is_declared(recipe) else recipe.strata
    return key_of(column) in keys_of(named)


def has_arm(recipe: Recipe, cells: Cells) -> Flags:
    """Which cells have an arm that chance gave them."""
    is_certain = bands_of(cells, ODDS_BAND) == CERTAIN if ODDS_BAND in cells.codes else False
    return ~(cells.is_blank([str(recipe.arm)]) | is_certain)


def arm_draws(recipe: Recipe, cells: Cells, strata: Mapping[str, Ints]) -> Draws:
    """Of cells that have an arm, as they were counted: `randomized_by` has not weighed them yet."""
    arm, mass = cells.codes[str(recipe.arm)].astype(np.int64), cells.sums(MASS)
    known: dict[str, Ints | Codes] = {**strata, **cells.codes}
    given = (codes for name, codes in known.items() if allows_for(recipe, name))
    return Draws(
        category=arm,
        block=combined(0 * arm, *given),
        units=cells.sums(UNITS),
        records=mass * (mass / cells.sums(SQUARES)),
        cluster=cells.cluster,
        mass=mass if "propensity" in recipe.quantities else None,
    )
