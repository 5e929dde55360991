"""The whole of `poc run --direct`: against DuckDB's GROUP BY alone, and as its inputs grow."""

import json
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import poc_core as poc
from benchmarks import counting, harness

PEER = "DuckDB's GROUP BY alone"
EXAMPLE = Path(__file__).parents[1] / "data" / "cancer"

_STUDY = """
strata = {strata}
treatment = {{ column = "therapy", levels = {treatments} }}
outcome = {{ column = "result", levels = {outcomes} }}
trial.path = {trial}
registry.path = {registry}
queries.types = "P(Y[therapy_0] = *, Y[therapy_1] = *, Y[therapy_2] = *)"
"""


def files(records: int) -> list[Path]:
    """A trial with a tenth of the records, and a registry with the rest."""
    return [counting.parquet_file(size, text=True) for size in (records // 10, records // 10 * 9)]


def polars_files() -> list[Path]:
    """300M records in 30 files as Polars writes them: with zstd, in small row groups."""
    levels = counting.LEVELS | dict(zip(counting.STRATA, (40, 25, 4, 25), strict=True))
    folders = [harness.DATA / "polars" / role for role in ("trial", "registry")]
    for seed in range(30):
        if not (path := folders[seed >= 3] / f"{seed}.parquet").exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            draw = partial(np.random.default_rng(seed).integers, size=10**7, dtype=np.uint32)
            columns = {
                name: pl.Series([f"{name}_{at}" for at in range(size)]).gather(draw(size))
                for name, size in levels.items()
            }
            pl.DataFrame(columns).write_parquet(draft := folders[0].with_name("draft"))
            draft.replace(path)
    return [folder / "*.parquet" for folder in folders]


def run(folder: Path, sources: list[Path], strata: list[str]) -> tuple[float, float]:
    """Seconds and GB, with no cached counts and no earlier run to compare with."""
    trial, registry = map(str, sources)
    treatments, outcomes = (counting.labels(name, text=True) for name in ("therapy", "result"))
    keys = {"strata": strata, "treatments": treatments, "outcomes": outcomes}
    keys |= {"trial": trial, "registry": registry}
    study = folder / "study.toml"
    study.write_text(_STUDY.format(**{key: json.dumps(value) for key, value in keys.items()}))
    found = []
    for _ in range(3):
        shutil.rmtree(folder / "out", ignore_errors=True)
        command = [harness.POC, "run", study, "--direct", "--out", folder / "out"]
        found.append(harness.timed_process(command, repeats=1))
    return min(seconds for seconds, _ in found), max(memory for _, memory in found)


def against_duckdb(
    folder: Path, work: str, sources: list[Path], at_least: float
) -> tuple[float, float]:
    ours, memory = run(folder, sources, list(counting.STRATA))
    theirs, grouped = harness.timed(lambda: [*map(counting.group_by, sources)], 2)
    counts = poc.load(folder / "out").counts.rename({"treatment": "therapy", "outcome": "result"})
    for source, expected in zip(("trial", "registry"), map(pl.DataFrame, grouped), strict=True):
        found = counts.filter(source=source).select(expected.columns)
        assert found.sort(pl.all()).equals(expected.sort(pl.all())), "the counts differ"
    harness.faster(work, ours, PEER, theirs, at_least=at_least)
    harness.under("Its peak memory", memory, "GB", at_most=1.5)
    return ours, memory


def as_inputs_grow(folder: Path) -> None:
    work = "`poc run --direct`: 300M records, 100,000 strata, 27 types, intervals, roll-up, report"
    ours, memory = against_duckdb(folder, work, files(300_000_000), at_least=3)
    strata = list(counting.STRATA)
    fewer, less = run(folder, files(30_000_000), strata)
    harness.within("The same: 300M records", ours, "30M", fewer, at_most=11)
    harness.under("Its peak memory, for 10x the records", memory / less, "x", at_most=1.25)
    coarser, _ = run(folder, files(30_000_000), strata[:-1])
    harness.within("30M records: 100,000 strata", fewer, "10,000", coarser, at_most=11)


def start_up(folder: Path) -> None:
    def seconds(*command: str | Path) -> float:
        return harness.timed_process(command, repeats=7)[0]

    peer, imports = "importing polars and pandera", "import polars, pandera.polars"
    theirs = seconds(sys.executable, "-c", imports)
    example = seconds(harness.POC, "run", EXAMPLE, "--direct", "--out", folder / "example")
    harness.within(
        "The cancer example, `--direct`, with its report", example, peer, theirs, at_most=4
    )
    harness.within("`poc --help`", seconds(harness.POC, "--help"), peer, theirs, at_most=0.5)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        start_up(Path(folder))
        as_inputs_grow(Path(folder))
        work = "300M records and 100,000 strata, in 30 files as Polars writes them"
        against_duckdb(Path(folder), work, polars_files(), at_least=2.5)


if __name__ == "__main__":
    main()
