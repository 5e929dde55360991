"""Each covariate's kind, origin and levels, from what all batches of all sources showed."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from poc_core.errors import InputError, Problems, listed
from poc_core.model import Flags, Role
from poc_core.records.cleaning.covariates import MANY, SMALL, Reading
from poc_core.records.cleaning.levels import found_levels
from poc_core.records.counting.plausibility import look_alike
from poc_core.records.recipe import KINDS, Kind, Recipe
from poc_core.records.rows.coding import Coding, LabelCoding, NumberCoding
from poc_core.records.rows.pieces import Piece
from poc_core.records.rows.shelf import Shelf

MOST_LEVELS = 4096
MOST_SPELLINGS = 1_000_000
"""Of one label covariate, in one source."""

_STRAY_SHARE = 0.05
_AMOUNT = r"^\p{Sc} ?-?\d|\d ?[\p{Sc}%]$"
_LEAST_IDS = 50
_AN_ID = "like an id. Remove it, or group its labels in [derive]."

Pieces = Mapping[Role, Sequence[Piece]]


def kind_of(name: str, pieces: Pieces) -> tuple[Kind, str | None]:
    """Also what is wrong, if the values fit no one kind. Reading them as this one shows where."""
    readings = {role: [piece["readings"][name] for piece in own] for role, own in pieces.items()}
    every = [reading for own in readings.values() for reading in own]
    units = _units(every)
    kind: Kind = "date" if units["date"] > units["number"] else "number"
    by_source = {role: _units(own) for role, own in readings.items()}
    shares = {r: own[kind] / sum(own.values()) for r, own in by_source.items() if any(own.values())}
    pure = [role for role, share in shares.items() if share >= 1 - _STRAY_SHARE]
    wordy = [role for role, share in shares.items() if share < 0.5]
    if pure and wordy:
        return kind, (
            f"{name!r} holds {kind}s in the {pure[0]}, but not in the {wordy[0]}. Recode one of "
            "them in its `derive`, or name what means a blank in its `na`."
        )
    if any(reading["is_coded"] for reading in every):
        return "label", None
    if not (strays := sum(units.values()) - units[kind]):
        return kind, None
    values, words = (min(_distinct(every, each), MANY) for each in (kind, "label"))
    is_measure = values > 3 * words or (values == MANY and units[kind] > strays)
    if strays > _STRAY_SHARE * sum(units.values()) and words and not is_measure:
        return "label", None
    return kind, (
        f"{name!r} holds {kind}s and some other values, so its kind is ambiguous. Name what means "
        f"a blank in `na`. If all are labels, say so in [derive]: {name} = \"'#' || {name}\"."
    )


def _units(readings: Sequence[Reading]) -> dict[Kind, float]:
    seen = [reading["seen"] for reading in readings]
    return {kind: sum(each[kind]["units"] for each in seen if kind in each) for kind in KINDS}


def _distinct(readings: Sequence[Reading], kind: Kind) -> int:
    seen = (reading["seen"][kind] for reading in readings if kind in reading["seen"])
    return len({value for each in seen for value in each["examples"]})


def coding_of(recipe: Recipe, pieces: Pieces, shelf: Shelf) -> tuple[Coding, list[str]]:
    """The coding by the recipe's `kinds`, and notes on it."""
    spellings = pl.concat(
        _spellings(recipe, own, shelf).with_columns(role=pl.lit(role))
        for role, own in pieces.items()
    )
    numbers, labels, problems = [], [], Problems()
    notes: list[str] = []
    for name in (*recipe.covariates, *recipe.strata):
        if (kind := recipe.kinds.get(name, "label")) == "label":
            with problems.at("covariates"):
                labels.append(_levels(recipe, name, spellings.filter(column=name), notes))
            continue
        ends = [e for own in pieces.values() for p in own for e in p["readings"][name]["ends"]]
        nearest = np.clip(0, min(ends), max(ends)) if ends else 0
        numbers.append(NumberCoding(name, kind, float(int(nearest / SMALL) * SMALL)))
    problems.raise_any()
    for role, own in pieces.items():
        if blank := [n for n in recipe.kinds if not any(p["readings"][n]["kind"] for p in own)]:
            notes.append(f"{role}: every record is blank in the covariate(s) {listed(blank)}.")
    return Coding(tuple(numbers), tuple(labels)), notes


def _spellings(recipe: Recipe, pieces: Sequence[Piece], shelf: Shelf) -> pl.DataFrame:
    """The units of each spelling of each column. They are summed whenever their list doubles."""
    frames: list[pl.DataFrame] = []
    for piece in pieces:
        frames.append(pl.DataFrame(shelf.get(piece["tables"]["labels"])))
        if piece is pieces[-1] or sum(map(len, frames)) > 2 * len(frames[0]) + 100_000:
            frames = [pl.concat(frames).group_by("column", "text").sum()]
            for name, count in frames[0]["column"].value_counts().sort("column").iter_rows():
                if count > MOST_SPELLINGS and name in recipe.covariates:
                    raise InputError(
                        f"covariates: {name!r} has more than {MOST_SPELLINGS:,} labels, {_AN_ID}"
                    )
    return frames[0]


def _levels(recipe: Recipe, name: str, spellings: pl.DataFrame, notes: list[str]) -> LabelCoding:
    is_stratum, keep_case = name in recipe.strata, recipe.keeps_case(name)
    units, roles = spellings["units"].to_numpy(), spellings["role"]
    levels = found_levels(spellings["text"], units, keep_case=keep_case, na=not is_stratum)
    by_source = {
        role: np.bincount(levels.codes, units * (roles == role).to_numpy(), levels.size)[:-1]
        for role in roles.unique().sort()
    }
    totals = np.bincount(levels.codes, units, levels.size)[:-1]
    kept = np.sort(np.argsort(-totals, kind="stable")[:MOST_LEVELS])
    labels, keys = levels.labels.gather(kept), levels.keys.gather(kept)
    if not is_stratum:
        _refuse_ids(name, [own for role, own in by_source.items() if role != "population"])
        notes += _label_notes(name, labels, keys, [own > 0 for own in by_source.values()])
    return LabelCoding(name, tuple(labels), tuple(keys), keep_case, is_stratum)


def _refuse_ids(name: str, evidence: Sequence[NDArray[Any]]) -> None:
    """The larger source decides: in a small trial, most postcodes occur once."""
    units = max(evidence, key=np.sum, default=np.empty(0))
    if (labels := np.count_nonzero(units)) >= _LEAST_IDS and labels > 0.9 * units.sum():
        raise InputError(f"{name!r} has {labels:,} labels for {units.sum():,.0f} units, {_AN_ID}")


def _label_notes(
    name: str, labels: pl.Series, keys: pl.Series, held: Sequence[Flags]
) -> Iterator[str]:
    if not np.all([own for own in held if own.any()], axis=0).any():
        yield (
            f"No label of the covariate {name!r} is in every source. If they only spell them "
            "differently, recode one in its `derive`."
        )
    if len(keys) >= MANY and keys.str.contains(_AMOUNT).all():
        yield (
            f"The covariate {name!r} is read as labels, such as {labels[0]!r}. To have numbers, "
            "take the sign off with REPLACE in [derive]."
        )
    if len(alike := labels.filter(look_alike(keys))):
        shown = listed(alike.head(9), 8)
        yield f"In the covariate {name!r}, labels that look alike are separate levels: {shown}."
