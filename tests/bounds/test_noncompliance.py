"""Arms that only assign: seeded random populations, against the unshrunk linear program."""

import numpy as np
import polars as pl
import pytest
from reference import ORDER, Asked, Types, joined, names, study
from scipy.optimize import linprog

import poc_core as poc
from poc_core.bounds.solver import Solver

SHAPES = [(2, 2, 2), (2, 3, 2), (2, 2, 3), (3, 2, 2), (2, 3, 3), (3, 3, 3)]
"""Treatments, outcomes and arms."""


class Compliance(Types):
    """All `m^(k + 1) * n^m` types. The arms have the names of the treatments."""

    def __init__(self, m, n, k):
        self.m, self.n, self.k = m, n, k
        grid = np.indices([m] * (k + 1) + [n] * m).reshape(k + 1 + m, -1)
        self.takes, self.under = grid[: k + 1], grid[k + 1 :]
        self.shows = np.take_along_axis(self.under, self.takes, axis=0)
        self.x, self.y, self.all = self.takes[k], self.shows[k], np.ones(grid.shape[1], bool)

    def counts(self, units, random=None):
        """(k + 1, m + 1, n + 1), with the registry last. `random` blanks some values."""
        counts = np.zeros((self.k + 1, self.m + 1, self.n + 1), int)
        for table, x, y in zip(counts, self.takes, self.shows, strict=True):
            np.add.at(table, (x, y), units)
            for view in (table, table.T) if random else ():
                hidden = random.binomial(view[:-1], 0.1 * random.integers(2))
                view[:-1] -= hidden
                view[-1] += hidden.sum(axis=0)
        return counts

    def uptake(self, random):
        z, w = random.choice(self.k, 2, replace=False)
        if random.random() < 0.7:
            return self.subset(random, f"X[x{z + 1}]", self.takes[z], self.m, "x")
        sign = random.choice(list(ORDER))
        other = ("X", self.x) if random.random() < 0.3 else (f"X[x{w + 1}]", self.takes[w])
        return f"X[x{z + 1}] {sign} {other[0]}", ORDER[sign](self.takes[z], other[1])

    def event(self, random):
        kinds = [
            lambda: [self.uptake(random)],
            lambda: [self.uptake(random)],
            lambda: [self.target(random, random.integers(self.m))],
            lambda: [self.comparison(random)],
            lambda: self.factual(random),
        ]
        chosen = random.choice(len(kinds), random.integers(1, 3), replace=False)
        return joined([event for at in chosen for event in kinds[at]()])

    def question(self, random):
        tail, given = self.event(random) if random.random() < 0.5 else ("", self.all)
        terms = [
            (random.choice([-2, 1, 3]), *self.event(random)) for _ in range(random.integers(1, 3))
        ]
        text = " ".join(f"{w:+} * P({event}{tail and ' | '}{tail})" for w, event, _ in terms)
        return Asked(text, sum(w * holds for w, _, holds in terms), given)

    def effects(self):
        """With outcome `i` worth `i`."""
        effect, compliers = self.under[1] - self.under[0], (self.takes[:2].T == [0, 1]).all(axis=1)
        return [
            Asked("E(Y[x2]) - E(Y[x1])", effect, self.all),
            Asked("CACE(x2, x1)", effect, compliers),
            Asked("P(X[x1] = x1, X[x2] = x2)", compliers * 1, self.all),
        ]

    def sharp(self, asked, counts, allowed=None, effects=None):
        """By Charnes and Cooper's scaling. A blank has a variable for each cell that it fits."""
        kept = self.all if allowed is None else allowed
        cells = [
            (s, *cell)
            for s in range(self.k + 1)
            for cell in np.ndindex(self.m, self.n)
            if counts[s].any()
        ]
        sources = [
            (at, (s, i, j))
            for at, (s, x, y) in enumerate(cells)
            for i in (x, self.m)
            for j in (y, self.n)
        ]
        recorded = sorted({cell for _, cell in sources})
        types = kept.sum()
        equal = np.zeros((len(cells) + len(recorded) + 1, types + len(sources) + 1))
        for at, (s, x, y) in enumerate(cells):
            equal[at, :types] = ((self.takes[s] == x) & (self.shows[s] == y))[kept]
        for column, (at, cell) in enumerate(sources, types):
            row = len(cells) + recorded.index(cell)
            equal[at, column], equal[row, column] = -1, 1
            equal[row, -1] = -counts[cell] / counts[cell[0]].sum()
        equal[-1, :types], equal[-1, -1] = 1, -1

        def wide(values, last=0):
            return np.concatenate([values[kept], np.zeros(len(sources)), [last]])

        known = (
            [wide(self.under[x] == y, -p) for (x, y), p in np.ndenumerate(effects)]
            if effects is not None
            else []
        )
        rows = np.vstack([wide(asked.given), equal, *known])
        found = [
            linprog(wide(sign * asked.payoff * asked.given), A_eq=rows, b_eq=np.eye(len(rows))[0])
            for sign in (1, -1)
        ]
        return (found[0].fun, -found[1].fun) if found[0].status == 0 else (None, None)


def analyze(types, asked, counts, **keys):
    """From (strata, k + 1, m + 1, n + 1)."""
    levels, (s, z, x, y) = names(types.m, types.n), np.nonzero(counts)
    arms = names(types.k, 0)["treatments"]
    rows = pl.DataFrame(
        {
            "s": s,
            "z": pl.Series([*arms, None]).gather(z),
            "x": pl.Series([*levels["treatments"], None]).gather(x),
            "y": pl.Series([*levels["outcomes"], None]).gather(y),
            "n": counts[counts > 0],
        }
    )
    frames = {"trial": rows.drop_nulls("z"), "registry": rows.filter(pl.col("z").is_null())}
    keys = study(types.m, types.n, confidence=False, **keys)
    keys["outcome"]["utility"] = {label: i for i, label in enumerate(levels["outcomes"])}
    keys["queries"] = {str(at): each.text for at, each in enumerate(asked)}
    keys |= {"trial": {"count": "n", "assigned": "z", "arms": arms}, "registry": {"count": "n"}}
    return poc.analyze(keys, **frames)


