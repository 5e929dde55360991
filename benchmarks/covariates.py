"""What covariates gain, and whether their intervals cover, in seeded simulations.

A world gives each unit its chance of the outcome under each treatment, and of taking the treatment.
The true bounds are those of the true chances, averaged over a large draw of the target.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import polars as pl
from scipy.special import expit
from sklearn.base import BaseEstimator, RegressorMixin

import poc_core as poc
from benchmarks.precision import BINARY, EFFECT, PNS

Chances = Callable[[np.ndarray], np.ndarray]


def linear(z: np.ndarray) -> np.ndarray:
    base = 1.5 * z[0] + z[1] - 0.8 * z[2] + 0.5 * z[3]
    return expit([base - 0.2, base + 0.3 + 0.9 * z[4] - 0.5 * z[0]])


def nonlinear(z: np.ndarray) -> np.ndarray:
    base = 2.5 * np.sign(z[0]) * (z[1] > -0.5) + 1.2 * (z[2] ** 2 - 1)
    return expit([base - 0.3, base + 0.3 + 1.8 * np.sin(1.5 * z[3])])


def noise(z: np.ndarray) -> np.ndarray:
    return np.array([[0.4], [0.5]]) + 0 * z[0]


def null(z: np.ndarray) -> np.ndarray:
    return expit([z[0], z[0]])


def takers(z: np.ndarray) -> np.ndarray:
    return expit(0.7 * z[0] - 0.4 * z[2] + 0.5 * (np.abs(z[1]) - 0.8))


class Contrary(RegressorMixin, BaseEstimator):
    """A bad learner: it predicts from an irrelevant column, with great confidence."""

    def fit(self, x: np.ndarray, y: np.ndarray, sample_weight: object = None) -> "Contrary":
        self.slope_ = 1 if y.mean() > 0.5 else -1
        return self

    def predict(self, x: np.ndarray) -> np.ndarray:
        return expit(self.slope_ * (3 * x[:, 7] + 1))


@cache
def _chances(world: Chances) -> tuple[np.ndarray, np.ndarray]:
    """Under control and treatment, for a million units."""
    return world(np.random.default_rng(0).normal(size=(5, 1_000_000)))


@dataclass(frozen=True)
class Case:
    world: Chances
    query: str = PNS
    covariates: int = 10
    trial: bool = True
    registry: bool = False
    shift: float = 0
    """How far the trial's first covariate is from the registry's."""
    keys: dict[str, object] = field(default_factory=dict)
    learner: object = None

    def draw(self, role: str, records: int, random: np.random.Generator) -> pl.DataFrame:
        z = random.normal(size=(self.covariates, records))
        z[0] += self.shift * (role == "trial")
        x = 1 * (random.random(records) < (0.5 if role == "trial" else takers(z)))
        y = 1 * (random.random(records) < np.choose(x, self.world(z)))
        return pl.DataFrame({"x": x, "y": y} | dict(zip(self.names, z, strict=True)))

    @property
    def names(self) -> list[str]:
        return [f"z{at}" for at in range(self.covariates)]

    def truth(self, *, with_covariates: bool = True) -> tuple[float, float]:
        control, treated = _chances(self.world)
        if self.query == EFFECT:
            return (treated - control).mean(), (treated - control).mean()
        if not with_covariates:
            control, treated = control.mean(), treated.mean()
        lower, upper = np.maximum(treated - control, 0), np.minimum(treated, 1 - control)
        # Only the covariates sway the choice, so a registry adds nothing to the true bounds.
        return np.mean(lower), np.mean(upper)

    def run(self, records: int, seed: int) -> dict[str, float]:
        random = np.random.default_rng([records, seed])
        roles = ["trial"] * self.trial + ["registry"] * self.registry
        study = BINARY | {"covariates": self.names, "queries": {"q": self.query}} | self.keys
        frames = {role: self.draw(role, records, random) for role in roles}
        result = poc.analyze(study, **frames, learner=self.learner)
        plain = result.without_covariates.row(0, named=True)
        row = result.rollups.row(0, named=True) | {"stopped": result.manifest["status"] != "ok"}
        return row | {"plain": (plain["ci_upper"] or np.nan) - (plain["ci_lower"] or 0)}


ADJUSTED = {"query": EFFECT, "trial": False, "registry": True, "keys": {"assume": ["unconfounded"]}}
CASES = {
    "PNS, linear": Case(linear),
    "PNS, nonlinear": Case(nonlinear),
    "PNS, no effect": Case(null),
    "PNS, 50 covariates of noise": Case(noise, covariates=50),
    "an effect, 50 covariates of noise": Case(noise, EFFECT, 50),
    "an effect, linear": Case(linear, EFFECT),
    "PNS, with a bad learner": Case(linear, learner=Contrary()),
    "an effect, with a bad learner": Case(linear, EFFECT, learner=Contrary()),
    "an adjusted effect, linear": Case(linear, **ADJUSTED),
    "an adjusted effect, nonlinear": Case(nonlinear, **ADJUSTED),
    "PNS, from a shifted trial": Case(linear, registry=True, shift=-0.8),
    "an effect, from a shifted trial": Case(nonlinear, EFFECT, registry=True, shift=-0.8),
}


def simulate(case: Case, records: int, replicates: int) -> dict[str, float]:
    runs = pl.DataFrame([case.run(records, seed) for seed in range(replicates)])
    (lower, upper), (least, most) = case.truth(), case.truth(with_covariates=False)
    covers = (runs["ci_lower"] <= lower) & (runs["ci_upper"] >= upper) & ~runs["stopped"]
    gained = most - least - (runs["upper"] - runs["lower"]).mean()
    possible = most - least - (upper - lower)
    return {
        "coverage": covers.fill_null(False).mean(),
        "bias of lower": runs["lower"].mean() - lower,
        "narrowing": gained / possible if possible > 0.01 and not case.registry else np.nan,
        "width": (runs["ci_upper"] - runs["ci_lower"]).mean() / runs["plain"].fill_nan(None).mean(),
    }


def main() -> None:
    print("| case | records | coverage | bias of `lower` | narrowing | width over none's |")
    for name, case in CASES.items():
        for records, replicates in ((500, 200), (5000, 100), (50_000, 30)):
            figures = simulate(case, records, replicates).values()
            row = "| {} | {:,} | {:.1%} | {:+.4f} | {:.0%} | {:.2f} |".format(
                name, records, *figures
            )
            print(row.replace("nan%", ""), flush=True)


if __name__ == "__main__":
    main()
