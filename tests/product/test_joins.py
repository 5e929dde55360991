"""Whole studies whose sources are queries on tables."""

from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import poc_core as poc
from poc_core.records.locating import locate
from poc_core.records.recipe import recipe_for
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
