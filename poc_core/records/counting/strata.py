"""From each source's counts of spellings to `Counts`: one set of labels, and one order."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from poc_core.counts.cells import Cells, Counts
from poc_core.errors import InputError, PocError
from poc_core.hashing import mix
from poc_core.model import Floats, Ints, Role, Variable
from poc_core.records.cleaning.levels import Levels, declared_levels, found_levels, merged_spellings
from poc_core.records.cleaning.weights import cell_weights
from poc_core.records.coded import Coded, Indices
from poc_core.records.counting.counter import Cube, check_strata
from poc_core.records.counting.grid import Grid, Packing, lookups, opens_run, sorting_order
from poc_core.records.recipe import Recipe
from poc_core.records.text_hash import hash_text
from poc_core.study.labels import key_of, keys_of
from poc_core.study.spec import MOST_LEVELS


def id_terms(keys: pl.Series, column: int) -> Ints:
    """What each match key adds to a `stratum_id`, which is the sum of its columns' terms."""
    return mix(hash_text(keys) + mix(np.array([column], dtype=np.uint64))).view(np.int64)


@dataclass(frozen=True)
class Spellings:
    """One column of one source's counts."""

    column: Coded
    n: Ints

    @cached_property
    def units(self) -> Floats:
        """For each spelling. Some have none: `where` left them out, or no row holds them."""
        return np.bincount(self.column.indices, self.n, len(self.column.values)).astype(np.float64)


@dataclass(frozen=True)
class Matched:
    """A column's levels over all sources, and each source's spellings among them."""

    levels: Levels
    spellings: Mapping[Role, Spellings]
    codes: Mapping[Role, Ints]

    def units(self, role: Role) -> Floats:
        """For each level, and last for a blank."""
        weights = self.spellings[role].units
        return np.bincount(self.codes[role], weights, self.levels.size).astype(np.float64)

    def merged(self, role: Role) -> dict[str, list[str]]:
        used = self.spellings[role].units > 0
        texts = self.spellings[role].column.series.filter(used)
        return merged_spellings(self.levels, texts, self.codes[role][used])


def match_columns(recipes: Mapping[Role, Recipe], cubes: Mapping[Role, Cube]) -> dict[str, Matched]:
    """Every counted column but a numeric outcome."""
    spellings: dict[str, dict[Role, Spellings]] = {}
    for role, cube in cubes.items():
        for name, column in zip(recipes[role].counted, cube.columns, strict=False):
            if column.values.type != pa.float64():
                spellings.setdefault(name, {})[role] = Spellings(column, cube.n)
    return {
        name: _match(name, found, [recipes[role] for role in found])
        for name, found in spellings.items()
    }


def _match(name: str, spellings: Mapping[Role, Spellings], recipes: Sequence[Recipe]) -> Matched:
    recipe = recipes[0]
    is_grouping = all(name in (*each.strata, *each.blocks) for each in recipes)
    texts = pl.concat([found.column.series for found in spellings.values()], rechunk=True)
    variable = next((variable for variable in recipe.variables if variable.name == name), None)
    keep_case = recipe.keeps_case(name)
    if variable and variable.keys:
        levels = declared_levels(variable, texts, keep_case=keep_case)
    else:
        units = np.concatenate([found.units for found in spellings.values()])
        units *= name not in recipe.spare or len(texts) <= MOST_LEVELS
        levels = found_levels(texts, units, keep_case=keep_case, na=not is_grouping)
    is_node = any(key_of(name) in keys_of(each.nodes) for each in recipes)  # the plans judge those
    if not (is_grouping or is_node) and not 0 < len(levels.keys) <= MOST_LEVELS:
        raise InputError(
            f"Column {name!r} has {len(levels.keys):,} distinct values, and a variable needs from "
            f"1 to {MOST_LEVELS:,}. Band a continuous column in [derive]."
        )
    edges = np.cumsum([len(found.column.values) for found in spellings.values()])
    codes = np.split(levels.codes, edges[:-1])
    return Matched(levels, spellings, dict(zip(spellings, codes, strict=True)))


@dataclass(frozen=True)
class _Sorted:
    """A source's cells in their final order, before the strata of all sources are numbered."""

    cells: Cells
    """Its `stratum` counts only this source's strata."""
    strata: list[Indices]
    """For each strata column, the level of each of them."""


