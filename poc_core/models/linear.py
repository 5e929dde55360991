"""The penalized linear model: fit, look for what the residuals still hold, and fit again."""

import numpy as np

from poc_core.model import Floats
from poc_core.models.basis import Basis
from poc_core.models.features import Features
from poc_core.models.levels import Levels
from poc_core.models.search import Finding, Search
from poc_core.models.shrinkage import FIXED, WIDEST, Posterior, Prior
from poc_core.models.terms import ONE, Term, add_terms, evaluated, table
from poc_core.models.training import FEW_RECORDS, Training

_ROUNDS = 6
"""Of search. A number may need a spline and steps, and a step may then enter a product."""

_STEPS = 12
"""Of Newton's method in a round, at most. Each takes an absent class's log odds down by 1."""

_ROUGH = 0.1
"""A step's mean square, after which the error left is about a hundredth, and the search can run."""

_UPDATES = 3
"""Of the prior, for each pass over the rows."""

_PAIRED = 32
"""The strongest terms, whose products are tried."""

_SURFACED = 12
"""The strongest numbers, whose surfaces are tried."""

_ABSENT = 7.0
"""The log odds at which the term for an empty tail starts."""

_ARMS, _SLOPES, _OWN_SLOPES, _OWN_FOUND = range(FIXED + 1, FIXED + 5)
"""The prior's first groups. Each finding has one more, for its common part."""


