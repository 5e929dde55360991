"""The whole of `poc run --direct`: against DuckDB's GROUP BY alone, and as its inputs grow."""

import json
import sys
import tempfile
from pathlib import Path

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


def run(folder: Path, records: int, strata: list[str], repeats: int = 2) -> tuple[float, float]:
    """Seconds and GB, with no cached counts."""
    trial, registry = map(str, files(records))
    treatments, outcomes = (counting.labels(name, text=True) for name in ("therapy", "result"))
    keys = {"strata": strata, "treatments": treatments, "outcomes": outcomes}
    keys |= {"trial": trial, "registry": registry}
    study = folder / "study.toml"
    study.write_text(_STUDY.format(**{key: json.dumps(value) for key, value in keys.items()}))
    command = [harness.POC, "run", study, "--direct", "--full-refresh", "--out", folder / "out"]
    return harness.timed_process(command, repeats)


def against_duckdb(folder: Path) -> None:
    strata = list(counting.STRATA)
    ours, memory = run(folder, 300_000_000, strata)
    theirs, grouped = harness.timed(lambda: [*map(counting.group_by, files(300_000_000))], 2)
    counts = poc.load(folder / "out").counts.rename({"treatment": "therapy", "outcome": "result"})
    for source, expected in zip(("trial", "registry"), map(pl.DataFrame, grouped), strict=True):
        found = counts.filter(source=source).select(expected.columns)
        assert found.sort(pl.all()).equals(expected.sort(pl.all())), "the counts differ"
    work = "`poc run --direct`: 300M records, 100,000 strata, 27 types, intervals, roll-up, report"
    harness.faster(work, ours, PEER, theirs, at_least=2)
    harness.under("Its peak memory", memory, "GB", at_most=1.5)

    fewer, less = run(folder, 30_000_000, strata)
    harness.within("The same: 300M records", ours, "30M", fewer, at_most=11)
    harness.under("Its peak memory, for 10x the records", memory / less, "x", at_most=1.25)
    coarser, _ = run(folder, 30_000_000, strata[:-1])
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
        against_duckdb(Path(folder))


if __name__ == "__main__":
    main()
