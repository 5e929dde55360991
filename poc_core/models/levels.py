"""A label with many levels, as random effects: one for each level, and one for each arm there."""

from dataclasses import dataclass

import numpy as np

from poc_core.model import Codes, Floats, Ints, quotient, sums
from poc_core.models.shrinkage import WIDEST, evidence
from poc_core.models.training import Training

_VARIANCES = np.append(0, 2.0 ** np.arange(-10, 4))[:, None]
"""To choose among, in log odds or in the residuals' standard deviations."""

_LONGEST_STEP = 2.0
"""Of Newton's method, which overshoots on a level with a rare event."""


@dataclass
class Levels:
    cell: Ints
    """Of each training row: its place in `effects`."""
    effects: Floats
    """(arms, levels)"""
    apart: Floats
    """The prior variance of each level that has stood out from the rest, and else 0."""
    own_variance: float = 0.0
    freedom: float = 0.0

    @classmethod
    def of(cls, level: Codes, levels: int, training: Training) -> "Levels":
        effects = np.zeros((training.arms, levels))
        return cls(training.arm * levels + level, effects, np.zeros(levels))

    def step(self, gradient: Floats, curvature: Floats, dispersion: float) -> Floats:
        """Refit the effects with all else held, and return the change in each row's score."""
        before = self.effects
        weight = sums(self.cell, curvature, before.size).reshape(before.shape)
        pull = sums(self.cell, gradient, before.size).reshape(before.shape) + weight * before
        left = 1 / (1 + self.own_variance * weight)
        common, kept = self._common((left * pull).sum(0), (left * weight).sum(0), dispersion)
        pull -= weight * common
        if len(before) > 1:
            seen = weight > 0
            unfitted = weight * (1 - kept * quotient(left * weight, (left * weight).sum(0)))
            self.own_variance = _likeliest(pull[seen], unfitted[seen], dispersion)
        share = self.own_variance / (1 + self.own_variance * weight)
        self.freedom = kept.sum() + (share * weight).sum()
        self.effects = before + (common + share * pull - before).clip(-_LONGEST_STEP, _LONGEST_STEP)
        change: Floats = (self.effects - before).ravel()[self.cell]
        return change

    def _common(self, pull: Floats, weight: Floats, dispersion: float) -> tuple[Floats, Floats]:
        """Each level's effect, and the part of its raw estimate that it keeps."""
        chi_square = quotient(pull**2, weight * dispersion)
        self.apart[evidence(chi_square, 1) > 2 * np.log(len(pull))] = WIDEST
        pooled = (self.apart == 0) & (weight > 0)
        variance = np.maximum(self.apart, _likeliest(pull[pooled], weight[pooled], dispersion))
        share = variance / (1 + variance * weight)
        return share * pull, share * weight


def _likeliest(pull: Floats, weight: Floats, dispersion: float) -> float:
    """The variance of effects whose estimates are `pull / weight`. 0 unless another is clear."""
    spread = _VARIANCES * weight
    gain = (_VARIANCES * pull**2 / dispersion / (1 + spread) - np.log1p(spread)).sum(1) / 2
    return float(_VARIANCES[gain.argmax(), 0]) if gain.max() > 1 else 0.0
