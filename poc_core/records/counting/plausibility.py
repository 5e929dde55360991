"""Counts that are well formed, but unlikely to be what was meant."""

from collections.abc import Iterator, Mapping
from itertools import combinations

import numpy as np
import polars as pl

from poc_core.counts.cells import Cells
from poc_core.errors import listed
from poc_core.model import Flags, Role
from poc_core.records.counting.counter import Cube
from poc_core.records.counting.strata import Matched
from poc_core.records.readers.stray_rows import TOTAL
from poc_core.records.recipe import Recipe

LEAST_OVERLAP = 0.2
"""Of one source's units or the other's, the share whose label both sources have."""

_MOST_COMPARED = 200_000
_BAND = (
    "Band it in [derive], as in CASE WHEN age < 65 THEN 'under 65' WHEN age >= 65 THEN '65+' END."
)


def strata_problems(name: str, column: Matched) -> Iterator[str]:
    labels, units = _fineness(column)
    if labels >= 200 and labels > 0.9 * units:
        yield (
            f"strata: column {name!r} has {labels:,} labels for {units:,} units, like an id or a "
            f"continuous measure. {_BAND}"
        )
        return
    for one, other in combinations(column.spellings, 2):
        ours, theirs = column.units(one)[:-1], column.units(other)[:-1]
        both = (ours > 0) & (theirs > 0)
        shares = [units[both].sum() / units.sum() for units in (ours, theirs) if units.any()]
        if shares and max(shares) < LEAST_OVERLAP:
            fix = _BAND if _is_fine(column) else "Recode one source's labels in its `derive`."
            yield (
                f"strata: the labels of column {name!r} barely overlap. The {one} has "
                f"{_labels(column, ours > 0)}; the {other} has {_labels(column, theirs > 0)}. {fix}"
            )


def strata_notes(name: str, column: Matched) -> Iterator[str]:
    if _is_fine(column):
        labels, units = _fineness(column)
        yield f"Column {name!r} has {labels:,} labels for only {units:,} units. {_BAND}"
    for one, other in combinations(column.spellings, 2):
        ours, theirs = column.units(one)[:-1] > 0, column.units(other)[:-1] > 0
        if (ours & ~theirs).any() and (theirs & ~ours).any() and not _is_fine(column):
            yield (
                f"In column {name!r}, only the {one} has {_labels(column, ours & ~theirs)}, and "
                f"only the {other} has {_labels(column, theirs & ~ours)}. They are separate strata."
            )
    if (
        len(column.levels.keys) <= _MOST_COMPARED
        and (alike := look_alike(column.levels.keys)).any()
    ):
        shown = _labels(column, alike)
        yield f"In column {name!r}, labels that look alike are separate strata: {shown}."


def look_alike(keys: pl.Series) -> Flags:
    """Labels that are equal as numbers, or but for their spaces, dashes and full stops."""
    numbers = keys.cast(pl.Float64, strict=False).cast(pl.String)
    bare = keys.str.replace_all(r"([^\d\s])[ _-]+(\S)", "$1$2").str.strip_chars_end(".,;")
    return numbers.fill_null(bare).is_duplicated().to_numpy()


def _fineness(column: Matched) -> tuple[int, int]:
    """The labels and the units of the larger of trial and registry."""
    evidence = (column.units(role)[:-1] for role in column.spellings if role != "population")
    units = max(evidence, key=np.sum, default=np.empty(0))
    return int(np.count_nonzero(units)), int(units.sum())


def _is_fine(column: Matched) -> bool:
    labels, units = _fineness(column)
    return labels >= 20 and units < 4 * labels


def _labels(column: Matched, which: Flags) -> str:
    return listed(column.levels.labels.gather(np.flatnonzero(which)[:9]), 8) or "only blanks"


def means_notes(recipe: Recipe, cells: Cells) -> Iterator[str]:
    """Nothing in a count table tells a group's mean from a value that all its units share."""
    values = np.empty(0) if cells.values is None else cells.values[cells.n > 1]
    if recipe.source.count and np.isfinite(values).any():
        yield (
            f"{recipe.role}: each row is read as {recipe.source.count!r} units that all have "
            "exactly that outcome. If the rows are groups' means or rates, the intervals are too "
            "narrow. Give a row for each unit, or for a rate, one row that counts the units with "
            "the event and one for those without."
        )


def weights_notes(recipe: Recipe, cells: Cells, rows: int) -> Iterator[str]:
    """Sampling weights that were rounded pass for counts. A count table has few rows a cell."""
    units = int(cells.n.sum())
    looks_sampled = rows >= max(200, 10 * len(cells.n)) and units >= 100 * rows
    if recipe.source.count and not recipe.source.weight and looks_sampled:
        yield (
            f"{recipe.role}: its {rows:,} rows are read as {units:,} units that were all observed. "
            f"If {recipe.source.count!r} is a sampling weight, the intervals are far too narrow: "
            "name it in `weight`, and not in `count`."
        )


def totals_problems(recipe: Recipe, cube: Cube, matched: Mapping[str, Matched]) -> Iterator[str]:
    """In a count table, rows of totals would count every unit twice, or three times."""
    for rows, described in _possible_totals(recipe, cube, matched):
        theirs, others = int(cube.n[rows].sum()), int(cube.n[~rows].sum())
        if theirs in (others, 2 * others) and np.count_nonzero(~rows) > 1:
            yield (
                f"the rows {described} add up to {theirs:,} units, which is what all other rows "
                "do, so they look like totals. Delete them, or leave them out with `where`."
            )
            return


def _possible_totals(
    recipe: Recipe, cube: Cube, matched: Mapping[str, Matched]
) -> Iterator[tuple[Flags, str]]:
    role: Role = recipe.role
    columns = dict(zip(recipe.counted, cube.columns, strict=False))
    for name in recipe.strata:
        keys = matched[name].levels.keys.extend_constant("", 1)
        named = keys.str.contains(TOTAL + r"|^(all|both|overall)\b").to_numpy()
        if len(keys) - 1 < 3 * named.sum():  # "Total knee" beside one other label sums nothing
            named = named & keys.str.contains(r"^(grand |sub )?\S+$").to_numpy()
        if named.any():
            rows = columns[name].per_row(named[matched[name].codes[role]])
            yield rows, f"whose {name!r} is {_labels(matched[name], named)}"
    aside = *recipe.blocks, *recipe.spare
    names = [v.name for v in recipe.variables if v.name not in aside] or recipe.strata
    blank = np.ones(len(cube.n), dtype=np.bool_)
    for name in filter(matched.__contains__, names):
        is_blank = matched[name].codes[role] == len(matched[name].levels.keys)
        blank &= columns[name].per_row(is_blank)
    yield blank, f"with nothing in {listed(names)}"
