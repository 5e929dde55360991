"""Delta Lake, CSV and Excel."""

import openpyxl
import polars as pl
import pytest
from deltalake import DeltaTable

import poc_core as poc
from operations.made import publish, study_with
from poc_core.errors import InputError, PocError
from poc_core.exports import export_run, xlsx
from poc_core.schemas.columns import STRATUM_ID

CSV = {"kind": "csv", "path": "shared"}
DELTA = {"kind": "delta", "path": "shared"}
XLSX = {"kind": "xlsx", "path": "shared/book.xlsx"}
FORMULAS = ["=1+1", "+A1", "-1+1", "@SUM(A1)", "\t=1", "'=1+1"]
OTHERS = ["-1", "+0.5", "01234", "{=1}", "<r><t>x</t></r>", "mailto:x", 'a,"b"\nc', "_x0041_"]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("export", [CSV, DELTA, XLSX], ids=lambda export: export["kind"])
def test_repeating_an_export_changes_no_byte(tmp_path, export):
    study, result = study_with(tmp_path, copy=export), publish(tmp_path / "out")
    export_run(study, result)
    before = contents(tmp_path / "shared")
    export_run(study, result)
    assert contents(tmp_path / "shared") == before


@pytest.mark.parametrize("export", [CSV, XLSX], ids=lambda export: export["kind"])
def test_a_failure_keeps_the_earlier_files(tmp_path, export):
    study = study_with(tmp_path, copy=export)
    export_run(study, publish(tmp_path / "out"))
    before = contents(tmp_path / "shared")
    result = publish(tmp_path / "out")
    result.paths("rollups")[0].unlink()
    with pytest.raises(PocError, match="'copy' failed"):
        export_run(study, result)
    assert contents(tmp_path / "shared") == before


@pytest.mark.parametrize(("export", "name"), [(CSV, "cancer_strata.csv"), (XLSX, "book.xlsx")])
def test_a_users_own_file_is_not_replaced(tmp_path, export, name):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared" / name).write_text("mine")
    with pytest.raises(InputError, match="poc did not write it"):
        export_run(study_with(tmp_path, copy=export), publish(tmp_path / "out"))


def test_one_failure_does_not_stop_the_other_exports(tmp_path):
    (tmp_path / "w.duckdb").write_text("no database")
    study = study_with(tmp_path, first={"kind": "duckdb", "path": "w.duckdb"}, second=CSV)
    with pytest.raises(PocError, match=r"(?s)'first' failed.*Exported second"):
        export_run(study, publish(tmp_path / "out"))
    assert (tmp_path / "shared" / "cancer_bounds.csv").exists()


@pytest.mark.parametrize(
    ("run", "reason"), [({"status": "conflict"}, "conflict"), ({"name": "other"}, "of study")]
)
def test_an_unfit_run_is_not_exported(tmp_path, run, reason):
    with pytest.raises(InputError, match=reason):
        export_run(study_with(tmp_path, copy=CSV), publish(tmp_path / "out", **run))
    assert not (tmp_path / "shared").exists()


def test_csv_holds_no_formula_and_no_stale_table(tmp_path):
    study = study_with(tmp_path, copy=CSV)
    export_run(study, publish(tmp_path / "out"))
    result = publish(tmp_path / "out", {"=k": [*FORMULAS, *OTHERS, None]}, tables=["bounds"])
    export_run(study, result)
    bounds = pl.read_csv(tmp_path / "shared/cancer_bounds.csv", schema_overrides={"'=k": pl.String})
    assert bounds["'=k"].to_list() == [*(f"'{text}" for text in FORMULAS), *OTHERS, None]
    assert bounds["stratum_id", "lower", "upper"].equals(
        result.bounds["stratum_id", "lower", "upper"]
    )
    assert (
        STRATUM_ID.description in pl.read_csv(tmp_path / "shared/cancer_columns.csv")["description"]
    )
    assert not (tmp_path / "shared/cancer_rollups.csv").exists()


def test_excel_keeps_text_and_ids_and_goes_on_in_more_sheets(tmp_path, monkeypatch):
    monkeypatch.setattr(xlsx, "SHEET_ROWS", 7)
    result = publish(tmp_path / "out", {"=k": [*FORMULAS, *OTHERS]}, tables=["bounds"])
    export_run(study_with(tmp_path, copy=XLSX), result)
    path = tmp_path / "shared/book.xlsx"
    book = openpyxl.load_workbook(path)
    assert book.sheetnames == ["bounds", "bounds_2", "columns", "columns_2", "columns_3", "runs"]
    assert {cell.data_type for sheet in book for row in sheet for cell in row} == {"s", "n", "b"}
    pages = pl.read_excel(path, sheet_name=["bounds", "bounds_2"], columns=[1, 2, 4])
    expected = result.bounds.select(pl.col("stratum_id").cast(pl.String), "=k", "lower")
    assert pl.concat(pages.values()).rows() == expected.rows()


def test_delta_lists_a_run_only_when_it_is_whole(tmp_path):
    study = study_with(tmp_path, lake=DELTA)
    export_run(study, publish(tmp_path / "out", {"sex": ["F"], "site": ["a"]}))
    result = publish(tmp_path / "out", {"age band": ["65+"], "Sex": ["M"]})
    hidden = result.paths("rollups")[0].rename(tmp_path / "hidden")
    with pytest.raises(PocError):
        export_run(study, result)
    assert len(pl.read_delta(tmp_path / "shared/cancer_runs")) == 1

    hidden.rename(result.paths("rollups")[0])
    export_run(study, result)
    assert len(pl.read_delta(tmp_path / "shared/cancer_runs")) == 2
    history = pl.read_delta(tmp_path / "shared/cancer_bounds").sort("run_id")
    assert history["sex", "site", "age band"].rows() == [("F", "a", None), ("M", None, "65+")]
    fields = DeltaTable(tmp_path / "shared/cancer_bounds").schema().fields
    assert all(field.metadata["comment"] for field in fields)


def test_the_tables_of_covariates_arrive(project):
    project.write_study(
        csv=CSV, delta=DELTA | {"path": "lakehouse"}, xlsx=XLSX | {"path": "b.xlsx"}
    )
    project.add_covariates()
    result = poc.run(project.study)
    book = openpyxl.load_workbook(project.folder / "b.xlsx")
    for table in ("models", "balance", "without_covariates"):
        rows = len(result.scan(table).collect())
        assert len(pl.read_csv(project.folder / "shared" / f"nightly_{table}.csv")) == rows > 0
        delta = DeltaTable(project.folder / "lakehouse" / f"nightly_{table}")
        assert delta.count() == book[table].max_row - 1 == rows
