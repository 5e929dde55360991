"""The slow, obvious answer: one unshrunk linear program at a time. It shares no product code."""

import operator
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.optimize import linprog

import poc_core as poc

ORDER = {"<": operator.lt, "<=": operator.le, ">": operator.gt, "=": operator.eq, "!=": operator.ne}


def names(m, n):
    return {
        "treatments": [f"x{j + 1}" for j in range(m)],
        "outcomes": [f"y{i + 1}" for i in range(n)],
    }


def table(text):
    """`1,2 / 3,4` as one stratum of shape (1, m, n)."""
    return np.array([[[int(n) for n in row.split(",")] for row in text.split("/")]])


def bound(queries, trial, registry=None, **options):
    shape = (trial if registry is None else registry).shape[1:]
    return poc.bound(queries, trial, registry, **{"confidence": False, **names(*shape), **options})


def frame(counts, m, n):
    """A count table from (strata, m or m + 1, n or n + 1); the extra row and column are blanks."""
    s, j, i = np.nonzero(counts)
    levels = names(m, n)
    return pl.DataFrame(
        {
            "s": s,
            "x": pl.Series([*levels["treatments"], None]).gather(j),
            "y": pl.Series([*levels["outcomes"], None]).gather(i),
            "n": counts[s, j, i],
        }
    )


def study(m, n, **keys):
    levels = names(m, n)
    return {
        "strata": ["s"],
        "treatment": {"column": "x", "levels": levels["treatments"]},
        "outcome": {"column": "y", "levels": levels["outcomes"]},
        **keys,
    }


def analyze(queries, trial, registry, m, n, population=None, **keys):
    given = {"trial": trial, "registry": registry}
    frames = {role: frame(counts, m, n) for role, counts in given.items() if counts is not None}
    keys |= {role: {"count": "n"} for role in frames}
    if population is not None:
        frames["population"] = pl.DataFrame({"s": np.arange(len(population)), "n": population})
        keys["population"] = {"count": "n"}
    queries = queries if isinstance(queries, dict) else {text: text for text in queries}
    return poc.analyze(study(m, n, queries=queries, **keys), **frames)


@dataclass
class Asked:
    text: str
    payoff: np.ndarray
    given: np.ndarray


