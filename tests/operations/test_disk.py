"""Files are put in place under the rules of Windows and of shared drives too."""

import errno
import ntpath
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

import poc_core as poc
from poc_core import disk


@pytest.fixture
def like_windows(monkeypatch):
    """Its refusals. A scanner also holds each new file for a moment."""
    real_fsync, real_replace, held = os.fsync, Path.replace, set()

    def fsync(descriptor):
        os.write(descriptor, b"")  # fails on a folder, and on a handle that cannot write
        real_fsync(descriptor)

    def replace(source, target):
        if source not in held or target.is_dir():
            held.add(source)
            raise PermissionError(errno.EACCES, "Access is denied")
        return real_replace(source, target)

    monkeypatch.setattr(disk, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(disk, "_WAITS", (0,))
    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr(Path, "replace", replace)


def test_runs_publish_and_export_under_the_rules_of_windows(project, like_windows):
    project.write_study(team={"kind": "csv", "path": "shared"})
    poc.run(project.study)
    project.add_day()
    run_id = poc.run(project.study).manifest["run_id"]
    assert poc.load(project.out).manifest["run_id"] == run_id
    assert poc.load(project.out / "latest").manifest["run_id"] == run_id
    assert run_id in (project.folder / "shared" / "nightly_bounds.csv").read_text()


def test_a_drive_that_cannot_sync_is_no_error_but_a_failing_one_is(tmp_path, monkeypatch):
    codes = [errno.EIO, errno.EINVAL]

    def fsync(_):
        raise OSError(code := codes.pop(), os.strerror(code))

    monkeypatch.setattr(os, "fsync", fsync)
    disk.sync(tmp_path)
    with pytest.raises(OSError, match=os.strerror(errno.EIO)):
        disk.sync(tmp_path)


def test_a_real_path_has_forward_slashes(monkeypatch):
    """The search for a table's log goes up from a file, a `/` at a time."""
    monkeypatch.setattr(disk, "os", SimpleNamespace(path=ntpath, sep="\\"))
    assert disk.real_path(r"C:\data\table\part.parquet") == "C:/data/table/part.parquet"


def test_latest_can_be_named_where_links_are_not_allowed(project):
    run_id = poc.run(project.study).manifest["run_id"]
    (project.out / "latest").unlink()
    assert poc.load(project.out / "latest").manifest["run_id"] == run_id
