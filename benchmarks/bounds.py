"""`poc.bound` against HiGHS, warm-started from one stratum to the next."""

from itertools import product

import highspy
import numpy as np

from benchmarks import harness
from benchmarks.coverage import QUERIES, bound
from poc_core.simulate.world import all_types, random_world

HIGHS = "warm HiGHS"
SAMPLE = 2000
"""The strata that HiGHS solves."""

TYPES = [f"P(Y[x1] = y{a}, Y[x2] = y{b}, Y[x3] = y{c})" for a, b, c in product((1, 2, 3), repeat=3)]


def tables(strata: int, m: int = 3, n: int = 3) -> tuple[np.ndarray, np.ndarray]:
    """Distinct, consistent tables of about 1,000 units."""
    world = random_world(strata, m, n, np.random.default_rng(0), concentration=0.3)
    units = np.floor(world.shares * 1000)
    counted = type(world)(n, world.taken, world.responses, units / 1024, world.mix)
    return (counted.effects * 1024).astype(int), (counted.joint * 1024).astype(int)


def highs(payoff: np.ndarray, trial: np.ndarray, registry: np.ndarray) -> np.ndarray:
    """Each stratum's least payoff."""
    taken, responses = all_types(3, 3)
    effects = responses[:, None] == np.arange(3)[:, None]
    joint = effects & (taken == np.arange(3)[:, None])[:, None]
    matrix = np.vstack([effects[:, :2].reshape(6, -1), joint.reshape(9, -1)])
    sides = np.hstack([trial[:, :, :2].reshape(-1, 6), registry.reshape(-1, 9)])
    sides = sides / registry.sum(axis=(1, 2))[:, None]
    model, rows, (row, column) = highspy.Highs(), np.arange(15, dtype=np.int32), np.nonzero(matrix)
    model.setOptionValue("output_flag", False)
    model.setOptionValue("presolve", "off")
    model.addVars(81, np.zeros(81), np.full(81, np.inf))
    model.changeColsCost(81, np.arange(81), np.tile(payoff, 3))
    starts = np.searchsorted(row, rows)
    model.addRows(15, sides[0], sides[0], len(row), starts, column, np.ones(len(row)))
    values = []
    for side in sides:
        model.changeRowsBounds(15, rows, side, side)
        model.run()
        values.append(model.getObjectiveValue())
    return np.array(values)


def peer(payoffs: np.ndarray, trial: np.ndarray, registry: np.ndarray, found: object) -> float:
    """HiGHS's seconds for one bound, after checking that its bounds are ours."""
    few = trial[: SAMPLE // len(payoffs) + 200], registry[: SAMPLE // len(payoffs) + 200]
    seconds, ends = harness.timed(
        lambda: [[s * highs(s * p, *few) for p in payoffs] for s in (1, -1)]
    )
    ours = np.array([found.lower, found.upper])[..., : len(few[0])]
    np.testing.assert_allclose(ours, ends, atol=1e-7)
    return seconds / ours.size


def conjunctions() -> None:
    both = tables(1_000_000)
    for confidence, name, target in ((False, "", 2000), (0.95, ", with intervals", 300)):
        seconds, found = harness.timed(lambda c=confidence: bound(TYPES, *both, confidence=c))
        work = f"`poc.bound`: 27 conjunctions, 3x3, 1M strata{name}, per bound"
        theirs = peer(np.eye(27), *both, found)
        harness.faster(work, seconds / 2 / found.lower.size, HIGHS, theirs, at_least=target)


def dense_benefit() -> None:
    both, payoff = tables(100_000), np.random.default_rng(1).normal(size=27).round(3)
    query = " ".join(f"{w:+} * {kind}" for w, kind in zip(payoff, TYPES, strict=True))
    seconds, found = harness.timed(lambda: bound([query], *both, confidence=False))
    theirs = peer(payoff[None], *both, found)
    work = "`poc.bound`: a dense 3x3 benefit, 100,000 strata, per bound"
    harness.faster(work, seconds / 2 / found.lower.size, HIGHS, theirs, at_least=25)


def many_arms() -> None:
    both = tables(50_000, m=40, n=2)
    pns, benefit = (
        harness.timed(lambda name=name: bound([QUERIES[name]], *both, confidence=False))[0]
        for name in ("conjunction", "benefit")
    )
    harness.within("BENEFIT in a 40-arm study, 50,000 strata", benefit, "PNS", pns, at_most=3)
    query = f"P({', '.join(f'Y[x{j}] = y1' for j in range(1, 21))})"
    seconds, _ = harness.timed(lambda: bound([query], *both))
    work = "20 hypothetical terms of 40 treatments, with intervals, per 1,000 strata"
    harness.under(work, seconds * 1000 / 50, "ms", at_most=20)


def main() -> None:
    conjunctions()
    dense_benefit()
    many_arms()


if __name__ == "__main__":
    main()