class Types:
    """All `m * n^m` types of unit."""

    def __init__(self, m, n):
        self.m, self.n = m, n
        grid = np.indices((m, *[n] * m)).reshape(m + 1, -1)
        self.x, self.under = grid[0], grid[1:]
        self.y = self.under[self.x, np.arange(len(self.x))]
        self.all = np.ones(len(self.x), bool)
        levels = np.arange(n)[:, None]
        self.trial = (self.under[:, None] == levels).astype(float)
        self.registry = ((self.x == np.arange(m)[:, None])[:, None] & (self.y == levels)) * 1.0

    def population(self, random, allowed=None):
        """Whole numbers of units of each type, often with most types absent."""
        possible = np.flatnonzero(self.all if allowed is None else allowed)
        present = random.choice(possible, random.choice([1, 3, 8, 200]))
        return np.bincount(present, random.integers(1, 30, len(present)), len(self.x)).astype(int)

    def tables(self, units):
        return (self.trial @ units).astype(int), (self.registry @ units).astype(int)

    def subset(self, random, name, values, count, prefix, single=False):
        kept = random.choice(count, 1 if single else random.integers(1, count), replace=False)
        return f"{name} in {{{', '.join(f'{prefix}{i + 1}' for i in kept)}}}", np.isin(values, kept)

    def target(self, random, j, single=False):
        return self.subset(random, f"Y[x{j + 1}]", self.under[j], self.n, "y", single)

    def factual(self, random, single=False):
        both = [
            self.subset(random, "X", self.x, self.m, "x", single),
            self.subset(random, "Y", self.y, self.n, "y", single),
        ]
        return [both, both[:1], both[1:]][random.integers(3)]

    def comparison(self, random):
        j, k = random.choice(self.m, 2, replace=False)
        sign = random.choice(list(ORDER))
        if random.random() < 0.15:
            return f"Y[x{j + 1}] {sign} Y", ORDER[sign](self.under[j], self.y)
        return f"Y[x{j + 1}] {sign} Y[x{k + 1}]", ORDER[sign](self.under[j], self.under[k])

    def condition(self, random, single=False):
        if random.random() < 0.6:
            return "", self.all
        one_arm = [self.target(random, random.integers(self.m), single)]
        text, holds = joined(self.factual(random, single) if random.random() < 0.7 else one_arm)
        return f" | {text}", holds

    def conjunction(self, random, single=False):
        arms = random.choice(self.m, random.integers(1, self.m + 1), replace=False)
        events = [self.target(random, j, single) for j in arms]
        text, holds = joined(
            events + (self.factual(random, single) if random.random() < 0.4 else [])
        )
        tail, given = self.condition(random, single)
        return Asked(f"P({text}{tail})", holds * 1.0, given)

    def weighted_sum(self, random, factual=True):
        tail, given = self.condition(random) if factual else ("", self.all)
        weights = [-1, 1] if random.random() < 0.5 else random.normal(0, 50, 9).round(2)
        text, payoff = "1", np.ones(len(self.x))
        for _ in range(random.integers(1, 6)):
            arms = random.choice(self.m, random.integers(1, self.m + 1), replace=False)
            events = [self.target(random, j) for j in arms]
            events = [self.comparison(random)] if random.random() < 0.3 else events
            events += self.factual(random) if factual and random.random() < 0.15 else []
            (event, holds), weight = joined(events), random.choice(weights)
            text, payoff = (
                f"{text} + {weight} * P({event}{tail})".replace("+ -", "- "),
                payoff + weight * holds,
            )
        return Asked(text, payoff, given)

    def solve(self, asked, trial, registry, allowed=None, limits=()):
        """The least and the most of the query; None if no population fits; NaN if it is undefined.

        Tables may have a last column of blank outcomes, and the registry a last row of blank
        treatments. A condition is handled by Charnes and Cooper's scaling.
        """
        m, n, types = self.m, self.n, len(self.x)
        fills = np.zeros((3, m, n, types + 3 * m * n + 1))
        fills[..., types:-1] = np.eye(3 * m * n).reshape(3, m, n, -1)
        scale = np.eye(fills.shape[-1])[-1]

        def wide(values):
            return np.pad(values * 1.0, [(0, 0)] * (values.ndim - 1) + [(0, 3 * m * n + 1)])

        equal, at_most = [wide(self.all) - scale], [wide(limit) for limit in limits]
        for j in range(m) if trial is not None else ():
            if trial[j].sum():
                shares = trial[j, :n] / trial[j].sum()
                at_most += list(shares[:, None] * scale - wide(self.trial[j]))
        if registry is not None and registry.sum():
            o = np.zeros((m + 1, n + 1))
            o[: len(registry), : registry.shape[1]] = registry / registry.sum()
            known = wide(self.registry) - fills.sum(axis=0) - o[:m, :n, None] * scale
            equal += list(known.reshape(m * n, -1))
            equal += list(fills[0].sum(axis=1) - o[:m, n, None] * scale)
            equal += list(fills[1].sum(axis=0) - o[m, :n, None] * scale)
        ranges = [(0, None if ok else 0) for ok in (self.all if allowed is None else allowed)]

        def least(cost, given):
            found = linprog(
                wide(cost),
                np.array([0 * scale, *at_most]),
                np.zeros(1 + len(at_most)),
                np.array([wide(given), *equal]),
                np.eye(1 + len(equal))[0],
                ranges + [(0, None)] * (3 * m * n + 1),
                options={"presolve": False},
            )
            return found.fun if found.status == 0 else None

        top = asked.payoff * asked.given
        if (lower := least(top, asked.given)) is None:
            return None if least(0 * top, self.all) is None else (np.nan, np.nan)
        return lower, -least(-top, asked.given)


def joined(events):
    return ", ".join(text for text, _ in events), np.all([holds for _, holds in events], axis=0)
