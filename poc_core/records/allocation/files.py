"""Finds waves that were not declared: files that differ in both allocation and outcome.

Counting notes each file's arms. Only if those differ are the files counted again, one by one, from
the lake if there is one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl
import pyarrow as pa

from poc_core.counts.cells import Cells
from poc_core.inference.association import Draws, bands, p_unrelated
from poc_core.model import Floats, Ints, combined
from poc_core.records.allocation.declared import chance
from poc_core.records.allocation.draws import arm_draws, has_arm, strata_codes
from poc_core.records.cache.lake import Cache
from poc_core.records.cleaning.levels import declared_levels
from poc_core.records.cleaning.reading import Account
from poc_core.records.coded import Coded
from poc_core.records.counting.binning import counter_for, unbinned
from poc_core.records.counting.scanning import Task, grouped, scan
from poc_core.records.counting.strata import assemble, match_columns
from poc_core.records.recipe import Recipe
from poc_core.records.sources.parts import Part
from poc_core.runner import Threads
from poc_core.tuning import TEST_LEVEL

_FILE = "\0"
"""The strata column that tells the files apart. No user's column has this name."""

_LEAST_EXPECTED = 5
"""Units of the rarest arm. A smaller file holds every arm by luck, and so has too many of it."""

_MOST_CELLS = 2_000_000
_PERIODS = 8
_OUTCOME_BANDS = 4


def file_problems(
    recipe: Recipe,
    parts: Sequence[Part],
    accounts: Sequence[Account],
    cache: Cache | None,
    trial: Cells,
    outcome: str,
) -> Iterator[str]:
    names, sizes = _files_with_every_arm(recipe, accounts)
    if len(names) < 2 or not _arms_differ(sizes):
        return
    groups = min(len(names), max(2, _MOST_CELLS // len(trial.n)))  # neighbours share one
    group_of = {name: at * groups // len(names) for at, name in enumerate(names)}
    cells, labels = _by_file(recipe, parts, cache, group_of)
    cells = cells.take(has_arm(recipe, cells))
    file = labels[_FILE].cast(pl.Int64).to_numpy()[cells.stratum]
    arms = arm_draws(recipe, cells, strata_codes(recipe, cells, labels))
    is_known = ~cells.is_blank([outcome])
    outcomes = replace(
        arms, category=_levels(cells, outcome), block=combined(arms.block, arms.category)
    )
    p = max(_p_alike(arms, file), _p_alike(outcomes.take(is_known), file[is_known]))
    if p < TEST_LEVEL:
        yield (
            f"the files differ in both allocation and outcome ({chance(p)}), so pooling them would "
            f"bias every effect: {_contrast(recipe, names, sizes)}. Say what allocation depended "
            'on, as in randomized_by = ["wave"], or give the chance of the arm that each unit got '
            "in `propensity`. A folder named like wave=1 gives its files that column. If all "
            "units did have the same chances, declare randomized_by = []."
        )


def _files_with_every_arm(recipe: Recipe, accounts: Sequence[Account]) -> tuple[list[str], Floats]:
    """Their names, and their (files, arms) units."""
    names = list(dict.fromkeys(account.name for account in accounts))
    rows = [(account.name, *arm) for account in accounts for arm in account.arms.items()]
    if len(names) < 2:
        return [], np.empty((0, 0))
    found = pl.DataFrame(rows, ["file", "arm", "units"], orient="row")
    arm = recipe.arm_variable
    levels = declared_levels(arm, found["arm"], keep_case=recipe.keeps_case(arm.name))
    sizes = np.zeros((len(names), levels.size))
    file = found["file"].cast(pl.Enum(names)).to_physical().to_numpy()
    np.add.at(sizes, (file, levels.codes), found["units"].to_numpy())
    sizes = sizes[:, :-1] if sizes[:, :-1].any() else sizes
    totals = sizes.sum(axis=0)
    expected = sizes.sum(axis=1) * totals[totals > 0].min() / totals.sum()
    is_whole = sizes[:, totals > 0].all(axis=1) & (expected >= _LEAST_EXPECTED)
    return [names[at] for at in np.flatnonzero(is_whole)], sizes[is_whole]


def _arms_differ(sizes: Floats) -> bool:
    """A lenient first look, which knows nothing of strata, weights or clusters."""
    file, arm = np.nonzero(sizes)
    units = sizes[file, arm]
    return _p_alike(Draws(arm, 0 * arm, units, units), file) < 50 * TEST_LEVEL


def _p_alike(draws: Draws, file: Ints) -> float:
    """Many small files show a drift better when neighbours are put together."""
    if (files := file.max(initial=0) + 1) <= _PERIODS:
        return p_unrelated(draws, file)
    return 2 * min(p_unrelated(draws, file), p_unrelated(draws, file * _PERIODS // files))


def _by_file(
    recipe: Recipe, parts: Sequence[Part], cache: Cache | None, group_of: dict[str, int]
) -> tuple[Cells, pl.DataFrame]:
    """The cells and the strata's labels, with each file's group as one more strata column."""
    split = replace(recipe, strata=(_FILE, *recipe.strata))
    members: dict[int, list[Part]] = {}
    for part in (part for part in parts if part.name in group_of):
        members.setdefault(group_of[part.name], []).append(part)
    tasks = [(at, some) for at, its in members.items() for some in grouped(its)]
    scans = Threads().map("count", scan, [Task(recipe, some, cache, False) for _, some in tasks])
    counter = counter_for(split)
    for (at, _), found in zip(tasks, scans, strict=True):
        label = Coded(np.zeros(len(found.cube.n), np.int32), pa.array([str(at)], pa.large_string()))
        counter.merge(replace(found.cube, columns=[label, *found.cube.columns]))
    recipes, cubes = {recipe.role: split}, {recipe.role: unbinned(split, counter.cube())}
    counts, labels = assemble(recipes, cubes, match_columns(recipes, cubes))
    return counts.sources[recipe.role], labels


def _levels(cells: Cells, outcome: str) -> Ints:
    if cells.values is None:
        return cells.codes[outcome].astype(np.int64)
    return bands(cells.values, _OUTCOME_BANDS, cells.n)


def _contrast(recipe: Recipe, names: Sequence[str], sizes: Floats) -> str:
    shares = sizes / sizes.sum(axis=1, keepdims=True)
    arm = np.ptp(shares, axis=0).round(9)[::-1].argmax()
    label = recipe.arm_variable.labels[-1 - arm]
    share = shares[:, -1 - arm]
    low, high = (f"{share[at]:.1%} of {names[at]}" for at in (share.argmin(), share.argmax()))
    return f"{label!r} is {low} and {high}"
