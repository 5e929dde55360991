"""A registry that may be off: against the linear program, and against populations where it is."""

import numpy as np
import polars as pl
import pytest
from scipy.optimize import linprog

import poc_core as poc
from poc_core.errors import InputError
from poc_core.flows import terminal
from tests import reference
from tests.reference import Asked, Types, table

PN, PNS, EFFECT = "PN(x1, x2, y1)", "PNS(x1, x2, y1)", "P(Y[x1] = y1) - P(Y[x2] = y1)"
TRIAL, REGISTRY = table("5000,5000 / 3000,7000"), table("4000,1000 / 2000,3000")


def program(types, asked, trial, registry, tolerance):
    """The unknowns are the types' shares, each cell's error, and Charnes and Cooper's scale."""
    count, cells = len(types.x), registry.size
    arms = (trial / trial.sum(axis=1, keepdims=True)).reshape(-1, 1)
    joint, members = registry.reshape(-1, 1) / registry.sum(), types.registry.reshape(cells, -1)
    equal = np.block([[types.trial.reshape(cells, -1), np.zeros((cells, cells)), -arms]])
    equal = np.vstack([np.pad(asked.given * 1.0, (0, cells + 1)), equal])
    budget = np.array([[0] * count + [1] * cells + [-tolerance]])
    at_most = np.vstack([np.hstack([members, -np.eye(cells), -joint]), budget])
    cost = np.pad(asked.payoff * asked.given, (0, cells + 1))
    limits = at_most, np.zeros(cells + 1), equal, np.eye(len(equal))[0]
    return [sign * linprog(sign * cost, *limits).fun for sign in (1, -1)]


def analyze(queries, trial, registry, tolerance=0.0, **keys):
    given = {"trial": trial, "registry": registry}
    frames = {role: reference.frame(each, 2, 2) for role, each in given.items() if each is not None}
    keys |= {role: {"count": "n"} for role in frames}
    keys["registry"] |= {"tolerance": tolerance}
    return poc.analyze(reference.study(2, 2, queries={q: q for q in queries}, **keys), **frames)


@pytest.mark.parametrize(("m", "n"), [(2, 2), (3, 3)])
def test_bounds_hold_those_of_the_program(m, n):
    types, random = Types(m, n), np.random.default_rng(m)
    units = random.gamma(0.3, 100, (6, len(types.x))).astype(int) + 1
    trial, registry = np.stack([types.tables(each) for each in units], axis=1)
    off = 0.97 * registry + 0.03 * registry.sum(axis=(1, 2), keepdims=True) * np.eye(
        1, m * n
    ).reshape(m, n)
    a, b = types.under[:2]
    took = (types.x == 0) & (types.y == 0)
    shortfalls = [  # a closed form can fall a little short, and the program cannot
        (Asked(PN, 1.0 * (b != 0), took), 0.01),
        (Asked(PNS, 1.0 * (a == 0) * (b != 0), types.all), 0.01),
        (Asked("P(Y[x1] > Y[x2])", 1.0 * (a > b), types.all), 0.01),
        (Asked("P(Y[x1] = Y[x2] | X = x1)", 1.0 * (a == b), types.x == 0), 1e-7),
        *((make(random), np.inf) for make in (types.conjunction, types.weighted_sum) * 3),
    ]
    for asked, most in shortfalls:
        found = reference.bound(asked.text, trial, off, tolerance=0.03)
        for s in np.flatnonzero(found.status[0] != "undefined"):
            lower, upper = program(types, asked, trial[s], off[s], 0.03)
            assert found.status[0, s] == "ok"
            assert -1e-7 < lower - found.lower[0, s] < most, asked.text
            assert -1e-7 < found.upper[0, s] - upper < most, asked.text


