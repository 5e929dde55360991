"""A whole run with covariates on a large simulated registry, beside the work that it cannot avoid.

The peers predict the file's own records, already coded and in memory, with the run's own models:
for each record those of one fold, under each arm, on every core. The learner keeps LightGBM's trees
only where they beat its linear model, so each line says how many there are.

`python -m benchmarks.streaming 0.1` runs it with a tenth of the records.
"""

import json
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import lightgbm
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import expit

import poc_core as poc
from benchmarks import harness
from benchmarks.covariates import ADJUSTED, Case, nonlinear
from poc_core.counts.folds import FOLDS
from poc_core.models.features import Features
from poc_core.models.fitted import CrossFitted, Model
from poc_core.models.forest import Forest
from poc_core.models.terms import Factor
from poc_core.models.threads import one_thread
from poc_core.runner import Threads

_BATCH, _BLOCK, _TRIAL = 2**17, 2**15, 20_000

_STUDY = """
treatment = { column = "x", levels = [0, 1] }
outcome = { column = "y", levels = [0, 1] }
"""

Boosters = dict[bytes, lightgbm.Booster]
"""By the bytes of their leaves."""


def ruled(z: np.ndarray) -> np.ndarray:
    """The outcome all but follows a list of rules, which is where trees help."""
    first = (z[0] > -0.5) & (z[1] > -0.5) & (z[2] < 1) & (z[3] > -1) & (z[4] < 0.5)
    second = (z[0] < -0.5) & (z[5] > 0) & (z[6] > 0) & (z[7] > -0.5)
    return expit([8 * (first | second) - 4, 8 * (first | second) - 3])


def mixed(frame: pl.DataFrame) -> pl.DataFrame:
    """With a date, blanks, whole numbers, a few labels, and a thousand labels."""
    return frame.with_columns(
        z4=(pl.col("z4") * 300 + 19_000).cast(pl.Int32).cast(pl.Date),
        z5=pl.when(pl.col("z5") < 1.5).then("z5"),
        z6=(pl.col("z6") * 10 + 50).cast(int),
        z7=pl.format("site {}", (pl.col("z7").abs() * 300).cast(int)),
        z8=pl.format("region {}", (pl.col("z8").abs() * 2).cast(int)),
    )


@dataclass(frozen=True)
class Workload:
    file: str
    words: str
    case: Case
    recoded: Callable[[pl.DataFrame], pl.DataFrame] = pl.DataFrame

    def study(self, folder: Path, records: int) -> tuple[Path, Path]:
        """The study's file, and the registry's."""
        case, random = self.case, np.random.default_rng(0)

        def tables() -> Iterator[pa.Table]:
            for size in np.diff([*range(0, records, _BATCH), records]):
                yield self.recoded(case.draw("registry", size, random)).to_arrow()

        path = harness.parquet(f"{self.file}-{records}", tables())
        keys = {"covariates": case.names, "registry.path": str(path), "queries.q": case.query}
        if case.trial:
            trial = case.draw("trial", _TRIAL, np.random.default_rng(1))
            self.recoded(trial).write_parquet(folder / "trial.parquet")
            keys["trial.path"] = "trial.parquet"
        lines = (f"{key} = {json.dumps(value)}\n" for key, value in (keys | case.keys).items())
        (study := folder / "study.toml").write_text(_STUDY + "".join(lines))
        return study, path


WORKLOADS = (
    Workload("covariates", "an adjusted effect, a nonlinear world", Case(nonlinear, **ADJUSTED)),
    Workload("covariates-ruled", "an adjusted effect, a world of rules", Case(ruled, **ADJUSTED)),
    Workload(
        "covariates-mixed",
        f"PNS with a trial of {_TRIAL:,}, with labels, dates and blanks",
        Case(nonlinear, registry=True),
        mixed,
    ),
)


def timed_run(study: Path, out: Path) -> tuple[float, float]:
    """Each time with an empty lake."""
    command, runs = [harness.POC, "run", study, "--direct", "--out", out], []
    for _ in range(2):
        shutil.rmtree(out, ignore_errors=True)
        runs.append(harness.timed_process(command, repeats=1))
    return min(seconds for seconds, _ in runs), max(memory for _, memory in runs)


def refitted(study: Path, out: Path) -> tuple[poc.Result, Boosters]:
    """The same run again, since it stores its trees as arrays and not as LightGBM's own objects."""
    boosters, dump = {}, lightgbm.Booster.dump_model

    def noted(booster: lightgbm.Booster) -> dict:
        model = dump(booster)
        trees = [tree["tree_structure"] for tree in model["tree_info"]]
        boosters[Forest.of(trees, 1).leaves.tobytes()] = booster
        return model

    stored = json.loads((out / poc.load(out).manifest["models"]).read_text())["models"]
    with patch.object(lightgbm.Booster, "dump_model", noted):
        result = poc.run(study, out=out, full_refresh=True)
    assert json.loads(result.covariates.as_json())["models"] == stored, "the models differ"
    return result, boosters


