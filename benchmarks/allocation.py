"""Seeded simulations of the test behind the checks of allocation: false alarms, and power."""

from dataclasses import dataclass

import numpy as np

from poc_core.counts.cells import BUCKETS
from poc_core.inference.association import Draws, p_unrelated
from poc_core.model import combined
from poc_core.tuning import TEST_LEVEL


@dataclass(frozen=True)
class Trial:
    units: int
    levels: int
    chance: tuple[float, ...] = (0.5,)
    """Of treatment, in each wave. Later waves are commoner in later levels."""
    shift: float = 0.1
    """Under the alternative, what every other level adds to it."""
    clusters: int = 0
    """Of very unequal sizes, and randomized whole."""
    is_nested: bool = True
    """Whether a cluster lies in one level."""
    spread: float = 0.0
    """The standard deviation of the weights' logarithm. Every other level weighs e^(2 spread)."""
    is_known: bool = False
    is_paired: bool = False


TRIALS = {
    "2 levels of 2,000": Trial(4000, 2),
    "20 levels of 200": Trial(4000, 20, shift=0.15),
    "2,000 levels of 5": Trial(10_000, 2000, shift=0.3),
    "1% treated, 200 levels of 50": Trial(10_000, 200, (0.01,), shift=0.05),
    "Two waves, 10% and 50% treated": Trial(4000, 4, (0.1, 0.5)),
    "The same, by `propensity`": Trial(4000, 4, (0.1, 0.5), shift=0.15, is_known=True),
    "Propensities of 1% and 50%, 200 levels": Trial(10_000, 200, (0.01, 0.5), 0, is_known=True),
    "Matched pairs, 20 levels": Trial(4000, 20, shift=0.3, is_paired=True),
    "Heavy weights": Trial(10_000, 2, shift=0.2, spread=1.0),
    "40 clusters, 2 levels": Trial(4000, 2, (0.05,), shift=0.9, clusters=40),
    "400 clusters, 2 levels": Trial(4000, 2, (0.1,), shift=0.4, clusters=400),
    "5,000 clusters, 4 levels": Trial(10_000, 4, shift=0.2, clusters=5000),
    "20 clusters across 200 levels": Trial(4000, 200, shift=0, clusters=20, is_nested=False),
}


def drawn(trial: Trial, shift: float, random: np.random.Generator) -> tuple[Draws, np.ndarray]:
    """The cells that counting would give, and their levels."""
    groups = trial.clusters or trial.units
    level = random.integers(trial.levels, size=groups)
    wave = random.binomial(len(trial.chance) - 1, (level + 1) / (trial.levels + 1))
    chance = np.array(trial.chance)[wave]
    arm = (random.random(groups) < chance + shift * (level % 2)).astype(np.int64)
    if trial.is_paired:
        wave = np.arange(groups) // 2
        arm[::2] = random.random(groups // 2) < 0.5 + shift * (level[::2] % 2 - level[1::2] % 2)
        arm[1::2] = 1 - arm[::2]
    member = np.arange(groups)
    if trial.clusters:
        sizes = random.gamma(2, size=groups)
        member = random.choice(groups, trial.units, p=sizes / sizes.sum())
    level = level[member] if trial.is_nested else random.integers(trial.levels, size=trial.units)
    bucket = random.integers(BUCKETS if trial.clusters else 1, size=groups)[member]
    weight = np.exp(trial.spread * (random.standard_normal(trial.units) + 2 * (level % 2)))
    mass = weight / np.where(arm, chance, 1 - chance)[member] if trial.is_known else weight
    block = wave[member] * (not trial.is_known)
    cell = combined(level, block, arm[member], bucket)
    first = np.unique(cell, return_index=True)[1]
    units, total, squares = (np.bincount(cell, each) for each in (weight, mass, mass**2))
    cluster, known = bucket[first] if trial.clusters else None, total if trial.is_known else None
    draws = Draws(arm[member][first], block[first], units, total**2 / squares, cluster, known)
    return draws, level[first]


def p_values(trial: Trial, shift: float, runs: int) -> np.ndarray:
    random = np.random.default_rng(0)
    return np.array([p_unrelated(*drawn(trial, shift, random)) for _ in range(runs)])


def main() -> None:
    print("| trial | false alarms in 2,000 | shift | caught |")
    for name, trial in TRIALS.items():
        false = np.count_nonzero(p_values(trial, 0, 2000) < TEST_LEVEL)
        caught = np.mean(p_values(trial, trial.shift, 200) < TEST_LEVEL)
        power = f"{trial.shift:g} | {caught:.0%}" if trial.shift else "|"
        print(f"| {name} | {false} | {power} |", flush=True)


if __name__ == "__main__":
    main()
