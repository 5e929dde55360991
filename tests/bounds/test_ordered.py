"""The closed form for comparing two ordered outcomes, against the linear program."""

import numpy as np
import pytest

from poc_core.bounds.forms import Chain
from poc_core.bounds.solver import Solver
from poc_core.inference.intervals import max_t
from tests import reference
from tests.reference import Asked, Types


def comparisons(types):
    a, b = types.under[:2]
    yield Asked("P(Y[x1] > Y[x2])", 1.0 * (a > b), types.all)
    yield Asked("P(Y[x1] <= Y[x2])", 1.0 * (a <= b), types.all)
    yield Asked(
        "2 - 3 * P(Y[x2] >= Y[x1]) + P(Y[x1] = y2)", 2.0 - 3 * (b >= a) + (a == 1), types.all
    )


@pytest.mark.parametrize("with_registry", [False, True])
@pytest.mark.parametrize(("m", "n"), [(2, 3), (2, 6), (3, 4)])
def test_comparisons_equal_the_program_without_solving_one(m, n, with_registry, monkeypatch):
    monkeypatch.delattr(Solver, "solve")
    types, random = Types(m, n), np.random.default_rng(n)
    trial, registry = np.stack([types.tables(types.population(random)) for _ in range(20)], axis=1)
    for asked in comparisons(types):
        found = reference.bound(asked.text, trial, registry if with_registry else None)
        for s in range(len(trial)):
            ends = types.solve(asked, trial[s], registry[s] if with_registry else None)
            assert (found.lower[0, s], found.upper[0, s]) == pytest.approx(ends, abs=1e-9)


@pytest.mark.parametrize("roles", [(1, 0), (0, 1), (1, 1)])
def test_blanks_and_absent_sources(roles):
    types, random = Types(2, 4), np.random.default_rng(5)
    whole = np.stack([types.tables(types.population(random)) for _ in range(10)], axis=1)
    lost = random.binomial(whole, 0.1)
    blanked = np.concatenate([whole - lost, lost.sum(axis=-1, keepdims=True)], axis=-1)
    given = [each if role else None for each, role in zip(blanked, roles, strict=True)]
    for asked in comparisons(types):
        found = reference.analyze([asked.text], *given, 2, 4, confidence=False).bounds
        for s, *ours in found.select("s", "lower", "upper").rows():
            ends = types.solve(asked, *(each if each is None else each[int(s)] for each in given))
            assert ours == pytest.approx(ends, abs=1e-8)


def test_a_rollup_takes_the_forms_that_the_rows_do():
    types, random = Types(3, 4), np.random.default_rng(6)
    units = np.array([types.population(random) for _ in range(6)]) * 10**7
    trial, registry = np.stack([types.tables(each) for each in units], axis=1)
    result = reference.analyze(["P(Y[x1] > Y[x2])"], trial, registry, 3, 4)
    rows = result.bounds.join(result.strata, on="s")
    for end in ("lower", "upper"):
        assert result.rollups[end][0] == pytest.approx(rows[end] @ rows["weight"], abs=1e-3)
        assert rows[f"ci_{end}"].to_numpy() == pytest.approx(rows[end].to_numpy(), abs=1e-3)


@pytest.mark.parametrize("n", [3, 7, 40])
def test_the_critical_value_is_that_of_a_bridges_maximum_or_a_little_more(n):
    p = np.arange(1, n) / n
    error = np.sqrt(p * (1 - p))
    alike = (np.minimum.outer(p, p) - np.outer(p, p)) / np.outer(error, error)
    draws = np.random.default_rng(0).multivariate_normal(0 * p, alike, 100_000)
    angle = np.arccos(np.diag(alike, 1)).mean()
    z = max_t(0.05, Chain(n - 2, np.array([angle]), np.ones(1, np.int64))).item()
    assert -0.02 < z - np.quantile(draws.max(axis=1), 0.975) < 0.17
