"""Whole studies whose sources are queries on tables."""

import tomllib
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from services.dask import dask_cluster  # noqa: F401

import poc_core as poc
from poc_core.flows.cluster import on_dask
from poc_core.pipeline import run_pipeline
from poc_core.records.locating import locate
from poc_core.records.recipe import recipe_for
from poc_core.results.folder import scratch_folder
from poc_core.study.load import load_study

DATA = Path(__file__).parents[2] / "data"
CALGB = Path(__file__).parents[3] / "shared/data/calgb"


def test_the_statins_example_equals_a_table_made_by_polars():
    people, drugs, codes = (
        pl.read_csv(DATA / f"statins/{name}.csv", try_parse_dates=True)
        for name in ("patients", "prescriptions", "diagnoses")
    )
    days = (pl.col("day") - pl.col("enrolled")).dt.total_days()

    def has(table, *tests):
        return pl.col("patient").is_in(set(table.join(people, "patient").filter(*tests)["patient"]))

    code = pl.col("code").str.head(3)
    wide = people.with_columns(
        statin=has(drugs, pl.col("drug").str.ends_with("statin"), days.is_between(-90, 0)),
        diabetes=has(codes, code == "E11", days < -90),
        infarction=has(codes, code == "I21", days.is_between(1, 365)),
    )
    joined = poc.analyze(DATA / "statins", params={"follow_up": 365})
    assert_frame_equal(joined.counts, poc.analyze(DATA / "statins", registry=wide).counts)
    assert [entry["rows"] for entry in joined.manifest["inputs"]] == [1500, len(drugs), len(codes)]


def test_a_population_with_ids_on_a_cluster(dask_cluster, tmp_path):  # noqa: F811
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


@pytest.mark.skipif(not CALGB.exists(), reason="the records are not here")
def test_calgb_long_becomes_wide():
    query = """
        SELECT id, any_value(trt1) AS a0, max(R) AS resp, arg_max(consent, start) AS consent,
               max(trt2 + 1) FILTER (consent = 1) AS a1, max(time) AS time,
               arg_max(status, start) AS dead, any_value(age) AS age,
               CASE WHEN max(time) >= 24 THEN 1 WHEN dead = 1 THEN 0 END AS alive24
        FROM long GROUP BY id ORDER BY id"""
    study = load_study(
        {
            "outcome": {"column": "alive24", "levels": [0, 1]},
            "trial": {"tables": {"long": CALGB / "long.csv"}, "query": query, "id": "id"},
        }
    )
    (part,) = locate(study, recipe_for(study, "trial", ["alive24"])).parts
    made, wide = pl.read_parquet(part.file.address), pl.read_csv(CALGB / "wide.csv")
    assert_frame_equal(made.cast(pl.Float64), wide.cast(pl.Float64), rel_tol=1e-12)
