"""A bounded sample of a trial's records, from all over it, with the columns not counted."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from poc_core.counts.cells import Cells
from poc_core.errors import InputError
from poc_core.model import Ints
from poc_core.records.allocation.draws import codes_of
from poc_core.records.cleaning.batch import Records, clean
from poc_core.records.cleaning.binding import Binding, Field, bind, lacking
from poc_core.records.cleaning.fields import Fields
from poc_core.records.cleaning.levels import declared_levels
from poc_core.records.cleaning.spelling import Spelling
from poc_core.records.cleaning.values import as_text, understood
from poc_core.records.cleaning.weights import cell_weights
from poc_core.records.readers.table import Batch
from poc_core.records.recipe import Recipe
from poc_core.records.sources.parts import Part
from poc_core.study.labels import key_of, match_keys

MOST_RECORDS = 100_000

_MOST_PARTS = 200
_MOST_READ = 4_000_000
_COLUMNS_AT_ONCE = 32


@dataclass(frozen=True)
class TrialSample:
    cells: Cells
    """One for each row, with its arm."""
    counted: dict[str, Ints]
    """The codes of the strata, and of any other column that allocation may depend on."""
    spare: pl.DataFrame
    """Columns that the study does not count, as text, with an empty blank."""


def spare_columns(recipe: Recipe, part: Part) -> list[str]:
    """The part's columns that are not counted, nor what a variable or a weight is made from."""
    binding = bind(recipe, part.open(recipe.source, partial(lacking, recipe)).header)
    made = [*(field for field, _ in binding.variables), *binding.quantities.values()]
    made = [field for field in made if field.name not in recipe.blocks]
    used = {field.stored for field in (*_origins(made), *binding.counted, *binding.cluster)}
    return [name for name in dict.fromkeys(binding.header) if name.strip() and name not in used]


def _origins(fields: Sequence[Field]) -> Iterator[Field]:
    for field in fields:
        yield from (field, *_origins(field.inputs))


def samples(recipe: Recipe, parts: Sequence[Part], spare: Sequence[str]) -> Iterator[TrialSample]:
    """A few columns at a time, so that a wide table takes no more memory than a narrow one."""
    places = np.linspace(0, len(parts) - 1, min(len(parts), _MOST_PARTS)).round().astype(int)
    for start in range(0, len(spare), _COLUMNS_AT_ONCE):
        names, random = spare[start : start + _COLUMNS_AT_ONCE], np.random.default_rng(0)
        frames = [f for at in places for f in _rows(recipe, parts[at], names, len(places), random)]
        if frames:
            yield _sample(recipe, pl.concat(frames, how="diagonal"), names)


def _rows(
    recipe: Recipe, part: Part, names: Sequence[str], parts: int, random: np.random.Generator
) -> Iterator[pl.DataFrame]:
    """A part's share of the sample: the rows that draw the lowest lots."""
    found, read, most = pl.DataFrame(), 0, MOST_RECORDS // parts
    with suppress(InputError):  # the study's own columns were read before, so a spare is at fault
        table = part.open(recipe.source, partial(lacking, recipe))
        binding = bind(recipe, table.header)
        stored = _stored(binding, names)
        wanted = dict.fromkeys(stored.values(), False) | binding.columns
        for batch in () if table.is_void else table.read(wanted):
            lots = random.random(batch.rows)
            is_drawn = lots < (np.partition(lots, most)[most] if len(lots) > most else 1)
            if batch.rows:
                drawn = replace(batch.keeping(is_drawn), doubts={})
                rows = _counted(recipe, clean(Fields(binding, table, drawn, Spelling())))
                rows = rows.with_columns(*_texts(drawn, stored), lot=lots[is_drawn])
                found = pl.concat([found, rows], how="diagonal").sort("lot").head(most)
            if (read := read + batch.rows) >= _MOST_READ // parts:
                break
    if len(found):
        yield found


def _stored(binding: Binding, names: Sequence[str]) -> dict[int, str]:
    """By its place among the names, each column that this table has, as it spells it."""
    spelled = {key_of(name): name for name in binding.header}
    return {at: spelled[key_of(name)] for at, name in enumerate(names) if key_of(name) in spelled}


def _texts(batch: Batch, stored: dict[int, str]) -> Iterator[pl.Series]:
    for at, name in stored.items():
        with suppress(InputError):  # lists and the like
            array = understood(batch.columns[name], name)
            plain = array.dictionary_decode() if hasattr(array, "dictionary") else array
            yield pl.Series(f"spare {at}", as_text(plain))


def _counted(recipe: Recipe, records: Records) -> pl.DataFrame:
    n = np.ones(records.rows, np.int64) if records.weights is None else records.weights
    columns = {f"key {at}": column.expanded() for at, column in enumerate(records.columns)}
    frame = pl.DataFrame(columns).with_columns(n=n.astype(np.int64))
    if records.terms is None:
        return frame
    return frame.with_columns(weights=cell_weights(recipe, n, records.terms.T).T)


def _sample(recipe: Recipe, rows: pl.DataFrame, names: Sequence[str]) -> TrialSample:
    arm, texts = recipe.arm_variable, rows[f"key {recipe.arm_at}"]
    levels = declared_levels(arm, texts, keep_case=recipe.keeps_case(arm.name))
    rows = rows.with_columns(arm=levels.codes).filter(pl.col("arm") < arm.blank, pl.col("n") > 0)
    codes = {
        name: codes_of(match_keys(rows[f"key {at}"], keep_case=recipe.keeps_case(name)))
        for at, name in enumerate(recipe.counted)
        if rows[f"key {at}"].dtype == pl.String
    }
    cells = Cells(
        np.zeros(len(rows), dtype=np.int64),
        rows["n"].to_numpy(),
        {str(recipe.arm): arm},
        {str(recipe.arm): rows["arm"].to_numpy().astype(np.int32)},
        cluster=rows[f"key {len(recipe.keys) - 1}"].to_numpy() if recipe.cluster else None,
        weights=rows["weights"].to_numpy().T if "weights" in rows else None,
    )
    spare = {name: rows.get_column(f"spare {at}", default=None) for at, name in enumerate(names)}
    found = {name: text.fill_null("") for name, text in spare.items() if text is not None}
    return TrialSample(cells, codes, pl.DataFrame(found))
