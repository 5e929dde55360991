"""Every unit of the population is published, however many batches it comes in."""

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from records.helpers import FRAME, STUDY

import poc_core as poc
from poc_core.errors import PocError
from poc_core.results.store import Store
from poc_core.stages.selecting import spool


@pytest.fixture
def study(tmp_path):
    FRAME.write_csv(tmp_path / "trial.csv")
    (people := tmp_path / "people").mkdir()
    for name, ids in {"a": np.arange(12), "b": np.arange(12, 15)}.items():
        table = pa.table({"who": ids, "site": ["North"] * len(ids)})
        with pa.ipc.new_file(people / f"{name}.arrow", table.schema) as writer:
            writer.write_table(table, max_chunksize=1)
    return STUDY | {
        "trial": {"path": tmp_path / "trial.csv"},
        "population": {"path": people, "id": "who"},
        "selection": {"actions": {"treat": "P(Y[drug] = cured)"}},
        "report": False,
    }


@pytest.mark.parametrize(("least", "files"), [(1, 15), (5, 4), (1000, 2)])
def test_small_batches_are_gathered_and_keep_their_order(
    least, files, study, tmp_path, monkeypatch
):
    monkeypatch.setattr(spool, "_LEAST_PIECE", least)
    result = poc.run(study, tmp_path / "out")
    assert result.assignments["who"].cast(pl.Int64).to_list() == list(range(15))
    assert len(result.manifest["tables"]["assignments"]) == files


def test_no_two_pieces_share_a_file(tmp_path):
    store, numbers = Store(tmp_path, []), (0, 1, 10, 10_000, 100_000, 100_001)
    paths = {store.path("assignments", part, piece) for part in numbers for piece in numbers}
    assert len(paths) == len(numbers) ** 2


def test_a_run_that_lost_units_is_not_published(study, tmp_path, monkeypatch):
    path = Store.path
    monkeypatch.setattr(Store, "path", lambda store, table, *numbers: path(store, table, 0))
    monkeypatch.setattr("poc_core.runner.cores", lambda: 1)
    with pytest.raises(PocError, match="Of 15 units, 3 were written"):
        poc.run(study, tmp_path / "out")
    assert not (tmp_path / "out/latest.json").exists()


def test_an_id_of_several_columns_is_published_as_those(study, tmp_path):
    people = pl.DataFrame({"who": np.arange(60) // 2, "site": ["North", "north"] * 30})
    study["selection"] |= {"max_units": 25, "rule": "midpoint"}
    chosen = []
    for order in (people, people.reverse()):
        order.write_csv(path := tmp_path / "people.csv")
        population = {"path": path, "id": ["who", "site"]}
        result = poc.run(study | {"population": population}, tmp_path / "out")
        assert result.manifest["unit_id"] == ["who", "unit_site"]
        assert result.assignments["who", "unit_site"].rows() == order.cast(pl.String).rows()
        selected = result.assignments.filter(reason="selected")
        chosen.append(set(selected["who", "unit_site"].rows()))
    assert len(chosen[0]) == 25
    assert chosen[0] == chosen[1]
