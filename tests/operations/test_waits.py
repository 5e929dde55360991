"""Every wait ends: by its limit, with a message, or by SIGTERM."""

import logging
import signal
import subprocess
import sys
import time
from contextlib import closing
from urllib.parse import urlsplit

import httpx
import pytest
from distributed import LocalCluster
from prefect import flow, task
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_API_URL, temporary_settings
from services import wait_for
from services.relay import Relay

import poc_core as poc
from operations.project import finish
from poc_core.errors import InputError, ServiceError
from poc_core.flows import run_study
from poc_core.flows.audience import Audience, followed_by
from poc_core.flows.cluster import on_dask
from poc_core.flows.patience import patience
from poc_core.results.folder import open_run


@pytest.fixture
def scheduler(monkeypatch):
    monkeypatch.setenv("POC_PATIENCE", "0.5")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with LocalCluster(
        n_workers=0, processes=False, silence_logs=logging.CRITICAL, **options
    ) as cluster:
        yield cluster


def nap(seconds):
    time.sleep(seconds)
    return seconds


def test_a_scheduler_without_workers_is_a_passing_fault(scheduler, tmp_path):
    with on_dask(scheduler.scheduler_address, tmp_path) as runner:
        with pytest.raises(ServiceError, match=r"no worker for 0\.5 s, in stage 'count'"):
            list(runner.map("count", abs, [-1, -2]))
        assert not any(tmp_path.iterdir())

        scheduler.scale(1)
        scheduler.wait_for_workers(1)
        assert list(runner.map("count", nap, [1.5])) == [1.5]  # the limit is not on the work


@pytest.mark.parametrize("accident", ["close", "freeze"])
def test_a_prefect_server_that_is_lost_ends_the_run_and_not_its_work(
    project, prefect_server, accident
):
    project.write_study(team={"kind": "csv", "path": "shared"})
    with closing(Relay(urlsplit(prefect_server.url).port)) as relay:
        url = f"http://127.0.0.1:{relay.port}/api"
        with open_run(project.out, "nightly"):  # keeps the run inside its flow
            env = prefect_server.env | {"PREFECT_API_URL": url, "POC_PATIENCE": "5"}
            run = project.start("run", env=env)
            assert any("Waiting for another run" in line for line in run.stderr)
            getattr(relay, accident)()
        answers, message = finish(run, code=1, seconds=100)
    assert "Whole population" in answers
    assert "The Prefect server was lost" in message
    assert f"Run {poc.load(project.out).manifest['run_id']} is published" in message
    assert (project.folder / "shared" / "nightly_bounds.csv").exists()


def test_your_own_flow_stops_waiting_for_a_lost_server_until_it_is_back(
    project, in_prefect, monkeypatch
):
    monkeypatch.setenv("POC_PATIENCE", "0.2")
    relay = Relay(urlsplit(in_prefect.url).port)

    class Accident(Audience):
        def published(self, result):
            EventsWorker.instance().wait_until_empty()
            relay.close()
            self.time = time.monotonic()

    @flow
    def nightly():
        try:
            run_study(project.study)
        finally:
            for _ in range(3):
                task(lambda: None)()

    with temporary_settings({PREFECT_API_URL: f"http://127.0.0.1:{relay.port}/api"}) as settings:
        with followed_by(accident := Accident()), pytest.raises(httpx.ConnectError):
            nightly()
        EventsWorker.instance().wait_until_empty()
        assert time.monotonic() - accident.time < 45  # or 7 s an event, and 60 s a request
        assert poc.load(project.out).manifest["status"] == "ok"

        assert settings.client.max_retries == 0
        with closing(Relay(relay.target[1], relay.port)):
            wait_for(lambda: settings.client.max_retries == 5, "the usual retries")
            EventsWorker.drain_all()
            APILogWorker.drain_all()


DEAF = """
import sqlite3, sys
from poc_core.flows import ending

ending.grace = 0.2
ending.end_on_signals()
holder, waiter = (sqlite3.connect(sys.argv[1], timeout=600) for _ in range(2))
holder.execute("BEGIN EXCLUSIVE")
waiter.set_trace_callback(lambda _: print("waiting", flush=True))
waiter.execute("BEGIN EXCLUSIVE")
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_a_wait_inside_a_driver(tmp_path, number):
    command = [sys.executable, "-c", DEAF, tmp_path / "locked.db"]
    run = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    assert run.stdout.readline() == "waiting\n"
    run.send_signal(number)
    finish(run, code=128 + number, seconds=30)


@pytest.mark.parametrize("text", ["soon", "0", "nan", "inf"])
def test_a_limit_must_be_a_limit(monkeypatch, text):
    monkeypatch.setenv("POC_PATIENCE", text)
    with pytest.raises(InputError, match="POC_PATIENCE"):
        patience()
