"""`tables` and `query`: what the query sees of the files, what it may do, and its cache."""

import gc
import gzip
from collections import Counter
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
import xlsxwriter
from records.helpers import EXPECTED, FRAME, STUDY, TEXT, cells, count, refusal, save

from poc_core.errors import InputError, PocError
from poc_core.records.locating import locate
from poc_core.records.readers import text_blocks
from poc_core.records.recipe import recipe_for
from poc_core.records.tables import engine, profiling
from poc_core.study.load import load_study

PEOPLE = FRAME.drop("result").with_row_index("id")
RESULTS = FRAME.select("result").with_row_index("id").drop_nulls()
JOIN = "SELECT id, site, arm, result FROM people LEFT JOIN results USING (id)"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(name, given):
    if isinstance(given, pl.DataFrame):
        given.write_parquet(f"{name}.parquet")
        return f"{name}.parquet"
    if isinstance(given, str) and "\n" in given:
        with open(f"{name}.csv", "w", encoding="utf-8") as file:  # noqa: PTH123
            file.write(given)
        return f"{name}.csv"
    return given


def source(query, keys=None, **tables):
    return {"query": query, "tables": {n: written(n, t) for n, t in tables.items()}} | (keys or {})


def located(query, keys=None, study=None, **tables):
    study = load_study(STUDY | {"trial": source(query, keys, **tables)} | (study or {}))
    return locate(study, recipe_for(study, "trial", study.pair))


def rows(*arguments, **tables):
    found = located(*arguments, **tables)
    return pl.read_parquet(found.parts[0].file.address).rows()


def refused(*arguments, **tables):
    with pytest.raises(InputError) as caught:
        located(*arguments, **tables)
    return str(caught.value)


