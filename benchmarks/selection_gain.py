"""What a selection truly gains, and whether its total says so, in seeded simulations.

`python -m benchmarks.selection_gain 0.1` runs a tenth of the replicates.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from scipy.special import expit

import poc_core as poc
from benchmarks.precision import BINARY, EFFECT, Z, cells

RULES = ("learned", "confident", "worst-case", "midpoint")
VALUE, COST, SIZE = 100, 2, 1000
"""Of one more success, of acting on a unit, and of each stratum in the population."""

EFFECTS: dict[str, Callable[[np.random.Generator, int], np.ndarray]] = {
    "the same everywhere": lambda _, strata: np.full(strata, 0.05),
    "mixed": lambda random, strata: random.normal(0.02, 0.054, strata),
    "5% large": lambda _, strata: np.where(np.arange(strata) % 20, 0, 0.263),
    "none": lambda _, strata: np.zeros(strata),
}


def judged(result: poc.Result, truth: float, best: float) -> dict[str, float]:
    total = result.manifest["selection"]["total"]
    return {
        "truth": truth,
        "best": best,
        "error": total["lower"] - truth,
        "covers": total["ci_lower"] - 1e-6 <= truth <= total["ci_upper"] + 1e-6,
        "margin": (total["ci_upper"] - total["ci_lower"]) / 2,
    }


def by_strata(
    effects: str, rule: str, seed: int, strata: int = 300, arm: int = 100, **keys: object
) -> dict[str, float]:
    random = np.random.default_rng(seed)
    effect = EFFECTS[effects](random, strata)
    rates = np.column_stack([np.full(strata, 0.3), 0.3 + effect])
    action = {"gain": EFFECT, "scale": VALUE, "cost": COST}
    study = BINARY | {"strata": ["s"], "trial": {"count": "n"}, "population": {"count": "n"}}
    study["selection"] = {"rule": rule, "actions": {"act": action}, **keys}
    population = pl.DataFrame({"s": range(strata), "n": SIZE})
    result = poc.analyze(study, cells(np.full((strata, 2), arm), rates, random), None, population)
    gains = VALUE * effect - COST
    return judged(result, result.selection["units_selected"] @ gains, SIZE * gains.clip(0).sum())


def flat(z: np.ndarray) -> np.ndarray:
    return expit(z[0] - 1) * np.ones((3, 1)) * 0.8 + [[0], [0.02], [0.04]]


def smooth(z: np.ndarray) -> np.ndarray:
    base = z[0] - 1
    return expit([base, base + 0.15 + 0.3 * z[1], base + 0.25 - 0.3 * z[2] + 0.15 * z[0]])


def pockets(z: np.ndarray) -> np.ndarray:
    base = 0.8 * z[0] + 0.5 * z[3] ** 2 - 1.5
    return expit(
        [base, base + 0.8 * (z[1] > 0.3) * (z[2] < 0.5), base + 0.7 * (np.abs(z[4]) < 0.6)]
    )


@dataclass(frozen=True)
class Market:
    """Customers with six covariates, and their chances to buy: left alone, mailed, or called."""

    world: Callable[[np.ndarray], np.ndarray]
    keys: dict[str, object] = field(default_factory=dict)

    NAMES = tuple(f"z{at}" for at in range(6))
    ARMS, COSTS = ("none", "mail", "call"), np.array([0, COST, 2 * COST])

    def customers(self, size: int, random: np.random.Generator) -> pl.DataFrame:
        z = random.normal(size=(len(self.NAMES), size))
        return pl.DataFrame({"id": np.arange(size)} | dict(zip(self.NAMES, z, strict=True)))

    def chances(self, customers: pl.DataFrame) -> np.ndarray:
        return self.world(customers.select(self.NAMES).to_numpy().T)

    def outcomes(self, customers: pl.DataFrame, arm: np.ndarray, random: np.random.Generator):
        bought = random.random(len(arm)) < np.choose(arm, self.chances(customers))
        return customers.with_columns(x=pl.Series(self.ARMS).gather(arm), y=1 * bought)

    def gains(self, customers: pl.DataFrame) -> np.ndarray:
        chances = self.chances(customers)
        return VALUE * (chances - chances[0]) - self.COSTS[:, None]

    def study(self, **keys: object) -> dict[str, object]:
        actions = {
            arm: {"gain": f"E(Y[{arm}]) - E(Y[none])", "scale": VALUE, "cost": float(cost)}
            for arm, cost in zip(self.ARMS[1:], self.COSTS[1:], strict=True)
        }
        return BINARY | {
            "covariates": list(self.NAMES),
            "treatment": {"column": "x", "levels": list(self.ARMS)},
            "population": {"id": "id"},
            "selection": {"actions": actions, **self.keys, **keys},
        }

    def arms(self, result: poc.Result) -> np.ndarray:
        return (
            result.assignments["action"]
            .fill_null("none")
            .cast(pl.Enum(self.ARMS))
            .to_physical()
            .to_numpy()
        )

    def run(self, records: int, seed: int) -> dict[str, float]:
        random = np.random.default_rng(seed)
        trial = self.outcomes(
            self.customers(records, random), random.integers(3, size=records), random
        )
        people = self.customers(5000, random)
        result, gains = poc.analyze(self.study(), trial, None, people), self.gains(people)
        return judged(result, np.choose(self.arms(result), gains).sum(), gains.max(axis=0).sum())

    def loop(self, size: int, seed: int, months: int = 3) -> list[dict[str, float]]:
        """A first trial, and then each month's assignments as more of it."""
        random, found = np.random.default_rng(seed), []
        first = self.outcomes(self.customers(3000, random), random.integers(3, size=3000), random)
        trial = first.with_columns(propensity=1 / 3)
        for month in range(months):
            people = self.customers(size, random)
            study = self.study(holdout=0.2, seed=month) | {"trial": {"propensity": "propensity"}}
            result, gains = poc.analyze(study, trial, None, people), self.gains(people)
            truth = np.choose(arms := self.arms(result), gains).sum()
            found.append(judged(result, truth, gains.max(axis=0).sum()))
            seen = self.outcomes(people, arms, random).with_columns(
                result.assignments["propensity"]
            )
            trial = pl.concat([trial, seen])
        return found


