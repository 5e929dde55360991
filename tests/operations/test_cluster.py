"""The Dask runner, on two worker processes."""

import os
import signal
import tomllib
from functools import partial
from pathlib import Path

import dask
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from services import free_port

import poc_core as poc
from operations.project import assert_same_tables
from poc_core.errors import InputError, ServiceError
from poc_core.flows.cluster import on_dask
from poc_core.pipeline import run_pipeline
from poc_core.results.folder import scratch_folder
from poc_core.study.load import load_study

DATA = Path(__file__).parents[2] / "data"


def die_once(marks, stage, work, item):
    """The worker does its part, files included, and is killed before it can say so."""
    result = work(item)
    try:
        (marks / stage).touch(exist_ok=False)
    except FileExistsError:
        return result
    return os.kill(os.getpid(), signal.SIGKILL)


class Deadly:
    def __init__(self, runner, marks):
        self.runner, self.marks, self.call = runner, marks, runner.call

    def map(self, stage, work, items):
        return self.runner.map(stage, partial(die_once, self.marks, stage, work), items)


def test_killed_workers_change_no_result(project, dask_cluster, tmp_path_factory):
    project.add_day()
    marks = tmp_path_factory.mktemp("marks")
    with on_dask(dask_cluster.scheduler_address, scratch_folder(project.out)) as runner:
        result = run_pipeline(load_study(project.study), project.out, Deadly(runner, marks))
    assert {"count", "answer"} <= {mark.name for mark in marks.iterdir()}
    assert_same_tables(result, poc.run(project.study, out=project.folder / "threads"))
    assert not project.debris()


def test_a_population_with_ids_on_a_cluster(dask_cluster, tmp_path):
    customers = pl.read_parquet(DATA / "offers/population.parquet")[:600]
    ids = pl.Series("customer_id", [f"{'0' * (at % 2)}{at // 2}" for at in range(600)])
    customers = customers.with_columns(ids)
    customers.drop("plan").write_csv(tmp_path / "people.csv")
    customers.select("customer_id", "plan", fee=1).write_parquet(tmp_path / "plans.parquet")
    study = tomllib.loads((DATA / "offers/study.toml").read_text()) | {"report": False}
    tables = {"people": tmp_path / "people.csv", "plans": tmp_path / "plans.parquet"}
    study["population"] = {
        "tables": tables,
        "query": "SELECT * EXCLUDE fee FROM people JOIN plans USING (customer_id) WHERE fee > 0",
        "id": "customer_id",
        "na": {"fee": [999]},
    }
    study["trial"] = {"tables": {"t": "trial.csv"}, "query": "FROM t", "count": "n"}
    loaded, out = load_study(study).model_copy(update={"folder": DATA / "offers"}), tmp_path / "out"
    with on_dask(dask_cluster.scheduler_address, scratch_folder(out)) as runner:
        result = run_pipeline(loaded, out, runner)
    expected = poc.analyze(DATA / "offers", population=customers)
    assert_frame_equal(result.assignments, expected.assignments, check_row_order=False)
    assert all(entry["reused"] for entry in poc.run(loaded, out).manifest["inputs"])
    assert poc.assign(out, customers).height == 600
    assert poc.ask(out, "P(Y[call] = stays)").bounds.height == result.strata.height


def refuse_three(number):
    if number == 3:
        raise InputError("one mistake", "another")
    return number


def test_a_workers_error_arrives_as_it_was_raised(dask_cluster, tmp_path):
    with on_dask(dask_cluster.scheduler_address, tmp_path) as runner:
        results = runner.map("count", refuse_three, range(50))
        assert [next(results) for _ in range(3)] == [0, 1, 2]
        with pytest.raises(InputError) as caught:
            next(results)
    assert caught.value.problems == ("one mistake", "another")
    assert not any(tmp_path.iterdir())


def test_a_worker_reads_a_stages_function_once(dask_cluster, tmp_path):
    with on_dask(dask_cluster.scheduler_address, tmp_path) as runner:
        for stage in ("check", "answer"):  # a dict that was read anew would give each item back
            firsts = runner.map(stage, partial({}.setdefault, "first"), [stage, *range(20)])
            assert len(set(firsts)) <= 2


def test_a_new_try_connects_anew(dask_cluster, tmp_path):
    with on_dask(dask_cluster.scheduler_address, tmp_path) as runner:
        assert list(runner.map("count", abs, [-1])) == [1]
        runner.client.close()  # as Dask does, when its scheduler stays away
        assert list(runner.map("count", abs, [-2])) == [2]


def test_a_scheduler_that_is_down_is_a_passing_fault(tmp_path):
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}),
        on_dask(f"tcp://127.0.0.1:{free_port()}", tmp_path) as runner,
        pytest.raises(ServiceError, match="No Dask scheduler"),
    ):
        list(runner.map("count", abs, [1]))
