"""The gradient is the bound's own, and what it yields covers the truth."""

import numpy as np
import polars as pl
import pytest

from plans.asking import ask, estimates, study_of, table
from plans.worlds import World, sampled

ORDER = ["c", "x", "m", "y"]
PARENTS = {node: ORDER[:at] for at, node in enumerate(ORDER)}
PLANS = {
    "always": "do(x = 1, m = 1)",
    "lottery": "do(x = {0: 0.3, 1: 0.7}, m = 1 if c = 1 else 0)",
}
EFFECTS = {"gain": "always - lottery", "nde": "NDE(1, 0)", "nie": "NIE(1, 0)"}
BEST = {"optimal": "do(x = best(), m = best(c))"}


@pytest.mark.parametrize("blank", [[], ["y"], ["c"], ["x", "m", "y"]])
def test_variances_are_the_delta_methods(blank):
    rng = np.random.default_rng(1)
    world = World.draw(rng, PARENTS)
    frame = world.frame()
    for name in blank:
        frame = frame.vstack(
            frame.with_columns(pl.lit(None, pl.Int64).alias(name), n=pl.lit(0, pl.Int64))
        )
    frame = frame.unique(ORDER, maintain_order=True)
    n = rng.integers(10**7, 10**8, len(frame))
    nudged = n + 10 * np.eye(len(n) + 1, len(n), -1, dtype=int)
    strata = pl.concat(frame.with_columns(s=s, n=row) for s, row in enumerate(nudged))
    study = study_of(world.dag, PLANS, EFFECTS, strata=["s"], confidence=0.95)
    for answer in ask(study, strata)[1].values():
        for side in (end.moments for end in answer.summands):
            slope = (side.value[0, 1:] - side.value[0, 0]) / 10
            assert side.variance[0, 0] == pytest.approx(n @ slope**2, rel=1e-4, abs=0)


@pytest.mark.parametrize("records", [2, 6, 30])
def test_terms_stay_honest_when_thousands_of_tiny_strata_add_up(records):
    rng = np.random.default_rng(records)
    world = World.draw(rng, PARENTS)
    asked = world.dag, PLANS | BEST, EFFECTS | {"regret": "optimal - always"}
    truth = estimates(study_of(*asked), world.frame())
    study = study_of(*asked, strata=["s"], confidence=0.95)
    for name, answer in ask(study, sampled(rng, world.frame(), records, 8000))[1].items():
        for end, bound in zip(
            answer.summands, (truth[name].lower, -truth[name].upper), strict=True
        ):
            for groups in (1, 400):
                excess = (end.moments.value - bound).reshape(groups, -1).sum(axis=1)
                error = np.sqrt(end.moments.variance.reshape(groups, -1).sum(axis=1))
                assert np.mean(excess > 1.96 * error) <= 0.04, name


def test_best_finds_no_gain_in_noise():
    """Twenty cases of ten choices, all alike: only the plain optimum is flattered."""
    alike = table("z x y n", *((z, x, y, 1) for z in range(20) for x in range(10) for y in (0, 1)))
    study = study_of("z -> {x y}; x -> y", {"p": "do(x = best(z))"}, strata=["s"], confidence=0.95)
    tables, _ = ask(study, sampled(np.random.default_rng(2), alike, 8000, 200))
    assert tables["plans"]["upper"].min() > 0.58
    assert tables["plans"]["lower"].mean() == pytest.approx(0.5, abs=0.005)
    assert (tables["plans"]["ci_lower"] <= 0.5).mean() >= 0.975
    assert (tables["plan_outcomes"]["ci_lower"] <= 0.5).all()


def test_best_allows_for_a_better_action_that_few_records_took():
    truth = table("x y n", (0, 1, 4990), (0, 0, 4990), (1, 1, 13), (1, 0, 7))
    study = study_of("x -> y", {"p": "do(x = best())"}, strata=["s"], confidence=0.95)
    found = estimates(study, sampled(np.random.default_rng(3), truth, 5000, 2000))["p"]
    assert np.mean(found.upper < 0.52) > 0.1
    assert np.mean(found.ci_upper >= 0.65) >= 0.97


def test_one_record_an_arm_gives_a_wide_interval():
    study = study_of("x -> y", effects={"e": "TE(1, 0)"}, confidence=0.95)
    found = estimates(study, table("x y n", (0, 0, 1), (1, 1, 1)))["e"]
    assert found.ci_lower[0] < -0.5
    assert (*found.lower, *found.ci_upper) == (1, 1)
