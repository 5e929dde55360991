"""Answers with covariates, on simulated records: against dualbounds, DoubleML and bare prediction.

`python -m benchmarks.peers_with_covariates 0.1` runs it with a tenth of the records.
"""

import json
import os
import sys
import tempfile
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa

import poc_core as poc
from benchmarks import harness
from benchmarks.covariates import ADJUSTED, Case, linear, nonlinear
from benchmarks.precision import BINARY
from poc_core.counts.folds import FOLDS
from poc_core.models.features import Features
from poc_core.stages.fitting import Models

_BATCH = 2**17

_STUDY = """
covariates = {covariates}
assume = ["unconfounded"]
treatment = {{ column = "x", levels = [0, 1] }}
outcome = {{ column = "y", levels = [0, 1] }}
registry.path = {path}
queries.effect = {query}
"""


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


def against_prediction(folder: Path, records: int) -> None:
    case, random = Case(nonlinear, **ADJUSTED), np.random.default_rng(0)
    sizes = np.diff([*range(0, records, _BATCH), records])

    def tables() -> Iterator[pa.Table]:
        return (case.draw("registry", size, random).to_arrow() for size in sizes)

    path = harness.parquet(f"covariates-{records}", tables())
    keys = {"covariates": case.names, "path": str(path), "query": case.query}
    study, out = folder / "study.toml", folder / "out"
    study.write_text(_STUDY.format(**{key: json.dumps(value) for key, value in keys.items()}))
    command = [harness.POC, "run", study, "--direct", "--full-refresh", "--out", out]
    seconds, memory = harness.timed_process(command, repeats=2)

    models = Models()
    models.recall(json.loads((out / poc.load(out).manifest["models"]).read_text())["models"])
    numbers = random.normal(size=(_BATCH, case.covariates)).astype(np.float32)
    features = Features(numbers, np.empty((_BATCH, 0), np.int32), (), tuple(case.names))
    fold = random.integers(FOLDS, size=_BATCH)

    def predict(size: int) -> None:
        for model in models.known.values():
            model.fitted.predict(features.take(slice(size)), fold[:size])

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        bare, _ = harness.timed(lambda: list(pool.map(predict, sizes)), repeats=2)
    work = f"`poc run --direct`: an adjusted effect, a registry of {records:,}, 10 covariates"
    harness.within(work, seconds, "its models' prediction alone", bare, at_most=2)
    harness.under("Its peak memory", memory, "GB", at_most=2)


def main(scale: float = 1) -> None:
    warnings.filterwarnings("ignore", module="sklearn|doubleml")
    for world in (linear, nonlinear):
        against_dualbounds(Case(world), max(round(10_000 * scale), 500))
    against_doubleml(max(round(100_000 * scale), 2000))
    with tempfile.TemporaryDirectory() as folder:
        against_prediction(Path(folder), round(20_000_000 * scale))


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
