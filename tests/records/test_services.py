"""Sources on S3-compatible storage and in PostgreSQL, against real servers."""

import io
import traceback
from datetime import date

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
from records.helpers import EXPECTED, FRAME, STUDY, TEXT, cells, count, refusal
from s3fs import S3FileSystem
from services import free_port
from services.postgres import Database
from services.s3 import SECRET

import poc_core as poc
from poc_core.errors import ServiceError
from poc_core.records.sources import parts


def test_objects_are_found_read_and_cached_by_their_etag(bucket, tmp_path):
    FRAME[:3].drop("site").write_parquet(packed := io.BytesIO())
    bucket.put("trial/site=North/a.parquet", packed.getvalue())
    bucket.put("trial/b.csv", FRAME[3:].write_csv())
    bucket.put("trial/_SUCCESS", "")
    bucket.put("trial-old/c.csv", TEXT)
    for address in ("trial", "trial/", "trial/**/*.*"):
        assert cells(count(bucket.address(address), lake=tmp_path / "lake")) == EXPECTED
    assert cells(count(bucket.address("trial-old/c.csv"))) == EXPECTED

    bucket.put("trial/b.csv", FRAME[3:].write_csv().replace("Süd", "West"))
    tally = count(bucket.address("trial"), lake=tmp_path / "lake")
    assert [entry["reused"] for entry in tally.inputs] == [False, True]
    assert tally.labels["site"].to_list() == ["North", "West"]


@pytest.mark.parametrize("rows_in_group", [20_000, 240_000])
def test_only_the_needed_bytes_of_parquet_are_fetched(bucket, monkeypatch, rows_in_group):
    monkeypatch.setattr(parts, "SPLIT_FROM_BYTES", 1 << 20)
    random = np.random.default_rng(0)
    frame = FRAME[random.integers(0, 6, 240_000)]
    frame = frame.with_columns(pl.DataFrame(random.random((len(frame), 5)))).select(
        "site", "column_0", "column_1", "arm", "result", "^column_[234]$"
    )
    frame.write_parquet(packed := io.BytesIO(), row_group_size=rows_in_group)
    bucket.put("wide.parquet", packed.getvalue())
    metadata, fetched, call = pq.read_metadata(packed), [], S3FileSystem._call_s3
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    needed = sum(group.column(at).total_compressed_size for group in groups for at in (0, 3, 4))

    async def counted(self, method, *arguments, **keys):
        answer = await call(self, method, *arguments, **keys)
        fetched.append(answer["ContentLength"] if method == "get_object" else 0)
        return answer

    monkeypatch.setattr(S3FileSystem, "_call_s3", counted)
    assert cells(count(bucket.address("wide.parquet"))) == cells(count(frame))
    footers = 2 * 65_536  # Arrow reads this much of the end, for each of two shares
    assert needed <= sum(fetched) - footers <= 2 * needed < len(packed.getvalue()) / 20
    query = {
        "tables": {"t": bucket.address("wide.parquet")},
        "query": "SELECT site, arm, result FROM t",
    }
    assert cells(count(None, source=query)) == cells(count(frame))


def test_a_missing_object_is_a_mistake_and_a_silent_server_a_passing_fault(bucket, monkeypatch):
    assert "holds no file of records" in refusal(bucket.address("absent.csv"))
    assert SECRET not in refusal(f"s3://key:{SECRET}@{bucket.name}/a.csv")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    with pytest.raises(ServiceError) as caught:
        count(bucket.address("a.csv"))
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_a_table_with_types_that_arrow_lacks(postgres):
    postgres.write("plain", FRAME)
    postgres.execute(
        "CREATE SCHEMA claims",
        "CREATE TYPE arm AS ENUM ('drug', 'placebo')",
        """CREATE TABLE claims."Episodes" AS SELECT site AS "Site", arm::arm, result,
           gen_random_uuid() AS id, 1.50::numeric AS dose FROM plain""",
    )
    source = {"url_env": postgres.url_env, "table": "claims.Episodes", "id": "id"}
    assert cells(count(None, source=source | {"where": "dose = 1.5"})) == EXPECTED
    assert "no table or view" in refusal(None, source=source | {"table": "plain; DROP TABLE plain"})
    assert refusal(None, source=source | {"table": "trial"}).startswith("trial: table trial: the ")


