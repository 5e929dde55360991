"""Every format gives the same counts, and every layout of folders."""

import gzip
import json
import re
import struct
import zipfile
from datetime import date, datetime
from decimal import Decimal
from functools import partial

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
import xlsxwriter
from records.helpers import EXPECTED, FRAME, ROWS, TEXT, cells, count, refusal, save

from poc_core.errors import InputError
from poc_core.records.readers import statistical

ASCII = FRAME.with_columns(pl.col("site").replace("Süd", "South"))
DAYS_FROM_1960 = (date(2026, 1, 1) - date(1960, 1, 1)).days

WRITERS = {
    "parquet": pl.DataFrame.write_parquet,
    "feather": pl.DataFrame.write_ipc,
    "arrows": pl.DataFrame.write_ipc_stream,
    "jsonl": pl.DataFrame.write_ndjson,
    "json": pl.DataFrame.write_json,
    "xlsx": pl.DataFrame.write_excel,
    "dta": pyreadstat.write_dta,
    "sav": pyreadstat.write_sav,
    "zsav": partial(pyreadstat.write_sav, compress=True),
    "xpt": pyreadstat.write_xport,
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_each_format_whole_and_cut_short(suffix, tmp_path):
    path = tmp_path / f"trial.{suffix}"
    WRITERS[suffix](ASCII.with_columns(age=0.0), str(path))
    keys = {"source": {"where": "age = 0"}}
    assert cells(count(path, lake=tmp_path / "out/lake", **keys)) == cells(count(ASCII))
    path.write_bytes(path.read_bytes()[:-37])
    assert "cut short" in refusal(path, **keys)


@pytest.mark.parametrize("suffix", ["csv.bz2", "csv.zst", "jsonl.zst", "parquet.bz2", "xpt.gz"])
def test_compressed_files(suffix, tmp_path):
    plain, packed = tmp_path / "plain", tmp_path / f"trial.{suffix}"
    WRITERS.get(suffix.partition(".")[0], pl.DataFrame.write_csv)(ASCII, str(plain))
    with pa.output_stream(packed) as stream:  # which compresses as the suffix says
        stream.write(plain.read_bytes())
    assert packed.read_bytes() != plain.read_bytes()
    assert cells(count(packed)) == cells(count(ASCII))
    packed.write_bytes(packed.read_bytes()[:-9])
    assert "cut short" in refusal(packed)


def test_an_opendocument_workbook(tmp_path):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = (
        "".join(cell.format(text) if text else "<table:table-cell/>" for text in row)
        for row in [["The trial"], FRAME.columns, *ROWS]
    )
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile(path := tmp_path / "trial.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="data">{body}</table:table>')
    assert cells(count(path)) == EXPECTED


def test_statas_single_precision_is_read_as_it_is_shown(tmp_path):
    frame = ASCII.with_columns(site=pl.Series([0.1, 0.2] * 3, dtype=pl.Float32)).fill_null("")
    frame.to_pandas().to_stata(path := tmp_path / "trial.dta")
    assert count(path, source={"where": "site <= 0.1"}).labels["site"].to_list() == ["0.1"]


def test_json_with_nan_and_with_no_records(tmp_path):
    save(tmp_path, json.dumps({"site": "a", "arm": "drug", "result": float("nan")}), "a.jsonl")
    save(tmp_path, "", "site=b/b.jsonl")
    save(tmp_path, "[]", "c.json")
    tally = count(tmp_path)
    assert cells(tally) == {("a", "drug", None): 1}
    assert [entry["rows"] for entry in tally.inputs] == [1, 0, 0]


def test_frames_with_unusual_types():
    wide = FRAME.with_columns(site=pl.lit(2**70, pl.UInt128))
    for frame in (wide, FRAME.to_pandas().assign(site=[2**70] * 6)):
        assert count(frame).labels["site"].to_list() == [str(2**70)]
    assert "not a Series" in refusal(pd.Series([1]))
    long = pa.array([Decimal(10**40)] * 6, pa.decimal256(50, 2))
    assert "Cast it to text" in refusal(FRAME.to_arrow().set_column(0, "site", long))


@pytest.mark.parametrize("rows", [3, 4])
@pytest.mark.parametrize("suffix", ["dta", "sav", "xpt"])
def test_statistical_files_are_read_in_batches(suffix, rows, tmp_path, monkeypatch):
    monkeypatch.setattr(statistical, "_ROWS", rows)
    WRITERS[suffix](ASCII, str(path := tmp_path / f"trial.{suffix}"))
    assert cells(count(path)) == cells(count(ASCII))


def test_json_lines_may_differ_in_names_and_types(tmp_path):
    records = [{"site": 1, "arm": "drug"}, {"Site": "1", "arm": "drug", "result": "ill", "x": [1]}]
    path = save(tmp_path, "\ufeff" + "\r\n\r\n".join(map(json.dumps, records)), "a.jsonl")
    assert cells(count(path)) == {("1", "drug", "ill"): 1, ("1", "drug", None): 1}


@pytest.mark.parametrize("write", [pyreadstat.write_dta, pyreadstat.write_sav])
def test_levels_name_value_labels_or_their_codes(write, tmp_path):
    path = tmp_path / f"trial.{write.__name__[-3:]}"
    frame = pl.DataFrame({"site": [1, 1, 2], "arm": [1, 2, 1], "result": [0, 1, 9]})
    captions = {
        "site": {1: "North", 2: "South"},
        "arm": {1: "Drug", 2: "Placebo"},
        "result": {0: "ill", 1: "cured", 9: "lost"},
    }
    write(frame, str(path), variable_value_labels=captions)
    by_label = count(path, source={"na": {"result": "lost"}, "where": "site = 'south' OR arm = 2"})
    assert cells(by_label) == {("North", "placebo", "cured"): 1, ("South", "drug", None): 1}
    by_code = count(
        path, source={"na": {"result": 9}}, treatment={"column": "arm", "levels": [1, 2]}
    )
    assert cells(by_code)["North", "2", "cured"] == 1


def workbook(path, merge=None, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append([None, None, *row])
    if merge:
        sheet.merge_cells(merge)
    book.save(path)
    return path


def test_a_workbook_with_a_cover_titles_gaps_and_merged_cells(tmp_path):
    rows = [[], ["The trial"], FRAME.columns, *ROWS[:3], [], *ROWS[3:]]
    path = workbook(tmp_path / "a.xlsx", "C4:C6", cover=[["arm", "notes"]], data=rows)
    assert cells(count(path)) == EXPECTED


def test_an_unused_formula_left_of_the_records_shifts_no_merged_cell(tmp_path):
    book = openpyxl.load_workbook(workbook(tmp_path / "a.xlsx", "C2:C4", a=[FRAME.columns, *ROWS]))
    book["a"]["A20"] = "=1+1"
    book.save(tmp_path / "a.xlsx")
    assert cells(count(tmp_path / "a.xlsx")) == EXPECTED


def test_what_is_ambiguous_in_a_workbook(tmp_path):
    rows = [FRAME.columns, *ROWS]
    path = workbook(tmp_path / "a.xlsx", first=rows, second=[[], *rows, ["a", "drug", "#REF!"]])
    assert "the sheets 'first', 'second' all have the study's columns" in refusal(path)
    assert cells(count(path, source={"sheet": "First"})) == EXPECTED
    assert "Did you mean 'first'?" in refusal(path, source={"sheet": "frist"})
    message = refusal(path, source={"sheet": "second"})
    assert "sheet 'second', row 9: in column 'result', '#REF!'" in message


def test_a_formula_with_no_value_is_no_blank(tmp_path):
    rows = [FRAME.columns, *ROWS, ['=IF(1, "North", "Süd")', "drug", "ill"]]
    message = refusal(workbook(tmp_path / "a.xlsx", data=rows))
    assert "row 8: in column 'site', '(a formula)' was never calculated" in message


@pytest.mark.parametrize("mode", ["auto", "manual"])
def test_the_zero_that_xlsxwriter_stores_for_a_formula_is_not_counted(mode, tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        book.set_calc_mode(mode)
        sheet = book.add_worksheet()
        for at, row in enumerate(
            [["site", "arm", "x", "result"], *[[s, "drug", 1, 0] for s in "abcd"]]
        ):
            sheet.write_row(at, 0, row)
        sheet.write_formula("D2", "=C2", value=1)
        sheet.write_formula("D3", "=C3")
        sheet.write_array_formula("C4:D4", "{=C2:D2}")
    keys = {"outcome": {"column": "result", "levels": [0, 1]}}
    assert "row 3: in column 'result', '(a formula)' was never calculated (2 rows)" in refusal(
        path, **keys
    )
    assert "never calculated" in refusal(path, source={"where": "x = 5"}, **keys)
    others = count(path, source={"where": "site IN ('a', 'd')"}, **keys)
    assert cells(others) == {("a", "drug", "1"): 1, ("d", "drug", "0"): 1}

    with zipfile.ZipFile(path) as written, zipfile.ZipFile(tmp_path / "b.xlsx", "w") as saved:
        for name in written.namelist():  # as Excel marks a workbook that it has calculated
            saved.writestr(
                name, re.sub(rb"<calcPr.*?>", b'<calcPr calcId="191029"/>', written.read(name))
            )
    assert cells(count(tmp_path / "b.xlsx", **keys))["b", "drug", "0"] == 1


def binary_workbook(path, second):
    """A sheet of `ROWS`, and an entry in the folder `second` that holds no cells."""

    def record(kind, body=b""):
        return (
            bytes([kind] if kind < 128 else [kind & 127 | 128, kind >> 7])
            + bytes([len(body)])
            + body
        )

    def text(value):
        return struct.pack("<I", len(value)) + value.encode("utf-16-le")

    rows = b"".join(
        record(0, struct.pack("<I13x", at))
        + b"".join(record(6, struct.pack("<II", c, 0) + text(v)) for c, v in enumerate(row) if v)
        for at, row in enumerate([FRAME.columns, *ROWS])
    )
    extent = record(148, struct.pack("<4I", 0, len(ROWS), 0, 2))
    parts = {
        second: record(129),
        "worksheets": record(129) + extent + record(145) + rows + record(146),
    }
    names = [f"{folder.split()[0]}/sheet{at}.bin" for at, folder in enumerate(parts)]
    sheets = [
        record(156, struct.pack("<II", 0, at) + text(f"r{at}") + text(f"S{at}")) for at in (0, 1)
    ]
    kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    links = "".join(
        f'<Relationship Id="r{at}" Type="{kind}/{name.split("s/")[0]}" Target="{name}"/>'
        for at, name in enumerate(names)
    )
    book = f'<Relationship Id="b" Type="{kind}/officeDocument" Target="xl/workbook.bin"/>'
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("_rels/.rels", f"<Relationships>{book}</Relationships>")
        archive.writestr(
            "xl/workbook.bin", b"".join([*sheets, record(144), record(157), record(132)])
        )
        archive.writestr("xl/_rels/workbook.bin.rels", f"<Relationships>{links}</Relationships>")
        for name, data in zip(names, parts.values(), strict=True):
            archive.writestr(f"xl/{name}", data + record(130))
    return path


def test_a_binary_workbooks_chart_sheet_is_passed_over_and_a_damaged_sheet_is_not(tmp_path):
    assert cells(count(binary_workbook(tmp_path / "a.xlsb", "chartsheets"))) == EXPECTED
    assert "damaged" in refusal(binary_workbook(tmp_path / "b.xlsb", "worksheets cut short"))


@pytest.mark.parametrize(
    ("suffix", "shown", "stored"),
    [
        ("dta", "%tdDD/NN/CCYY", DAYS_FROM_1960),
        ("dta", "%-tdMonth_dd,_CCYY", DAYS_FROM_1960),
        ("dta", "%dM_d,_CY", DAYS_FROM_1960),
        ("dta", "%tcDDmonCCYY_HH:MM", DAYS_FROM_1960 * 86_400_000),
        ("xpt", "MONYY7.", DAYS_FROM_1960),
        ("xpt", "YYQ6.", DAYS_FROM_1960),
        ("xpt", "WORDDATE18.", DAYS_FROM_1960),
        ("xpt", "DTMONYY7.", DAYS_FROM_1960 * 86_400),
        ("sav", "MOYR8", (date(2026, 1, 1) - date(1582, 10, 14)).total_seconds()),
    ],
)
def test_a_date_with_a_display_format(suffix, shown, stored, tmp_path):
    frame, path = ASCII.with_columns(site=float(stored)), tmp_path / f"trial.{suffix}"
    WRITERS[suffix](frame, str(path), variable_format={"site": shown})
    tally = count(path, source={"where": "site > DATE '2025-12-31'"})
    assert tally.labels["site"].to_list() == ["2026-01-01"]


@pytest.mark.parametrize("suffix", ["json", "jsonl"])
def test_a_json_column_may_mix_types(suffix, tmp_path):
    records = [
        {"site": site, "arm": "drug", "result": "ill", "unused": unused}
        for site, unused in [(True, True), (1, 1), (1.0, []), (0, {"arm": "none"})]
    ]
    text = json.dumps(records) if suffix == "json" else "\n".join(map(json.dumps, records))
    found = cells(count(save(tmp_path, text, f"a.{suffix}")))
    assert found == {("1", "drug", "ill"): 3, ("0", "drug", "ill"): 1}


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"a": 1}\n\n{"a": }\n{"a": 1}', "row 3 is not valid JSON"), ("[1, [2]]", "a JSON object")],
)
def test_json_that_holds_no_records(text, message, tmp_path):
    assert message in refusal(save(tmp_path, text, "a.json"))


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_parquet_text_in_a_delta_encoding(encoding, tmp_path):
    options = {"use_dictionary": ["arm"], "column_encoding": {"site": encoding}}
    pq.write_table(FRAME.to_arrow(), tmp_path / "a.parquet", **options)
    assert cells(count(tmp_path)) == EXPECTED


def test_sparks_timestamps_reach_the_year_9999(tmp_path):
    frame = FRAME.with_columns(site=datetime(9999, 12, 31)).to_arrow()
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    pq.write_table(frame, tmp_path / "a.parquet", **options)
    assert count(tmp_path).labels["site"].to_list() == ["9999-12-31"]


@pytest.mark.parametrize("name", ["trial.rda", "trial.rds", "trial.sqlite"])
def test_a_format_that_cannot_be_read_is_named(name, tmp_path):
    message = refusal(save(tmp_path, gzip.compress(b"RDX3\nX\n"), name))
    assert f"{name[5:]} is no format that can be read" in message


def test_markers_are_skipped_and_columns_named_like_them_are_not(tmp_path):
    save(tmp_path, TEXT, "_started_on=1/a.csv")
    save(tmp_path, "", "_started_on=1_$folder$")
    save(tmp_path, "", "_started_123")
    assert cells(count(tmp_path)) == EXPECTED


def test_in_a_file_of_one_column_a_blank_row_is_a_blank_value(tmp_path):
    save(tmp_path, 'result\nill\n\nill\n""\n', "site=a/arm=drug/part.csv")
    assert cells(count(tmp_path)) == {("a", "drug", "ill"): 2, ("a", "drug", None): 2}


def test_a_file_with_no_columns(tmp_path):
    FRAME.to_pandas().to_parquet(tmp_path, partition_cols=FRAME.columns, index=False)
    assert "there are no columns" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("path", "other"),
    [
        ("data [1]/*.csv", "data [1]/B.CSV"),
        ("data [1]", "data [1]/license-holders.csv"),
        ("data [1]", "data [1]/more/b.csv"),
    ],
)
def test_no_file_is_missed_for_its_name(path, other, tmp_path):
    save(tmp_path, FRAME[:2].write_csv(), "data [1]/a.csv")
    save(tmp_path, FRAME[2:].write_csv(), other)
    save(tmp_path, "", "data [1]/more/latest.json")
    save(tmp_path, TEXT, "data 1/a.csv")
    assert cells(count(str(tmp_path / path))) == EXPECTED


def test_a_file_beside_its_compressed_copy_is_refused_unless_both_are_named(tmp_path):
    save(tmp_path, TEXT)
    save(tmp_path, gzip.compress(TEXT.encode()), "trial.csv.gz")
    with pytest.raises(InputError, match="look like copies"):
        count(tmp_path)
    both = count([str(tmp_path / name) for name in ("trial.csv", "trial.csv.gz")])
    assert cells(both) == {cell: 2 * n for cell, n in EXPECTED.items()}


def test_folders_supply_columns_as_text(tmp_path):
    for folder in ("01234", "1234", "a%2Fb", "__HIVE_DEFAULT_PARTITION__"):
        save(tmp_path, "arm,result\ndrug,ill\n", f"site={folder}/part.csv")
    assert count(tmp_path).labels["site"].to_list() == ["01234", "1234", "a/b", None]
    assert count(str(tmp_path / "site=*4")).labels["site"].to_list() == ["01234", "1234"]


@pytest.mark.parametrize("paths", [["."], ["**/*.csv", "b/*"], ["*.csv", "b", "b/../a.csv"]])
def test_each_file_of_records_is_read_once_and_no_other(paths, tmp_path):
    save(tmp_path, FRAME[:2].write_csv(), "a.csv")
    save(tmp_path, b"", "b/_SUCCESS")
    FRAME[2:].select("result", "site", "arm").write_parquet(tmp_path / "b/000000_0")
    for other in (".a.csv", "~$a.csv", "out/x/latest.json", "out/x/a.csv", "out/lake/counts/a.csv"):
        save(tmp_path, TEXT, other)
    (tmp_path / "out/lake/records").mkdir()
    (tmp_path / "out/x/runs").mkdir()
    assert cells(count([str(tmp_path / path) for path in paths])) == EXPECTED


def test_a_file_of_unknown_format_in_a_folder_is_mentioned(tmp_path):
    save(tmp_path, TEXT)
    save(tmp_path, TEXT, "more.csv.bak")
    assert "more.csv.bak" in count(tmp_path).notes[0]


def test_places_with_no_records(tmp_path):
    assert "holds no file of records" in refusal(str(tmp_path / "*.csv"))
    assert "say where the records are" in refusal(None)
    assert "not a int" in refusal(5)
