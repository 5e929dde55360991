"""Which run is the latest, which are held, which are kept, and who may read them."""

import json
import os
import stat
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

import poc_core as poc
from poc_core import publishing
from poc_core.errors import HeldError, InputError, PocError
from poc_core.exports import export_run
from poc_core.study.load import load_study

CSV = {"kind": "csv", "path": "files"}


def night(day):
    return datetime(2020, 3, day, 2, 30, tzinfo=UTC)


def run(project, **options):
    return poc.run(project.study, **options).manifest["run_id"]


def latest(project):
    run_id = poc.load(project.out).manifest["run_id"]
    assert (project.out / "latest").resolve().name == run_id
    return run_id


def stored(project):
    return sorted(path.name for path in (project.out / "runs").iterdir())


def in_csv(project):
    return pl.read_csv(project.folder / "files/nightly_runs.csv")["run_id"].item()


def test_the_latest_is_the_run_that_was_due_last(project, archive):
    project.write_study(copy=archive.export, csv=CSV)
    tonight = run(project, due=night(3))
    backfill, trial = run(project, due=night(1)), run(project, latest=False)
    assert latest(project) == archive.latest() == in_csv(project) == tonight
    assert archive.runs("bounds") == [tonight, backfill, trial]
    assert "does not become the latest" in poc.load(project.out, backfill).manifest["notes"][0]
    again = run(project, due=night(3))
    assert latest(project) == archive.latest() == in_csv(project) == again


def test_a_run_that_starts_early_blocks_no_later_one(project):
    run(project, due=datetime.now(UTC) + timedelta(hours=5))
    assert run(project) == latest(project)


def test_a_run_that_was_killed_before_it_became_the_latest_still_does(project):
    run(project, due=night(1))
    pointer = (project.out / "latest.json").read_bytes()
    killed = run(project, due=night(3))
    (project.out / "latest.json").write_bytes(pointer)
    run(project, due=night(2))
    assert latest(project) == killed


def test_a_backfill_from_a_deployment_does_not_become_the_latest(project, in_prefect):
    from prefect.client.orchestration import get_client
    from prefect.flow_engine import run_flow
    from prefect.states import Scheduled

    from poc_core.flows import run_study

    def scheduled(day):
        with get_client(sync_client=True) as client:
            deployment = client.create_deployment(client.create_flow(run_study), name="backfill")
            due = client.create_flow_run_from_deployment(
                deployment, state=Scheduled(scheduled_time=night(day))
            )
        return run_flow(run_study, due, {"study": str(project.study)}).manifest

    project.add_day()
    newer, older = scheduled(2), scheduled(1)
    assert datetime.fromisoformat(older["due_at"]) == night(1)
    assert latest(project) == newer["run_id"]
    (project.folder / "registry/day-01.parquet").unlink()
    with pytest.raises(HeldError):
        scheduled(3)


@pytest.fixture
def fallen(project):
    """A good night, after which 9 of the registry's 10 files go."""
    project.write_study(csv=CSV)
    gone = [project.add_day() for _ in range(9)]
    project.good = run(project, due=night(2))
    for path in gone:
        path.unlink()
    return project


def test_a_scheduled_run_with_far_fewer_rows_is_held_until_it_is_accepted(fallen):
    for day in (3, 4):
        with pytest.raises(
            HeldError, match=r"registry fell from 20,000 rows to 2,000.*90%"
        ) as held:
            run(fallen, due=night(day))
    assert held.value.exit_code == 3
    assert latest(fallen) == in_csv(fallen) == fallen.good
    with pytest.raises(InputError, match="is held"):
        export_run(load_study(fallen.study), poc.load(fallen.out, held.value.folder.name))
    with pytest.raises(InputError, match="is not held"):
        publishing.accept(load_study(fallen.study), fallen.out, fallen.good)

    fallen.poc("accept")
    assert latest(fallen) == in_csv(fallen) == held.value.folder.name
    assert poc.load(fallen.out / "latest").manifest["status"] == "ok"
    assert run(fallen, due=night(5)) == latest(fallen)


def test_a_run_by_hand_only_notes_the_fall(fallen):
    result = poc.run(fallen.study)
    assert "fell from 20,000 rows" in result.manifest["notes"][0]
    assert latest(fallen) == result.manifest["run_id"]


@pytest.mark.parametrize(
    ("keys", "day"),
    [({"top": "max_fall_share = 0.9"}, 3), ({"registry": 'path = "registry/day-01*"'}, 3), ({}, 1)],
    ids=["allowed", "another source", "an earlier night"],
)
def test_a_fall_that_is_no_fault(fallen, keys, day):
    fallen.write_study(**keys)
    assert not poc.run(fallen.study, due=night(day)).manifest["notes"][day == 1 :]


