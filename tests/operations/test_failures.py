"""What a failed run leaves in Prefect: a failed task and a reason, and nothing of any record."""

import base64
import os
import pickle
import subprocess
import sys

import polars as pl
import pytest
from prefect import flow
from prefect.logging.handlers import APILogWorker
from prefect.runtime import flow_run
from prefect.settings import PREFECT_LOCAL_STORAGE_PATH, temporary_settings
from services import wait_for

import poc_core as poc
from poc_core.errors import InputError, PocError
from poc_core.flows import run_study
from poc_core.flows.failures import discreetly, explained, revealed

VALUE = "Jane Roe 078-05-1120"


def spoil(project):
    trial = project.folder / "trial.csv"
    trial.write_text(f"{trial.read_text()}0,F,drug,{VALUE},2020-01-01\n")


def last_run(project, server):
    runs = server.find("flow_runs", sort="EXPECTED_START_TIME_DESC")
    run = next(run for run in runs if run["parameters"].get("study") == str(project.study))
    return run, {"id": {"any_": [run["id"]]}}


def failed_tasks(server, only):
    def failed():
        tasks = server.find("task_runs", flow_runs=only)
        return [task["name"] for task in tasks if task["state_name"] == "Failed"]

    return wait_for(failed, "a failed task")


def assert_not_stored(*folders):
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    stored = b"".join(path.read_bytes() for path in files)
    for path in files:
        if path.parent.name == "storage":  # where Prefect pickles a failed flow's error
            stored += base64.b64decode(path.read_bytes())
    assert b"in column 'result'" in stored  # so this is where a leak would be
    assert VALUE.encode() not in stored


def test_a_bad_cell_is_shown_at_the_terminal_and_fails_a_task(project, prefect_server):
    spoil(project)
    _, message = project.poc("run", env=prefect_server.env, code=2)
    assert message.count(f"row 2002: in column 'result', '{VALUE}'") == 1

    run, only = last_run(project, prefect_server)
    assert "trial.csv, row 2002: in column 'result'" in run["state"]["message"]
    assert failed_tasks(prefect_server, only) == ["validate"]
    assert_not_stored(prefect_server.home)


def test_a_bad_cell_is_not_stored_by_the_users_own_flow(project, in_prefect, capsys):
    spoil(project)
    ids, storage = [], project.folder / "prefect" / "storage"

    @flow(log_prints=True)
    def nightly():
        ids.append(flow_run.id)
        run_study(project.study)

    with temporary_settings({PREFECT_LOCAL_STORAGE_PATH: storage}), pytest.raises(InputError):
        nightly()
    assert VALUE in capsys.readouterr().err
    APILogWorker.drain_all()
    logs = in_prefect.find("logs", logs={"flow_run_id": {"any_": ids}})
    assert any("in column 'result'" in log["message"] for log in logs)
    assert not any("Traceback" in log["message"] for log in logs)
    assert failed_tasks(in_prefect, last_run(project, in_prefect)[1]) == ["validate"]
    assert_not_stored(in_prefect.home, storage)


def cast():
    pl.Series([VALUE]).cast(pl.Int64)


def refuse():
    try:
        cast()
    except pl.exceptions.PolarsError:
        raise InputError(f"trial: a new kind of message, about {VALUE}", VALUE) from None


def lose():
    try:
        cast()
    except pl.exceptions.PolarsError as error:
        raise PocError("The service was lost.") from error


@pytest.mark.parametrize("fail", [cast, refuse, lose])
def test_no_kind_of_error_carries_a_value(fail):
    with pytest.raises(PocError) as caught, discreetly(has_records=True):
        fail()
    error = caught.value
    assert (error.__cause__, error.__context__) == (None, None)
    assert VALUE.encode() not in pickle.dumps(error) + repr(error).encode()
    assert (VALUE in str(revealed(error))) == (fail is not lose)


def test_mistakes_that_quote_no_record_keep_their_words(project, in_prefect):
    (project.folder / "trial.csv").unlink()
    with pytest.raises(InputError, match=r"trial: there is no file or folder 'trial\.csv'"):
        run_study(project.study)
    project.study.write_text(project.study.read_text().replace("PNS(drug", "PNS(drag"))
    with pytest.raises(InputError, match="Did you mean 'drug'"):
        run_study(project.study)


def test_a_failed_export_leaves_the_answers_and_a_summary(project, prefect_server):
    project.write_study(team={"kind": "csv", "path": "trial.csv/shared"})
    answers, message = project.poc("run", env=prefect_server.env, code=1)
    assert poc.load(project.out).manifest["run_id"] in answers
    assert "Export 'team' failed" in message

    _, only = last_run(project, prefect_server)
    wanted = {"flow_run_id": only["id"], "key": {"any_": ["poc-nightly"]}}
    (artifact,) = prefect_server.find("artifacts", artifacts=wanted)
    assert "| regret |" in artifact["data"]
    assert r"The run failed.** Export \'team\' failed" in artifact["data"]
    assert failed_tasks(prefect_server, only) == ["export"]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="no such device")  # noqa: PTH110
def test_a_full_disk_is_named_whichever_library_meets_it():
    with pytest.raises(Exception, match="space") as caught:
        pl.DataFrame({"a": [1]}).write_parquet("/dev/full")
    assert str(explained(caught.value)).startswith("A disk is full")
    assert explained(KeyError("a fault of ours")) is None


TELEMETRY = """
from prefect import flow
from poc_core.flows import run_study
from prefect.settings import get_current_settings

settings = get_current_settings()
print(settings.server.analytics_enabled, settings.cloud.enable_orchestration_telemetry)
"""


def test_telemetry_is_off_when_prefect_is_imported_first(tmp_path):
    env = {key: value for key, value in os.environ.items() if not key.startswith("PREFECT_")}
    env |= {"PREFECT_HOME": str(tmp_path), "DO_NOT_TRACK": "1"}  # a failure must send nothing
    shown = subprocess.check_output([sys.executable, "-c", TELEMETRY], env=env, text=True)
    assert shown.split() == ["False", "False"]