WRITERS = {
    "csv": lambda frame, path: frame.write_csv(path, separator=";"),
    "csv.gz": lambda frame, path: path.write_bytes(gzip.compress(frame.write_csv().encode())),
    "parquet": pl.DataFrame.write_parquet,
    "arrow": pl.DataFrame.write_ipc,
    "jsonl": pl.DataFrame.write_ndjson,
    "xlsx": pl.DataFrame.write_excel,
    "sav": lambda frame, path: pyreadstat.write_sav(frame.to_pandas(), path),
    "dta": lambda frame, path: pyreadstat.write_dta(frame.to_pandas(), path),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_any_format_joins_any_other(suffix, tmp_path):
    WRITERS[suffix](PEOPLE, tmp_path / f"people.{suffix}")
    results = "Results of 2026\n\n" + RESULTS.write_csv().replace("id,", " ID ,")
    given = source(JOIN, {"id": "id"}, people=f"people.{suffix}", results=results)
    assert cells(count(None, source=given)) == EXPECTED


def test_a_join_of_long_tables_equals_polars(tmp_path):
    random, n = np.random.default_rng(1), 400
    people = pl.DataFrame({"id": [f"{'0' * (at % 2)}{at // 2}" for at in range(n)]})
    fills = pl.DataFrame({"who": people["id"].gather(random.integers(0, n, 3000))}).with_columns(
        day=pl.Series(random.permutation(3000)).cast(pl.Int32).cast(pl.Date),
        dose=random.integers(1, 80, 3000) / 4,
    )
    (tmp_path / "fills").mkdir()
    fills[:1000].write_csv("fills/a.csv", separator=";", decimal_comma=True, date_format="%d/%m/%Y")
    fills[1000:2000].write_parquet("fills/b.parquet")
    fills[2000:].write_ndjson("fills/c.jsonl")
    query = """SELECT id, sum(dose), max(dose), arg_min(dose, day), min(day)
               FROM people JOIN fills ON id = who WHERE day < $as_of GROUP BY id"""
    dose, as_of = pl.col("dose"), date(1976, 1, 1)
    summaries = dose.sum(), dose.max(), dose.first(), pl.col("day").min()
    expected = fills.filter(pl.col("day") < as_of).sort("day").group_by("who")
    expected = expected.agg(each.alias(str(at)) for at, each in enumerate(summaries))
    params = {"params": {"as_of": as_of}}
    found = rows(query, None, params, people=people.write_csv(), fills="fills")
    assert sorted(found) == sorted(expected.rows())


@pytest.mark.parametrize(
    "query",
    [
        "SELECT a.id, v FROM a JOIN b ON a.id = b.who",
        "WITH c AS (SELECT who AS id, max(v) AS v FROM b GROUP BY ALL) FROM a JOIN c USING (id)",
        "SELECT id, 5 FROM a WHERE id IN (SELECT who FROM b)",
        "SELECT id, 5 FROM a WHERE EXISTS (SELECT 1 FROM b WHERE (who, v) = (id, 5))",
        "SELECT id, v FROM a JOIN b ON trim(id) = who",
        "SELECT id, v FROM (SELECT lower(id) AS id FROM a) JOIN b ON id = who",
        "SELECT id, v FROM a JOIN b ON id = CAST(who AS VARCHAR)",
        "FROM a NATURAL JOIN (SELECT who AS id, v FROM b)",
    ],
)
@pytest.mark.parametrize("b", ["who,v\n1.0,5\n", pl.DataFrame({"who": [1.0], "v": [5]})])
def test_01_does_not_join_1(query, b):
    assert [(id, int(v)) for id, v in rows(query, a="id\n01\n1\n", b=b)] == [("1", 5)]


def test_lost_zeros_are_pointed_out():
    query, a = "FROM a LEFT JOIN b USING (id)", "id\n007\n123\n"
    assert "lost the leading zeros" in refused(query, a=a, b=pl.DataFrame({"id": [7, 123]}))
    assert "lost the leading zeros" in located(query, a=a, b="id\n7\n123\n").notes[0]
    assert "may or may not" in refused("FROM b WHERE id = '07'", b=pl.DataFrame({"id": [7]}))


@pytest.mark.parametrize(
    ("query", "table", "expected"),
    [
        ("SELECT max(v), count(v) FROM t", "v\n9\n10\nNA\n \n", [(10, 2)]),
        ("SELECT arg_max(w, v) FROM t", "v,w\n9,a\n10,b\n", [("b",)]),
        ("SELECT max(w) FROM (SELECT v AS w FROM t)", "v\n9\n10.5\n", [(10.5,)]),
        ("SELECT max(COLUMNS(*)) FROM t", "v\n9\n10.5\n", [(10.5,)]),
        ("SELECT max(v) FROM (SELECT v FROM t UNION SELECT w FROM t)", "v,w\n9,10.5\n", [(10.5,)]),
        ("SELECT count(*) FROM t WHERE v = '01'", "v\n1\n2\n", [(0,)]),
        ("SELECT count(*) FROM t WHERE v IN ('250.00')", "v\n250\n250.00\n", [(1,)]),
        ("SELECT v FROM t WHERE v LIKE '250.1_'", "v\n250.1\n250.10\n", [("250.10",)]),
        ("SELECT v FROM t", "v\n0.50\n0.5\n", [("0.50",), ("0.5",)]),
        ("SELECT count(*) FROM t JOIN t AS u USING (v)", "v\n1.1\n1.10\n1.100\n", [(3,)]),
        ("SELECT v FROM t", "v;w\n1,500;a\n2,5;b\n", [(1.5,), (2.5,)]),
        ("SELECT count(DISTINCT v) FROM t", "v\n12345678901234567.0\n12345678901234568\n", [(2,)]),
        ("SELECT sum(v::INT) FROM t WHERE v", "v\nTRUE\nfalse\n", [(1,)]),
        ("SELECT count(v), count(site) FROM t", "v,site\nNA,NA\na,b\n", [(1, 2)]),
        ("SELECT count(*) FROM t WHERE v = 'NA'", "v\nNA\na\n", [(1,)]),
        ("SELECT max(v) - min(v) FROM t", "v\n31JAN2026\n2026-02-02\n", [(2,)]),
        ("SELECT month(strptime(v, '%d/%m/%Y')) FROM t", "v\n01/02/2026\n", [(2,)]),
        ("SELECT count(*), max(v) FROM t WHERE v > DATE '2026-01-01'", "v,w\n", [(0, None)]),
        ("SELECT count(*), max(v) FROM t WHERE v > DATE '2026-01-01'", "v,w\n,1\n", [(0, None)]),
        ("SELECT v.round() FROM t", "v\n1.4\n", [(1.0,)]),
        ("SELECT max(t).v FROM t", "v\n9\n10.5\n", [(10.5,)]),
        ("SELECT max(v), min(left(v, 4)) FROM t", "v\n2026-01-31\n", [("2026-01-31", "2026")]),
        ("SELECT max(v) FROM t", "v\n09\n10\n", [("10",)]),
        ("SELECT count(*) FROM t", "v,w\n1,2\n,\n", [(1,)]),
        ("PIVOT t ON v USING sum(w)", "id,v,w\na,01,1\na,1,2\n", [("a", 1, 2)]),
        ("SELECT i FROM t, range(2) AS r(i), unnest([1]); -- twice", "v\n1\n", [(0,), (1,)]),
    ],
)
def test_a_column_is_read_as_it_is_used(query, table, expected):
    assert rows(query, t=table) == expected


@pytest.mark.parametrize(
    ("query", "table", "message"),
    [
        ("SELECT max(v) FROM t", "v\n9\n10\nlow\n", "holds 'low', so 10 would come before 9"),
        ("SELECT first(w ORDER BY v) FROM t", "v,w\n09,a\n100,b\n", "is put in order"),
        ("SELECT min(x) FROM (SELECT v x FROM t)", "v\n2026-01-01\nnever\n", "holds 'never'"),
        ("SELECT sum(v) FROM t", "v\n9\nlow\n", "A column is text if"),
        ("SELECT v FROM t", "v\n01/02/2026\n", "'01/02/2026' is ambiguous"),
        ("SELECT sum(v) FROM t", "v;w\n1.500;a\n", "'1.500' is ambiguous"),
        ("SELECT v, w FROM t", "v,w,x\n1,2,3\nTotal,,3\n", "t.csv, row 3: this row looks like"),
        ("SELECT v FROM t", "v,w\n1,2\n1\n", "tables.t: t.csv: row 3 has 1 field"),
        ("SELECT v FROM t", "v,V\n1,2\n", "several columns match 'v'"),
        ("SELECT v, 1 + v AS v FROM t", "v\n1\n", "two columns named 'v'"),
        ("SELECT dosee FROM t", "id,dose\n1,2\n", "Did you mean 'dose'"),
        ("SELECT TRY_CAST(v AS DOUBLE) FROM t", "v;w\n1,5;a\n<1;b\n", "not understand '1,5'"),
        ("FROM t WHERE v = '2026-01-31'", "v\n31.01.2026\nnever\n", "If 'never' means a blank"),
        ("SELEC v FROM t", "v\n1\n", "syntax error"),
        ("SELECT $absent FROM t", "v\n1\n", "no parameter 'absent'"),
        ("SELECT 1", "v\n1\n", "does not read the table 't'"),
        ("FROM t, tt", "v\n1\n", "Did you mean 't'"),
        ("FROM t", "absent.csv", "tables.t: there is no file"),
    ],
)
def test_what_would_be_misread_is_refused(query, table, message):
    assert message in refused(query, t=table)


def test_a_late_value_decides_how_the_whole_file_is_spelled(monkeypatch):
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 64)
    monkeypatch.setattr(text_blocks, "WINDOW", 32)
    table = "day\n" + "01/02/2026\n" * 20 + "01/31/2026\n"
    assert rows("SELECT min(day) FROM t", t=table) == [(date(2026, 1, 2),)]


