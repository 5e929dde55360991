"""A PostgreSQL source that others write to, or lock, while it is read."""

import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import pytest
from adbc_driver_postgresql import dbapi
from records.helpers import FRAME, count
from services.postgres import PASSWORD

import poc_core as poc
from poc_core.errors import InputError, ServiceError
from poc_core.pipeline import run_pipeline
from poc_core.records.readers import database
from poc_core.runner import Threads
from poc_core.study.load import load_study
from poc_core.study.spec import Source

OFFERS = Path(__file__).parents[2] / "data/offers"
WAITING = "SELECT count(*) FROM pg_locks WHERE NOT granted"


class Inserting(Threads):
    """Before each stage, a customer of a new region arrives."""

    def __init__(self, postgres):
        self.postgres = postgres

    def map(self, stage, work, items):
        self.postgres.execute("INSERT INTO c SELECT max(customer_id) + 1, 'new', 'a', '1' FROM c")
        return super().map(stage, work, items)


def test_a_population_that_receives_inserts_is_read_once(postgres, tmp_path):
    customers = pl.read_parquet(OFFERS / "population.parquet")[:500].cast(pl.String)
    customers = customers.select(pl.int_range(500).alias("customer_id"), "region", "plan", "years")
    postgres.write("c", customers)
    source = Source(url_env=postgres.url_env, table="c", id="customer_id")
    study = load_study(OFFERS).model_copy(update={"population": source, "report": False})
    result = run_pipeline(study, tmp_path, Inserting(postgres))
    assert len(postgres.read("SELECT * FROM c")) > 501
    assert result.manifest["sources"]["population"]["units"] == 500
    assert result.assignments.equals(poc.analyze(study, population=customers).assignments)
    postgres.execute("DELETE FROM c")
    with pytest.raises(InputError, match="there are no records"):
        poc.analyze(study)


@contextmanager
def locked(postgres):
    postgres.write("t", FRAME)
    with dbapi.connect(postgres.url) as connection, connection.cursor() as cursor:
        cursor.execute("LOCK TABLE t")
        yield


def test_a_locked_table_is_waited_for_only_so_long(postgres, monkeypatch):
    source = {"url_env": postgres.url_env, "table": "t"}
    with locked(postgres):
        monkeypatch.setattr(database, "LOCK_SECONDS", 0.2)
        with pytest.raises(ServiceError, match="stayed locked") as caught:
            count(None, source=source)
        assert PASSWORD not in str(caught.value)
        monkeypatch.setattr(database, "LOCK_SECONDS", 60)
        monkeypatch.setenv("PGOPTIONS", "-c lock_timeout=200ms")
        start = time.monotonic()
        with pytest.raises(ServiceError, match="stayed locked"):
            count(None, source=source)
        assert time.monotonic() - start < 30


def test_sigterm_ends_a_run_that_waits_for_a_lock(postgres, tmp_path, monkeypatch):
    (tmp_path / "study.toml").write_text(
        f"""treatment = {{ column = "arm", levels = ["drug", "placebo"] }}
        outcome = {{ column = "result", levels = ["ill", "cured"] }}
        trial = {{ url_env = "{postgres.url_env}", table = "t" }}
        queries = {{ q = "P(Y[drug] = cured)" }}"""
    )
    monkeypatch.setenv("PGOPTIONS", "-c lock_timeout=120s")
    main = "from poc_core.flows.cli import main; main()"
    command = [sys.executable, "-c", main, "run", tmp_path, "--direct"]
    with locked(postgres), subprocess.Popen(command) as run:
        while not postgres.read(WAITING).item():
            assert run.poll() is None
            time.sleep(0.1)
        run.terminate()
        assert run.wait(60) == 128 + signal.SIGTERM
        assert not postgres.read(WAITING).item()
