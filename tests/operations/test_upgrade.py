"""An export that holds a run of format 1 takes a new run, with its new tables."""

from pathlib import Path

import openpyxl
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import poc_core as poc
from operations.made import study_with
from operations.test_warehouse import database  # noqa: F401
from poc_core.exports import export_run

OLD = poc.load(Path(__file__).parents[1] / "stored" / "format-1")


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    folder = tmp_path_factory.mktemp("upgrade")
    study = OLD.manifest["study"] | {"graph": None, "plans": {}, "effects": {}, "population": None}
    for source in ("trial", "registry"):
        counts = OLD.counts.filter(source=source).rename({"treatment": "x", "outcome": "y"})
        counts.write_csv(folder / f"{source}.csv")
        study[source] = {"path": folder / f"{source}.csv", "count": "n"}
    return poc.run(study, folder / "out")


def named(run, name):
    return run.manifest | {"study": run.manifest["study"] | {"name": name}}


def upgrade(folder, new, export):
    for run in (OLD, new):
        export_run(study_with(folder, name="simulated", it=export), run)


def test_a_warehouse(database, new, tmp_path):  # noqa: F811
    upgrade(tmp_path, new, database.export)
    assert database.read("SELECT run_id FROM causal.simulated_bounds")["run_id"].n_unique() == 2
    for table in ("trial_alone", "trial_alone_bounds"):
        rows = database.read(f"SELECT * FROM causal.simulated_{table}_latest")
        assert rows.drop("finished_at", "run_id").equals(getattr(new, table))


def test_a_delta_folder(new, tmp_path):
    upgrade(tmp_path, new, {"kind": "delta", "path": "lake"})
    assert pl.read_delta(tmp_path / "lake/simulated_bounds")["run_id"].n_unique() == 2
    rows = pl.read_delta(tmp_path / "lake/simulated_trial_alone").drop("run_id")
    assert_frame_equal(rows, new.trial_alone, check_row_order=False)


def test_csv_files_and_a_workbook(new, tmp_path):
    upgrade(tmp_path, new, {"kind": "csv", "path": "."})
    assert len(pl.read_csv(tmp_path / "simulated_trial_alone_bounds.csv")) == 4
    upgrade(tmp_path, new, {"kind": "xlsx", "path": "book.xlsx"})
    assert openpyxl.load_workbook(tmp_path / "book.xlsx")["trial_alone"].max_row == 3


def test_the_longest_name_that_postgres_takes(postgres, new, tmp_path):
    name, export = "n" * 42, {"kind": "postgres", "url_env": postgres.url_env}
    for run in (OLD, new, new):
        renamed = poc.Result(named(run, name), run.folder)
        export_run(study_with(tmp_path, name=name, it=export), renamed)
    assert len(postgres.read(f"SELECT * FROM {name}_trial_alone_bounds_latest")) == 4


@pytest.mark.parametrize("kind", ["duckdb", "delta", "csv"])
@pytest.mark.parametrize("names", [("a", "a_trial_alone"), ("a_trial_alone", "a")])
def test_two_studies_never_share_a_table(kind, names, new, tmp_path):
    def export(name):
        renamed = poc.Result(named(new, name), new.folder)
        export_run(study_with(tmp_path, name=name, it={"kind": kind, "path": "there"}), renamed)

    export(names[0])
    with pytest.raises(poc.PocError, match="a_trial_alone_bounds"):
        export(names[1])
