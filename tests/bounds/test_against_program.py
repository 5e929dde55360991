"""Seeded random populations and queries, against the unshrunk linear program."""

import numpy as np
import pytest
from reference import Asked, Types, analyze, bound, joined

from poc_core.bounds import simplex, solver

SHAPES = [(2, 2), (2, 3), (3, 2), (3, 3), (4, 2), (2, 4)]


def strata(types, random, count=5, allowed=None, gaps=True):
    """Exact tables; with `gaps`, some lack an arm, the trial or the registry."""
    units = np.array([types.population(random, allowed) for _ in range(count)])
    trial, registry = map(np.array, zip(*map(types.tables, units), strict=True))
    if gaps:
        trial[1, random.integers(types.m)] = 0
        registry[2] = 0
        trial[3] *= random.integers(2, size=(types.m, 1))
        (trial if random.random() < 0.5 else registry)[3] = 0
    return units, trial, registry


def assert_sharp(types, asked, found, trial, registry, tolerance, **assumed):
    for at, query in enumerate(asked):
        for s in range(len(trial)):
            expected = types.solve(query, trial[s], registry[s], **assumed)
            got = found.lower[at, s], found.upper[at, s]
            scale = max(1, np.abs(query.payoff).max())
            assert got == pytest.approx(expected, abs=tolerance * scale, nan_ok=True), (
                query.text,
                s,
            )
            assert found.status[at, s] == ("undefined" if np.isnan(got[0]) else "ok")


def ask(asked, *tables, **options):
    return bound({str(at): query.text for at, query in enumerate(asked)}, *tables, **options)


@pytest.mark.parametrize(("m", "n"), [*SHAPES, (4, 3), (5, 2), (6, 2)])
def test_conjunctions_are_sharp_and_hold_the_truth(m, n):
    types, random = Types(m, n), np.random.default_rng([m, n])
    units, trial, registry = strata(types, random)
    asked = [types.conjunction(random) for _ in range(16)]
    found = ask(asked, trial, registry)
    assert_sharp(types, asked, found, trial, registry, 1e-9)
    for at, query in enumerate(asked):
        given = units @ query.given
        truth = (units @ (query.payoff * query.given))[given > 0] / given[given > 0]
        assert (found.lower[at, given > 0] <= truth + 1e-9).all()
        assert (found.upper[at, given > 0] >= truth - 1e-9).all()


@pytest.mark.parametrize(("m", "n"), [(2, 2), (2, 3), (3, 2)])
def test_a_trial_alone_bounds_takers_only_where_it_rules_out_an_outcome(m, n):
    types, random = Types(m, n), np.random.default_rng([m, n, 4])
    _, trial, registry = strata(types, random, 4, gaps=False)
    trial[0, 0, 0] = trial[1, 1, 1] = 0
    asked = [query for _ in range(30) if "|" in (query := types.conjunction(random)).text]
    found = ask(asked, trial, None)
    assert_sharp(types, asked, found, trial, 0 * registry, 1e-9)
    assert {0, 1} <= set((found.upper - found.lower).round(9).ravel())


def test_many_terms_find_their_best_set():
    """With outcomes that are common, the upper bound's term over a set of targets is the least."""
    types, random = Types(6, 2), np.random.default_rng(0)
    text, holds = joined([(f"Y[x{j + 1}] = y1", types.under[j] == 0) for j in range(6)])
    rare = (types.under == 0).sum(axis=0)
    units = random.poisson(np.where(rare == 1, 30, 0.3) * (types.y == 0), (8, len(rare))) + (
        rare == 6
    )
    trial, registry = map(np.array, zip(*map(types.tables, units), strict=True))
    asked = [Asked(f"P({text})", holds * 1.0, types.all)]
    found = ask(asked, trial, registry)
    assert (found.upper[0] < (trial[..., 0] / trial.sum(axis=2)).min(axis=1) - 0.01).all()
    assert_sharp(types, asked, found, trial, registry, 1e-9)


@pytest.mark.parametrize(("m", "n"), [*SHAPES, (4, 3)])
def test_weighted_sums_are_sharp(m, n):
    types, random = Types(m, n), np.random.default_rng([m, n, 1])
    _, trial, registry = strata(types, random)
    asked = [types.weighted_sum(random) for _ in range(14)]
    assert_sharp(types, asked, ask(asked, trial, registry), trial, registry, 1e-7)


