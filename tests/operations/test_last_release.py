"""What version 0.1.0 itself wrote takes a new run, and keeps its old ones."""

import os
import subprocess
import sys
import zipfile
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pytest
from services import program

import poc_core as poc
from operations.archive import KINDS, Archive
from operations.project import Project
from poc_core.errors import InputError

RELEASE = "e96e6b2"
RUN_TWICE = """
import poc_core as poc
assert poc.__version__ == "0.1.0"
poc.run("study.toml"), poc.run("study.toml")
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """The environment in which `poc_core` is that release."""
    folder = tmp_path_factory.mktemp("release")
    archive = [program("git"), "archive", "-o", folder / "it.zip", RELEASE]
    if subprocess.call([*archive, "poc_core", "schemas"], cwd=Path(__file__).parents[2]):
        pytest.skip("this copy lacks the project's history")
    with zipfile.ZipFile(folder / "it.zip") as packed:
        packed.extractall(folder, set(packed.namelist()) - {"poc_core/flows", "poc_core/schemas"})
    (folder / "schemas").rename(folder / "poc_core/schemas")
    (folder / "poc_core/jit.py").write_text("kernel = inlined = lambda it: it")  # no compiling
    return {"PYTHONPATH": str(folder), "NUMBA_DISABLE_JIT": "1"}


def test_its_folder_and_its_exports_take_new_runs(release, request, tmp_path):
    project = Project(tmp_path / "study", rows=500)
    archives = [Archive(kind, request, tmp_path / "shared") for kind in KINDS]
    files = {kind: {"kind": kind, "path": kind} for kind in ("csv", "xlsx")}
    project.write_study(**{archive.kind: archive.export for archive in archives}, **files)
    env = os.environ | release
    subprocess.run([sys.executable, "-c", RUN_TWICE], cwd=project.folder, env=env, check=True)
    old, before = archives[0].runs(), [archive.read("bounds") for archive in archives]
    assert [poc.load(project.out, it).manifest["format_version"] for it in old] == [1, 1]

    for archive in archives:
        other = Project(tmp_path / archive.kind, rows=500)
        other.write_study(top='derive = { y = "result" }', copy=archive.export)
        other.study.write_text(other.study.read_text().replace('column = "result"', 'column = "y"'))
        with pytest.raises(InputError, match="another study"):
            poc.run(other.study)

    backfill = poc.run(project.study, due=datetime(2020, 1, 2, tzinfo=UTC)).manifest["run_id"]
    assert poc.load(project.out).manifest["run_id"] == old[-1]
    assert {archive.latest() for archive in archives} == {old[-1]}
    project.add_day()
    new = poc.run(project.study).manifest
    for archive, rows in zip(archives, before, strict=True):
        assert archive.runs() == [*old, backfill, new["run_id"]]
        assert poc.load(project.out).manifest["run_id"] == archive.latest("strata") == new["run_id"]
        kept = archive.read("bounds").filter(pl.col("run_id").is_in(old)).select(rows.columns)
        assert kept.sort(pl.all()).equals(rows.sort(pl.all()))
        assert len(poc.load(project.out, old[0]).bounds) == len(rows) / 2
    assert pl.read_excel(project.folder / "xlsx", sheet_name="runs")["run_id"][0] == new["run_id"]
    changes = new["changes"]
    assert (changes["since"], changes["settings"]) == (old[-1], [])
    assert changes["sources"][0]["rows"] == [500, 1000]