def assert_sharp(types, asked, counts, expected=None, **keys):
    result = analyze(types, asked, counts, **keys)
    assert len(result.bounds) == len(asked) * len(counts)
    for s, at, *ends in result.bounds.select("s", "query", "lower", "upper").iter_rows():
        query = asked[int(at)]
        sharp = (expected or types.sharp)(query, counts[int(s)])
        assert ends == pytest.approx(sharp, abs=1e-7), (query.text, s)
    return result


def strata(types, random, allowed=None, blanks=False):
    """Exact tables. Every other one has no registry, and the last lacks an arm."""
    units = np.array([types.population(random, allowed) for _ in range(4)])
    counts = np.array([types.counts(each, random if blanks else None) for each in units])
    counts[::2, -1] = counts[-1, 0] = 0
    return units, counts


@pytest.mark.parametrize("blanks", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_bounds_are_sharp(shape, blanks):
    types, random = Compliance(*shape), np.random.default_rng([*shape, blanks])
    asked = [types.question(random) for _ in range(3 if shape == (3, 3, 3) else 8)]
    asked = types.effects() + [each for each in asked if each.given.any()]
    assert_sharp(types, asked, strata(types, random, blanks=blanks)[1])


def test_four_arms_are_sharp_with_no_help_from_highs(monkeypatch):
    monkeypatch.delattr(Solver, "_highs")
    types, random = Compliance(4, 2, 4), np.random.default_rng(4)
    units = random.integers(30, size=len(types.all)) * (random.random(len(types.all)) < 0.002)
    assert_sharp(types, types.effects()[1:2], types.counts(units)[None])


@pytest.mark.parametrize("shape", SHAPES[:-1])
@pytest.mark.parametrize("is_assumed", [False, True])
def test_bounds_are_sharp_where_types_are_absent(shape, is_assumed):
    types, random = Compliance(*shape), np.random.default_rng(shape)
    absent = {
        "X[x2] >= X[x1]": types.takes[1] >= types.takes[0],
        "X[x1] = x1, X[x2] <= x2": (types.takes[0] == 0) & (types.takes[1] <= 1),
        "X[x2] = x2, Y[x2] >= Y[x1]": (types.takes[1] == 1) & (types.under[1] >= types.under[0]),
    }
    for text, allowed in absent.items():
        kept, counts = allowed if is_assumed else None, strata(types, random, allowed)[1]

        def expected(query, table, kept=kept):
            return types.sharp(query, table, kept)

        assert_sharp(types, types.effects(), counts, expected, assume=[text] * is_assumed)


@pytest.mark.parametrize("shape", SHAPES[:3])
def test_an_unconfounded_registry_gives_each_treatments_outcomes(shape):
    types, random = Compliance(*shape), np.random.default_rng(shape)
    units = [types.population(random, types.x == 0) for _ in range(3)]
    counts = np.array([types.counts(each) for each in units])
    for table, each in zip(counts, units, strict=True):
        table[-1, :-1] = [
            (1 + x) * np.bincount(y, each, types.n + 1) for x, y in enumerate(types.under)
        ]

    def expected(query, table):
        effects = table[-1, :-1, :-1] / table[-1, :-1].sum(axis=1, keepdims=True)
        return types.sharp(
            query, table * (np.arange(types.k + 1) < types.k)[:, None, None], None, effects
        )

    # For those who take x1, who are a third of all, the effect is everyone's.
    effect = types.effects()[0]
    takers = Asked("E(Y[x2] - Y[x1] | X = x1)", effect.payoff, types.all)
    assert_sharp(types, [*types.effects(), takers], counts, expected, assume=["unconfounded"])


@pytest.mark.parametrize("shape", SHAPES[:4])
def test_roll_ups_hold_the_truth(shape):
    """Also of ratios, whose strata's forms are then read far from their own bounds."""
    types, random = Compliance(*shape), np.random.default_rng(shape)
    asked = types.effects() + [types.question(random) for _ in range(10)]
    asked = [each for each in asked if each.given.any()]
    units = np.array([types.population(random) for _ in range(4)])
    result = analyze(types, asked, np.array([types.counts(each) for each in units]))
    for at, lower, upper in result.rollups.select("query", "lower", "upper").iter_rows():
        query = asked[int(at)]
        if given := units.sum(axis=0) @ query.given:
            truth = units.sum(axis=0) @ (query.payoff * query.given) / given
            assert lower - 1e-9 <= truth <= upper + 1e-9, query.text


@pytest.mark.parametrize("shape", SHAPES[:-1])
def test_a_conflict_is_a_table_that_no_population_gives(shape):
    types, random = Compliance(*shape), np.random.default_rng(shape)
    counts = np.zeros((24, types.k + 1, types.m + 1, types.n + 1), int)
    evenness = np.geomspace(0.1, 10, len(counts))[:, None, None, None]
    counts[..., :-1, :-1] = 1 + 100 * random.gamma(evenness, size=counts[..., :-1, :-1].shape)
    counts[::2, -1] = 0
    effect = types.effects()[:1]
    found = assert_sharp(types, effect, counts).strata
    assert set(found["status"]) == {"ok", "conflict"}
