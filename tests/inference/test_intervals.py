import numpy as np
import pytest
from reference import analyze, bound, table

from benchmarks import coverage, safeguards
from benchmarks.safeguards import NO, NONE, PNS_LOWER, SEEN, Y, drawn, recipe
from poc_core.simulate.world import random_world


def test_every_design_covers():
    designs = coverage.Grid(replicates=600, arms=(5, 100, 5000)).run()
    assert len(designs) > 800
    assert designs["coverage"].min() >= 0.94
    assert designs["conflict"].mean() <= 0.002


@pytest.mark.parametrize("arm", [5, 50, 5000])
@pytest.mark.parametrize("units", [safeguards.INSIDE, safeguards.EDGE])
def test_limits_are_no_wider_than_the_recipe(arm, units):
    tables = drawn(arm, units)
    found = bound(["PNS(x1, x2, y1)"], *tables, confidence=0.95)
    (lower, upper), is_ok = safeguards.pns_recipe(*tables), found.status[0] == "ok"
    np.testing.assert_allclose(found.ci_lower[0, is_ok], lower[is_ok], atol=1e-9)
    np.testing.assert_allclose(found.ci_upper[0, is_ok], upper[is_ok], atol=1e-9)
    assert safeguards.added_width(*tables)[1] <= 1.1


def test_repair_never_leaves_an_interval_of_no_width():
    """The recorded counts put even the upper limit below 0."""
    tables = table("0,200 / 100,100"), table("36,464 / 0,500")
    found = bound(["P(Y[x1] = y1, X = x2)"], *tables, confidence=0.95)
    assert (found.status[0, 0], found.upper[0, 0]) == ("repaired", 0)
    assert found.ci_upper[0, 0] > 0.01


@pytest.mark.parametrize("arm", [5, 50, 5000])
def test_a_condition_inverts_the_same_test(arm):
    trial, registry = drawn(arm)
    found = bound(["PN(x1, x2, y1)"], trial, registry, confidence=0.95)
    grid = np.linspace(0, 1, 1001)
    holds = [recipe([(NO, -Y, SEEN - t * np.eye(4)[0])], trial, registry, 1.5) >= 0 for t in grid]
    # In tiny samples the test can change its mind twice, and either crossing is a limit.
    first, last = ((grid[:, None] * h).max(axis=0) for h in (np.cumprod(holds, axis=0), holds))
    assert not (found.ci_lower[0] < first - 1e-9)[found.status[0] == "ok"].any()
    assert not (found.ci_lower[0] > last + 1e-3).any()
    assert (first == last).mean() > 0.95
    assert first.any()


def test_benefit_has_the_closed_forms_interval():
    trial, registry = drawn(200)
    query = (
        "BENEFIT(x1, x2, y1, complier = 100, always_taker = -60, never_taker = 0, defier = -140)"
    )
    base = 80 * Y, -140 * Y, NONE  # the payoff is this, plus 20 times PNS
    forms = [[b + 20 * np.array(c) for b, c in zip(base, form, strict=True)] for form in PNS_LOWER]
    found = bound([query], trial, registry, confidence=0.95)
    np.testing.assert_allclose(
        found.ci_lower[0], recipe([base, *forms], trial, registry), atol=1e-7
    )


@pytest.mark.parametrize(
    "query", ["P(Y[x1] = y1, Y[x2] = y2)", "P(Y[x1] > Y[x2]) - P(Y[x1] = Y[x2])"]
)
def test_the_margin_shrinks_with_the_root_of_the_sample(query):
    random = np.random.default_rng(0)
    world, margins = random_world(1, 2, 3, random), []
    for arm in (10_000, 1_000_000):
        found = bound([query], *coverage.samples(world, arm, arm, 200, random), confidence=0.95)
        margins.append((found.ci_upper - found.upper).mean())
    assert margins[0] / margins[1] == pytest.approx(10, rel=0.15)


@pytest.mark.parametrize("assume", [[], ["P(Y[x1] < Y[x2]) <= 0.3"], ["unconfounded"]])
def test_other_strata_change_no_row(assume):
    random = np.random.default_rng(1)
    world = random_world(400, 3, 3, random, 0.2)
    trial, registry = (world.draw(role, 6000, random) for role in ("trial", "registry"))
    queries = [
        text.format(every="Y[x1] = y1, Y[x3] = y2", m=3) for text in coverage.QUERIES.values()
    ]
    everyone = bound(queries, trial, registry, confidence=0.95, assume=assume)
    assert "repaired" in everyone.status
    for some in (random.permutation(400), random.choice(400, 37), [5]):
        found = bound(queries, trial[some], registry[some], confidence=0.95, assume=assume)
        for name in ("lower", "upper", "ci_lower", "ci_upper", "status"):
            np.testing.assert_array_equal(getattr(found, name), getattr(everyone, name)[:, some])


def test_outcomes_blanked_for_their_value_are_still_covered():
    assert safeguards.blanked_coverage("bound") >= 0.94
    assert safeguards.blanked_coverage("drop") < 0.1


@pytest.mark.parametrize(("rate", "size"), [(0.35, 3), (0.1, 10), (0.01, 100), (0.4, 2000)])
def test_unconfounded_covers_a_product_of_two_rare_shares(rate, size):
    joint = np.outer([rate, 1 - rate], [rate, 1 - rate])
    registry = np.random.default_rng(0).multinomial(size, joint.ravel(), 2000).reshape(-1, 2, 2)
    found = bound(
        ["P(Y[x2] = y1, X = x1)"], None, registry, assume=["unconfounded"], confidence=0.95
    )
    assert ((found.ci_lower <= rate**2) & (rate**2 <= found.ci_upper)).mean() >= 0.94
    assert size < 2000 or (found.ci_upper - found.ci_lower).mean() < 0.08


def test_unconfounded_complete_tables_leave_nothing_unknown():
    queries, registry = ["PN(x1, x2, y1)", "P(X = x1)"], table("30,20 / 10,40")
    result = analyze(queries, None, registry, 2, 2, assume=["unconfounded"])
    assert result.bounds["unknown_share"].to_list() == [0, 0]
