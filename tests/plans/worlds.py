"""Structural models small enough to list every unit: the truth, with no g-formula in it."""

from dataclasses import dataclass
from itertools import combinations, product

import numpy as np
import polars as pl


@dataclass
class World:
    """Each node is a table of its parents and its own noise. A unit is a value of every noise."""

    parents: dict
    levels: dict
    latent: set
    tables: dict
    noise: dict
    weight: np.ndarray

    @classmethod
    def draw(cls, rng, parents, latent=(), levels=()):
        """`parents` is in causal order. Every level can follow any parents, so positivity holds."""
        levels = dict.fromkeys(parents, 2) | dict(levels)
        sizes = [levels[node] + (node not in latent) for node in parents]
        noise = dict(zip(parents, np.indices(sizes).reshape(len(sizes), -1), strict=True))
        weight, tables = 1, {}
        for node, size in zip(parents, sizes, strict=True):
            weight = weight * (1 + rng.permutation(8)[:size])[noise[node]]
            shape = [levels[parent] for parent in parents[node]]
            onto = (np.arange(size) + rng.integers(levels[node], size=(*shape, 1))) % levels[node]
            tables[node] = rng.permuted(onto, axis=-1)
        return cls(parents, levels, set(latent), tables, noise, weight)

    @classmethod
    def random(cls, rng, observed, latents=2, density=0.5):
        parents = {f"u{index}": [] for index in range(latents)}
        latent = list(parents)
        parents |= {node: [] for node in observed}
        for earlier, later in combinations(observed, 2):
            if rng.random() < density:
                parents[later].append(earlier)
        for cause in latent:
            for child in rng.choice(observed, 2, replace=False):
                parents[child].append(cause)
        return cls.draw(rng, parents, latent, {str(rng.choice(observed[:-1])): 3})

    @property
    def observed(self):
        return [node for node in self.parents if node not in self.latent]

    @property
    def arrows(self):
        return [(parent, node) for node, parents in self.parents.items() for parent in parents]

    @property
    def dag(self):
        nodes = [f"{node} [latent]" if node in self.latent else node for node in self.parents]
        return "; ".join([*nodes, *(f"{a} -> {b}" for a, b in self.arrows)])

    def solve(self, **fixed):
        """Every unit's values, with some nodes set: to a level, or to a level for each unit."""
        values = {}
        for node in self.parents:
            natural = self.natural(node, values)
            values[node] = np.broadcast_to(fixed.get(node, natural), natural.shape)
        return values

    def natural(self, node, values):
        return self.tables[node][(*(values[p] for p in self.parents[node]), self.noise[node])]

    def frame(self):
        """The observed distribution, as exact counts."""
        values = self.solve()
        units = pl.DataFrame({node: values[node] for node in self.observed} | {"n": self.weight})
        return units.group_by(self.observed).sum().sort(self.observed)

    def mean(self, values, where=True):
        return np.average(values, weights=self.weight * where)

    def under(self, rules):
        """Each unit's mean outcome. A rule is its inputs, and the chances at their levels."""
        total = 0
        for levels in product(*(range(self.levels[action]) for action in rules)):
            values = self.solve(**dict(zip(rules, levels, strict=True)))
            chance = 1
            for (action, (inputs, chances)), level in zip(rules.items(), levels, strict=True):
                read = (self.natural(n, values) if n == action else values[n] for n in inputs)
                chance = chance * chances[(*read, level)]
            total = total + chance * values["y"]
        return total

    def random_rule(self, rng, action, inputs, stochastic):
        shape, levels = [self.levels[name] for name in inputs], self.levels[action]
        if stochastic:
            return inputs, rng.dirichlet(np.ones(levels), shape)
        return inputs, np.eye(levels)[rng.integers(levels, size=shape)]

    def every_rule(self, action, inputs):
        shape, levels = [self.levels[name] for name in inputs], self.levels[action]
        for choices in product(range(levels), repeat=int(np.prod(shape))):
            yield inputs, np.eye(levels)[np.reshape(choices, shape)]


def grammar(rules):
    return f"do({', '.join(f'{action} = {_rule_text(*rule)}' for action, rule in rules.items())})"


def _rule_text(inputs, chances):
    text = ""
    for case in np.ndindex(chances.shape[:-1]):
        draw = "{" + ", ".join(f"{a}: {p:.17g}" for a, p in enumerate(chances[case])) + "}"
        condition = " and ".join(f"{name} = {at}" for name, at in zip(inputs, case, strict=True))
        text = f"{draw} if {condition} else {text}" if text else draw
    return text


def sampled(rng, frame, records, strata):
    """Independent samples of a count table, one for each value of the new column `s`."""
    n = rng.multinomial(records, frame["n"].to_numpy() / frame["n"].sum(), strata)
    return (
        pl.DataFrame({"s": range(strata)})
        .join(frame, how="cross", maintain_order="left_right")
        .with_columns(n=n.ravel())
    )
