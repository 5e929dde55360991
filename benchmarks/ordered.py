"""`P(Y[a] > Y[b])` on 100 levels, against HiGHS warm-started from one stratum to the next."""

import sys

import highspy
import numpy as np

import poc_core as poc
from benchmarks import harness

LEVELS = 100


def tables(strata: int) -> tuple[np.ndarray, np.ndarray]:
    """Distinct, consistent tables of 5,000 units, each with a shift and a spread of its own."""
    random, levels = np.random.default_rng(0), np.arange(LEVELS)
    centre, spread = random.uniform(35, 65, (strata, 2, 1)), random.uniform(10, 25, (strata, 2, 1))
    shares = np.exp(-(((levels - centre) / spread) ** 2) / 2)
    shares /= shares.sum(axis=2, keepdims=True)
    registry = random.multinomial(2500, shares)
    return registry + random.multinomial(2500, shares[:, ::-1]), registry


def highs(sign: int, trial: np.ndarray, registry: np.ndarray | None) -> tuple[float, list[float]]:
    """The seconds for all strata but the first, and their bounds."""
    taken, a, b = np.indices((1 if registry is None else 2, LEVELS, LEVELS)).reshape(3, -1)
    rows, sides = [a, LEVELS + b], [trial.reshape(len(trial), -1)]
    if registry is not None:
        rows.append((2 + taken) * LEVELS + np.where(taken, b, a))
        sides.append(registry.reshape(len(trial), -1))
    right, model = np.hstack(sides) * 1.0, highspy.Highs()
    model.setOptionValue("output_flag", False)
    model.setOptionValue("presolve", "off")
    every, entries = np.arange(right.shape[1], dtype=np.int32), np.array(rows).T.ravel()
    model.addRows(len(every), right[0], right[0], 0, every[:0], every[:0], right[0, :0])
    limits, starts = (np.zeros(len(a)), np.full(len(a), np.inf)), np.arange(len(a)) * len(rows)
    model.addCols(
        len(a), sign * 1.0 * (a > b), *limits, len(entries), starts, entries, np.ones(len(entries))
    )
    model.run()

    def solved(side: np.ndarray) -> float:
        model.changeRowsBounds(len(every), every, side, side)
        model.run()
        return sign * model.getObjectiveValue() / 5000

    return harness.timed(lambda: [*map(solved, right[1:])], repeats=1)


def main(strata: int = 50_000, sample: int = 40) -> None:
    trial, both = tables(strata)
    levels = {"treatments": ["a", "b"], "outcomes": range(LEVELS), "confidence": False}
    for registry, name in ((None, "a trial"), (both, "a trial and a registry")):
        seconds, found = harness.timed(
            lambda registry=registry: poc.bound("P(Y[a] > Y[b])", trial, registry, **levels)
        )
        few = trial[: sample + 1], None if registry is None else registry[: sample + 1]
        theirs, ends = zip(*(highs(sign, *few) for sign in (1, -1)), strict=True)
        ours = np.vstack([found.lower, found.upper])[:, 1 : sample + 1]
        np.testing.assert_allclose(ours, ends, atol=1e-7)
        work = f"`poc.bound`: `P(Y[a] > Y[b])`, {LEVELS} levels, {name}, per bound"
        harness.faster(
            work, seconds / 2 / strata, "warm HiGHS", sum(theirs) / 2 / sample, at_least=1000
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
