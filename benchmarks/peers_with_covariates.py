"""Answers with covariates, on simulated records: against dualbounds and DoubleML.

`python -m benchmarks.peers_with_covariates 0.1` runs it with a tenth of the records.
"""

import sys
import warnings

import numpy as np

import poc_core as poc
from benchmarks import harness
from benchmarks.covariates import ADJUSTED, Case, linear, nonlinear
from benchmarks.precision import BINARY
from poc_core.counts.folds import FOLDS


def ours(case: Case, role: str, records: int) -> tuple[float, dict, list[np.ndarray]]:
    """Seconds for all tables, the answer, and the records as covariates, treatment and outcome."""
    frame = case.draw(role, records, np.random.default_rng(0))
    study = BINARY | {"covariates": case.names, "queries": {"q": case.query}} | case.keys
    seconds, result = harness.timed(lambda: poc.analyze(study, **{role: frame}))
    arrays = [frame[columns].to_numpy(writable=True) for columns in (case.names, "x", "y")]
    return seconds, result.rollups.row(0, named=True), arrays


def against_dualbounds(case: Case, records: int) -> None:
    from dualbounds.generic import DualBounds

    seconds, answer, (z, x, y) = ours(case, "trial", records)

    def peer() -> np.ndarray:
        given = {"covariates": z, "treatment": x, "outcome": y}
        bounds = DualBounds(lambda y0, y1, x: y0 < y1, **given, propensities=np.full(records, 0.5))
        return bounds.fit(verbose=False).cis

    theirs, (lower, upper) = harness.timed(peer)
    work = f"PNS: a trial of {records:,}, 10 covariates, a {case.world.__name__} world"
    harness.faster(work, seconds, "dualbounds", theirs, at_least=10)
    width = (answer["ci_upper"] - answer["ci_lower"]) / (upper - lower)
    harness.under("Its interval's width, over that of dualbounds", width, "x", at_most=1.05)


def against_doubleml(records: int) -> None:
    from doubleml import DoubleMLData, DoubleMLIRM
    from lightgbm import LGBMClassifier

    seconds, answer, (z, x, y) = ours(Case(nonlinear, **ADJUSTED), "registry", records)

    def peer() -> DoubleMLIRM:
        learners = (LGBMClassifier(verbose=-1, random_state=0) for _ in range(2))
        return DoubleMLIRM(DoubleMLData.from_arrays(z, y, x), *learners, n_folds=FOLDS).fit()

    theirs, fitted = harness.timed(peer)
    assert abs(answer["lower"] - fitted.coef[0]) < 4 * fitted.se[0], "the effects differ"
    work = f"An adjusted effect: a registry of {records:,}, 10 covariates"
    harness.faster(work, seconds, "DoubleML with LightGBM", theirs, at_least=2)


def main(scale: float = 1) -> None:
    warnings.filterwarnings("ignore", module="sklearn|doubleml")
    for world in (linear, nonlinear):
        against_dualbounds(Case(world), max(round(10_000 * scale), 500))
    against_doubleml(max(round(100_000 * scale), 2000))


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