def by_libraries(model: Model, boosters: Boosters, features: Features) -> np.ndarray:
    """(arms, rows) the linear part by NumPy and BLAS, and the trees by LightGBM."""
    columns = [*features.numbers.T.copy(), *features.labels.T]
    has_blank = [np.isnan(column).any() for column in columns]

    def value(factor: Factor) -> np.ndarray:
        x = columns[at := int(factor.column)]
        if factor.level >= 0:
            return factor.offset + factor.scale * (x == factor.level)
        ramp = x.clip(factor.low, factor.high)
        ramp -= factor.low  # first, or single precision would lose a steep step
        ramp *= factor.scale
        ramp += factor.offset + factor.scale * factor.low
        return np.where(np.isnan(x), factor.blank, ramp) if has_blank[at] else ramp

    terms = [[Factor(*each) for each in term if each[0] >= 0] for term in model.terms.tolist()]
    factors = {factor: value(factor) for factor in set().union(*terms)}
    values = np.ones((len(terms), len(features)), np.float32)
    for row, term in zip(values, terms, strict=True):
        for factor in term:
            row *= factors[factor]
    score = model.slopes.astype(np.float32) @ values
    for label, effects in model.effects.items():
        score += effects.take(features.labels[:, label], axis=1)
    if len(model.forest.leaves):
        booster = boosters[model.forest.leaves.tobytes()]
        for arm, own in enumerate(score):
            values[0] = arm
            own += booster.predict(values[: booster.num_feature()].T, raw_score=True, num_threads=1)
    return expit(score)


def predictions(
    models: list[CrossFitted], boosters: Boosters, blocks: list[Features]
) -> tuple[float, float]:
    """Seconds by the libraries, and by our kernels."""

    def theirs(at: int) -> list[np.ndarray]:
        return [by_libraries(each.models[at % FOLDS], boosters, blocks[at]) for each in models]

    def ours(at: int) -> list[np.ndarray]:
        return [each.predict(blocks[at], np.full(len(blocks[at]), at % FOLDS)) for each in models]

    def seconds(predict: Callable[[int], object]) -> float:
        every = range(len(blocks))
        return harness.timed(lambda: sum(1 for _ in Threads().map("", predict, every)), 2)[0]

    for at in range(min(FOLDS, len(blocks))):
        # In single precision, a rare record falls on the other side of a split.
        gaps = abs(np.vstack(theirs(at)) - np.vstack(ours(at)))
        assert np.quantile(gaps, 0.999) < 1e-4, "the predictions differ"
    with one_thread():
        return seconds(theirs), seconds(ours)


def reading(path: Path) -> float:
    metadata = pq.read_metadata(path)
    texts = [each.name for each in metadata.schema if each.physical_type == "BYTE_ARRAY"]

    def read(group: int) -> int:
        file = pq.ParquetFile(path, metadata=metadata, read_dictionary=texts, pre_buffer=False)
        return len(file.read_row_group(group, use_threads=False))

    return harness.timed(lambda: sum(Threads().map("", read, range(metadata.num_row_groups))))[0]


def measure(workload: Workload, folder: Path, records: int) -> None:
    study, path = workload.study(folder, records)
    seconds, memory = timed_run(study, folder / "out")
    result, boosters = refitted(study, folder / "out")
    models = [each.fitted for each in result.covariates.models.used.values()]
    blocks = [
        rows.features.take(slice(start, start + _BLOCK))
        for part in result.covariates.records.parts["registry"]
        for rows in part.batches()
        for start in range(0, len(rows), _BLOCK)
    ]
    assert sum(map(len, blocks)) == records
    libraries, kernels = predictions(models, boosters, blocks)
    own = [model for each in models for model in each.models]
    terms = sum(len(model.terms) for model in own) / FOLDS
    trees = sum(len(model.forest.leaves) for model in own) / FOLDS
    work = f"`poc run --direct`, a registry of {records:,}, 10 covariates: {workload.words}"
    peer = f"its {terms:.0f} terms and {trees:.0f} trees, predicted by NumPy and LightGBM"
    harness.within(work, seconds, peer, libraries, at_most=2)
    harness.within("The same", seconds, "that prediction by our own kernels", kernels, at_most=2)
    harness.within("The same", seconds, "reading the file", reading(path))
    harness.under("Its peak memory", memory, "GB", at_most=2)


def main(scale: float = 1) -> None:
    for workload in WORKLOADS:
        with tempfile.TemporaryDirectory() as folder:
            measure(workload, Path(folder), round(20_000_000 * scale))


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
