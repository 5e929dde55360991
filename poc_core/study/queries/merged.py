"""A query of a study with many levels, as one of a study with only those that it tells apart.

Its program reads no more than that (see `bounds.space`), so consistent tables give equal bounds.
Each query has its own merging, and so no answer depends on what else is asked. The treatments stay
apart with `keeps_arms`, for sums that weigh each record against all of its stratum's, in any arm.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from poc_core.bounds.query import (
    FACTUAL,
    Assumption,
    Event,
    Levels,
    Query,
    Quotient,
    Setting,
    Weights,
)
from poc_core.bounds.space import Space
from poc_core.counts.merging import Merging
from poc_core.inference.assumptions import Assumed
from poc_core.study.queries.algebra import sums_of
from poc_core.study.queries.compiled import BandedQuery, Compiled, compiled

WIDE = 256
"""A study whose tables have more cells than this merges their levels."""


@dataclass(frozen=True)
class Merged:
    merging: Merging
    assumed: Assumed
    query: Compiled

    @classmethod
    def of(cls, query: Compiled, *, keeps_arms: bool) -> "Merged":
        assert not isinstance(query, BandedQuery)
        sums = sums_of(query.query)
        events = [event for each in sums for event in each.events]
        assumptions = query.setting.assumptions_of(events)
        events += [event for each in sums for event in each.weights]  # as they are written
        setting = replace(query.setting, assumptions=assumptions)
        merging, assumed = merged_setting(setting, events, keeps_arms=keeps_arms)
        first, *below = (_sum(merging, each) for each in sums)
        term = Quotient(first, *below) if below else first
        return cls(merging, assumed, compiled(query.name, term, assumed.setting))


def merged_setting(
    setting: Setting, events: Sequence[Event] = (), *, keeps_arms: bool
) -> tuple[Merging, Assumed]:
    """With the levels that its assumptions tell apart, or these events."""
    assumed = [event for each in setting.assumptions for event in each.events]
    merging = _merging(Space([*events, *assumed], setting), keeps_arms=keeps_arms)
    (m, n), assumptions = merging.shape, (_assumption(merging, a) for a in setting.assumptions)
    return merging, Assumed.of(replace(setting, m=m, n=n, assumptions=tuple(assumptions)))


def _merging(space: Space, *, keeps_arms: bool) -> Merging:
    """A treatment stays apart if anything is asked of its outcome, since its arm tells of that."""
    is_apart = (np.array(space.shape) > 1)[space.group_of] | keeps_arms
    treatments = np.where(is_apart, -1 - np.arange(len(is_apart)), space.group_of)
    return Merging(_numbered(treatments[:, None]), _numbered(space.classes.T))


def _numbered(traits: np.ndarray) -> tuple[int, ...]:
    """Equal rows get one code, in their order. A variable needs two levels."""
    codes: dict[bytes, int] = {}
    found = tuple(codes.setdefault(row.tobytes(), len(codes)) for row in traits)
    return found if len(codes) > 1 else (0, *[1] * (len(found) - 1))


def _sum(merging: Merging, query: Query) -> Query:
    condition = query.condition and _event(merging, query.condition)
    return Query(_weights(merging, query.weights), condition)


def _assumption(merging: Merging, each: Assumption) -> Assumption:
    return Assumption(each.text, _event(merging, each.event), _weights(merging, each.at_most_zero))


def _weights(merging: Merging, weights: Weights) -> Weights:
    return {_event(merging, event): weight for event, weight in weights.items()}


def _event(merging: Merging, event: Event) -> Event:
    def levels(codes: tuple[int, ...], given: Levels) -> Levels:
        return frozenset(codes[level] for level in given)

    def side(treatment: int) -> int:
        return FACTUAL if treatment == FACTUAL else merging.treatments[treatment]

    return Event(
        tuple((side(x), levels(merging.outcomes, each)) for x, each in event.targets),
        None if event.taken is None else levels(merging.treatments, event.taken),
        None if event.seen is None else levels(merging.outcomes, event.seen),
        tuple((side(left), relation, side(right)) for left, relation, right in event.comparisons),
    )
