"""After any accident, readers see the old run or the new one, whole, and the next run succeeds."""

import json
import shutil
import signal
import subprocess
from functools import partial

import numpy as np
import pytest
from adbc_driver_postgresql import dbapi
from services import wait_for

import poc_core as poc
from operations import doomed
from operations.project import POC, assert_in_warehouse, assert_same_tables, finish


@pytest.fixture
def exporting(project, postgres):
    project.write_study(warehouse={"kind": "postgres", "url_env": postgres.url_env})
    return project


def meet(project, accident, *arguments, code):
    given = {"target": str(project.study), "accident": partial(accident, *arguments)}
    project.poc("run", "--direct", code=code, **given)


def assert_old_or_new(project, postgres, old):
    """Runs once more, which also shows what the new run had to be."""
    newest = postgres.read("SELECT max(run_id) FROM nightly_runs").item()
    assert_in_warehouse(postgres, poc.load(project.out, newest))
    seen = [poc.load(project.out), poc.load(project.out / "latest"), poc.load(project.out, newest)]

    new = poc.run(project.study)
    for run in seen:
        assert_same_tables(run, old if run.manifest["run_id"] == old.manifest["run_id"] else new)
    assert not new.counts.equals(old.counts)
    assert_in_warehouse(postgres, new)
    assert not project.debris()
    return new


def test_sigkill_at_twenty_moments(exporting, postgres, tmp_path_factory):
    diary = tmp_path_factory.mktemp("diary") / "moments"
    poc.run(exporting.study)
    exporting.add_day()
    meet(exporting, doomed.killed, exporting.folder, None, diary, code=0)
    names = diary.read_text().splitlines()
    decisive = [n for n, name in enumerate(names) if name.endswith(("latest", ".json", "commit"))]
    others = np.setdiff1d(range(len(names)), decisive)
    spread = others[np.linspace(0, len(others) - 1, 20 - len(decisive)).astype(int)]
    assert len({*decisive, *spread}) == 20

    old = poc.load(exporting.out)
    for moment in (*decisive, *spread):
        exporting.add_day()
        meet(exporting, doomed.killed, exporting.folder, moment, diary, code=-signal.SIGKILL)
        old = assert_old_or_new(exporting, postgres, old)


@pytest.mark.parametrize("most_bytes", [10, 1000, 3000])
def test_a_disk_that_takes_no_more(exporting, postgres, most_bytes):
    old = poc.run(exporting.study)
    exporting.add_day()
    meet(exporting, doomed.out_of_space, most_bytes, code=1)
    assert poc.load(exporting.out).manifest == old.manifest
    assert not exporting.debris()
    assert_old_or_new(exporting, postgres, old)


FILL_A_DISK = """
mount -t tmpfs -o size=2m none results
cp -a old results/nightly
cat /dev/zero > results/ballast || truncate -s -24K results/ballast
"$1" run study.toml --direct 2> message || echo $? > code
cp -a results/nightly when-full
"""


def test_a_disk_that_is_really_full(project):
    private = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.call([*private, "true"]):
        pytest.skip("this machine lets no test mount a small disk of its own")
    folder = project.folder
    old = poc.run(project.study, out=folder / "old")
    project.add_day()
    (folder / "results").mkdir()
    subprocess.run([*private, "sh", "-ec", FILL_A_DISK, "sh", POC], cwd=folder, check=True)

    message = (folder / "message").read_text()
    assert (folder / "code").read_text() == "1\n"
    assert "No space left" in message
    assert "Traceback" not in message
    assert_same_tables(poc.load(folder / "when-full"), old)
    assert_same_tables(poc.run(project.study, out=folder / "when-full"), poc.run(project.study))


def test_postgres_stopped_in_mid_export(exporting, postgres):
    old = poc.run(exporting.study)
    exporting.add_day()
    # The runs table is written last, so the export waits there with all other rows loaded.
    blocker = dbapi.connect(postgres.url)
    with blocker.cursor() as cursor:
        cursor.execute("LOCK TABLE nightly_runs IN SHARE MODE")
    run = exporting.fork("run", "--direct")
    wait_for(lambda: len(postgres.read("SELECT 1 FROM pg_locks WHERE NOT granted")), "the export")
    postgres.server.stop()
    try:
        _, message = finish(run, code=1)
    finally:
        blocker.close()
        postgres.server.start()
    assert "poc export" in message
    assert_in_warehouse(postgres, old)

    kept = poc.load(exporting.out)
    assert kept.manifest["run_id"] > old.manifest["run_id"]
    exporting.poc("export")
    assert_in_warehouse(postgres, kept)
    assert_same_tables(poc.run(exporting.study), kept)


def test_two_runs_at_once_both_finish_whole(exporting, postgres):
    runs = [exporting.fork("run", "--direct", "--json") for _ in range(2)]
    ids = sorted(json.loads(finish(run)[0])["run_id"] for run in runs)
    first, last = (poc.load(exporting.out, run_id) for run_id in ids)
    assert poc.load(exporting.out).manifest == last.manifest
    assert_same_tables(first, last)
    assert_in_warehouse(postgres, last)
