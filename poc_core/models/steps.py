"""One step of a plan, with models: who takes each action, and where the plan can be followed.

A record weighs `g_plan(A | history) / g(A | history)`: how much likelier its action is under the
plan than it was. Where next to nobody like a unit took the plan's action, only a unit that took it
unbidden shows what follows, and the rest are unknown. So nothing is extrapolated.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from poc_core.hashing import Hashes, mix
from poc_core.model import Flags, Floats, Ints, quotient, sums
from poc_core.models.support import Support
from poc_core.models.task import Fitted, Kind, Task
from poc_core.models.units import Units
from poc_core.tuning import LEAST_SEEN, MOST_TRIMMED, OVERLAP

Rewards = Callable[[int], Floats]
"""(levels, rows) what each level is worth, by the models that never saw a given fold."""


class Policy(Protocol):
    @property
    def reads_natural(self) -> bool: ...

    def chances(self, units: Units, natural: Ints) -> Floats:
        """(levels, rows) They add up to less than 1 where a blank leaves the rule open."""

    def learned(self, units: Units, weights: Floats, rewards: Rewards) -> "Policy":
        """With each `best()` settled, for each fold by the others. Until then it draws lots."""

    @property
    def published(self) -> "Policy":
        """With the rules that all the folds give."""


@dataclass(frozen=True)
class Step:
    history: tuple[str, ...]
    needs: tuple[str, ...]
    """What is recorded next. A unit that drops out there is stood in for by its like."""
    action: str | None = None
    policy: Policy | None = None
    """Without one, nothing is done."""
    past: tuple[str, ...] = ()
    """The earlier actions."""
    other_world: int | None = None
    """If the step before set the same action, for the mediators: the level that it set."""

    def arms(self, units: Units) -> int:
        """The action's levels, and one more for units that it does not apply to."""
        return units.levels(self.action) + 1 if self.action else 1

    def taken(self, units: Units) -> Ints:
        if self.action is None:
            return np.zeros(len(units), np.int64)
        return units.codes(self.action).clip(max=units.levels(self.action))

    def is_absent(self, units: Units) -> Flags:
        if self.action is None:
            return np.ones(len(units), np.bool_)
        return units.codes(self.action) > units.levels(self.action)

    def goes_on(self, units: Units) -> Flags:
        return units.have([*self.history, *self.needs, *filter(None, [self.action])])

    def task(self, units: Units, rows: Flags, target: Floats | Flags, kind: Kind) -> Task:
        """Of a prediction from the history, under each arm."""
        task = units.task(self.history, rows, target, kind)
        return replace(task, arm=self.taken(units)[rows], arms=self.arms(units))

    def path(self, units: Units) -> Hashes:
        """A hash of each unit's stratum and earlier actions."""
        keys = mix(units.cells.stratum.astype(np.uint64))
        for name in self.past:
            keys = mix(keys + units.codes(name).astype(np.uint64))
        return keys


@dataclass(frozen=True)
class Moves:
    """What a plan does with some units at one step."""

    to: Floats
    """(arms, rows) the chance of going on in each arm. What is left of 1 is unknown."""
    factors: Floats
    """(arms, rows) the weight that a unit would have if it took that arm, and went on."""
    ratio: Floats
    """(rows,) the weight that it has."""


@dataclass(frozen=True)
class Propensities:
    """What the models say of some units at one step, each as (arms, rows)."""

    chance: Floats
    kept: Floats
    is_covered: Flags

    def moves(self, step: Step, units: Units, policy: Policy | None) -> Moves:
        taken, rows, arms = step.taken(units), np.arange(len(units)), len(self.chance)
        is_absent, is_seen = step.is_absent(units), self.kept > LEAST_SEEN

        def towards(natural: Ints, wanted: Floats) -> Floats:
            stays = (np.arange(arms)[:, None] == natural) & (step.other_world is None)
            return np.asarray(wanted * (self.is_covered | stays) * is_seen)

        def wanted(natural: Ints) -> Floats:
            chances = policy.chances(units, natural) if policy else np.empty((0, len(units)))
            return np.vstack([chances * ~is_absent, is_absent])

        own, inflow = wanted(taken), np.zeros(self.chance.shape)
        for level in np.flatnonzero(self.chance.any(axis=1)):
            natural = np.full(len(units), level)
            given = wanted(natural) if policy and policy.reads_natural else own
            inflow += self.chance[level] * towards(natural, given)
        factors = quotient(inflow, self.chance * self.kept)
        return Moves(towards(taken, own), factors, factors[taken, rows] * step.goes_on(units))


