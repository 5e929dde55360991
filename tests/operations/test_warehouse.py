"""PostgreSQL and DuckDB, under the same tests."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import poc_core as poc
from operations.made import publish, study_with
from poc_core.errors import InputError, PocError, ServiceError
from poc_core.exports import check_exports, export_run
from poc_core.exports.tables import Exported
from poc_core.exports.warehouse import quoted
from poc_core.schemas.columns import STRATUM_ID
from tests import reference


class DuckFile:
    def __init__(self, path):
        self.path = path

    def read(self, query):
        with duckdb.connect(self.path) as connection:
            return pl.DataFrame(connection.sql(query).to_arrow_table())

    def execute(self, statement):
        with duckdb.connect(self.path) as connection:
            connection.execute(statement)


@pytest.fixture(params=["postgres", "duckdb"])
def database(request, tmp_path):
    """With `export`, its table in a study, and `comment`, a query for a column's description."""
    if request.param == "duckdb":
        database = DuckFile(tmp_path / "warehouse.duckdb")
        database.export = {"kind": "duckdb", "path": "warehouse.duckdb", "schema": "causal"}
        database.comment = (
            "SELECT comment FROM duckdb_columns() WHERE table_name = '{}' AND column_index = {}"
        )
    else:
        database = request.getfixturevalue("postgres")
        database.export = {"kind": "postgres", "url_env": database.url_env, "schema": "causal"}
        database.comment = "SELECT col_description('causal.{}'::regclass, {})"
    return database


@pytest.fixture
def study(database, tmp_path):
    return study_with(tmp_path, warehouse=database.export)


def latest(database, table="bounds"):
    return database.read(f"SELECT * FROM causal.cancer_{table}_latest ORDER BY stratum_id")


def count(database, table):
    return database.read(f"SELECT count(*) FROM causal.cancer_{table}").item()


def test_a_run_arrives_exactly_and_only_once(database, study, tmp_path):
    result = publish(tmp_path / "out")
    assert "added to" in export_run(study, result)[0]
    assert "already in" in export_run(study, result)[0]
    assert latest(database).drop("finished_at", "run_id").equals(result.bounds)
    finished = datetime.fromisoformat(result.manifest["finished_at"])
    assert latest(database)["finished_at"][0] == finished
    assert (count(database, "runs"), count(database, "bounds")) == (1, 3)
    for place in (("cancer_bounds", 2), ("cancer_bounds_latest", 3)):
        assert database.read(database.comment.format(*place)).item() == STRATUM_ID.description


def test_an_infinite_end_arrives_as_one(database, study, tmp_path):
    trial = reference.frame(reference.table("30,70 / 0,100"), 2, 2)
    trial.write_csv(tmp_path / "trial.csv")
    keys = {"trial": {"path": str(tmp_path / "trial.csv"), "count": "n"}, "report": False}
    asked = reference.study(2, 2, name="cancer", queries={"rr": "RR(x1, x2, y1)"}, **keys)
    export_run(study, poc.run(asked, tmp_path / "out"))
    assert latest(database)["upper"].to_list() == [float("inf")]


def test_what_vanished_leaves_the_view_and_stays_in_the_history(database, study, tmp_path):
    old = publish(tmp_path / "out", {"sex": ["X"]})
    export_run(study, publish(tmp_path / "out"))
    export_run(study, publish(tmp_path / "out", {"sex": ["F"]}, tables=["bounds"]))
    export_run(study, old)  # late, but not the newest
    assert latest(database)["sex"].to_list() == ["F"]
    assert latest(database, "rollups").is_empty()
    assert count(database, "bounds") == 5


def test_new_strata_columns_keep_the_history_and_users_views(database, study, tmp_path):
    export_run(study, publish(tmp_path / "out", {"sex": ["F"], "site": ["a"]}))
    database.execute("CREATE VIEW mine AS SELECT sex FROM causal.cancer_bounds_latest")
    export_run(study, publish(tmp_path / "out", {"age": ["65+"], "Sex": ["M"]}))
    history = database.read("SELECT sex, site, age FROM causal.cancer_bounds ORDER BY run_id")
    assert history.rows() == [("F", "a", None), ("M", None, "65+")]
    assert latest(database)["age"].item() == "65+"
    assert database.read("SELECT * FROM mine").item() == "M"


