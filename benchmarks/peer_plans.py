"""A modelled two-step plan with its interval, on simulated records: against zEpid's bootstrap.

`python -m benchmarks.peer_plans 0.1` runs it with a tenth of the records.
"""

import sys
import warnings

import numpy as np
import polars as pl

import poc_core as poc
from benchmarks import harness
from benchmarks.modelled_plans import study, truths, visits

DRAWS = 200


def ours(frame: pl.DataFrame) -> list[float]:
    keys = study(2) | {"plans": {"always": "do(a1 = 1, a2 = 1)"}, "effects": {}}
    return list(
        poc.analyze(keys, registry=frame).plans.select("lower", "ci_lower", "ci_upper").row(0)
    )


def theirs(frame: pl.DataFrame) -> list[float]:
    """The iterated g-formula, which is zEpid's quickest, with the true terms of the last model."""
    from zepid.causal.gformula import IterativeCondGFormula

    records = frame.with_columns(early=0.0).to_pandas()  # it wants an outcome at every step

    def estimate(sample) -> float:
        formula = IterativeCondGFormula(sample, ["a1", "a2"], ["early", "y"])
        formula.outcome_model(["age + a1 * l1", "age + a1 * l1 + a2 * l2"], print_results=False)
        formula.fit([1, 1])
        return formula.marginal_outcome

    draws = [
        estimate(records.sample(frac=1, replace=True, random_state=seed, ignore_index=True))
        for seed in range(DRAWS)
    ]
    return [estimate(records), *np.quantile(draws, [0.025, 0.975])]


def main(scale: float = 1) -> None:
    warnings.filterwarnings("ignore", module="zepid|statsmodels")
    frame = visits(2, round(100_000 * scale), 1)
    seconds, found = harness.timed(lambda: ours(frame))
    peer, other = harness.timed(lambda: theirs(frame), repeats=1)
    shown = "{:.3f} ({:.3f} to {:.3f})".format
    work = (
        f"A modelled two-step plan, {len(frame):,} records: {shown(*found)} against "
        f"{shown(*other)}, of a true {truths(2)['always']:.3f}"
    )
    harness.faster(work, seconds, f"zEpid with {DRAWS} bootstrap draws", peer, at_least=10)


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
