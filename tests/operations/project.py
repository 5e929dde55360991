"""A user's folder: a study, a trial, and a registry that grows by a file a day."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal
from services.forked import Forked, users_environment

POC = str(Path(sys.executable).with_name("poc"))

STUDY = """
name = "nightly"
strata = ["site", "sex"]
rollups = [["sex"]]
report = {report}

[params]
as_of = 2100-01-01

[treatment]
column = "arm"
levels = ["drug", "placebo"]

[outcome]
column = "result"
levels = ["ill", "cured"]

[queries]
pns = "PNS(drug, placebo, cured)"
regret = "P(Y[drug] = cured | X = placebo, Y = ill)"

[trial]
path = "trial.csv"

[registry]
{registry}

{exports}
"""
FILES = 'path = "registry/"\nwhere = "day < $as_of"'


def records(seed, sites, rows):
    rng = np.random.default_rng(seed)
    treated = rng.random(rows) < 0.5
    return pl.DataFrame(
        {
            "site": rng.integers(sites, size=rows),
            "sex": rng.choice(["F", "M"], rows),
            "arm": np.where(treated, "drug", "placebo"),
            "result": np.where(rng.random(rows) < 0.3 + 0.4 * treated, "cured", "ill"),
        }
    ).with_columns(day=pl.date(2020, 1, 1))


class Project:
    def __init__(self, folder, sites=5, rows=2000):
        self.folder, self.sites, self.rows = folder, sites, rows
        self.study, self.out = folder / "study.toml", folder / "results" / "nightly"
        self.days = 0
        (folder / "registry").mkdir(parents=True)
        records(0, sites, rows).write_csv(folder / "trial.csv")
        self.add_day()
        self.write_study()

    def add_day(self):
        self.days += 1
        path = self.folder / "registry" / f"day-{self.days:02}.parquet"
        records(self.days, self.sites, self.rows).write_parquet(path)
        return path

    def write_study(self, registry=FILES, report=False, top="", **exports):
        tables = [
            f"[exports.{name}]\n" + "".join(f"{key} = {json.dumps(keys[key])}\n" for key in keys)
            for name, keys in exports.items()
        ]
        text = STUDY.format(registry=registry, report=json.dumps(report), exports="\n".join(tables))
        self.study.write_text(top + text)

    def add_covariates(self):
        """To the study and to the files that there are."""
        rng, trial = np.random.default_rng(0), self.folder / "trial.csv"
        for path in (trial, *sorted(self.folder.glob("registry/*"))):
            frame = pl.read_csv(path) if path == trial else pl.read_parquet(path)
            score = rng.normal(size=len(frame)) + (frame["result"] == "cured").to_numpy() / 4
            frame = frame.with_columns(score=score, ward=rng.choice(["a", "b", ""], len(frame)))
            frame.write_csv(path) if path == trial else frame.write_parquet(path)
        self.study.write_text('covariates = ["score", "ward"]' + self.study.read_text())

    def start(self, command, *options, env=None, target="study.toml"):
        """The installed program, from cold."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        arguments = [POC, command, target, *options]
        return subprocess.Popen(arguments, cwd=self.folder, env=users_environment(env), **pipes)

    def fork(self, command, *options, target="study.toml", **more):
        return Forked(["poc", command, target, *options], self.folder, **more)

    def poc(self, command, *options, code=0, **more):
        return finish(self.fork(command, *options, **more), code)

    def debris(self):
        return [*self.out.glob(".poc-staging-*"), *self.out.glob("lake/scratch")]


def finish(process, code=0, seconds=300):
    """Standard output and error, of a command that must end with this code and no traceback."""
    try:
        stdout, stderr = process.communicate(timeout=seconds)
    finally:
        process.kill()
    assert process.returncode == code, stderr
    assert "Traceback" not in stderr
    return stdout, stderr


def assert_same_tables(result, expected):
    assert result.tables == expected.tables
    for table in expected.tables:
        ours, theirs = (run.scan(table).collect() for run in (result, expected))
        if ours.schema != theirs.schema or not ours.equals(theirs):  # the slow way names the fault
            assert_frame_equal(ours, theirs, check_exact=True)


def assert_in_warehouse(database, result):
    """The views show this run, whole, and no table holds a row of a run that is not listed."""
    tables = sorted(set(result.tables) - {"counts"})
    views = [f"SELECT * FROM nightly_{table}_latest" for table in tables]
    unlisted = "WHERE run_id NOT IN (SELECT run_id FROM nightly_runs)"
    strays = " UNION ".join(f"SELECT '{table}' FROM nightly_{table} {unlisted}" for table in tables)
    *views, strays = database.read_all(*views, strays)
    assert strays.is_empty()
    for table, shown in zip(tables, views, strict=True):
        assert set(shown["run_id"]) == {result.manifest["run_id"]}
        expected = result.scan(table).collect()
        ours, expected = (it.select(expected.columns).sort(pl.all()) for it in (shown, expected))
        if ours.schema != expected.schema or not ours.equals(expected):
            assert_frame_equal(ours, expected)