def summary(name: str, runs: list[dict[str, float]]) -> str:
    """The bias is in standard deviations of the total's own errors."""
    truth, best, bias, covers, margin = pl.DataFrame(runs).mean().row(0)
    error = np.std([run["error"] for run in runs]) or np.inf
    figures = f"{best / 1000:,.1f} | {truth / 1000:,.1f} | {bias / error:+.2f} | {covers:.1%}"
    return f"| {name} | {figures} | {margin / Z / error:.2f} |"


def main(scale: float = 1) -> None:
    many, few = range(round(300 * scale)), range(round(100 * scale))
    print("| design | best possible | true gain | bias | coverage | margin over the ideal |")
    for effects in EFFECTS:
        for rule in RULES[:3]:  # the bounds meet, so the midpoint is the worst case
            print(
                summary(f"{effects}, {rule}", [by_strata(effects, rule, s) for s in many]),
                flush=True,
            )
    for name, keys in {
        "mixed, with a budget": {"budget": 100_000},
        "mixed, 5 strata of 1,000": {"strata": 5, "arm": 1000},
        "mixed, 2,000 strata of 5": {"strata": 2000, "arm": 5},
    }.items():
        print(summary(name, [by_strata("mixed", "learned", s, **keys) for s in many]), flush=True)
    for name, market in {
        "covariates, no differences": Market(flat),
        "covariates, smooth": Market(smooth),
        "covariates, smooth, with a budget": Market(smooth, {"budget": 3000}),
        "covariates, pockets, 6 subgroups": Market(pockets, {"subgroups": 6}),
    }.items():
        print(summary(name, [market.run(6000, seed) for seed in few]), flush=True)
    for month, runs in enumerate(
        zip(*(Market(smooth).loop(10_000, s) for s in few[::2]), strict=True)
    ):
        print(summary(f"the loop, month {month + 1}", list(runs)), flush=True)


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
