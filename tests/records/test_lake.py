"""Only files that changed are read again, and the counts are those of a full reading."""

import os

import polars as pl
import pytest
from records.helpers import EXPECTED, FRAME, TEXT, cells, count, refusal, save

from poc_core.records.readers import delimited

AGED = "name,site,arm,result,age\nAda,a,drug,ill,30\nBo,a,drug,cured,70\n"


@pytest.fixture
def lake(tmp_path):
    return tmp_path / "results/lake"


def read(tally):
    return [entry["path"].rpartition("/")[2] for entry in tally.inputs if not entry["reused"]]


def test_new_changed_and_deleted_files(tmp_path, lake):
    paths = [save(tmp_path, TEXT, f"{day}.csv") for day in range(29)]
    assert len(read(count(tmp_path, lake=lake))) == 29
    FRAME.write_parquet(tmp_path / "new.parquet")
    assert read(count(tmp_path, lake=lake)) == ["new.parquet"]

    before = paths[0].stat()
    paths[0].write_text(TEXT.replace("North", "South"))
    os.utime(paths[0], ns=(before.st_atime_ns, before.st_mtime_ns))
    paths[1].unlink()
    tally = count(tmp_path, lake=lake)
    assert read(tally) == ["0.csv"]
    assert cells(tally) == cells(count(tmp_path))
    assert [len(list((lake / kind).iterdir())) for kind in ("counts", "records")] == [29, 28]
    assert len(read(count(tmp_path, lake=lake, refresh=True))) == 29


def test_a_new_query_reads_nothing_and_a_new_parameter_no_text(tmp_path, lake, monkeypatch):
    path, source = save(tmp_path, AGED), {"where": "age < $most"}
    first = count(path, lake=lake, source=source, params={"most": 50})
    monkeypatch.delattr(delimited, "open_table")
    again = count(path, lake=lake, source=source, params={"most": 50}, queries={"q": "P(X = drug)"})
    assert (read(again), again.sources) == ([], first.sources)
    assert count(path, lake=lake, source=source, params={"most": 90}).sources["trial"]["units"] == 2


def test_the_copy_is_typed_private_and_has_only_the_needed_columns(tmp_path, lake):
    count(save(tmp_path, AGED), lake=lake, source={"where": "age < 50"})
    (copy,) = lake.glob("records/*.parquet")
    schema = pl.read_parquet_schema(copy)
    assert (list(schema), schema["age"]) == (["site", "arm", "result", "age"], pl.Float64)
    assert not any(entry.stat().st_mode & 0o077 for entry in [lake, *lake.rglob("*")])


def test_a_copy_hides_no_fault_that_a_later_parameter_uncovers(tmp_path, lake):
    path = save(tmp_path, AGED.replace("70", "old"))
    keys = {"strata": ["old"], "derive": {"old": "age > 60"}, "source": {"where": "name <= $last"}}
    count(path, lake=lake, params={"last": "Az"}, **keys)
    assert "row 3: in column 'age', 'old'" in refusal(path, lake=lake, params={"last": "Z"}, **keys)


@pytest.mark.parametrize("position", [0, 0.3, 0.6, 0.9, None])
def test_a_damaged_lake_is_made_again(position, tmp_path, lake):
    path = save(tmp_path, TEXT)
    count(path, lake=lake)
    for entry in lake.glob("*/*"):
        data = bytearray(entry.read_bytes())
        if position is not None:
            data[int(position * len(data))] ^= 0x15
        entry.write_bytes(b"" if position is None else data)
    tally = count(path, lake=lake)
    assert (cells(tally), read(tally)) == (EXPECTED, ["trial.csv"])


def test_a_repeat_of_a_cached_id_is_found(tmp_path, lake):
    save(tmp_path, AGED, "a.csv")
    count(tmp_path, lake=lake, source={"id": "name"})
    save(tmp_path, AGED.replace("Ada", "Cy"), "b.csv")
    assert "b.csv, row 3: the id" in refusal(tmp_path, lake=lake, source={"id": "name"})


def test_without_a_lake_nothing_is_written(tmp_path):
    path = save(tmp_path, TEXT)
    count(path)
    assert list(tmp_path.rglob("*")) == [path]
