"""`poc run` and `poc serve` under Prefect, as a user starts and stops them."""

import json
import os
import signal
from datetime import datetime, timedelta
from pathlib import Path

import psutil
import pytest
from services import free_port, wait_for
from services.forked import Forked
from services.postgres import PASSWORD

import poc_core as poc
from operations.project import assert_same_tables, finish
from poc_core.results.folder import open_run


def flow_runs_of(project, server):
    runs = server.find("flow_runs", sort="EXPECTED_START_TIME_ASC")
    return [run for run in runs if run["parameters"].get("study") == str(project.study)]


def assert_all_end(processes):
    def has_ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for(lambda: all(map(has_ended, processes)), "every child process to end", 60)


def test_a_run_shows_its_stages_and_a_summary(project, prefect_server):
    stdout, stderr = finish(project.start("run", "--json", env=prefect_server.env))
    assert json.loads(stdout) == poc.load(project.out).manifest
    assert "Flow run" not in stderr

    (run,) = flow_runs_of(project, prefect_server)
    assert run["state_name"] == "Completed"
    only = {"id": {"any_": [run["id"]]}}

    def completed():
        tasks = prefect_server.find("task_runs", flow_runs=only)
        return {task["name"] for task in tasks if task["state_name"] == "Completed"}

    wait_for(lambda: {"count", "check", "answer", "publish"} <= completed(), "the stages")
    (artifact,) = prefect_server.find("artifacts", artifacts={"flow_run_id": only["id"]})
    assert artifact["key"] == "poc-nightly"
    assert "| regret |" in artifact["data"]


@pytest.mark.parametrize(("place", "code"), [("source", 2), ("export", 1)])
def test_a_password_is_found_nowhere(project, prefect_server, postgres, place, code):
    if place == "source":  # libpq quotes an address that it cannot read
        url = postgres.url.replace(PASSWORD, f"{PASSWORD}%zz")
        project.write_study(registry='url_env = "URL"\ntable = "registry"')
    else:
        url = postgres.url.replace(str(postgres.server.port), str(free_port()))
        project.write_study(report=True, warehouse={"kind": "postgres", "url_env": "URL"})
    output = "".join(project.poc("run", env=prefect_server.env | {"URL": url}, code=code))
    assert "Cannot connect" in output
    assert ("Trying again" in output) == (place == "export")
    assert PASSWORD not in output

    files = [*project.folder.rglob("*"), *prefect_server.home.rglob("*")]
    stored = b"".join(path.read_bytes() for path in files if path.is_file())
    assert b"Cannot connect" in stored  # so this is where a leak would be
    assert PASSWORD.encode() not in stored


def test_a_server_that_is_down_is_named(project):
    env = os.environ | {"PREFECT_API_URL": f"http://127.0.0.1:{free_port()}/api"}
    assert "--direct" in project.poc("run", env=env, code=1)[1]


def test_no_signal_leaves_a_process_behind(project):
    """These are also three first runs at once, with no server and no Prefect database yet."""
    signals = (signal.SIGTERM, signal.SIGINT, signal.SIGKILL)
    with open_run(project.out, "nightly"):  # keeps them all inside their flows
        runs = [project.start("run") for _ in signals]
        for run, number in zip(runs, signals, strict=True):
            assert any("Waiting for another run" in line for line in run.stderr)
            children = psutil.Process(run.pid).children(recursive=True)
            assert children
            run.send_signal(number)
            finish(run, code=-number if number == signal.SIGKILL else 128 + number)
            assert_all_end(children)

    project.poc("run", "--dask", "local")
    assert_same_tables(poc.load(project.out), poc.run(project.study, out=project.folder / "direct"))


def test_serve_without_a_server_says_how_to_start_one(project):
    assert "prefect server start" in project.poc("serve", "--cron", "0 2 * * *", code=2)[1]


def test_a_schedule_fires_and_publishes(project, prefect_server):
    every_few_seconds = "* * * * * */3"
    env = prefect_server.env | {"PREFECT_RUNNER_POLL_FREQUENCY": "1"}
    options = ("--cron", every_few_seconds, "--set", "as_of=@scheduled-1d")
    serve = project.start("serve", *options, env=env)

    def ended():
        assert serve.poll() is None, serve.communicate()
        return [run for run in flow_runs_of(project, prefect_server) if run["end_time"]]

    try:
        run = wait_for(ended, "a scheduled run")[0]
        children = psutil.Process(serve.pid).children(recursive=True)
    finally:
        serve.terminate()
        serve.communicate(timeout=120)
    assert_all_end(children)
    assert run["state_name"] == "Completed"
    first = poc.load(min((project.out / "runs").iterdir()))
    due = datetime.fromisoformat(run["expected_start_time"])
    assert first.manifest["study"]["params"]["as_of"] == str(due.date() - timedelta(days=1))
    assert len(poc.load(project.out).bounds) == 20


def test_prefect_yaml_deploys_to_a_work_pool(project, prefect_server):
    def prefect(*arguments):
        env = prefect_server.env | {"POC_STUDY_DIR": str(project.folder)}
        finish(Forked(["prefect", "--no-prompt", *arguments], project.folder, env))

    (project.folder / "prefect.yaml").write_text(
        (Path(__file__).parents[2] / "prefect.yaml").read_text()
    )
    prefect("work-pool", "create", "poc", "--type", "process")
    prefect("deploy", "--all")
    prefect("deployment", "run", "run-study/nightly")
    prefect("worker", "start", "--pool", "poc", "--run-once")
    assert len(poc.load(project.out).bounds) == 20
