"""How often a roll-up covers both of the population's true bounds, in seeded simulations.

The replicates of a design are the groups of one study.
"""

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

import poc_core as poc
from benchmarks.coverage import QUERIES, bound
from poc_core.simulate.scenarios import level_names
from poc_core.simulate.world import World, all_types, random_world


@dataclass(frozen=True)
class Design:
    strata: int
    trial: int
    """Records in a stratum, on average."""
    registry: int
    kind: str = "random"
    n: int = 2
    other_mix: bool = False
    blanks: float = 0
    """The share of the first outcome that is blanked, in both sources."""
    keys: dict[str, object] = field(default_factory=dict)


DESIGNS = {
    "5 strata of 400": Design(5, 400, 800, n=3),
    "200 strata of 10": Design(200, 10, 10),
    "200 strata of 3, often without an arm": Design(200, 3, 3),
    "no effect, 500 strata of 40": Design(500, 40, 40, "no effect"),
    "rare outcome, 100 strata of 20": Design(100, 20, 40, "rare outcome"),
    "trial with another mix": Design(50, 200, 200, other_mix=True),
    "registry of 40 in all": Design(20, 1000, 2),
    "registry 100 times the trial": Design(50, 20, 2000, n=3),
    "a third of one outcome blank": Design(30, 200, 400, blanks=1 / 3),
    "monotonicity assumed": Design(50, 60, 60, "monotone", keys={"assume": ["Y[x1] <= Y[x2]"]}),
    "unconfounded assumed": Design(50, 20, 100, "unconfounded", keys={"assume": ["unconfounded"]}),
}


def population(design: Design, random: np.random.Generator) -> World:
    world = random_world(design.strata, 2, design.n, random, concentration=0.7)
    taken, (first, second) = all_types(2, design.n)
    shares = world.shares * {
        "no effect": first == second,
        "rare outcome": 0.03 ** ((first == 0) | (second == 0)),
        "monotone": first <= second,
    }.get(design.kind, 1)  # fmt: skip
    if design.kind == "unconfounded":
        takers = random.uniform(0.2, 0.8, (design.strata, 1))
        shares = np.tile(shares[:, taken == 0], 2) * np.where(taken, takers, 1 - takers)
    mix = random.dirichlet(np.full(design.strata, 3))
    return replace(world, shares=shares / shares.sum(axis=1, keepdims=True), mix=mix)


def count_table(counts: np.ndarray) -> pl.DataFrame:
    """From (groups, strata, m, n + 1), with blank outcomes last."""
    treatments, outcomes = level_names(counts.shape[2], counts.shape[3] - 1)
    group, stratum, x, y = np.nonzero(counts)
    labels = {"x": pl.Series(treatments).gather(x), "y": pl.Series([*outcomes, None]).gather(y)}
    return pl.DataFrame({"group": group, "stratum": stratum, **labels, "n": counts[counts > 0]})


def analyze(trial: np.ndarray, registry: np.ndarray | None, **keys: object) -> poc.Result:
    treatments, outcomes = level_names(trial.shape[2], trial.shape[3] - 1)
    given = {"trial": trial, "registry": registry}
    frames = {role: count_table(counts) for role, counts in given.items() if counts is not None}
    study = {
        "strata": ["group", "stratum"],
        "rollups": [["group"]],
        "treatment": {"column": "x", "levels": treatments},
        "outcome": {"column": "y", "levels": outcomes},
        **{role: {"count": "n"} for role in frames},
    }
    return poc.analyze(study | keys, **frames)


def draw(
    world: World, role: str, size: int, groups: int, random: np.random.Generator, blanks: float = 0
) -> np.ndarray:
    counts = np.array([world.draw(role, size * len(world.mix), random) for _ in range(groups)])
    hidden = random.binomial(counts[..., :1], blanks)
    counts[..., :1] -= hidden
    return np.concatenate([counts, hidden], axis=-1)


def coverage(design: Design, replicates: int, seed: int = 0) -> dict[str, float]:
    random = np.random.default_rng(seed)
    world = population(design, random)
    queries = {name: text.format(m=2) for name, text in QUERIES.items() if name != "every arm"}
    given = np.ones((len(queries), design.strata))
    for at, name in enumerate(queries):
        given[at] = {
            "factual condition": world.joint[:, 0, 0],
            "condition on Y[x]": 1 - world.effects[:, 1, 0],
            "conditional sum": world.joint[:, 0].sum(axis=1),
        }.get(name, 1)
    weights = given * world.mix / (given @ world.mix)[:, None]
    true = bound(queries, world.effects, world.joint, confidence=False, **design.keys)
    lower, upper = (np.nansum(end * weights, axis=1) for end in (true.lower, true.upper))
    recruited = replace(world, mix=random.permutation(world.mix**2)) if design.other_mix else world
    trial = draw(recruited, "trial", design.trial, replicates, random, design.blanks)
    registry = draw(world, "registry", design.registry, replicates, random, design.blanks)
    rollups = analyze(trial, registry, queries=queries, **design.keys).rollups.filter(by="group")
    low, high = (
        rollups[end].to_numpy().reshape(replicates, -1) for end in ("ci_lower", "ci_upper")
    )
    covers = (low <= lower + 1e-9) & (high >= upper - 1e-9)
    is_defined = (rollups["status"] != "undefined").to_numpy().reshape(replicates, -1)
    return dict(zip(queries, (covers.sum(axis=0) / is_defined.sum(axis=0)).tolist(), strict=True))


def twins(strata: int, arm: int, rates: tuple[float, float], seed: int) -> dict[str, float]:
    """The population's PNS in a trial of many equal strata."""
    hits = np.random.default_rng(seed).binomial(arm, rates, (1, strata, 2))
    trial = np.stack([hits, arm - hits, 0 * hits], axis=-1)
    result = analyze(trial, None, queries={"pns": "PNS(x1, x2, y1)"}, rollups=[])
    return result.rollups.row(0, named=True) | {"plain": result.bounds["lower"].mean()}


def main() -> None:
    print("| design | least coverage | mean coverage |")
    for name, design in DESIGNS.items():
        found = list(coverage(design, replicates=500).values())
        print(f"| {name} | {min(found):.1%} | {np.mean(found):.1%} |", flush=True)
    for rates in ((0.5, 0.5), (0.6, 0.4)):
        runs = pl.DataFrame([twins(20_000, 20, rates, seed) for seed in range(100)])
        print(
            f"Arms of {rates}: plain sum {runs['plain'].mean():.3f}; lower from "
            f"{runs['lower'].min():.4f} to {runs['lower'].max():.4f}; "
            f"ci_lower is 0 in {(runs['ci_lower'] == 0).mean():.0%} of seeds"
        )


if __name__ == "__main__":
    main()
