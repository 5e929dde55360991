"""A study is the same wherever its folder goes, and another of its name is not."""

import re
import shutil

import pytest

import poc_core as poc
from operations.project import Project
from poc_core.errors import InputError


def projects(tmp_path, export):
    pair = [Project(tmp_path / name, rows=200) for name in ("ours", "theirs")]
    for project in pair:
        project.write_study(copy=export)
    return pair


def test_another_study_of_the_name_takes_over_no_table(tmp_path, archive):
    ours, theirs = projects(tmp_path, archive.export)
    first = poc.run(ours.study).manifest["run_id"]
    with pytest.raises(InputError, match="another study called 'nightly'") as refusal:
        poc.run(theirs.study)
    assert archive.runs("bounds") == [first]

    theirs.write_study(top=re.search('id = "\\w+"', str(refusal.value))[0], copy=archive.export)
    assert poc.run(theirs.study).manifest["run_id"] == archive.latest()


@pytest.mark.parametrize(("kind", "name"), [("xlsx", "nightly"), ("xlsx", "b"), ("csv", "nightly")])
def test_no_study_overwrites_anothers_files(tmp_path, kind, name):
    ours, theirs = projects(tmp_path, {"kind": kind, "path": f"../shared/{kind}"})
    theirs.study.write_text(theirs.study.read_text().replace("nightly", name))
    poc.run(ours.study)
    files = [path for path in (tmp_path / "shared").rglob("*") if path.is_file()]
    before = [path.read_bytes() for path in files]
    with pytest.raises(InputError, match="belongs to"):
        poc.run(theirs.study)
    assert [path.read_bytes() for path in files] == before


@pytest.mark.parametrize("lost", [[], ["results"], ["*.poc-id"]])
def test_a_folder_that_is_moved_or_copied_stays_the_study(tmp_path, lost):
    ours, _ = projects(tmp_path, {"kind": "xlsx", "path": str(tmp_path / "book.xlsx")})
    study_id = poc.run(ours.study).manifest["study_id"]
    shutil.copytree(ours.folder, tmp_path / "copy", True, shutil.ignore_patterns(*lost))
    ours.folder.rename(tmp_path / "moved")
    for folder in ("copy", "moved"):
        assert poc.run(tmp_path / folder).manifest["study_id"] == study_id
