"""What is kept of each batch as it is counted: its rows, still as spelled, and their keys."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from poc_core.hashing import Hashes, mix
from poc_core.jit import inlined, kernel
from poc_core.records.cleaning.batch import Records
from poc_core.records.cleaning.clusters import hash_labels
from poc_core.records.cleaning.covariates import Reading
from poc_core.records.coded import Coded
from poc_core.records.counting.directory import stratum_ids
from poc_core.records.recipe import Kind, Recipe
from poc_core.records.rows.shelf import Shelf, Ticket

_BLANK = np.float64(np.nan).view(np.uint64)


class Piece(TypedDict):
    rows: int
    tables: dict[str, Ticket]
    """The `rows`, unless they are only checked; and the units of each spelling, as `labels`."""
    readings: dict[str, Reading]


def piece_of(recipe: Recipe, records: Records, shelf: Shelf) -> Piece:
    kept = slice(None) if records.weights is None else np.flatnonzero(records.weights)
    covariates = {name: covariate.column for name, covariate in records.covariates.items()}
    tables = {"labels": _spellings(features_in(recipe, records), records)}
    if recipe.keeps_rows:
        columns = {f"cell {at}": column for at, column in enumerate(records.columns)}
        columns |= {f"covariate {at}": column for at, column in enumerate(covariates.values())}
        arrays = {name: as_array(column, kept) for name, column in columns.items()}
        arrays |= {f"menu {at}": values[kept] for at, values in enumerate(records.menu)}
        arrays |= {f"node {at}": values[kept] for at, values in enumerate(records.nodes)}
        arrays["key"] = _keys(recipe, records, covariates)[kept]
        if recipe.source.count and records.weights is not None:
            arrays["n"] = records.weights[kept]
        if records.terms is not None:
            arrays |= {f"term {at}": terms for at, terms in enumerate(records.terms[kept].T)}
        tables["rows"] = pa.record_batch(arrays)
    return Piece(
        rows=records.rows if isinstance(kept, slice) else len(kept),
        tables={name: shelf.put(table) for name, table in tables.items()},
        readings={name: covariate.reading for name, covariate in records.covariates.items()},
    )


def features_in(recipe: Recipe, records: Records) -> dict[str, Coded]:
    covariates = {name: covariate.column for name, covariate in records.covariates.items()}
    return covariates | dict(zip(recipe.strata, records.columns, strict=False))


def tickets(pieces: Sequence[Piece]) -> Iterator[Ticket]:
    return (ticket for piece in pieces for ticket in piece["tables"].values())


def are_read_as(pieces: Sequence[Piece], kinds: Mapping[str, Kind]) -> bool:
    pairs = ((piece["readings"][name], kind) for piece in pieces for name, kind in kinds.items())
    return all(reading["kind"] is None or (reading["kind"] == kind) for reading, kind in pairs)


def _is_text(column: Coded) -> bool:
    return bool(column.values.type == pa.large_string())


def as_array(column: Coded, kept: slice | NDArray[Any]) -> Any:
    if not _is_text(column):
        return column.per_row(column.values.to_numpy())[kept]
    codes = column.indices[kept].astype(np.min_scalar_type(-len(column.values) - 1))
    return pa.DictionaryArray.from_arrays(codes, column.values, safe=False)


def _spellings(columns: Mapping[str, Coded], records: Records) -> pa.RecordBatch:
    labels = {name: column for name, column in columns.items() if _is_text(column)}
    sizes = [len(column.values) for column in labels.values()]
    units = np.concatenate([[], *(column.units(records.weights) for column in labels.values())])
    texts = [pa.array([], pa.large_string()), *(column.values for column in labels.values())]
    names = pa.array(labels, pa.string()).take(np.repeat(np.arange(len(sizes)), sizes))
    table = pa.record_batch({"column": names, "text": pa.concat_arrays(texts), "units": units})
    return table.filter(units > 0)


def _keys(recipe: Recipe, records: Records, covariates: Mapping[str, Coded]) -> Hashes:
    """From values, not codes, so that no other record can change a row's key."""
    keys = mix(stratum_ids(recipe, records.columns, records.rows).view(np.uint64))
    menu = {str(at): Coded(None, pa.array(values)) for at, values in enumerate(records.menu)}
    for name, column in (*covariates.items(), *menu.items()):
        if _is_text(column):
            words, blank = hash_labels(column.values, keep_case=recipe.keeps_case(name), na=True)
            words[blank] = _BLANK
            _mix_in(keys, column.per_row(words))
        else:
            numbers = column.per_row(column.values.to_numpy())
            _mix_in(keys, numbers.astype(np.float64).view(np.uint64))
    return keys


_mixed = inlined(mix)


@kernel
def _mix_in(keys: Hashes, words: Hashes) -> None:
    for i in range(len(keys)):
        keys[i] = _mixed(keys[i] ^ words[i])