@pytest.mark.parametrize("with_trial", [False, True])
def test_confounding_within_the_tolerance_is_covered(with_trial):
    types, random = Types(3, 2), np.random.default_rng(1)
    common, own = random.dirichlet(np.ones(8), (40, 1)), random.dirichlet(np.ones(8) / 9, (40, 3))
    shares = (random.dirichlet(np.ones(3), 40)[..., None] * (0.9 * common + 0.1 * own)).reshape(
        40, -1
    )
    trial, registry = (
        np.moveaxis(each @ shares.T, -1, 0) for each in (types.trial, types.registry)
    )
    a, b = types.under[:2]
    asked = [Asked(EFFECT, 1.0 * (a == 0) - (b == 0), types.all)]
    asked.append(Asked("P(Y[x2] = y1 | X = x1)", 1.0 * (b == 0), types.x == 0))
    asked += [make(random) for make in (types.conjunction, types.weighted_sum) * 4]
    given = [each.text for each in asked], trial if with_trial else None, registry
    found = reference.bound(*given, tolerance=0.1, assume=["unconfounded"])
    with np.errstate(invalid="ignore"):
        truth = np.array([shares @ (it.payoff * it.given) / (shares @ it.given) for it in asked])
    assert (found.status[:2] == "ok").all()
    assert not ((found.lower > truth + 1e-8) | (truth - 1e-8 > found.upper)).any()
    others = 2 - registry[:, :2].sum(axis=(1, 2))
    assert found.upper[0] - found.lower[0] == pytest.approx(0.2 * others, abs=1e-9)
    plain = reference.bound(EFFECT, None, registry, assume=["unconfounded"])
    assert np.abs(plain.lower[0] - truth[0]).max() > 0.02


def test_only_what_passes_the_tolerance_is_a_conflict():
    trial, registry = table("40000,60000 / 30000,70000"), table("43000,7000 / 20000,30000")
    for strata, scale in ((1, 1), (100, 100)):
        given = [np.repeat(each // scale, strata, axis=0) for each in (trial, registry)]
        statuses = [analyze([EFFECT], *given, it).manifest["status"] for it in (0, 0.01, 0.03)]
        assert statuses == ["conflict", "conflict", "ok"]


def test_the_narrowing_is_gone_at_the_tipping_tolerance(capsys):
    result = analyze([PNS, PN, EFFECT], TRIAL, REGISTRY)
    tipping = result.manifest["tipping"]
    assert set(tipping) == {PNS, PN}
    for name in tipping:
        alone = result.trial_alone.filter(query=name).select("lower", "upper").row(0)
        for factor, is_gone in ((0.9, False), (1.02, True)):
            again = analyze([name], TRIAL, REGISTRY, factor * tipping[name]["tolerance"])
            ends = again.rollups.select("lower", "upper").row(0)
            assert (ends == pytest.approx(alone, abs=1e-9)) == is_gone
    terminal.show_answers(result)
    assert "the narrowing is gone" in capsys.readouterr().out


@pytest.mark.parametrize("strata", [1, 3, 1200])
def test_the_interval_reaches_no_effect_at_the_tipping_tolerance(strata):
    random = np.random.default_rng(strata)
    registry = random.multinomial(60000 // strata, [0.3, 0.2, 0.2, 0.3], strata).reshape(-1, 2, 2)
    asked = {EFFECT: 0, "RR(x1, x2, y1)": 1}
    tipping = analyze(asked, None, registry, assume=["unconfounded"]).manifest["tipping"]
    for name, null in asked.items():
        assert tipping[name]["null"] == null
        again = analyze([name], None, registry, tipping[name]["tolerance"], assume=["unconfounded"])
        assert again.rollups["ci_lower"][0] == pytest.approx(null, abs=0.012 if null else 0.005)


def test_covariates_take_a_tolerance():
    random = np.random.default_rng(1)
    z = random.normal(size=4000)
    x = random.random(4000) < 1 / (1 + np.exp(-z / 2))
    registry = pl.DataFrame({"z": z, "x": x * 1, "y": 1 * (x + z + random.normal(size=4000) > 0.5)})
    study = {
        "covariates": ["z"],
        "assume": ["unconfounded"],
        "treatment": {"column": "x", "levels": [0, 1]},
        "outcome": {"column": "y", "levels": [0, 1]},
        "queries": {"effect": "E(Y[1]) - E(Y[0])"},
    }
    plain = poc.analyze(study, registry=registry)
    tolerance = plain.manifest["tipping"]["effect"]["tolerance"]
    assert tolerance == pytest.approx(plain.rollups["ci_lower"][0], rel=0.03)
    again = poc.analyze(study | {"registry": {"tolerance": tolerance}}, registry=registry).rollups
    assert again["ci_lower"][0] == pytest.approx(0, abs=0.005)
    assert again["upper"][0] - again["lower"][0] == pytest.approx(2 * tolerance, abs=0.005)


@pytest.mark.parametrize(
    ("tolerance", "keys", "fault"),
    [
        (2, {}, "tolerance"),
        (0.1, {"method": "li-pearl"}, "no `tolerance`"),
        (0.1, {"graph": {"dag": "x -> y"}, "plans": {"p": "do(x = x1)"}}, "not the plans"),
    ],
)
def test_refusals(tolerance, keys, fault):
    with pytest.raises(InputError, match=fault):
        analyze([PNS], TRIAL, REGISTRY, tolerance, **keys)