def test_na_applies_before_the_query():
    people = PEOPLE.with_columns(dose=pl.Series([999, 1, 1, 1, 1, 1]))
    query = f"{JOIN} WHERE (SELECT max(dose) FROM people) = 1"
    given = source(query, {"na": {"dose": [999]}}, people=people, results=RESULTS)
    assert cells(count(None, source=given)) == EXPECTED
    assert "na.does" in refusal(None, source=given | {"na": {"dose": [999], "does": [1]}})
    assert "gives no row" in refusal(None, source=given | {"na": {}})
    assert "na.does" in refused("FROM t", t={"path": "people.parquet", "na": {"does": 1}})


def test_a_label_na_that_the_study_tests_for_stays():
    keys = {"where": "country = 'NA'"}
    assert rows("SELECT c AS country FROM t", keys, t="c\nNA\nNULL\n") == [("NA",), (None,)]


def test_sheets_of_one_workbook():
    with xlsxwriter.Workbook("all.xlsx") as book:
        for name, frame in (("people", PEOPLE), ("results", RESULTS), ("old", RESULTS[:1])):
            frame.write_excel(book, name)
    sheets = {name: {"path": "all.xlsx", "sheet": name} for name in ("people", "results")}
    assert cells(count(None, source=source(JOIN, **sheets))) == EXPECTED
    assert "Say which holds" in refused("SELECT result FROM t", t="all.xlsx")