class Linear:
    """One model while it is fitted. Its score is `training.start + slopes @ terms + levels`."""

    def __init__(self, features: Features, basis: Basis, training: Training) -> None:
        self.features, self.basis, self.training = features, basis, training
        self.learns = training.varies and training.records >= FEW_RECORDS
        self.terms: list[Term] = [(f,) for f in (basis.factors if self.learns else [ONE])]
        self.pairable = set(self.terms[1:])
        self.values = evaluated(table(self.terms), features, training.rows)
        self.levels = {
            j: Levels.of(features.labels[training.rows, j], features.levels[j], training)
            for j in (basis.many_levels if self.learns else [])
        }
        size = len(self.terms)
        group = np.repeat([[_SLOPES], [_OWN_SLOPES]], size, axis=1)
        group[:, 0] = FIXED, _ARMS
        variance = np.repeat([[0.5 / size], [0.1 / size]], size, axis=1)
        variance[:, 0] = WIDEST, 0.1
        self.prior = Prior(group, variance)
        self.fit = Posterior(np.zeros(size), np.zeros((training.arms, size)), np.zeros((2, size)))
        self.score = np.full(len(training.rows), training.start)
        self.residuals = training.at(self.score)
        self.dispersion = 1.0

    def learn(self) -> None:
        if not self.training.varies:
            return
        self._converge(_ROUGH)
        for _ in range(_ROUNDS if self.learns else 0):
            if not (found := self._findings()):
                break
            self._admit(found)
            self._converge(_ROUGH)
        self._converge(0)

    def _converge(self, tolerance: float) -> None:
        """Until a step's mean square is under `tolerance`, or it adds nothing to the likelihood."""
        for _ in range(_STEPS):
            before, dispersion = self.score, self.dispersion
            for levels in self.levels.values():
                gradient = self.training.weights * self.residuals.values
                self._move(levels.step(gradient, self.residuals.curvature, self.dispersion))
            self._newton()
            if self.training.kind == "mean":
                spent = self.fit.freedom.sum() + sum(each.freedom for each in self.levels.values())
                left = max(self.training.records - spent, 0)
                self.dispersion = (2 * self.residuals.loss + 1) / (left + 1)
            change = self.score - before
            gain = self.residuals.curvature @ change**2 / self.dispersion
            is_small = np.abs(change).max() < 0.3 * self.dispersion**0.5
            settled = is_small or gain < 0.5 + tolerance * self.residuals.curvature.sum()
            if settled and self.dispersion > 0.8 * dispersion:
                break

    def _newton(self) -> None:
        hessian, gradient = self._derivatives()
        pull = gradient + np.matvec(hessian, self.fit.slopes)
        least = 0.05 / hessian[:, 0, 0].sum()  # as good as 0, but a variance can grow back from it
        arms = int(np.count_nonzero(hessian[:, 0, 0]))
        pooled = np.array([_SLOPES, _OWN_SLOPES, _OWN_FOUND])
        fit = self.prior.posterior(hessian, pull)
        self.prior = self.prior.singled_out(fit, pooled, arms)
        for _ in range(_UPDATES):
            self.prior = self.prior.refitted(fit, least)
            fit = self.prior.posterior(hessian, pull)
        before = self._objective()
        self._take(fit, start := self.fit)
        for _ in range(_STEPS):
            if self._objective() <= before + 0.01:
                break
            self._take(self.fit.halfway_to(start), self.fit)

    def _derivatives(self) -> tuple[Floats, Floats]:
        """(arms, terms, terms) and (arms, terms), of the log likelihood in each arm's slopes."""
        gradient = np.zeros_like(self.fit.own)
        hessian = np.zeros((*gradient.shape, len(self.terms)))
        by_row = (self.training.weights * self.residuals.values).astype(np.float32)
        root = np.sqrt(self.residuals.curvature).astype(np.float32)
        for arm, rows in self.training.blocks:
            gradient[arm] += self.values[:, rows] @ by_row[rows]
            block = self.values[:, rows] * root[rows]
            hessian[arm] += block @ block.T
        # Single precision is twice as fast. This outweighs its rounding, and only damps the step.
        hessian *= 1 + 2e-5 * np.eye(len(self.terms))
        return hessian / self.dispersion, gradient / self.dispersion

    def _objective(self) -> float:
        return self.residuals.loss / self.dispersion + self.prior.penalty(self.fit)

    def _take(self, fit: Posterior, before: Posterior) -> None:
        change, step = np.zeros_like(self.score), fit.slopes - before.slopes
        for arm, rows in self.training.blocks:
            add_terms(step[arm], self.values, rows.start, change[rows])
        self.fit = fit
        self._move(change)

    def _move(self, change: Floats) -> None:
        self.score = self.score + change
        self.residuals = self.training.at(self.score)

    def _findings(self) -> list[Finding]:
        search = Search(self.training, self.residuals, self.dispersion)
        numbers = self.basis.numbers
        strongest = [self.terms[t] for t in np.argsort(-abs(self.fit.slopes).max(0), kind="stable")]
        terms = [term for term in strongest if term in self.pairable][:_PAIRED]
        if found := self._new(*search.bends(self.basis), *search.products(terms, self.features)):
            return found
        # Blunter terms wait for the sharper ones, whose effects they would take up.
        place = {number.slope.column: j for j, number in enumerate(numbers)}
        columns = dict.fromkeys(factor.column for term in strongest for factor in term)
        among = sorted([place[column] for column in columns if column in place][:_SURFACED])
        terms += [(numbers[j].halves,) for j in among]
        products = self._new(*search.products(terms, self.features))
        return products + self._new(*search.surfaces(self.basis, among))

    def _new(self, *found: Finding) -> list[Finding]:
        return [finding for finding in found if not set(finding.terms) <= set(self.terms)]

    def _admit(self, found: list[Finding]) -> None:
        terms = [term for finding in found for term in finding.terms]
        sizes = [len(finding.terms) for finding in found]
        absent = np.repeat([finding.absent for finding in found], sizes)
        first = max(self.prior.group.max(), _OWN_FOUND) + 1
        group = first + np.repeat(np.arange(2 * len(found)).reshape(2, -1), sizes, axis=1)
        group[0, absent != 0] = FIXED
        group[1, np.repeat(sizes, sizes) == 1] = _OWN_FOUND
        variance = np.where(group == FIXED, WIDEST, [[1.0], [0.1]])
        self.prior = Prior(
            np.hstack([self.prior.group, group]), np.hstack([self.prior.variance, variance])
        )
        self.terms += terms
        self.pairable.update(each.terms[0] for each in found if len(each.terms) == 1)
        values = evaluated(table(terms), self.features, self.training.rows)
        self.values = np.vstack([self.values, values])
        self._take(self.fit.extended(_ABSENT * absent), self.fit.extended(np.zeros(len(terms))))
