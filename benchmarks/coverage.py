"""How often each stratum's interval covers both true bounds, in seeded simulations.

A design is a population, a query and two sample sizes. Its replicates are the strata of one call.
"""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import polars as pl

import poc_core as poc
from poc_core.model import Status
from poc_core.simulate.scenarios import level_names
from poc_core.simulate.world import World, all_types, random_world

SHAPES = ((2, 2), (3, 3), (4, 2))
ARMS = (5, 20, 100, 1000, 5000)
REGISTRY_PER_ARM = (0.05, 2, 200)
KINDS = ("random", "rare outcome", "no effect", "edge of consistency")
QUERIES = {
    "conjunction": "PNS(x1, x2, y1)",
    "every arm": "P({every})",
    "with a factual event": "P(Y[x2] = y2, Y = y2)",
    "factual condition": "PN(x1, x2, y1)",
    "condition on Y[x]": "P(Y[x1] = y1 | Y[x2] != y1)",
    "benefit": "BENEFIT(x1, x2, y1, complier=100, always_taker=-60, never_taker=0, defier=-140)",
    "weighted sum": "10 * P(Y[x1] > Y[x2]) - 25 * P(Y[x1] < Y[x{m}]) - 2",
    "conditional sum": "P(Y[x1] > Y[x2] | X = x1) - 2 * P(Y[x1] < Y[x{m}] | X = x1)",
}


def population(kind: str, m: int, n: int, random: np.random.Generator) -> World:
    world = random_world(1, m, n, random, concentration=0.5)
    taken, responses = all_types(m, n)
    keep = {
        "random": 1.0,
        "rare outcome": 0.02 ** (responses == 0).any(axis=0),
        "no effect": (responses == responses[0]).all(axis=0),
        "edge of consistency": (responses[0] == 0) == (taken == 0),  # P(x1, y1) = P(y1 under x1)
    }[kind]
    shares = world.shares * keep
    return replace(world, shares=shares / shares.sum())


def samples(
    world: World, arm: int, registry: int, strata: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Samples of a world's first stratum, as many strata."""
    effects = world.effects[0] / world.effects[0].sum(axis=1, keepdims=True)
    trial = random.multinomial(arm, effects, (strata, world.m))
    joint = random.multinomial(registry, world.joint[0].ravel() / world.joint[0].sum(), strata)
    return trial, joint.reshape(trial.shape)


def bound(queries: dict[str, str], *tables: np.ndarray, **options: object) -> poc.Bounds:
    treatments, outcomes = level_names(*tables[0].shape[1:])
    return poc.bound(queries, *tables, treatments=treatments, outcomes=outcomes, **options)


@dataclass(frozen=True)
class Grid:
    replicates: int = 2000
    arms: tuple[int, ...] = ARMS
    seed: int = 0

    def run(self) -> pl.DataFrame:
        return pl.concat(self._designs(*shape, kind) for shape, kind in product(SHAPES, KINDS))

    def _designs(self, m: int, n: int, kind: str) -> pl.DataFrame:
        random = np.random.default_rng([self.seed, m, n, KINDS.index(kind)])
        world = population(kind, m, n, random)
        every = ", ".join(f"Y[x{j + 1}] = y{j % n + 1}" for j in range(m))
        queries = {name: text.format(every=every, m=m) for name, text in QUERIES.items()}
        true = bound(queries, world.effects, world.joint, confidence=False)
        sizes = [(arm, max(2, round(arm * k))) for arm in self.arms for k in REGISTRY_PER_ARM]
        drawn = [samples(world, *size, self.replicates, random) for size in sizes]
        found = bound(queries, *map(np.concatenate, zip(*drawn, strict=True)))
        covers = (found.ci_lower <= true.lower + 1e-9) & (found.ci_upper >= true.upper - 1e-9)
        added = (found.ci_upper - found.ci_lower) - (found.upper - found.lower)
        rows = []
        for (q, name), (at, size) in product(enumerate(queries), enumerate(sizes)):
            cut = q, slice(at * self.replicates, (at + 1) * self.replicates)
            status = found.status_codes[cut]
            is_defined = status != Status.undefined
            if is_defined.sum() >= self.replicates / 10 and true.status[q, 0] == "ok":
                figures = (
                    covers[cut][is_defined].mean(),
                    1 - is_defined.mean(),
                    (status == Status.conflict).mean(),
                )
                rows.append((f"{m}x{n}", kind, name, *size, *figures, np.nanmean(added[cut])))
        columns = "shape population query arm registry coverage undefined conflict added"
        return pl.DataFrame(rows, columns.split(), orient="row")


def main() -> None:
    designs = Grid().run()
    summary = {
        "designs": pl.len(),
        "least coverage": pl.min("coverage").round(3),
        "mean coverage": pl.mean("coverage").round(3),
        "mean undefined": pl.mean("undefined").round(3),
        "most conflict": pl.max("conflict").round(4),
    }
    with pl.Config(tbl_formatting="MARKDOWN", tbl_rows=30, tbl_cols=-1, tbl_width_chars=200):
        for by in ("query", "population", "arm"):
            print(designs.group_by(by, maintain_order=True).agg(**summary))
        print(designs.sort("coverage").head(5))


if __name__ == "__main__":
    main()
