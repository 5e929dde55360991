"""Who some units are: the one or two conditions on covariates that best pick them out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from poc_core.model import Flags, Floats, Ints, sums

LEAST_RECORDS = 10
"""Nothing is said of fewer, so that no record can be told from what is said."""

_LEAST_MATCH, _LEAST_GAIN = 0.3, 0.05


@dataclass(frozen=True)
class Trait:
    """A covariate, coarsened."""

    codes: Ints
    """(units,)"""
    steps: Floats | None = None
    """Of a number: the round value that each code is at most. The code after them is a blank."""

    @classmethod
    def of_number(cls, values: Floats) -> "Trait":
        is_seen = ~np.isnan(values)
        seen = values[is_seen]
        spread = (np.ptp(np.quantile(seen, [0.1, 0.9])) or np.ptp(seen)) if len(seen) else 0
        step = 10 ** np.floor(np.log10((spread or 10) / 10))
        steps, found = np.unique(np.ceil((seen / step).round(4)), return_inverse=True)
        codes = np.full(len(values), len(steps))
        codes[is_seen] = found
        return cls(codes, steps * step + 0.0)


@dataclass(frozen=True)
class Condition:
    trait: int
    relation: Literal["is", "above", "at most"]
    code: int

    def holds(self, traits: Sequence[Trait]) -> Flags:
        trait = traits[self.trait]
        if self.relation == "is" or trait.steps is None:
            return np.asarray(trait.codes == self.code)
        is_above = trait.codes > self.code
        return np.asarray(
            (is_above == (self.relation == "above")) & (trait.codes < len(trait.steps))
        )


@dataclass(frozen=True)
class Profile:
    conditions: tuple[Condition, ...]
    joined_by: Literal["and", "or"]
    match: float
    """Dice's coefficient between the units that it picks and those that it should."""


def profile(
    traits: Sequence[Trait], is_one: Flags, units: Floats, records: Floats
) -> Profile | None:
    """Of the units in `is_one`. None if they are too few, or if no such conditions fit them."""
    if records[is_one].sum() < LEAST_RECORDS:
        return None
    weights = np.array([units * is_one, units, records])
    nobody = np.zeros(len(units), dtype=np.bool_)
    match, first = _best(traits, weights, ~nobody, nobody)
    if first is None:
        return None
    found, inside = [Profile((first,), "and", match)], first.holds(traits)
    ways: dict[Literal["and", "or"], tuple[Flags, Flags]]
    ways = {"and": (inside, nobody), "or": (~inside, inside)}
    for word, (among, kept) in ways.items():
        better, second = _best(traits, weights, among, kept)
        if second and better > match + _LEAST_GAIN:
            found.append(Profile((first, second), word, better))
    best = max(found, key=lambda each: each.match)
    return best if best.match >= _LEAST_MATCH else None


def _best(
    traits: Sequence[Trait], weights: Floats, among: Flags, kept: Flags
) -> tuple[float, Condition | None]:
    """The condition that picks best from `among`, given that those `kept` are picked anyway."""
    wanted, (hit, picked, _) = weights[0].sum(), weights[:, kept].sum(axis=1)
    match, best = 0.0, None
    for at, trait in enumerate(traits):
        for relation, first, (hits, units, records) in _candidates(trait, weights * among):
            matches = 2 * (hit + hits) / (wanted + picked + units) * (records >= LEAST_RECORDS)
            if matches.max(initial=0) > match + 1e-9:
                match, best = matches.max(), Condition(at, relation, first + int(matches.argmax()))
    return float(match), best


def _candidates(
    trait: Trait, weights: Floats
) -> Iterator[tuple[Literal["is", "above", "at most"], int, Floats]]:
    """Each relation, its first code, and the sums of the weights that it picks with each code."""
    blank = 0 if trait.steps is None else len(trait.steps)
    totals = np.array([sums(trait.codes, each, blank + 1) for each in weights])
    yield "is", blank, totals[:, blank:]
    below = totals[:, :blank].cumsum(axis=1)
    yield "at most", 0, below[:, :-1]
    yield "above", 0, below[:, -1:] - below[:, :-1]
