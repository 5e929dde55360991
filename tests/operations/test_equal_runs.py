"""However the records arrive and wherever the work is done, the tables are the same."""

from unittest.mock import patch

import polars as pl
from services.s3 import SECRET

import poc_core as poc
from operations.project import assert_same_tables
from poc_core.records.counting import scanning
from poc_core.records.rows import snapshot
from poc_core.stages import covariates


def read_files(result):
    return [
        entry["path"].rpartition("/")[2]
        for entry in result.manifest["inputs"]
        if not entry["reused"]
    ]


def test_incremental_full_and_dask_runs_agree(project, dask_cluster, in_prefect):
    from poc_core.flows import run_study

    while project.days < 29:
        project.add_day()
    assert len(read_files(poc.run(project.study))) == 30  # with the trial
    new = project.add_day()
    with patch.object(scanning, "read_part", wraps=scanning.read_part) as reads:
        incremental = poc.run(project.study)
    assert reads.call_count == 1
    assert read_files(incremental) == [new.name]

    full = poc.run(project.study, out=project.folder / "full")
    on_dask = run_study(project.study, refresh=True, dask=dask_cluster.scheduler_address)
    assert len(read_files(full)) == len(read_files(on_dask)) == 31
    assert_same_tables(incremental, full)
    assert_same_tables(on_dask, full)


def test_a_database_gives_what_files_give(project, postgres):
    project.add_day()
    from_files = poc.run(project.study)
    postgres.write("episodes", pl.read_parquet(project.folder / "registry"))
    counted = "SELECT site, sex, arm, result, count(*) AS n FROM episodes GROUP BY 1, 2, 3, 4"
    for keys in ('table = "episodes"', f'query = "{counted}"\ncount = "n"'):
        project.write_study(registry=f'url_env = "{postgres.url_env}"\n{keys}')
        assert_same_tables(poc.run(project.study), from_files)


def test_object_storage_gives_what_files_give(project, bucket):
    def upload(path):
        bucket.put(f"registry/{path.name}", path.read_bytes())

    upload(project.folder / "registry" / "day-01.parquet")
    project.write_study(registry=f'path = "{bucket.address("registry/")}"')
    poc.run(project.study)
    upload(project.add_day())
    from_bucket = poc.run(project.study)
    assert read_files(from_bucket) == ["day-02.parquet"]
    assert SECRET not in (project.out / "latest.json").read_text()

    project.write_study()
    assert_same_tables(from_bucket, poc.run(project.study))


def test_covariates_give_equal_tables_under_prefect_and_dask(
    project, dask_cluster, in_prefect, monkeypatch
):
    from poc_core.flows import run_study

    monkeypatch.setattr(covariates, "FITTED_ROWS", 1500)
    monkeypatch.setattr(snapshot, "PART_ROWS", 2000)
    project.add_day()
    project.add_day()
    project.add_covariates()
    direct = poc.run(project.study, out=project.folder / "direct")
    assert {"models", "balance", "without_covariates"} <= set(direct.tables)
    assert direct.models["records"].max() < 4000  # of 8,000, so the rest are streamed
    assert len(direct.covariates.records.parts["registry"]) > 1
    for dask in (None, dask_cluster.scheduler_address):
        result = run_study(project.study, refresh=True, dask=dask)
        assert_same_tables(result, direct)
        assert result.manifest["overlap"] == direct.manifest["overlap"]
