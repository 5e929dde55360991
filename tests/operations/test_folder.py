"""The output folder: what it refuses, what it keeps, and how it is read."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from operations.made import publish
from poc_core.errors import InputError, ServiceError
from poc_core.results import folder
from poc_core.results.folder import load, open_run


def listing(out):
    return {path: path.is_file() and path.read_bytes() for path in out.rglob("*")}


def fail_a_run(out, name):
    def write_and_fail():
        with open_run(out, name) as run:
            (run.staging / "part.parquet").touch()
            raise InputError("bad input")

    with pytest.raises(InputError, match="bad input"):
        write_and_fail()


def test_the_newest_good_run_is_the_latest(tmp_path):
    runs = [publish(tmp_path), publish(tmp_path), publish(tmp_path, status="conflict")]
    ids = [run.manifest["run_id"] for run in runs]
    assert ids == sorted(path.name for path in (tmp_path / "runs").iterdir())
    assert load(tmp_path).manifest == runs[1].manifest
    assert (tmp_path / "latest").resolve().name == ids[1]
    assert (tmp_path / "lake").stat().st_mode & 0o777 == 0o700


def test_a_failure_changes_nothing(tmp_path):
    publish(tmp_path)
    before = listing(tmp_path)
    fail_a_run(tmp_path, "cancer")
    assert listing(tmp_path) == before


def test_only_a_published_run_claims_the_folder(tmp_path):
    fail_a_run(tmp_path, "typo")
    publish(tmp_path, status="conflict")
    with pytest.raises(InputError, match="results of study 'cancer', not 'other'"):
        publish(tmp_path, name="other")


@pytest.mark.parametrize("theirs", ["latest", "latest/a", "latest.json", "lake/a.csv", "runs"])
def test_a_users_own_files_are_never_touched(tmp_path, theirs):
    (tmp_path / theirs).parent.mkdir(exist_ok=True)
    (tmp_path / theirs).write_text("mine")
    before = listing(tmp_path)
    with pytest.raises(InputError, match="another folder"):
        publish(tmp_path)
    assert listing(tmp_path) == before


def test_runs_at_once_take_turns(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(lambda label: publish(tmp_path, {"k": [label]}), "abcd"))
    assert [run.bounds["k"].item() for run in runs] == list("abcd")
    assert load(tmp_path).manifest["run_id"] == max(run.manifest["run_id"] for run in runs)


def test_the_wait_for_another_run_has_an_end(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(folder, "LOCK_PATIENCE", 0)
    with open_run(tmp_path, "cancer") as run, ThreadPoolExecutor(1) as pool:
        assert isinstance(pool.submit(publish, tmp_path).exception(), ServiceError)
        assert run.staging.exists()
    assert "Waiting for another run" in caplog.text


def test_a_runs_own_folder_loads_wherever_it_is(tmp_path):
    first = publish(tmp_path / "out")
    through_link = load(tmp_path / "out" / "latest")
    shutil.copytree(tmp_path / "out" / "latest", tmp_path / "copy")
    publish(tmp_path / "out", {"k": ["newer"]})
    assert through_link.bounds.equals(first.bounds)
    assert load(tmp_path / "copy").bounds.equals(first.bounds)


def test_load_says_what_is_wrong(tmp_path):
    with pytest.raises(InputError, match="holds no results"):
        load(tmp_path)
    manifest = publish(tmp_path, status="conflict").manifest
    with pytest.raises(InputError, match="no good run"):
        load(tmp_path)
    with pytest.raises(InputError, match=f"no run 'x'.*{manifest['run_id']}"):
        load(tmp_path, "x")
    (tmp_path / "latest.json").write_text(json.dumps(manifest | {"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade"):
        load(tmp_path)
