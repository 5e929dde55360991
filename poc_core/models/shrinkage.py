"""Empirical Bayes for slopes that arms share: an arm's slope is a common one plus its own.

Both parts have normal priors about 0. Terms are pooled into groups, and each group's variance is
the one that makes the records likeliest (MacKay's updates).
"""

from dataclasses import dataclass

import numpy as np

from poc_core.model import Floats, Ints, sums

WIDEST = 100.0
"""A prior variance that allows any effect, in log odds or in standard deviations."""

FIXED = 0
"""The group whose variance stays the widest."""


def evidence(chi_square: Floats, freedom: Floats | int) -> Floats:
    """The log Bayes factor of `freedom` normal estimates, under the prior that suits them best."""
    ratio = np.maximum(chi_square / np.maximum(freedom, 1), 1)
    gain: Floats = freedom * (ratio - 1 - np.log(ratio)) / 2
    return gain


def hurdle(tried: int) -> float:
    """The evidence that the best of so many needs. Noise seldom clears it."""
    return float(np.log(tried + 1) + 1)


@dataclass(frozen=True)
class Posterior:
    common: Floats
    """(terms,)"""
    own: Floats
    """(arms, terms)"""
    freedom: Floats
    """(2, terms) the degrees of freedom that each term spends, in common and over the arms."""

    @property
    def slopes(self) -> Floats:
        return self.common + self.own

    @property
    def squares(self) -> Floats:
        return np.stack([self.common**2, (self.own**2).sum(0)])

    def extended(self, common: Floats) -> "Posterior":
        more = ((0, 0), (0, len(common)))
        return Posterior(
            np.append(self.common, common), np.pad(self.own, more), np.pad(self.freedom, more)
        )

    def halfway_to(self, other: "Posterior") -> "Posterior":
        return Posterior((self.common + other.common) / 2, (self.own + other.own) / 2, self.freedom)


@dataclass(frozen=True)
class Prior:
    group: Ints
    """(2, terms) for the common slopes, and for the arms' own."""
    variance: Floats
    """(2, terms)"""

    def penalty(self, posterior: Posterior) -> float:
        return float((posterior.squares / self.variance).sum() / 2)

    def posterior(self, hessian: Floats, pull: Floats) -> Posterior:
        """Under the log likelihood `pull @ slopes - slopes @ hessian @ slopes / 2` of each arm.

        The arms' own slopes are eliminated first, so the work grows only linearly with the arms.
        """
        precision, own_precision = 1 / self.variance
        if len(hessian) == 1:
            covariance = np.linalg.inv(hessian[0] + np.diag(precision))
            freedom = np.stack([(covariance * hessian[0]).sum(1), np.zeros_like(precision)])
            return Posterior(covariance @ pull[0], np.zeros_like(pull), freedom)
        inverse = np.linalg.inv(hessian + np.diag(own_precision))
        taken, alone = inverse @ hessian, np.matvec(inverse, pull)
        left = own_precision[:, None] * taken.sum(0)
        covariance = np.linalg.inv(left + np.diag(precision))
        common = covariance @ (own_precision * alone.sum(0))
        shared = ((taken @ covariance) * taken).sum((0, 2))
        own_freedom = np.einsum("att->t", taken) - own_precision * shared
        freedom = np.stack([(covariance * left.T).sum(1), own_freedom])
        return Posterior(common, alone - taken @ common, freedom.clip(0))

    def refitted(self, posterior: Posterior, least: float) -> "Prior":
        """variance = a group's sum of squares / its degrees of freedom"""
        group = self.group.ravel()
        squares = sums(group, posterior.squares.ravel(), 0)
        freedom = sums(group, posterior.freedom.ravel(), 0)
        variance = (squares / np.maximum(freedom, 1e-12)).clip(min(least, WIDEST), WIDEST)
        variance[FIXED] = WIDEST
        return Prior(self.group, variance[self.group])

    def singled_out(self, posterior: Posterior, pooled: Ints, arms: int) -> "Prior":
        """Give a clear effect a group to itself, so that it and a pool of noise part company."""
        most = np.array([[1], [max(arms - 1, 1)]])
        kept = (posterior.freedom / most).clip(1e-9, 1 - 1e-9)
        chi_square = posterior.squares / (self.variance * kept * (1 - kept))
        may = np.isin(self.group, pooled)
        clear = may & (evidence(chi_square, most) > [[hurdle(count)] for count in may.sum(1)])
        group, variance = self.group.copy(), self.variance.copy()
        group[clear] = max(group.max(), pooled.max()) + 1 + np.arange(clear.sum())
        variance[clear] = (posterior.squares / (most * kept**2))[clear].clip(max=WIDEST)
        return Prior(group, variance)