def dense(types, payoffs):
    kinds = np.indices([types.n] * types.m).reshape(types.m, -1).T
    terms = (", ".join(f"Y[x{j + 1}] = y{i + 1}" for j, i in enumerate(kind)) for kind in kinds)
    text = " + ".join(f"{w} * P({term})" for w, term in zip(payoffs, terms, strict=True))
    return Asked(text.replace("+ -", "- "), np.tile(payoffs, types.m) * 1.0, types.all)


@pytest.mark.parametrize(("m", "n"), [(2, 2), (3, 2), (3, 3), (4, 3)])
def test_dense_degenerate_payoffs(m, n):
    types, random = Types(m, n), np.random.default_rng([m, n, 2])
    _, trial, registry = strata(types, random, 8)
    asked = [dense(types, random.integers(-1, 2, n**m)) for _ in range(4)]
    assert_sharp(types, asked, ask(asked, trial, registry), trial, registry, 1e-7)


@pytest.mark.parametrize(("m", "n"), SHAPES)
def test_assumptions_are_sharp_and_only_narrow(m, n):
    types, random = Types(m, n), np.random.default_rng([m, n, 3])
    for _ in range(3):
        text, allowed = types.comparison(random)
        event, rare = types.comparison(random)
        if not (allowed & ~rare).any():
            continue
        assumed = {"allowed": allowed, "limits": [rare - 0.25]}
        _, trial, registry = strata(types, random, 5, allowed & ~rare)
        asked = [types.weighted_sum(random), types.conjunction(random), types.conjunction(random)]
        found = ask(asked, trial, registry, assume=[text, f"P({event}) <= 0.25"])
        assert_sharp(types, asked, found, trial, registry, 1e-7, **assumed)
        plain = ask(asked, trial, registry)
        assert not (found.lower < plain.lower - 1e-7).any()
        assert not (found.upper > plain.upper + 1e-7).any()


@pytest.mark.parametrize(("m", "n"), SHAPES)
def test_refuted_is_where_the_program_has_no_solution(m, n):
    types, random = Types(m, n), np.random.default_rng([m, n, 4])
    _, trial, registry = strata(types, random, 25)
    query, allowed = types.conjunction(random), types.under[0] >= types.under[1]
    found = ask([query], trial, registry, assume=["Y[x1] >= Y[x2]"])
    expected = [
        types.solve(query, *pair, allowed) is None for pair in zip(trial, registry, strict=True)
    ]
    assert 0 < sum(expected) < 25
    assert (found.status[0] == "refuted").tolist() == expected


@pytest.mark.parametrize(("m", "n"), SHAPES[:5])
def test_unconfounded_averages_the_payoff_over_the_treatment(m, n):
    types, random = Types(m, n), np.random.default_rng([m, n, 5])
    for _ in range(4):
        responses = types.population(random).reshape(m, -1).sum(axis=0)
        takers = random.integers(1, 9, m)
        trial, registry = (t[None] for t in types.tables(np.outer(takers, responses).ravel()))
        asked = [types.weighted_sum(random), types.conjunction(random), types.conjunction(random)]
        share, same = takers[types.x] / takers.sum(), np.arange(len(types.x)) % n**m
        mixed = (np.eye(len(same)) - share[:, None] * (same == same[:, None]))[types.x > 0]
        independent = [*mixed, *-mixed]
        for seen in (trial, None):
            found = ask(asked, seen, registry, assume=["unconfounded"])
            assert_sharp(types, asked, found, trial, registry, 1e-7, limits=independent)


@pytest.mark.parametrize(("m", "n"), [(2, 2), (2, 3), (3, 3), (4, 2), (5, 2)])
def test_the_papers_bounds_contain_the_sharp_ones(m, n):
    types, random = Types(m, n), np.random.default_rng([m, n, 6])
    _, trial, registry = strata(types, random, 200)
    asked = [types.conjunction(random, single=True) for _ in range(40)]
    sharp, paper = ask(asked, trial, registry), ask(asked, trial, registry, method="li-pearl")
    assert (paper.status == sharp.status).all()
    assert not (paper.lower > sharp.lower + 1e-9).any()
    assert not (paper.upper < sharp.upper - 1e-9).any()
    assert (paper.lower < sharp.lower - 1e-6).any() or m == 2


