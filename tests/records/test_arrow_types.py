"""A column of any Arrow type is read, or refused in plain words, in every place it can be used."""

from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather
from records.helpers import FRAME, count, refusal

from poc_core.errors import InputError

MOMENT = datetime(2026, 1, 2, 20, 30, tzinfo=UTC)
TEXTS = (pa.string(), pa.large_string(), pa.string_view())
BYTES = (pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(1))
DECIMALS = (pa.decimal32, pa.decimal64, pa.decimal128, pa.decimal256)


def column(value, kind=None):
    return pa.array([value, None], kind)


READ = [
    *((column(7, f"{sign}int{bits}"), "7") for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *((column(1.5).cast(kind), "1.5") for kind in (pa.float16(), pa.float32(), pa.float64())),
    *((column(Decimal("1.50"), kind(5, 2)), "1.5") for kind in DECIMALS),
    (column(Decimal(1200), pa.decimal128(3, -2)), "1200"),
    *((column("a", kind), "a") for kind in TEXTS + BYTES),
    (column(True), "true"),
    *((column(date(2026, 1, 2), kind), "2026-01-02") for kind in (pa.date32(), pa.date64())),
    *(
        (column(MOMENT, pa.timestamp(unit, zone)), "2026-01-02 20:30:00")
        for unit, zone in [("s", None), ("ms", "+05:30"), ("us", "Asia/Tokyo"), ("ns", "-03:30")]
    ),
    *((column(time(9, 30), kind), "09:30:00") for kind in (pa.time32("s"), pa.time64("ns"))),
    *((column(timedelta(2), pa.duration(unit)), "P2D") for unit in ("s", "ns")),
    (column((0, 1, 3600 * 10**9), pa.month_day_nano_interval()), "P1DT1H"),
    (column(UUID(int=1).bytes, pa.uuid()), str(UUID(int=1))),
    (column(MOMENT, pa.timestamp("s", "+05:30")).dictionary_encode(), "2026-01-02 20:30:00"),
    (column("a", pa.dictionary(pa.uint8(), pa.string(), ordered=True)), "a"),
    (column("a", pa.run_end_encoded(pa.int32(), pa.string())), "a"),
]
LISTS = (pa.list_, pa.large_list, pa.list_view, pa.large_list_view)
REFUSED = [
    *(column(["a"], kind(pa.string())) for kind in LISTS),
    column([1], pa.list_(pa.int8(), 1)),
    column({"a": "b"}),
    column([("a", 1)], pa.map_(pa.string(), pa.int8())),
    pa.UnionArray.from_sparse(pa.array([0, 1], pa.int8()), [column(1), column("a")]),
    column((1, 0, 0), pa.month_day_nano_interval()),
    column(b"\xff"),
    column("{}", pa.json_()),
    column(1, pa.bool8()),
]
USES = ["site > 1", "site > DATE '2026-01-01'", "site", "site = 'a'", "site <= site"]
USES += ["site > INTERVAL '1 day'", "COALESCE(site, site) IS NULL"]


def sources(values, folder):
    table = pa.table({"site": values, "arm": ["drug"] * 2, "result": ["ill"] * 2, "n": [1, 2]})
    yield table
    feather.write_feather(table, folder / "a.arrow")
    yield folder / "a.arrow"
    with suppress(pa.ArrowException, OSError):  # Parquet lacks some types
        pq.write_table(table, folder / "a.parquet")
        yield folder / "a.parquet"


@pytest.mark.parametrize(("values", "label"), READ, ids=[str(values.type) for values, _ in READ])
def test_types_that_are_read(values, label, tmp_path):
    table, *files = sources(values, tmp_path)
    for source in (table, *files):
        assert count(source).labels["site"].to_list() == [label, None]
    assert count(table[:1], strata=[], source={"id": "site"}).sources["trial"]["units"] == 1
    for where in USES:
        with suppress(InputError):
            count(table, strata=[], source={"where": where})


@pytest.mark.parametrize("values", REFUSED, ids=lambda values: str(values.type))
def test_types_that_are_refused_unless_unused(values, tmp_path):
    for source in sources(values, tmp_path):
        assert "column 'site'" in refusal(source)
        assert count(source, strata=[]).sources["trial"]["units"] == 2


def from_duckdb(values, path):
    rows = f"SELECT unnest({values}) AS site, 'drug' AS arm, 'ill' AS result"
    duckdb.sql(rows).write_parquet(str(path))
    return path


@pytest.mark.parametrize("kind", ["date", "timestamp", "timestamptz", "timestamp_ms"])
def test_duckdbs_infinity_is_the_first_or_the_last_day(kind, tmp_path):
    path = from_duckdb(f"['infinity', '-infinity']::{kind}[]", tmp_path / "a.parquet")
    assert [label[:10] for label in count(path).labels["site"]] == ["0001-01-01", "9999-12-31"]
    assert count(path, source={"where": "site > DATE '2026-01-01'"}).sources["trial"]["units"] == 1


def test_parquets_intervals_are_not_taken_for_text(tmp_path):
    assert "holds intervals" in refusal(from_duckdb("[INTERVAL 3 DAY]", tmp_path / "a.parquet"))


@pytest.mark.parametrize(
    "values", [pl.Series([object()]), pl.Series([[1]], dtype=pl.List(pl.Int128))]
)
def test_polars_types_that_arrow_lacks(values):
    assert "column 'site' holds lists or objects" in refusal(FRAME[:1].with_columns(site=values))
