"""Whole runs on awkward inputs, all simulated. `python -m benchmarks.shapes 0.1` takes a tenth."""

import json
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow.parquet as pq

import poc_core as poc
from benchmarks import harness
from poc_core.runner import cores

RANDOM = np.random.default_rng(0)
PNS, EFFECT = {"pns": "PNS(1, 0, 1)"}, {"effect": "E(Y[1]) - E(Y[0])"}

Strata = Callable[[int, int], dict[str, object]]
"""The strata columns, from the numbers of strata and of records."""


def text(codes: np.ndarray) -> pl.Series:
    return "s" + pl.Series(codes).cast(pl.String)


def uniform(strata: int, records: int) -> np.ndarray:
    return RANDOM.integers(strata, size=records)


@dataclass(frozen=True)
class Shape:
    name: str
    strata: int
    records: int = 20_000_000
    columns: Strata = lambda *size: {"a": text(uniform(*size))}
    treatments: int = 3
    levels: int = 2
    """Or 0, for a numeric outcome."""
    sources: tuple[str, ...] = ("trial",)
    queries: dict[str, str] = field(default_factory=lambda: PNS | EFFECT)
    blanks: float = 0
    dictionary: bool = True
    derive: str = ""

    def scaled(self, scale: float) -> "Shape":
        strata = self.strata if self.strata <= 100 else max(100, round(self.strata * scale))
        return replace(self, strata=strata, records=round(self.records * scale))

    def file(self, role: str) -> Path:
        name = "".join(filter(str.isalnum, self.name))
        return harness.DATA / "shapes" / f"{name}-{self.records}-{role}.parquet"

    def study(self, folder: Path) -> Path:
        """Its records are written only if they are not there yet."""
        for role in self.sources:
            if not self.file(role).exists():
                self._write(self.file(role), self.records // len(self.sources))
        outcome = f"levels = {[*range(self.levels)]}" if self.levels else "range = [0, 100]"
        lines = [
            f"strata = {json.dumps(self.strata_columns)}",
            f'derive.a = "{self.derive}"' if self.derive else "",
            f'treatment = {{ column = "x", levels = {[*range(self.treatments)]} }}',
            f'outcome = {{ column = "y", {outcome} }}',
            *(f"{role}.path = {json.dumps(str(self.file(role)))}" for role in self.sources),
            *(f'queries.{name} = "{query}"' for name, query in self.queries.items()),
        ]
        (folder / "study.toml").write_text("\n".join(lines))
        return folder / "study.toml"

    @property
    def strata_columns(self) -> list[str]:
        return pq.read_schema(self.file("trial")).names[:-2]

    def _write(self, path: Path, size: int) -> None:
        y = uniform(self.levels, size) if self.levels else 100 * RANDOM.random(size)
        y = pl.Series(y).set(pl.Series(RANDOM.random(size) < self.blanks), None)
        columns = {**self.columns(self.strata, size), "x": uniform(self.treatments, size), "y": y}
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".draft")
        pq.write_table(pl.DataFrame(columns).to_arrow(), draft, use_dictionary=self.dictionary)
        draft.replace(path)


BOTH = {"sources": ("trial", "registry"), "queries": PNS}
WIDE = (
    Shape("100 arms by 100 levels", 20_000, 200_000, treatments=100, levels=100, **BOTH),
    Shape("1,000 arms by 1,000 levels", 10, 12_000, treatments=1000, levels=1000, **BOTH),
)
FEW_LEVELS = Shape("PNS with 10 levels", 20_000, 400_000, treatments=2, levels=10, **BOTH)
MANY_LEVELS = replace(FEW_LEVELS, name="PNS with 1,000 levels", levels=1000)
VALUES = Shape("Distinct outcomes", 100, 10_000_000, treatments=2, levels=0, queries=EFFECT)
STRATA = Shape("Very many strata", 3_000_000)
AWKWARD = (
    Shape("Skewed strata", 100_000, columns=lambda s, n: {"a": text(RANDOM.zipf(1.3, n) % s)}),
    Shape("Integer keys", 1000, columns=lambda s, n: {"a": uniform(s, n), "b": uniform(100, n)}),
    Shape("Plain-encoded Parquet", 10_000, dictionary=False),
    Shape(
        "Sparse keys",
        100_000,
        columns=lambda *size: {"a": (a := uniform(*size)) * 7919, "b": text(a % 9973)},
    ),
    Shape(
        "A derived column", 1, columns=lambda _, n: {"a": RANDOM.random(n)}, derive="floor(a * 999)"
    ),
    Shape("Blanks", 10_000, blanks=0.1),
    Shape("40 treatments", 10_000, treatments=40),
)


