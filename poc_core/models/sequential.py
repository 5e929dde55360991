"""A plan's value by sequentially doubly robust regression (Luedtke and others 2017; Diaz, Williams,
Hoffman and Schenck 2023). From the outcome Z backwards, at each step

    Q = the regression of Z on the history and the action
    Z = the mean of Q over the plan's actions + ratio * (Z - Q at the action taken)

The last Z is a record's score. Its mean is the plan's value if, at each step, either Q or the ratio
is right. A natural effect is two steps that set one action: x* for the mediators, then x. Nobody
takes both, so the second's residuals are carried back by the chance of x* given the mediators, in
place of x* itself. That is the multiply robust score of Tchetgen Tchetgen and Shpitser (2012).

What is unknown counts as a typical outcome. Its share is one more outcome, which moves the value
to either bound.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from poc_core.counts.folds import FOLDS
from poc_core.model import Flags, Floats, sums
from poc_core.models.steps import ActionModels, Moves, Policy, Positivity, Propensities, Step
from poc_core.models.task import Fitted, Task
from poc_core.models.units import Units

UNKNOWN = -1
"""The last reading: whether the outcome is unknown."""


@dataclass(frozen=True)
class Purpose:
    """What a model predicts at a step: a reading, a level of the action, or else going on."""

    step: Step
    reading: int | None = None
    level: int | None = None


Fit = Callable[[Sequence[tuple[Purpose, Task]]], Sequence[Fitted]]


@dataclass(frozen=True)
class FittedStep:
    """A step with its models."""

    choices: ActionModels
    covers: Sequence[Positivity | None]
    policy: Policy | None
    regressions: Sequence[Fitted | float] = ()
    """For each reading. One that does not vary is a number."""
    meets_unknown: Flags | None = None
    """(strata,) elsewhere none is predicted, so that one stratum's gaps do not blur another's."""

    @property
    def step(self) -> Step:
        return self.choices.step

    def propensities(self, units: Units, is_trusted: Flags) -> Propensities:
        return self.choices.propensities(
            units, self.choices.predicted(units), self.covers, is_trusted
        )

    def expected(self, units: Units, readings: Sequence[int] | None = None) -> Floats:
        """(readings, arms, rows) The last must be `UNKNOWN`."""
        features, shape = (
            units.features.only(self.step.history),
            (self.step.arms(units), len(units)),
        )
        models = self.regressions if readings is None else [self.regressions[r] for r in readings]
        found = [
            np.full(shape, each) if isinstance(each, float) else each.predict(features, units.fold)
            for each in models
        ]
        assert self.meets_unknown is not None
        found[UNKNOWN] *= self.meets_unknown[units.cells.stratum]
        return np.asarray(np.clip(found, 0, 1))


@dataclass(frozen=True)
class Scored:
    scores: Floats
    """(readings, rows) with `fill` for whatever is unknown."""
    weights: Floats
    """(rows,) of each record's own outcome."""
    published: Floats | None
    """The scores under the published rules, if rules were learned."""


@dataclass(frozen=True)
class PseudoOutcome:
    """(readings, rows) a pseudo-outcome, as a prediction and its correction."""

    value: Floats
    correction: Floats
    crosses: bool = False
    """Whether the correction is on the records of another arm."""

    @classmethod
    def last(cls, units: Units, fill: Floats) -> "PseudoOutcome":
        outcomes = np.vstack([units.outcomes[: len(fill) - 1], np.zeros(len(units))])
        value = np.where(np.isnan(units.outcomes[0]), fill[:, None], outcomes)
        return cls(value, np.zeros(value.shape))

    @property
    def target(self) -> Floats:
        return self.value if self.crosses else self.value + self.correction

    def back(
        self, step: Step, units: Units, expected: Floats, link: tuple[Moves, Floats], fill: Floats
    ) -> "PseudoOutcome":
        moves, carried = link
        value = np.einsum("ar,var->vr", moves.to, expected)
        value += np.outer(fill, (1 - moves.to.sum(axis=0)).round(12))
        own = expected[:, step.taken(units), np.arange(len(units))]
        correction = moves.ratio * (self.value - own) + carried * self.correction
        return PseudoOutcome(value, correction, step.other_world is not None)


