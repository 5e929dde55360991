"""What each interface costs: `poc run --direct`, `poc run`, Dask and `poc.analyze`.

First a small run with Prefect's temporary server. Then each feature, on few and on many simulated
records, with a Prefect server and a Dask cluster that are already running. Every interface must
give the same tables. `python -m benchmarks.interfaces 0.1` runs it with a tenth of the many
records, and `python -m benchmarks.interfaces 1 selection plans` runs only those features.
"""

import logging
import os
import sqlite3
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal
from scipy.special import expit

import poc_core as poc
from benchmarks import harness, modelled_plans
from poc_core.flows.temporary import temporary_server
from poc_core.quoting import as_toml
from poc_core.runner import cores

FEW = 5000
EXAMPLE = Path(__file__).parents[1] / "data" / "cancer"

Case = tuple[dict, dict[str, pl.DataFrame]]
"""A study's keys, and the records of its files by their names."""

BINARY = {
    "treatment": {"column": "treated", "levels": [0, 1]},
    "outcome": {"column": "cured", "levels": [0, 1]},
    "queries": {"pns": "PNS(1, 0, 1)", "effect": "E(Y[1]) - E(Y[0])"},
}
COVARIATES = {"covariates": ["age", "score", "channel"]}


def units(records: int, seed: int, *, is_trial: bool = True) -> pl.DataFrame:
    """Households of four, randomized whole in the trial, at sites of 2,000 units."""
    random, unit = np.random.default_rng(seed), np.arange(records)
    age, score, noise = random.normal(size=(3, records))
    chance = 0.5 if is_trial else expit(age)
    treated = random.random(records)[unit // 4 if is_trial else unit] < chance
    level = 0.5 * age + treated * (0.4 + 0.5 * score) + noise
    columns = {
        "unit": unit,
        "household": unit // 4,
        "site": unit // 2000,
        "weight": random.uniform(0.5, 2, records),
        "age": age,
        "score": score,
        "channel": pl.Series(["web", "shop", "phone"])[random.integers(3, size=records)],
        "treated": 1 * treated,
        "cured": 1 * (level > 0),
        "grade": (3 * level + 10).round().clip(0, 20).astype(int),
    }
    return pl.DataFrame(columns)


def both(records: int) -> dict[str, pl.DataFrame]:
    return {"trial": units(records // 2, 1), "registry": units(records // 2, 2, is_trial=False)}


def designs(records: int) -> Case:
    source = {"cluster": "household", "weight": "weight"}
    return BINARY | {"strata": ["site"], "trial": source, "registry": source}, both(records)


def covariates(records: int) -> Case:
    return BINARY | COVARIATES, both(records)


def selection(records: int) -> Case:
    treat = {"gain": "E(Y[1]) - E(Y[0])", "scale": 20, "cost": 1}
    keys = {
        "selection": {"budget": records // 10, "actions": {"treat": treat}},
        "population": {"id": "unit"},
    }
    population = units(records * 4 // 5, 3).select("unit", *COVARIATES["covariates"])
    return BINARY | COVARIATES | keys, {"trial": units(records // 5, 1), "population": population}


def ordered(records: int) -> Case:
    keys = {
        "strata": ["site"],
        "outcome": {"column": "grade", "range": [0, 20]},
        "queries": {"better": "P(Y[1] > Y[0])", "ratio": "P(Y[1] >= 12) / P(Y[0] >= 12)"},
    }
    return BINARY | keys, both(records)


def plans(records: int) -> Case:
    return modelled_plans.study(2), {"registry": modelled_plans.visits(2, records, 1)}


def joins(records: int) -> Case:
    people = units(records, 1)
    tables = {
        "people": people.select("unit", "site", "treated"),
        "cures": people.filter(cured=1).select("unit", "grade"),
    }
    trial = {
        "tables": {name: f"{name}.parquet" for name in tables},
        "query": "SELECT site, treated, (count(grade) > 0)::INT AS cured, unit "
        "FROM people LEFT JOIN cures USING (unit) GROUP BY ALL",
    }
    return BINARY | {"strata": ["site"], "trial": trial}, tables


FEATURES: dict[Callable[[int], Case], tuple[str, int]] = {
    designs: ("Clusters and weights", 500_000),
    covariates: ("Covariates", 400_000),
    selection: ("Selection by covariates, with a budget", 500_000),
    ordered: ("A quotient and a numeric outcome's order", 4_000_000),
    plans: ("Modelled plans", 200_000),
    joins: ("`tables` and `query`", 4_000_000),
}


def written(case: Case, folder: Path) -> dict[str, pl.DataFrame]:
    """Writes the study and its files, and gives the frames that can stand for those."""
    keys, frames = case
    roles = {name: frames[name] for name in ("trial", "registry", "population") if name in frames}
    keys = keys | {role: keys.get(role, {}) | {"path": f"{role}.parquet"} for role in roles}
    folder.mkdir()
    for name, frame in frames.items():
        frame.write_parquet(folder / f"{name}.parquet")
    lines = (f"{key} = {as_toml(value)}\n" for key, value in keys.items())
    (folder / "study.toml").write_text("".join(lines))
    return roles


def run(study: Path, out: Path, *options: str) -> float:
    command = [harness.POC, "run", study, "--out", out, "--full-refresh", *options]
    return harness.timed_process(command, repeats=1)[0]


def assert_agree(found: poc.Result, expected: poc.Result, *, exactly: bool = True) -> None:
    assert sorted(found.tables) == sorted(expected.tables)
    assert expected.rollups["lower"].is_not_null().all()
    for table in expected.tables:
        frames = (result.scan(table).collect() for result in (found, expected))
        assert_frame_equal(*frames, check_exact=exactly, rel_tol=1e-9, abs_tol=1e-9)


def overhead(folder: Path, repeats: int = 2) -> None:
    """The first run of each kind builds Prefect's database or the kernels, and does not count."""
    pairs = [
        (run(EXAMPLE, folder / f"direct-{at}", "--direct"), run(EXAMPLE, folder / f"prefect-{at}"))
        for at in range(1 + repeats)
    ]
    with closing(sqlite3.connect(folder / "home" / "prefect.db")) as database:
        flows, tasks = (
            database.execute(f"SELECT name, state_type FROM {table}").fetchall()
            for table in ("flow_run", "task_run")
        )
    assert len(flows) == tasks.count(("publish", "COMPLETED")) == 1 + repeats
    assert {state for _, state in flows + tasks} == {"COMPLETED"}
    direct, prefect = np.min(pairs[1:], axis=0)
    work = f"What Prefect and its temporary server add to a small run, of {prefect:.2f} s in all"
    harness.within(work, prefect - direct, "`--direct`", direct, at_most=1.9)


def compare(title: str, case: Case, folder: Path, scheduler: str) -> None:
    frames = written(case, folder)
    ways = {"direct": ["--direct"], "prefect": [], "dask": ["--dask", scheduler]}
    repeats = 2 if sum(map(len, case[1].values())) <= 2 * FEW else 1  # the first pays for imports
    analyze, in_memory = harness.timed(lambda: poc.analyze(folder, **frames), repeats)
    direct, prefect, dask = (run(folder, folder / way, *options) for way, options in ways.items())
    expected = poc.load(folder / "direct")
    assert_agree(poc.load(folder / "prefect"), expected)
    assert_agree(poc.load(folder / "dask"), expected)
    assert_agree(in_memory, expected, exactly=False)
    work = f"{title}, on Dask (`--direct` {direct:.3g} s, `poc.analyze` {analyze:.3g} s)"
    harness.within(work, dask, "`poc run`", prefect, at_most=2)


def main(scale: float = 1, *only: str) -> None:
    from distributed import LocalCluster

    features = {it: about for it, about in FEATURES.items() if it.__name__ in only or not only}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["PREFECT_HOME"] = str(folder / "home")
        os.environ.pop("PREFECT_API_URL", None)
        if not only:
            overhead(folder)
        options = {"dashboard_address": None, "host": "127.0.0.1", "silence_logs": logging.ERROR}
        with temporary_server() as server, ExitStack() as stack:
            with patch.dict(os.environ):  # Dask sets variables that would slow the other runs
                cluster = LocalCluster(n_workers=cores(), threads_per_worker=1, **options)
                stack.enter_context(cluster)
            server.go_on()
            os.environ["PREFECT_API_URL"] = server.address()
            run(EXAMPLE, folder / "warm", "--dask", cluster.scheduler_address)
            for feature, (title, many) in features.items():
                for records in sorted({FEW, max(FEW, round(many * scale))}):
                    place = folder / f"{feature.__name__}-{records}"
                    named = f"{title}, {records:,} records"
                    compare(named, feature(records), place, cluster.scheduler_address)


if __name__ == "__main__":
    main(*map(float, sys.argv[1:2]), *sys.argv[2:])