def test_counting_in_the_database_with_parameters(postgres):
    postgres.write("plain", FRAME)
    query = """SELECT site, arm, result, count(*) AS n FROM plain
               WHERE site NOT IN ($site, '$none') AND $day > '2025-01-01' GROUP BY 1, 2, 3;"""
    source = {"url_env": postgres.url_env, "query": query, "count": "n"}
    params = {"site": "North'); DROP TABLE plain; --", "day": date(2026, 1, 1)}
    assert cells(count(None, source=source, params=params)) == EXPECTED
    tally = count(None, source=source, params=params | {"site": "North"})
    assert tally.labels["site"].to_list() == ["Süd"]
    assert postgres.url not in str(tally.inputs)
    assert "absent" in refusal(None, source=source | {"query": "SELECT absent FROM plain"})


def test_infinity_money_and_intervals(postgres):
    postgres.execute(
        "CREATE DOMAIN price AS money",
        """CREATE TABLE t AS SELECT 'drug' AS arm, 'ill' AS result, day::date, day::timestamp AS at,
           day::timestamptz AS zoned, 12.5::money AS fee, 12.5::price AS price, stay::interval,
           '1 year'::interval AS age, 'infinity'::float8 AS huge FROM (VALUES
           ('infinity', '2 days'), ('-infinity', '25:00'), ('2026-01-01 00:00Z', '1 day'),
           (NULL, NULL)) AS v (day, stay)""",
    )
    source = {"url_env": postgres.url_env, "table": "t"}
    for name in ("day", "at", "zoned"):
        labels = count(None, source=source, strata=[name]).labels[name].to_list()
        assert labels == ["0001-01-01", "2026-01-01", "9999-12-31", None]
    for where in (
        "day > DATE '2026-06-01'",
        "zoned < DATE '2026-06-01'",
        "stay > INTERVAL '1 day'",
    ):
        (expected,) = postgres.read(f"SELECT count(*) FROM t WHERE {where}").row(0)
        tally = count(None, source=source | {"where": where}, strata=[])
        assert tally.sources["trial"]["units"] == expected
    paid = count(None, source=source | {"where": "fee = 12.5 AND price = 12.5"}, strata=[])
    assert paid.sources["trial"]["units"] == 4
    assert "holds months" in refusal(None, source=source, strata=["age"])
    assert "is not a number" in refusal(None, source=source | {"where": "huge > 1"}, strata=[])


def test_a_parameter_takes_the_type_that_its_place_needs(postgres):
    postgres.write("plain", FRAME)
    postgres.execute("CREATE TYPE arm AS ENUM ('drug', 'placebo')")
    query = """SELECT * FROM plain WHERE arm::arm = $arm AND $day - $days = '2026-01-31'
               AND 1-$days = 31 AND $share * 2 = 1 AND $yes AND length($odd) = 3"""
    params = {"arm": "drug", "day": date(2026, 1, 1), "days": -30, "share": 0.5, "yes": True}
    source = {"url_env": postgres.url_env, "query": query}
    tally = count(None, source=source, params=params | {"odd": "\\'$"})
    assert tally.sources["trial"]["units"] == 3


def test_a_database_in_a_windows_encoding_both_ways(postgres, monkeypatch, tmp_path):
    postgres.execute("CREATE DATABASE windows ENCODING 'WIN1252' TEMPLATE template0")
    windows = Database(postgres.server, postgres.server.url("windows"))
    monkeypatch.setenv(windows.url_env, windows.url)
    windows.execute(
        r"""CREATE TABLE t AS SELECT U&'S\00FCd \20AC' AS site, arm, result
            FROM unnest('{drug,placebo}'::text[]) arm, unnest('{ill,cured}'::text[]) result"""
    )
    study = STUDY | {
        "name": "s",
        "queries": {"q": "P(Y[drug] = cured)"},
        "report": False,
        "trial": {"url_env": windows.url_env, "table": "t"},
        "exports": {"db": {"kind": "postgres", "url_env": windows.url_env}},
    }
    result = poc.run(study, out=tmp_path)
    assert result.strata["site"].to_list() == ["Süd €"]
    assert windows.read("SELECT convert_to(site, 'UTF8') FROM s_strata").item() == "Süd €".encode()