def assemble(
    recipes: Mapping[Role, Recipe], cubes: Mapping[Role, Cube], matched: Mapping[str, Matched]
) -> tuple[Counts, pl.DataFrame]:
    """The counts, and each stratum's id and labels."""
    names = next(iter(recipes.values())).strata
    sources = {role: _sorted(recipes[role], cube, matched) for role, cube in cubes.items()}
    columns = [matched[name].levels for name in names]
    levels, places = _union(list(sources.values()), [column.size for column in columns])
    ids = np.zeros(max(place[-1] for place in places) + 1, dtype=np.int64)
    check_strata(len(ids))
    labels = {}
    for at, (name, column, level) in enumerate(zip(names, columns, levels, strict=True)):
        ids += id_terms(column.keys.extend_constant("", 1), at).take(level)
        labels[name] = column.labels.extend_constant(None, 1).gather(level)
    _check_ids(ids)
    cells = {
        role: replace(source.cells, stratum=place.take(source.cells.stratum))
        for (role, source), place in zip(sources.items(), places, strict=True)
    }
    if "stratum_id" in labels:
        raise InputError("strata: 'stratum_id' names the results' own key. `rename` that column.")
    return Counts(ids, cells), pl.DataFrame({"stratum_id": ids} | labels)


def _sorted(recipe: Recipe, cube: Cube, matched: Mapping[str, Matched]) -> _Sorted:
    """Count the cells again by level, which merges spellings and sorts."""
    tables, sizes, numbers = [], [], {}
    for at, (name, column) in enumerate(zip(recipe.keys, cube.columns, strict=True)):
        if at < len(recipe.counted) and name in matched:
            tables.append((matched[name].codes[recipe.role], column.indices))
            sizes.append(matched[name].levels.size)
        else:
            numbers[at], table = np.unique(column.values.to_numpy(), return_inverse=True)
            tables.append((table, column.indices))
            sizes.append(len(numbers[at]))
    grid = Grid(sizes, len(cube.n), len(cube.n), has_sums=cube.sums is not None)
    grid.add(tables, len(cube.n), cube.n, cube.sums)
    levels, n, sums = grid.cells()
    strata = levels[: len(recipe.strata)]
    opens = opens_run(strata, len(n))
    others: Iterator[NDArray[Any]] = (
        numbers[at].take(level) if at in numbers else level.astype(np.int32)
        for at, level in enumerate(levels[len(strata) :], len(strata))
    )
    variables = {
        name: variable if variable.range else _with_levels(variable, matched[variable.name].levels)
        for name, variable in zip(recipe.given, recipe.variables, strict=True)
    }
    rounded = None if sums is None else sums.rounded()
    cells = cells_of(recipe, variables, np.cumsum(opens) - 1, n, others, rounded)
    firsts = np.flatnonzero(opens)
    return _Sorted(cells, [level.take(firsts) for level in strata])


def cells_of(
    recipe: Recipe,
    variables: Mapping[str, Variable],
    stratum: Ints,
    n: Ints,
    columns: Iterator[NDArray[Any]],
    sums: Floats | None,
) -> Cells:
    """`columns` are the recipe's keys after the strata, coded. `sums` is (series, cells)."""
    codes = dict(zip(variables, columns, strict=False))
    values = next((codes.pop(name) for name in variables if variables[name].range), None)
    time = next(columns) if recipe.counts_time else None
    cluster = next(columns) if recipe.cluster else None
    weights = None if sums is None else cell_weights(recipe, n, sums)
    return Cells(stratum, n, variables, codes, values, time, cluster, weights)


def _with_levels(variable: Variable, levels: Levels) -> Variable:
    return replace(variable, labels=tuple(levels.labels), keys=tuple(levels.keys))


def _union(sources: Sequence[_Sorted], sizes: Sequence[int]) -> tuple[list[Indices], list[Ints]]:
    """All strata in order, by column; and for each source, where its own are among them."""
    packing = Packing(sizes)
    counts = [int(source.cells.stratum[-1]) + 1 for source in sources]
    if len(sources) == 1:
        return sources[0].strata, [np.arange(counts[0])]
    pairs = zip(sources, counts, strict=True)
    keys = np.hstack([packing.pack(lookups(source.strata, sizes), rows) for source, rows in pairs])
    order = sorting_order(keys)
    opens = opens_run(keys.take(order, axis=1))
    places = np.empty(len(order), dtype=np.int64)
    places[order] = np.cumsum(opens) - 1
    return packing.unpack(keys.take(order[opens], axis=1)), np.split(places, np.cumsum(counts)[:-1])


def _check_ids(ids: Ints) -> None:
    if not opens_run([np.sort(ids)]).all():
        raise PocError("Two strata have the same 64-bit id. List the strata in another order.")