def test_value_labels_follow_their_column():
    frame = pd.DataFrame({"site": ["a"] * 3, "given": [1.0, 2, 2], "result": [0.0, 1, 9]})
    labels = {"given": {1: "drug", 2: "placebo"}, "result": {0: "ill", 1: "cured"}}
    marks = {"variable_value_labels": labels, "missing_ranges": {"result": [9]}}
    pyreadstat.write_sav(frame, "t.sav", **marks)
    query = "SELECT site, given AS arm, result FROM t"
    expected = [("a", "drug", "ill"), ("a", "placebo", "cured"), ("a", "placebo", None)]
    assert cells(count(None, source=source(query, t="t.sav"))) == Counter(expected)
    for test in ("given = 2", "given = 'placebo'"):
        kept = count(None, source=source(f"{query} WHERE {test}", t="t.sav"))
        assert cells(kept) == Counter(expected[1:])
    swapped = source("SELECT site, 3 - given AS given, result FROM t", t="t.sav")
    assert "'2'" in refusal(None, source=swapped | {"rename": {"given": "arm"}})


def test_notes_on_letter_case_and_on_joins_without_an_id():
    notes = located("FROM t WHERE drug = 'statin'", t="drug\nStatin\n").notes
    assert "tells 'statin' from the same" in notes[0]
    given = source(JOIN, people=PEOPLE, results=pl.concat([RESULTS, RESULTS]))
    assert "Name its `id`" in count(None, source=given).notes[0]
    assert "5 row(s) repeat an id" in refusal(None, source=given | {"id": "id"})


def test_a_parameter_is_never_sql():
    params = {"params": {"word": "' OR true --", "n": -1}}
    assert rows("SELECT 1-$n, $word, '$n' FROM t", None, params, t="v\n1\n") == [
        (2, "' OR true --", "$n")
    ]


@pytest.mark.parametrize(
    "query",
    [
        "FROM t, 'other.csv'",
        "FROM t, read_csv('other.csv')",
        "FROM t, LATERAL read_text('other.csv')",
        "FROM t, glob('*')",
        "FROM t, query('FROM read_csv(''other.csv'')')",
        "FROM t, duckdb_settings()",
        "FROM t, information_schema.tables",
        "COPY t TO 'made.csv'",
        "FROM t; COPY t TO 'made.csv'",
        "ATTACH 'made.csv'",
        "SET threads = 2",
        "SELECT random() FROM t",
        "SELECT now() FROM t",
        "SELECT current_date FROM t",
        "SELECT age(DATE '2000-01-01') FROM t",
        "FROM t USING SAMPLE 1",
    ],
)
def test_the_query_reaches_only_its_tables(query, tmp_path):
    save(tmp_path, "v\nplanted\n", "other.csv")
    message = refused(query, t="v\n1\n")
    assert any(words in message for words in ("`tables`", "one SELECT", "from run to run"))
    assert not (tmp_path / "made.csv").exists()


@pytest.mark.parametrize(
    "sql",
    ["FROM 'other.csv'", "COPY (SELECT 1) TO 'made.csv'", "SET enable_external_access = true"],
)
def test_the_engine_refuses_by_itself(sql, tmp_path):
    save(tmp_path, TEXT, "other.csv")
    with pytest.raises(InputError), engine.sandbox(tmp_path / "scratch") as connection:
        connection.execute(sql)


def test_a_query_larger_than_memory_spills(monkeypatch):
    monkeypatch.setenv(engine.MEMORY, "100MB")
    many = "FROM t, range(3000000) AS r(i)"
    query = f"SELECT count(*) FROM (SELECT DISTINCT i, i || repeat('-', 30) {many})"
    assert rows(query, t="v\n1\n") == [(3_000_000,)]
    with pytest.raises(PocError, match="ran out of its 100MB"):
        rows(f"SELECT list(i || repeat('-', 300)) {many}", t="v\n1\n")


