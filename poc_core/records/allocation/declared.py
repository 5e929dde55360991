"""Tests `randomized_by` or `propensity` against what is known of each unit beforehand."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from poc_core.counts.cells import Cells
from poc_core.errors import listed
from poc_core.inference.association import Draws, p_unrelated
from poc_core.model import Ints, combined
from poc_core.quoting import as_toml
from poc_core.records.allocation.draws import allows_for, arm_draws, has_arm, strata_codes
from poc_core.records.recipe import Recipe
from poc_core.tuning import TEST_LEVEL


def declaration_problems(recipe: Recipe, trial: Cells, labels: pl.DataFrame) -> Iterator[str]:
    cells = trial.take(has_arm(recipe, trial))
    strata = strata_codes(recipe, cells, labels)
    return contradictions(recipe, arm_draws(recipe, cells, strata), strata)


def contradictions(recipe: Recipe, draws: Draws, columns: dict[str, Ints]) -> Iterator[str]:
    """`columns` are any that were fixed before allocation, each as (cells,) codes."""
    free = {name: codes for name, codes in columns.items() if not allows_for(recipe, name)}
    tests = len(free) + (len(free) > 1) + (draws.mass is not None)

    def p_of(*codes: Ints) -> float:
        return tests * p_unrelated(draws, combined(np.zeros_like(draws.block), *codes))

    if draws.mass is not None and (p := p_of()) < TEST_LEVEL:
        yield (
            f"weighted by 1 over {recipe.quantities['propensity']!r}, the arms should be of one "
            f"size, and they are not ({chance(p)}). `propensity` is each unit's chance of the arm "
            "that it got, so a control needs its chance of being a control. Correct it in `derive`."
        )
        return
    found = {name: p for name, codes in free.items() if (p := p_of(codes)) < TEST_LEVEL}
    for name, p in found.items():
        yield contradiction(recipe, f"column {name!r} predicts", p, [name])
    if not found and len(free) > 1 and (p := p_of(*free.values())) < TEST_LEVEL:
        yield contradiction(recipe, f"the columns {listed(free)} together predict", p, [*free])


def chance(p: float) -> str:
    return f"p = {p:.1g}" if p > 1e-12 else "p < 1e-12"


def contradiction(recipe: Recipe, subject: str, p: float, names: list[str]) -> str:
    key, fix = "randomized_by", f"add {listed(names)} to `randomized_by`"
    if recipe.randomized_by is None:  # the strata, which declaring it would replace
        fix = f"declare randomized_by = {as_toml([*recipe.strata, *names])}"
    if "propensity" in recipe.quantities:
        key, fix = "propensity", "correct the propensities, or use `randomized_by` in their place"
    return (
        f"{subject} the arm ({chance(p)}), which `{key}` says that it cannot. If allocation "
        f"depended on it, {fix}. If whole groups were randomized together, declare `cluster`. If "
        "it was recorded after allocation, take it out of the study."
    )