def test_names_and_labels_are_never_sql(database, tmp_path):
    odd = "a\"; DROP TABLE b; --'$1 ?%s."
    study = study_with(tmp_path, name=odd, warehouse=database.export | {"schema": odd})
    for labels in (["first"], [odd, "01234", "\\N", ""]):
        export_run(study, publish(tmp_path / "out", {odd: labels}, name=odd))
    view = f"{quoted(odd)}.{quoted(odd + '_bounds_latest')}"
    assert database.read(f"SELECT * FROM {view} ORDER BY stratum_id")[odd].to_list() == labels


def test_a_failure_in_the_last_table_leaves_nothing_of_the_run(database, study, tmp_path):
    export_run(study, publish(tmp_path / "out"))
    result = publish(tmp_path / "out", {"age": ["65+"]})
    result.paths("rollups")[0].write_bytes(b"damaged")
    with pytest.raises(PocError, match=r"(?s)The run is kept.*poc export"):
        export_run(study, result)
    assert (count(database, "runs"), count(database, "bounds")) == (1, 3)
    assert "age" not in latest(database).columns


def test_ctrl_c_in_mid_load_stops_the_export(database, study, tmp_path, monkeypatch):
    def interrupted(table):
        yield table.rows.collect()
        raise KeyboardInterrupt

    export_run(study, publish(tmp_path / "out"))
    monkeypatch.setattr(Exported, "batches", interrupted)
    with pytest.raises(KeyboardInterrupt):
        export_run(study, publish(tmp_path / "out"))
    assert count(database, "bounds") == 3


def test_exports_at_once_add_a_run_once(database, study, tmp_path):
    result = publish(tmp_path / "out")
    with ThreadPoolExecutor(3) as pool:
        lines = list(pool.map(lambda _: export_run(study, result)[0], range(3)))
    assert sum("added to" in line for line in lines) == 1
    assert count(database, "bounds") == 3


def test_a_users_table_of_the_same_name_is_left_alone(database, study, tmp_path):
    database.execute("CREATE SCHEMA causal")
    database.execute("CREATE TABLE causal.cancer_bounds (mine TEXT)")
    with pytest.raises(PocError, match="is not poc's") as caught:
        export_run(study, publish(tmp_path / "out"))
    assert type(caught.value) is PocError  # exit 1, and not tried again
    assert database.read("SELECT * FROM causal.cancer_bounds").columns == ["mine"]


def test_a_user_who_cannot_create_schemas_can_export(postgres, tmp_path, monkeypatch):
    user = postgres.url.rpartition("/")[2]
    postgres.execute(f"CREATE USER {user} PASSWORD 'x'", f"CREATE SCHEMA AUTHORIZATION {user}")
    monkeypatch.setenv("URL", f"postgresql://{user}:x@{postgres.url.partition('@')[2]}")
    study = study_with(tmp_path, warehouse={"kind": "postgres", "url_env": "URL"})
    export_run(study, publish(tmp_path / "out"))
    assert postgres.read(f"SELECT count(*) FROM {user}.cancer_bounds_latest").item() == 3


def test_a_duckdb_file_that_is_open_elsewhere_is_a_passing_fault(tmp_path):
    study = study_with(tmp_path, local={"kind": "duckdb", "path": "w.duckdb", "schema": "w"})
    result = publish(tmp_path / "out")
    hold = "import duckdb, sys; held = duckdb.connect('w.duckdb'); print(); sys.stdin.read()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", hold], cwd=tmp_path, **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(ServiceError, match="Another program"):
            export_run(study, result)
    export_run(study, result)
    assert len(DuckFile(tmp_path / "w.duckdb").read("FROM w.w.cancer_bounds_latest")) == 3


def test_mistakes_are_all_known_before_the_run(tmp_path):
    study = study_with(
        tmp_path,
        name="n" * 50,
        strata=["xmin", "é" * 32],
        warehouse={"kind": "postgres", "url_env": "POC_TEST_UNSET"},
        local={"kind": "duckdb", "path": "."},
        remote={"kind": "delta", "path": "s3://bucket/lake"},
    )
    with pytest.raises(InputError) as caught:
        check_exports(study)
    expected = ["is not set", "nnn_", "ééé", "'xmin'", "writes a file", "not an address"]
    for problem, text in zip(caught.value.problems, expected, strict=True):
        assert text in problem


def test_the_tables_of_covariates_arrive(database, project):
    project.write_study(copy=database.export)
    project.add_covariates()
    result = poc.run(project.study)
    for table in ("models", "balance", "without_covariates"):
        expected = result.scan(table).collect()
        found = database.read(f"SELECT * FROM causal.nightly_{table}_latest")
        assert len(expected)
        assert_frame_equal(found.select(expected.columns), expected, check_row_order=False)
