"""The simulation study of Li and Pearl (2024): how wide the bounds are on random populations.

Each population's shares of the response types are uniform on the simplex, and its tables are exact.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from poc_core.arrays import Bounds, bound
from poc_core.errors import InputError
from poc_core.model import Floats
from poc_core.simulate.scenarios import level_names
from poc_core.simulate.world import random_world
from poc_core.study.domain import Domain
from poc_core.study.queries.algebra import plain
from poc_core.study.queries.meaning import Vocabulary
from poc_core.study.queries.parse import parse_queries


@dataclass(frozen=True)
class Simulation:
    query: str
    truth: Floats
    bounds: dict[str, Bounds]
    """By method. The paper's is absent where its theorems do not cover the query."""

    def summary(self) -> pl.DataFrame:
        rows = []
        for method, found in self.bounds.items():
            defined = ~np.isnan(found.lower[0])
            lower, upper, truth = np.array([found.lower[0], found.upper[0], self.truth])[:, defined]
            inside = (lower - 1e-9 <= truth) & (truth <= upper + 1e-9)
            rows.append((method, float((upper - lower).mean()), float(inside.mean())))
        return pl.DataFrame(rows, ["method", "mean_width", "share_inside"], orient="row")

    def draw(self, path: Path) -> None:
        from poc_core.report import draw_simulation

        ends = {method: (b.lower[0], b.upper[0]) for method, b in self.bounds.items()}
        draw_simulation(self.query, self.truth, ends, path)


def run_study(m: int, n: int, query: str, populations: int, seed: int) -> Simulation:
    treatments, outcomes = level_names(m, n)
    pair = (
        Domain(name, tuple(levels), tuple(levels), is_ordered=True)
        for name, levels in (("treatment", treatments), ("outcome", outcomes))
    )
    vocabulary = Vocabulary(next(pair), next(pair), None, {})
    asked, *others = parse_queries("query", query, vocabulary)
    if others:
        raise InputError("The simulation takes one query. Put labels in place of `*`.")
    summed = plain(asked.query, "The simulation takes no quotient.")
    world = random_world(populations, m, n, np.random.default_rng(seed))
    by = partial(
        bound, [query], world.effects, world.joint, treatments=treatments, outcomes=outcomes,
        confidence=False,
    )  # fmt: skip
    bounds = {"sharp": by()}
    with suppress(InputError):
        bounds["li-pearl"] = by(method="li-pearl")
    return Simulation(query, world.truth(summed)[:-1], bounds)