@dataclass(frozen=True)
class FittedFormula:
    """One g-formula, fitted."""

    stages: Sequence[FittedStep]
    is_trusted: Flags
    """(strata,)"""
    fill: Floats
    """(readings,) what the unknown counts as."""

    def scored(self, units: Units) -> Scored:
        propensities = [stage.propensities(units, self.is_trusted) for stage in self.stages]
        expected = [stage.expected(units) for stage in self.stages]

        def under(policies: Sequence[Policy | None]) -> tuple[Floats, Floats]:
            pseudo, weights = PseudoOutcome.last(units, self.fill), None
            for at, stage in reversed(list(enumerate(self.stages))):
                link = _link(self.stages, propensities, at, units, policies[at])
                pseudo = pseudo.back(stage.step, units, expected[at], link, self.fill)
                weights = link[0].ratio if weights is None else weights * link[1]
            assert weights is not None
            return pseudo.target, weights

        policies = [stage.policy for stage in self.stages]
        published = [policy and policy.published for policy in policies]
        learns = any(ours is not theirs for ours, theirs in zip(policies, published, strict=True))
        return Scored(*under(policies), under(published)[0] if learns else None)

    def by_model(self, units: Units) -> Floats:
        """(readings, folds) the mean score if each fold's models in turn scored every unit."""
        means = []
        for fold in range(FOLDS):
            scored = self.scored(replace(units, fold=np.full(len(units), fold)))
            scores = scored.scores if scored.published is None else scored.published
            means.append(np.average(scores, axis=1, weights=units.weights))
        return np.transpose(means)


def _link(
    stages: Sequence[FittedStep],
    propensities: Sequence[Propensities],
    at: int,
    units: Units,
    policy: Policy | None,
) -> tuple[Moves, Floats]:
    """A step's moves, and the weight by which it carries the next step's residuals back."""
    step = stages[at].step
    moves = propensities[at].moves(step, units, policy)
    if at + 1 == len(stages) or (level := stages[at + 1].step.other_world) is None:
        return moves, moves.ratio
    return moves, moves.factors[level] * propensities[at + 1].chance[level] * step.goes_on(units)