def test_the_command_line_takes_a_due_time(fallen):
    options = "--direct", "--json", "--set", "as_of=@scheduled-1d"
    shown, said = fallen.poc("run", *options, "--due", "2020-03-03T02:30+01:00", code=3)
    manifest = json.loads(shown)
    assert (manifest["status"], manifest["study"]["params"]) == ("held", {"as_of": "2020-03-02"})
    assert "poc accept" in said


def test_exports_catch_up(project, archive, monkeypatch):
    before_the_export = run(project)
    project.write_study(copy=archive.export)
    with monkeypatch.context() as killed:
        killed.setattr(publishing.Publisher, "finish", lambda *_: None)
        missed = [run(project), run(project)]
    result = poc.run(project.study)
    assert archive.runs() == archive.runs("bounds") == [*missed, result.manifest["run_id"]]
    assert archive.latest() == result.manifest["run_id"]
    assert "2 run(s) that it had missed" in result.exported[0]
    assert before_the_export in stored(project)


def test_a_damaged_old_run_holds_up_no_new_one(project, monkeypatch):
    project.write_study(copy={"kind": "delta", "path": "lake"})
    with monkeypatch.context() as killed:
        killed.setattr(publishing.Publisher, "finish", lambda *_: None)
        damaged = poc.run(project.study)
    damaged.paths("strata")[0].write_bytes(b"damaged")
    with pytest.raises(PocError, match=f"not run {damaged.manifest['run_id']}"):
        run(project)
    assert pl.read_delta(project.folder / "lake/nightly_runs")["run_id"].item() == latest(project)


def test_keep_runs(project, archive):
    project.write_study(top="keep_runs = 3", copy=archive.export | {"keep_runs": 2})
    nights = [run(project, due=night(day)) for day in (2, 3, 4, 5)]
    assert stored(project) == nights[1:]
    assert archive.runs() == archive.runs("strata") == nights[2:]
    trials = [run(project, latest=False) for _ in range(3)]
    assert stored(project) == [nights[-1], *trials]
    assert archive.runs() == archive.runs("bounds") == [nights[-1], *trials[1:]]
    assert latest(project) == archive.latest() == nights[-1]
    assert not project.debris()


def test_no_run_is_pruned_before_it_is_exported(project):
    project.write_study(top="keep_runs = 1", copy={"kind": "duckdb", "path": "w.duckdb"})
    (project.folder / "w.duckdb").write_text("no database")
    for _ in range(2):
        with pytest.raises(PocError, match="'copy' failed"):
            run(project)
    (project.folder / "w.duckdb").unlink()
    assert "2 run(s) that it had missed" in poc.run(project.study).exported[0]
    assert stored(project) == [latest(project)]


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture
def selecting(project):
    """Writes a study with `assignments`, and these exports."""
    people = pl.read_csv(project.folder / "trial.csv", n_rows=20, row_index_name="id")
    people.write_csv(project.folder / "people.csv")
    more = '[population]\npath = "people.csv"\nid = "id"\n'
    more += '[selection.actions]\ngive = "P(Y[drug] = cured)"\n'

    def write(**exports):
        project.write_study(**exports)
        project.study.write_text(f"{project.study.read_text()}\n{more}")

    before = os.umask(0o022)
    yield write
    os.umask(before)


def test_what_names_units_is_for_its_owner_and_a_file_keeps_its_mode(project, selecting):
    selecting(
        csv=CSV, **{kind: {"kind": kind, "path": kind} for kind in ("xlsx", "delta", "duckdb")}
    )
    result, files = poc.run(project.study), project.folder / "files"
    private = [
        *result.paths("counts"),
        *result.paths("assignments"),
        files / "nightly_assignments.csv",
    ]
    private += [project.folder / name for name in ("xlsx", "duckdb", "delta/nightly_assignments")]
    assert not any(mode(path) & 0o077 for path in private)
    assert mode(result.paths("rollups")[0]) == mode(files / "nightly_rollups.csv") == 0o644
    assert mode(result.own_folder) == 0o755

    chosen = {files / "nightly_rollups.csv": 0o600, project.folder / "xlsx": 0o640}
    for path, wanted in chosen.items():
        path.chmod(wanted)
    assert run(project) == in_csv(project)
    assert {path: mode(path) for path in chosen} == chosen


def test_an_export_chooses_its_tables(project, selecting):
    selecting(csv=CSV)
    run(project)
    selecting(
        csv=CSV | {"tables": ["rollups"]},
        lake={"kind": "delta", "path": "lake", "tables": "strata"},
    )
    run(project)
    for folder, names in {
        "files": ["columns", "rollups", "runs"],
        "lake": ["runs", "strata"],
    }.items():
        found = sorted(path.stem for path in (project.folder / folder).glob("nightly_*"))
        assert found == [f"nightly_{name}" for name in names]
    selecting(csv=CSV | {"tables": ["counts", "rolups"]})
    with pytest.raises(InputError, match=r"(?s)stays in the output folder.*Did you mean 'rollups'"):
        run(project)