def test_the_result_is_cached_by_all_its_inputs(tmp_path):
    lake = tmp_path / "out/lake"
    given = source(f"{JOIN} WHERE id < $n", people=PEOPLE, results=RESULTS.write_csv())

    def run(n=9, **options):
        tally = count(
            None, source=given, lake=lake, params={"n": n, "other": id(options)}, **options
        )
        assert len(list((lake / "tables").iterdir())) == 2
        return {entry["reused"] for entry in tally.inputs}, cells(tally)

    assert [run(), run(), run(refresh=True)] == [({r}, EXPECTED) for r in (False, True, False)]
    next(lake.glob("tables/*.parquet")).write_bytes(b"damaged")
    (lake / "tables/poc-left-by-a-kill").mkdir()
    assert run() == ({False}, EXPECTED)
    assert run(n=2) == ({False}, {("North", "drug", "cured"): 2})
    save(tmp_path, RESULTS.write_csv().replace("cured", "ill  "), "results.csv")
    assert run(n=2) == ({False}, {("North", "drug", "ill"): 2})
    given["na"] = {"result": ["ill"]}
    assert run(n=2) == ({False}, {("North", "drug", None): 2})
    given["query"] = given["query"].replace("<", "<=")
    assert len(run(n=2)[1]) == 2


def test_without_a_lake_nothing_is_left(tmp_path, monkeypatch):
    (tmp_path / "temp").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temp"))
    count(None, source=source(JOIN, people=PEOPLE, results=RESULTS))
    refused("SELECT absent FROM t", t=PEOPLE)
    gc.collect()
    assert not list((tmp_path / "temp").iterdir())


def test_a_note_on_letter_case_quotes_no_record():
    notes = located("FROM a JOIN b USING (who)", a="who\nAda.King\nada.king\n", b="who\nx\n").notes
    assert "another letter case" in notes[0]
    assert "king" not in " ".join(notes).lower()


SERIALS, COMPACT = "day\n45310\n45300\n", "day\n20240201\n20240131\n"


@pytest.mark.parametrize(
    ("value", "table", "cause"),
    [
        ("TRY_CAST(day AS DATE)", SERIALS, "45310, which look like Excel's serial numbers"),
        ("TRY_CAST(day AS DATE)", pl.DataFrame({"day": [45310.5]}), "serial numbers"),
        ("try_strptime(day, '%Y-%m-%d')", SERIALS, "serial numbers"),
        ("day LIKE '2024%'", SERIALS + "2024-01-09\n", "serial numbers"),
        ("day > DATE '2024-01-01'", SERIALS, "1899-12-30"),
        ("TRY_CAST(day AS DATE)", COMPACT, "dates without separators"),
        ("day - 30", COMPACT, "dates without separators"),
    ],
)
def test_dates_that_are_written_as_numbers_are_refused(value, table, cause):
    assert cause in refused(f"SELECT {value} FROM t", t=table)


def test_dates_that_are_written_as_numbers_can_be_read_as_advised():
    serial = "SELECT DATE '1899-12-30' + CAST(day AS INTEGER), day - 45300 FROM t"
    assert rows(serial, t=SERIALS) == [(date(2024, 1, 19), 10), (date(2024, 1, 9), 0)]
    compact = "SELECT strptime(day, '%Y%m%d')::DATE - 1 FROM t"
    assert rows(compact, t=COMPACT) == [(date(2024, 1, 31),), (date(2024, 1, 30),)]
    assert rows("SELECT TRY_CAST(v AS DATE) FROM t", t="v\n120\n2024-01-09\n")[0] == (None,)


def test_derive_does_not_subtract_dates_as_numbers():
    frame = FRAME.with_columns(start=20240131, stop=20240201)
    assert "looks like a date" in refusal(frame, source={"where": "stop - start < 30"})
    dated = {"where": "DATE(stop) - DATE(start) < INTERVAL '30 days'"}
    assert cells(count(frame, source=dated)) == EXPECTED


@pytest.mark.parametrize(
    "values",
    [["P00001", "NA", "Falsey", ""], ["1.50", "250.0", "-3", "NULL", "0"], ["12", "NA", "7"]],
)
@pytest.mark.parametrize("value", ["v", "v || ''", "v LIKE '%0'", "v = 'NA'", "max(v) OVER ()"])
def test_plain_columns_are_read_as_any_others(values, value, monkeypatch):
    query, table = f"SELECT {value} FROM t", "k,v\n" + "".join(f"1,{v}\n" for v in values)
    quickly = rows(query, t=table)
    monkeypatch.setattr(profiling, "_all_match", lambda *_: False)
    slowly = rows(query, t=table)
    assert [str(v) for (v,) in quickly] == [str(v) for (v,) in slowly]


@pytest.mark.parametrize("space", [" ", "\u00a0", "\u202f"])
def test_any_space_may_set_off_thousands(space):
    assert rows("SELECT sum(v) FROM t", t=f"k,v\n1,1{space}007.25\n2,3\n") == [(1010.25,)]