@dataclass(frozen=True)
class Run:
    seconds: float
    memory: float
    counting: float
    cells: int
    estimate: float
    """The first query's lower bound, for the whole population."""


def run(shape: Shape, repeats: int = 1) -> Run:
    with tempfile.TemporaryDirectory() as name:
        study, out = shape.study(Path(name)), Path(name) / "out"
        command = [harness.POC, "run", study, "--direct", "--full-refresh", "--out", out]
        seconds, memory = harness.timed_process(command, repeats)
        result = poc.load(out)
        cells, records = result.scan("counts").select(pl.len(), pl.sum("n")).collect().row(0)
        assert records == shape.records
        counting = result.manifest["timings"]["count"]
        return Run(seconds, memory, counting, cells, result.rollups["lower"][0])


def in_duckdb(query: str, repeats: int = 2) -> tuple[float, pl.DataFrame]:
    def work() -> object:
        with duckdb.connect(config={"threads": cores()}) as database:
            database.execute("SET enable_progress_bar = false")
            return database.sql(query).to_arrow_table()

    seconds, table = harness.timed(work, repeats)
    return seconds, pl.DataFrame(table)


def group_by(shape: Shape, ours: Run) -> float:
    strata = shape.derive or ", ".join(shape.strata_columns)
    seconds, cells = in_duckdb(
        f"SELECT {strata}, x, y, count(*) FROM '{shape.file('trial')}' GROUP BY ALL"
    )
    assert cells.height == ours.cells
    return seconds


def many_levels(scale: float) -> None:
    few, many = (run(shape.scaled(scale), repeats=2) for shape in (FEW_LEVELS, MANY_LEVELS))
    work = f"{MANY_LEVELS.name}, {MANY_LEVELS.scaled(scale).strata:,} sparse strata"
    harness.within(work, many.seconds, "10 levels", few.seconds, at_most=3)
    for shape in (each.scaled(scale) for each in WIDE):
        ours = run(shape)
        work = f"{shape.name}, {shape.strata:,} strata, {shape.records:,} records"
        harness.under(f"{work}, in {ours.seconds:.1f} s", ours.memory, "GB", at_most=1)


def many_values(scale: float) -> None:
    shape = VALUES.scaled(scale)
    ours, larger = run(shape), run(replace(shape, records=4 * shape.records))
    strata = (
        "SELECT count(*) n, avg(y) FILTER (x = 1) - avg(y) FILTER (x = 0) effect "
        f"FROM '{shape.file('trial')}' GROUP BY a"
    )
    _, effect = in_duckdb(f"SELECT sum(n * effect) / sum(n) FROM ({strata})", repeats=1)
    assert abs(ours.estimate - effect.item()) < 1e-8
    work = f"The mean of {shape.records:,} distinct outcomes, in {ours.seconds:.1f} s"
    work += f" and {ours.memory:.2f} GB: its peak memory, for 4x as many"
    harness.under(work, larger.memory / ours.memory, "x", at_most=1.25)


def many_strata(scale: float) -> None:
    ours = run(shape := STRATA.scaled(scale))
    work = f"The whole run on {shape.strata:,} strata, {shape.records:,} records"
    harness.within(work, ours.seconds, "DuckDB's GROUP BY", group_by(shape, ours), at_most=2.5)
    harness.under("Its peak memory", ours.memory, "GB", at_most=2)


def awkward(scale: float) -> None:
    for shape in (each.scaled(scale) for each in AWKWARD):
        ours = run(shape)
        work = f"{shape.name}: counting {shape.records:,} records, in a run of "
        work += f"{ours.seconds:.1f} s and {ours.memory:.1f} GB"
        harness.within(work, ours.counting, "DuckDB's GROUP BY", group_by(shape, ours), at_most=3)


if __name__ == "__main__":
    parts = {each.__name__: each for each in (many_levels, many_values, many_strata, awkward)}
    for part in sys.argv[2:] or parts:
        parts[part](float(sys.argv[1]) if sys.argv[1:] else 1)
