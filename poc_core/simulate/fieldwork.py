"""Samples as studies really gather them: in waves and clusters, weighted, disobeyed and cut short.

A unit's response type is a quantile of a standard normal prognosis. Its wave, its cluster and its
chance of being sampled each move that prognosis, and the population stays the scenario's own.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from scipy.special import ndtr

from poc_core.errors import InputError, suggest
from poc_core.model import Floats, Ints
from poc_core.simulate.scenarios import Scenario
from poc_core.simulate.world import World
from poc_core.stages.frames import named

DESIGNS = ("waves", "clusters", "weights", "noncompliance", "censoring")
HORIZON = 365

_BATCH = 2**20
_RAMP = np.array([0.2, 0.4, 0.7, 1.0])
"""In each wave, the chance of each arm but the first, as a share of an even split."""
_DRIFT, _LIKENESS, _SELECTION = 0.6, 0.4, 0.5
"""The prognosis's correlation with the date, the cluster, and what the survey oversamples."""
_OVERSAMPLED = 0.7
"""By how many standard deviations."""


@dataclass(frozen=True)
class Fieldwork:
    waves: bool = False
    clusters: int = 0
    """In each source. The trial randomizes them whole."""
    weights: bool = False
    noncompliance: bool = False
    censoring: bool = False

    @classmethod
    def of(cls, designs: Sequence[str], clusters: int) -> Self:
        if unknown := [name for name in designs if name not in DESIGNS]:
            raise InputError(f"There is no design {unknown[0]!r}. {suggest(unknown[0], DESIGNS)}")
        waves, clustered, *others = (name in designs for name in DESIGNS)
        return cls(waves, clusters * clustered, *others)

    def source_keys(self, role: str) -> dict[str, object]:
        is_trial = role == "trial"
        keys = {
            "randomized_by": is_trial and self.waves and ["wave"],
            "assigned": is_trial and self.noncompliance and "assigned",
            "cluster": self.clusters and "cluster",
            "weight": self.weights and "sampling_weight",
        }
        return {key: value for key, value in keys.items() if value}

    def outcome_keys(self, scenario: Scenario) -> dict[str, object]:
        levels, keys = scenario.outcome[1], dict[str, object]()
        if self.noncompliance:  # ITT and CACE are effects on a mean
            keys["utility"] = {level: rank for rank, level in enumerate(levels)}
        if self.censoring:
            keys |= {"time": "days", "horizon": HORIZON, "event_free": levels[scenario.event_free]}
            keys["censoring"] = "independent"
        return keys

    def effects(self, scenario: Scenario) -> Iterator[tuple[str, str, Floats]]:
        """Under noncompliance, the name, the text and the truth of the two effects of the arm."""
        if self.noncompliance:
            world, (control, treated, *_) = scenario.world, scenario.treatment[1]
            complies, everyone = _compliance(world), np.ones(len(world.taken))
            gain = complies * (world.responses[1] - world.responses[0])
            yield "itt", f"ITT({treated}, {control})", world.ratio(gain, everyone)
            yield "cace", f"CACE({treated}, {control})", world.ratio(gain, complies)

    def records(
        self, scenario: Scenario, role: str, units: int, random: np.random.Generator
    ) -> Iterator[pl.DataFrame]:
        """A sample, in batches."""
        clusters = self._draw_groups(scenario.world, role, self.clusters, random)
        sizes = random.gamma(4, size=self.clusters)
        for start in range(0, units, _BATCH):
            size = min(_BATCH, units - start)
            if self.clusters:
                members = random.choice(self.clusters, size, p=sizes / sizes.sum())
                groups = clusters.with_row_index("cluster", 1)[members]
            else:
                groups = self._draw_groups(scenario.world, role, size, random)
            yield self._observe(scenario, groups, random)

    def _draw_groups(
        self, world: World, role: str, size: int, random: np.random.Generator
    ) -> pl.DataFrame:
        """What is drawn once for a cluster, or else for a unit. `shift` is part of a prognosis."""
        date, likeness = random.standard_normal((2, size))
        groups = pl.DataFrame({"shift": _DRIFT * date + _LIKENESS * likeness})
        if role != "trial":
            return groups
        wave = (ndtr(date) * len(_RAMP)).astype(np.int64)
        each = (_RAMP[wave] if self.waves else np.ones(size)) / world.m
        arm = np.maximum(world.m - 1 - random.random(size) // each, 0).astype(np.int64)
        groups = groups.with_columns(arm=arm)
        chance = np.where(arm > 0, each, 1 - (world.m - 1) * each).round(9)
        return groups.with_columns(wave=wave + 1, chance=chance) if self.waves else groups

    def _observe(
        self, scenario: Scenario, groups: pl.DataFrame, random: np.random.Generator
    ) -> pl.DataFrame:
        world, size, extra = scenario.world, len(groups), dict[str, pl.Series | Floats | Ints]()
        trait, noise = random.standard_normal((2, size))
        if self.weights:  # a weight is the population's density of the trait over the sample's
            trait += _OVERSAMPLED
            ratio = np.exp(_OVERSAMPLED * (_OVERSAMPLED / 2 - trait))
            extra["sampling_weight"] = (100 * ratio).round(4)
        rest = np.sqrt(1 - _DRIFT**2 - _LIKENESS**2 - _SELECTION**2)
        prognosis = groups["shift"].to_numpy() + _SELECTION * trait + rest * noise
        stratum = random.choice(len(world.mix), size, p=world.mix)
        kind = world.type_at(stratum, ndtr(prognosis))
        taken = world.taken[kind]
        if "arm" in groups:
            arm = groups["arm"].to_numpy()
            complies = random.random(size) < (_compliance(world)[kind] if self.noncompliance else 1)
            taken = np.where(complies, arm, taken)
            extra |= {"assigned": named(scenario.treatment[1], arm)} if self.noncompliance else {}
        outcome = world.responses[taken, kind]
        if self.censoring:
            outcome, extra["days"] = _followed(outcome, scenario.event_free % world.n, random)
        recorded = groups.drop("shift", "arm", strict=False)
        return scenario.rows(stratum, taken, outcome).with_columns(*recorded, **extra)


def _compliance(world: World) -> Floats:
    """(types,) who takes what is assigned: more of the healthy. The rest choose for themselves."""
    return np.asarray(0.5 + 0.4 * world.responses[0] / (world.n - 1))


def _followed(state: Ints, event_free: int, random: np.random.Generator) -> tuple[Ints, Ints]:
    """What ended each follow-up, and on which day. Each kind of event has a pace of its own."""
    event = np.ceil(HORIZON * random.beta(1 + state % 3, 2))
    event[state == event_free] = np.inf
    left = random.integers(1, 2 * HORIZON, len(state))
    return np.where(event <= left, state, event_free), np.minimum(event, left).astype(np.int64)