def blanked(random, counts, rows):
    """Hide some outcomes, and with `rows`, some treatments."""
    out = np.pad(counts, ((0, 0), (0, 1), (0, 1)))
    hidden = random.binomial(out, random.choice([0, 0.05, 0.5], out.shape))
    out -= hidden
    out[..., -1] += hidden.sum(axis=2)
    hidden = random.binomial(out, random.choice([0, 0.1], out.shape)) * rows
    out -= hidden
    out[:, -1] += hidden.sum(axis=1)
    return out


@pytest.mark.parametrize(("m", "n"), SHAPES[:5])
def test_blanks_contain_the_program_and_lose_little(m, n):
    types, random = Types(m, n), np.random.default_rng([m, n, 7])
    _, trial, registry = strata(types, random, 6, gaps=False)
    trial, registry = blanked(random, trial, False), blanked(random, registry, True)
    asked = [make(random) for make in (types.conjunction, types.weighted_sum) for _ in range(7)]
    texts = {str(at): query.text for at, query in enumerate(asked)}
    both, *alone = (
        analyze(texts, *sources, m, n, confidence=False).bounds.select("lower", "upper").to_numpy()
        for sources in ((trial, registry), (trial, None), (None, registry))
    )
    for single in alone:
        assert not (both * [1, -1] < single * [1, -1] - 1e-7).any()
    known = registry[:, :m, :n].sum(axis=(1, 2)) / registry.sum(axis=(1, 2))
    blank = (trial[:, :m, -1] / trial[:, :m].sum(axis=2)).sum(axis=1) + 1 - known
    for s, rows in enumerate(both.reshape(len(trial), -1, 2)):
        for at, (query, got) in enumerate(zip(asked, rows, strict=True)):
            loose = (np.array(types.solve(query, trial[s], registry[s])) - got) * [1, -1]
            assert not (loose < -1e-7).any(), query.text
            assert at >= 7 or not query.given.all() or (loose <= blank[s] + 1e-9).all(), query.text


def test_highs_takes_over_from_a_wrong_simplex(monkeypatch):
    types, random = Types(3, 3), np.random.default_rng(8)
    _, trial, registry = strata(types, random)
    asked, solve = [dense(types, random.integers(-9, 9, 27))], simplex.solve

    def drifting(*arguments):
        solve(*arguments)
        arguments[-1][2][:] += 1e-6

    monkeypatch.setattr(simplex, "solve", drifting)
    assert_sharp(types, asked, ask(asked, trial, registry), trial, registry, 1e-7)


def test_highs_alone_gives_the_same_rows(monkeypatch):
    types, random = Types(3, 3), np.random.default_rng(9)
    _, trial, registry = strata(types, random)
    asked = [dense(types, random.normal(size=27).round(3)), types.weighted_sum(random)]
    ours = ask(asked, trial, registry, assume=["P(Y[x1] < Y[x2]) <= 0.4"], confidence=0.95)
    monkeypatch.setattr(solver.Solver, "solve", lambda it, *given, **_: it._highs(*given))
    theirs = ask(asked, trial, registry, assume=["P(Y[x1] < Y[x2]) <= 0.4"], confidence=0.95)
    is_ok = ours.status == "ok"
    assert is_ok.any()
    np.testing.assert_allclose(ours.lower[is_ok], theirs.lower[is_ok], atol=1e-7)
    np.testing.assert_allclose(ours.upper[is_ok], theirs.upper[is_ok], atol=1e-7)


def test_no_cycling_and_no_drift_in_a_million_strata(monkeypatch):
    types, random = Types(3, 2), np.random.default_rng(10)
    units = random.integers(0, 30, (1000, 24)) * (random.random((1000, 24)) < 0.3) + np.eye(24)[0]
    trial, registry = (np.einsum("jit,st->sji", a, units) for a in (types.trial, types.registry))
    asked = [dense(types, np.array([1, -1, 0, 1, -1, 1, 1, 0]))]
    monkeypatch.delattr(solver.Solver, "_highs")
    found = ask(asked, np.tile(trial, (1000, 1, 1)), np.tile(registry, (1000, 1, 1)))
    assert (found.lower.reshape(1000, -1) == found.lower[0, :1000]).all()
    assert (found.upper.reshape(1000, -1) == found.upper[0, :1000]).all()
    assert_sharp(types, asked, found, trial[:20], registry[:20], 1e-9)