@dataclass(frozen=True)
class Positivity:
    """Where the records show what follows one level of an action."""

    least: float
    """Of the chance that a unit takes it and goes on."""
    paths: Hashes
    support: Support

    @classmethod
    def of(
        cls, step: Step, units: Units, level: int, followers: Flags, wanted: Floats
    ) -> "Positivity | None":
        """`followers` kept to the plan so far, and `wanted` is who it sends to this level."""
        took = (step.taken(units) == level) & step.goes_on(units) & ~step.is_absent(units)
        if not (took.any() and wanted.any()):
            return None
        weights, features = units.weights, units.features.only(step.history)
        size, choosers = (
            weights @ took,
            weights @ (units.have(step.history) & ~step.is_absent(units)),
        )
        least = size / choosers * min(MOST_TRIMMED, OVERLAP / np.sqrt(size))
        sample, is_wanted = took & followers, wanted > 0
        due = float(min(weights @ sample, weights @ is_wanted))
        support = Support.of(
            features.take(sample), due, features.take(is_wanted), weights[is_wanted]
        )
        return cls(least, np.unique(step.path(units)[took]), support)


@dataclass(frozen=True)
class ActionModels:
    """The models of one step's action, and of dropping out after it."""

    step: Step
    levels: tuple[int, ...]
    """Those that occur."""
    models: Mapping[int | None, Fitted]
    """Of each level but the first, among those before it and itself; and, by None, of going on."""

    @staticmethod
    def tasks(step: Step, units: Units) -> tuple[tuple[int, ...], dict[int | None, Task]]:
        is_there = units.have([*step.history, *filter(None, [step.action])])
        chooses, taken = is_there & ~step.is_absent(units), step.taken(units)
        levels = tuple(np.flatnonzero(sums(taken, chooses, step.arms(units))).tolist())
        tasks: dict[int | None, Task] = {
            level: units.task(step.history, chooses & (taken <= level), taken == level, "chance")
            for level in levels[1:]
        }
        if not (goes_on := step.goes_on(units))[is_there].all():
            tasks[None] = step.task(units, is_there, goes_on, "chance")
        return levels, tasks

    def predicted(self, units: Units) -> tuple[Floats, Floats]:
        """(arms, rows) the chance of each arm, and of going on from it."""
        features, is_absent = units.features.only(self.step.history), self.step.is_absent(units)
        chance, left = np.zeros((self.step.arms(units), len(units))), 1.0 - is_absent
        for level in self.levels[::-1]:
            model = self.models.get(level)
            chance[level] = left * (model.predict(features, units.fold)[0] if model else 1)
            left = left - chance[level]
        chance[-1] = is_absent
        kept = self.models.get(None)
        return chance, kept.predict(features, units.fold) if kept else np.ones(chance.shape)

    def propensities(
        self,
        units: Units,
        predicted: tuple[Floats, Floats],
        covers: Sequence[Positivity | None],
        is_trusted: Flags,
    ) -> Propensities:
        """In a stratum that is not trusted, nobody stands in for anybody else."""
        (chance, kept), path = predicted, self.step.path(units)
        features = units.features.only(self.step.history)
        is_covered = np.zeros(chance.shape, np.bool_)
        for level, cover in enumerate(covers):
            if cover:
                is_covered[level] = chance[level] * kept[level] >= cover.least
                is_covered[level] &= np.isin(path, cover.paths) & cover.support.covers(features)
        return Propensities(chance, kept, is_covered & is_trusted[units.cells.stratum])
