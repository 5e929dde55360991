"""An action for each of 20M units, against DuckDB's join of the same files."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

import poc_core as poc
from benchmarks import harness
from poc_core.runner import cores
from poc_core.simulate.scenarios import offers

EXAMPLE = Path(__file__).parents[1] / "data" / "offers"
SHOP = EXAMPLE.with_name("shop")
UNITS = 20_000_000


def population(units: int) -> Path:
    path, labels = harness.DATA / f"population-{units}.parquet", offers(0).labels
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        members = labels[np.random.default_rng(0).integers(len(labels), size=units)]
        members = members.with_columns(customer_id=pl.format("c{}", pl.int_range(units)))
        pq.write_table(members.to_arrow(), path)
    return path


def run(folder: Path, units: int) -> tuple[float, float, poc.Result]:
    text = (EXAMPLE / "study.toml").read_text().replace("budget = 10000", f"budget = {units // 4}")
    paths = {name: EXAMPLE / name for name in ("trial.csv", "registry.csv")}
    for name, path in (paths | {"population.parquet": population(units)}).items():
        text = text.replace(f'"{name}"', json.dumps(str(path)))
    (folder / "study.toml").write_text(f"report = false\n{text}")
    command = [harness.POC, "run", folder, "--direct", "--full-refresh", "--out", folder / "out"]
    return *harness.timed_process(command, repeats=2), poc.load(folder / "out")


def join(result: poc.Result, path: Path) -> None:
    """The same columns, without the draw within a stratum that the budget cuts short."""
    with duckdb.connect(config={"threads": cores()}) as database:
        database.execute("SET enable_progress_bar = false")
        database.execute(f"""
            COPY (
                SELECT stratum_id, region, plan, years, customer_id, action,
                       if(action IS NULL, 'no_gain', 'selected') AS reason, score,
                       1.0::DOUBLE AS propensity
                FROM '{population(UNITS)}' JOIN (
                    SELECT stratum_id, region, plan, years, max(score) AS score,
                           any_value(action) FILTER (units_selected > 0) AS action
                    FROM read_parquet({list(map(str, result.paths("selection")))}) GROUP BY ALL
                ) USING (region, plan, years)
            ) TO '{path}'
        """)


def by_covariates(folder: Path, units: int) -> tuple[float, float]:
    """Seconds and GB for the shop example without its subgroups, so that each unit is scored."""
    customers, random = pl.read_parquet(SHOP / "customers.parquet"), np.random.default_rng(0)

    def tables() -> Iterator[pa.Table]:
        for start in range(0, units, 500_000):
            columns = {c.name: c.gather(random.integers(len(c), size=500_000)) for c in customers}
            yield pl.DataFrame(columns | {"customer": start + np.arange(500_000)}).to_arrow()

    text = (
        (SHOP / "study.toml")
        .read_text()
        .replace("subgroups = 6", "")
        .replace(", max_units = 3000", "")
    )
    paths = SHOP / "trial.parquet", harness.parquet(f"customers-{units}", tables())
    for name, path in zip(("trial", "customers"), paths, strict=True):
        text = text.replace(f'"{name}.parquet"', json.dumps(str(path)))
    (folder / "shop.toml").write_text(f"report = false\n{text}")
    command = [
        harness.POC,
        "run",
        folder / "shop.toml",
        "--direct",
        "--set",
        f"budget={units // 2}",
    ]
    found = harness.timed_process([*command, "--out", folder / f"shop-{units}"], repeats=1)
    given = poc.load(folder / f"shop-{units}").scan("assignments").select("action")
    spent = given.select(
        pl.col("action").replace_strict({"coupon": 1.5, "call": 3}, default=0).sum()
    )
    assert units // 2 - 3 < spent.collect().item() <= units // 2, "the budget is not met"
    return found


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _, less, _ = run(folder, UNITS // 5)
        whole, memory, result = run(folder, UNITS)
        theirs, _ = harness.timed(lambda: join(result, folder / "joined.parquet"))
        in_full = pl.col("reason").is_in(["selected", "no_gain"]).all().over("stratum_id")
        ours = result.scan("assignments").filter(in_full).select("customer_id", "action")
        joined = pl.scan_parquet(folder / "joined.parquet").select("customer_id", "action")
        differing = ours.join(joined, on=["customer_id", "action"], how="anti", nulls_equal=True)
        assert differing.collect().is_empty(), "the actions differ from DuckDB's"
    timings = result.manifest["timings"]
    stage = sum(timings[name] for name in ("score units", "select", "assign"))
    harness.within("Assignments for 20M units", stage, "DuckDB's join", theirs, at_most=2)
    harness.within("The whole run around them", whole, "DuckDB's join", theirs, at_most=2)
    harness.under("Its peak memory, for 5x the units", memory / less, "x", at_most=1.25)
    with tempfile.TemporaryDirectory() as name:
        (fewer, less), (whole, memory) = (by_covariates(Path(name), n) for n in (UNITS // 5, UNITS))
    harness.within(
        "A run that scores 20M units by covariates, under a budget", whole, "4M", fewer, at_most=5.5
    )
    harness.under(
        f"Its peak memory of {memory:.2f} GB, over that of 4M", memory / less, "x", at_most=1.25
    )


if __name__ == "__main__":
    main()