@dataclass(frozen=True)
class Fitting:
    """Fits formulas on one sample."""

    units: Units
    fit: Fit
    aim: int = 1
    """1 if `best()` seeks the highest payoff, -1 if the lowest."""

    def formula(self, steps: Sequence[Step], readings: int, is_trusted: Flags) -> FittedFormula:
        units, choices = self.units, self._choices(steps)
        predicted = [each.predicted(units) for each in choices]
        stages, propensities, reach = self._forwards(choices, predicted, is_trusted)
        # A stratum in which nobody followed the plan would rest on the models alone.
        is_followed = sums(units.cells.stratum, reach[-1] > 0, len(is_trusted)) > 0
        if (is_trusted & ~is_followed).any():
            is_trusted = is_trusted & is_followed
            stages, propensities, reach = self._forwards(choices, predicted, is_trusted)
        is_known = ~np.isnan(units.outcomes[0])
        weights = units.weights[is_known] / max(units.weights[is_known].sum(), 1e-300)
        fill = np.append(units.outcomes[:readings, is_known] @ weights, 1)
        pseudo = PseudoOutcome.last(units, fill)
        for at in reversed(range(len(stages))):
            stage = self._regressed(stages[at], pseudo.target, reach[at + 1] > 0, fill)
            is_unknown = (pseudo.target[UNKNOWN] != 0) & (reach[at + 1] > 0)
            meets = sums(units.cells.stratum, is_unknown, len(is_trusted)) > 0
            stage = replace(stage, meets_unknown=meets)
            if stage.policy:
                rewards = partial(self._rewards, stage, propensities[at], fill)
                weights = units.weights * reach[at] * ~stage.step.is_absent(units)
                stage = replace(stage, policy=stage.policy.learned(units, weights, rewards))
            stages[at] = stage
            if at:
                link = _link(stages, propensities, at, units, stage.policy)
                pseudo = pseudo.back(stage.step, units, stage.expected(units), link, fill)
        return FittedFormula(stages, is_trusted, fill)

    def _choices(self, steps: Sequence[Step]) -> list[ActionModels]:
        asked = [ActionModels.tasks(step, self.units) for step in steps]
        tasks = [
            (Purpose(step, level=level), task)
            for step, (_, own) in zip(steps, asked, strict=True)
            for level, task in own.items()
        ]
        fitted = iter(self.fit(tasks))
        return [
            ActionModels(step, levels, {level: next(fitted) for level in own})
            for step, (levels, own) in zip(steps, asked, strict=True)
        ]

    def _forwards(
        self,
        choices: Sequence[ActionModels],
        predicted: Sequence[tuple[Floats, Floats]],
        trust: Flags,
    ) -> tuple[list[FittedStep], list[Propensities], list[Floats]]:
        """Also each record's weight before the first step, and after each."""
        units, stages, propensities, reach = self.units, [], [], [np.ones(len(self.units))]
        for at, (each, chances) in enumerate(zip(choices, predicted, strict=True)):
            step, arrives = each.step, reach[-1] > 0
            crosses = step.other_world is not None
            wanted = step.policy.chances(units, step.taken(units)) if step.policy else ()
            covers = [
                Positivity.of(
                    step, units, level, arrives | crosses, row * arrives * ~step.is_absent(units)
                )
                for level, row in enumerate(wanted)
            ]
            stages.append(FittedStep(each, covers, step.policy))
            propensities.append(each.propensities(units, chances, covers, trust))
            before = reach[-1]
            if crosses:
                before = (
                    reach[-2] * _link(stages, propensities, at - 1, units, stages[-2].policy)[1]
                )
            reach.append(before * propensities[-1].moves(step, units, step.policy).ratio)
        return stages, propensities, reach

    def _regressed(
        self, stage: FittedStep, targets: Floats, is_met: Flags, fill: Floats
    ) -> FittedStep:
        """Every record helps to predict the outcomes. What is unknown is learned only from those
        that the plan meets, so that it is exactly 0 if it meets none."""
        regressions: list[Fitted | float] = []
        tasks: dict[int, tuple[Purpose, Task]] = {}
        for at, target in enumerate(targets):
            reading = UNKNOWN if at == len(targets) - 1 else at
            rows = is_met if reading == UNKNOWN else stage.step.goes_on(self.units)
            seen = target[rows]
            regressions.append(float(seen[0] if len(seen) else fill[at]))
            if len(seen) and np.ptp(seen) > 0:
                is_binary = bool(((seen == 0) | (seen == 1)).all())
                task = stage.step.task(self.units, rows, target, "chance" if is_binary else "mean")
                tasks[at] = Purpose(stage.step, reading), task
        fitted: Mapping[int, Fitted] = dict(zip(tasks, self.fit([*tasks.values()]), strict=True))
        return replace(stage, regressions=[fitted.get(*pair) for pair in enumerate(regressions)])

    def _rewards(
        self, stage: FittedStep, propensities: Propensities, fill: Floats, fold: int
    ) -> Floats:
        """Each level's worst case."""
        units = replace(self.units, fold=np.full(len(self.units), fold))
        value, unknown = stage.expected(units, (0, UNKNOWN))
        worst = float(self.aim < 0)
        value = np.where(propensities.is_covered, value + (worst - fill[0]) * unknown, worst)
        is_filler = ~propensities.chance.any(
            axis=1, keepdims=True
        )  # recorded only where none applies
        return np.asarray(self.aim * value - is_filler)[:-1]
