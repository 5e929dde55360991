"""Awkward inputs, and every interface. These have no target: they show where the time goes."""

import json
import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow.parquet as pq

import poc_core as poc
from benchmarks import harness
from poc_core.runner import cores

RECORDS = 20_000_000
RANDOM = np.random.default_rng(0)


def uniform(size: int) -> np.ndarray:
    return RANDOM.integers(size, size=RECORDS)


def text(codes: np.ndarray) -> pl.Series:
    return "s" + pl.Series(codes).cast(pl.String)


@dataclass(frozen=True)
class Shape:
    strata: Callable[[], dict[str, object]]
    treatments: int = 3
    blanks: float = 0
    files: int = 1
    dictionary: bool = True
    derive: str = ""


SHAPES = {
    "skewed strata": Shape(lambda: {"a": text(RANDOM.zipf(1.3, RECORDS) % 100_000)}),
    "integer keys": Shape(lambda: {"a": uniform(1000), "b": uniform(100)}),
    "plain-encoded Parquet": Shape(lambda: {"a": text(uniform(10_000))}, dictionary=False),
    "5,000 small files": Shape(lambda: {"a": text(uniform(100))}, files=5000),
    "sparse keys": Shape(lambda: {"a": (a := uniform(100_000)) * 7919, "b": text(a % 9973)}),
    "a derived column": Shape(lambda: {"a": RANDOM.random(RECORDS)}, derive="floor(a * 1000)"),
    "blanks": Shape(lambda: {"a": text(uniform(10_000))}, blanks=0.1),
    "40 treatments": Shape(lambda: {"a": text(uniform(10_000))}, treatments=40),
    "5M strata": Shape(lambda: {"a": text(uniform(5_000_000))}),
}


def records(name: str, shape: Shape) -> Path:
    folder = harness.DATA / "shapes" / "".join(filter(str.isalnum, name))
    if not folder.exists():
        outcome = pl.Series(uniform(2)).set(pl.Series(RANDOM.random(RECORDS) < shape.blanks), None)
        frame = pl.DataFrame({**shape.strata(), "x": uniform(shape.treatments), "y": outcome})
        (draft := folder.with_suffix(".draft")).mkdir(parents=True, exist_ok=True)
        for at, part in enumerate(frame.iter_slices(RECORDS // shape.files)):
            pq.write_table(
                part.to_arrow(), draft / f"{at}.parquet", use_dictionary=shape.dictionary
            )
        draft.rename(folder)
    return folder


def study(folder: Path, source: Path, shape: Shape) -> list[str]:
    """Write the study, and give its columns as SQL."""
    strata = [name for name in pq.read_schema(source / "0.parquet").names if name in ("a", "b")]
    (folder / "study.toml").write_text(f"""
        strata = {json.dumps(strata)}
        {f'derive.a = "{shape.derive}"' if shape.derive else ""}
        treatment = {{ column = "x", levels = {list(range(shape.treatments))} }}
        outcome = {{ column = "y", levels = [0, 1] }}
        trial.path = {json.dumps(str(source))}
        queries = {{ pns = "PNS(1, 0, 1)", effect = "E(Y[1]) - E(Y[0])" }}
    """)
    return [*([shape.derive] if shape.derive else strata), "x", "y"]


def group_by(source: Path, columns: list[str]) -> int:
    with duckdb.connect(config={"threads": cores()}) as database:
        database.execute("SET enable_progress_bar = false")
        query = f"SELECT {', '.join(columns)}, count(*) FROM '{source}/*.parquet' GROUP BY ALL"
        return len(database.sql(query).to_arrow_table())


def compare(name: str, shape: Shape, folder: Path) -> None:
    source = records(name, shape)
    columns, out = study(folder, source, shape), folder / source.name
    command = [
        harness.POC,
        "run",
        folder / "study.toml",
        "--direct",
        "--full-refresh",
        "--out",
        out,
    ]
    whole, memory = harness.timed_process(command, repeats=2)
    theirs, cells = harness.timed(lambda: group_by(source, columns), repeats=2)
    result = poc.load(out)
    assert result.scan("counts").select(pl.len(), pl.sum("n")).collect().row(0) == (cells, RECORDS)
    count = result.manifest["timings"]["count"]
    figures = f"{count:.2f} s | {theirs:.2f} s | {count / theirs:.1f}x | {whole:.1f} s"
    print(f"| {name} | {figures} | {memory:.1f} GB |", flush=True)


def interfaces(folder: Path) -> None:
    os.environ["PREFECT_HOME"] = str(folder / "prefect")
    print("\n| Interface | The cancer example | 20M records, 100,000 strata |\n| --- | --- | --- |")
    study(folder, records("integer keys", SHAPES["integer keys"]), SHAPES["integer keys"])
    small = Path(__file__).parents[1] / "data" / "cancer", "PN(surgery, radiation, cured)"
    rows: dict[str, list[float]] = {}
    for path, query in (small, (folder, "PNS(2, 0, 1)")):
        run = [harness.POC, "run", path, "--out", out := folder / f"out-{path.name}"]
        commands = {
            "`poc run`, with a temporary Prefect server": [*run, "--full-refresh"],
            "`poc run --direct`": [*run, "--direct", "--full-refresh"],
            "The same, with cached counts": [*run, "--direct"],
            "`poc ask`": [harness.POC, "ask", out, query],
        }
        for name, command in commands.items():
            rows.setdefault(name, []).append(harness.timed_process(command, repeats=2)[0])
        seconds, _ = harness.timed(lambda path=path: poc.analyze(path))
        rows.setdefault("`poc.analyze`, once imported", []).append(seconds)
    for name, (little, large) in rows.items():
        print(f"| {name} | {little:.2f} s | {large:.2f} s |")


def main() -> None:
    print("\n| 20M records | Counting | DuckDB's GROUP BY | Ratio | Whole run | Memory |")
    print("| --- | --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or SHAPES:
            compare(name, SHAPES[name], Path(folder))
        if not sys.argv[1:]:
            interfaces(Path(folder))


if __name__ == "__main__":
    main()
