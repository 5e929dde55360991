"""Delta tables are read as delta-rs reads them, and the other table formats are refused."""

import json
import struct
from base64 import b85encode
from collections import Counter
from pathlib import Path
from string import ascii_lowercase, ascii_uppercase, digits

import polars as pl
import pyarrow as pa
import pytest
from deltalake import DeltaTable, WriterProperties, write_deltalake
from records.helpers import EXPECTED, FRAME, cells, count, refusal, save

from poc_core.records.sources import parts


def current(path):
    return Counter(pl.DataFrame(pa.table(DeltaTable(path).scan(FRAME.columns))).iter_rows())


def changed(path, **options):
    write_deltalake(path, FRAME.to_arrow(), **options)
    DeltaTable(path).update(new_values={"arm": "placebo"}, predicate="result = 'cured'")
    return path


@pytest.mark.parametrize("mapping", ["none", "name"])
@pytest.mark.parametrize("partition", [None, "site", "result"])
def test_only_the_current_rows_count(partition, mapping, tmp_path):
    options = {"partition_by": partition, "configuration": {"delta.columnMapping.mode": mapping}}
    path = changed(tmp_path / "the table", **options)
    assert current(path) != EXPECTED
    for given in (path, tmp_path, str(tmp_path / "*"), str(path / "**/*.parquet")):
        tally = count(given)
        assert (cells(tally), tally.notes) == (current(path), [])


def test_a_path_inside_a_table(tmp_path):
    path = changed(tmp_path / "table", partition_by="site")
    (tmp_path / "link").symlink_to(path / "site=North")
    north = {cell: n for cell, n in current(path).items() if cell[0] == "North"}
    assert cells(count(path / "site=North")) == cells(count(tmp_path / "link")) == north
    (replaced,) = DeltaTable(path, version=0).file_uris(file_pruning_predicate="site = 'North'")
    assert "none that its Delta table still counts" in refusal(replaced)


def test_only_new_files_are_read(tmp_path):
    path, lake = changed(tmp_path / "table", partition_by="site"), tmp_path / "out/lake"
    count(path, lake=lake)
    write_deltalake(path, FRAME[:1].to_arrow(), mode="append")
    DeltaTable(path).delete("site = 'Süd'")
    tally = count(path, lake=lake)
    assert cells(tally) == current(path)
    assert sorted(entry["reused"] for entry in tally.inputs) == [False, True]


def test_a_column_that_was_added_later_is_blank_in_older_files(tmp_path):
    write_deltalake(tmp_path, FRAME.drop("result").to_arrow())
    write_deltalake(tmp_path, FRAME.to_arrow(), mode="append", schema_mode="merge")
    assert cells(count(tmp_path)) == current(tmp_path)


def delete_by_vector(path, rows):
    """Commit what Spark would: the same file again, with a Roaring bitmap of its deleted rows."""
    log = (path / "_delta_log" / f"{0:020}.json").read_text().splitlines()
    (add,) = (action["add"] for action in map(json.loads, log) if "add" in action)
    bitmap = struct.pack(
        f"<IQIIIHHI{len(rows)}H", 1681511377, 1, 0, 12346, 1, 0, len(rows) - 1, 16, *rows
    )
    z85 = str.maketrans(
        digits + ascii_uppercase + ascii_lowercase + "!#$%&()*+-;<=>?@^_`{|}~",
        digits + ascii_lowercase + ascii_uppercase + ".-:+=^!/*?&<>()[]{}@%$#",
    )
    vector = {
        "storageType": "i",
        "pathOrInlineDv": b85encode(bitmap, pad=True).decode().translate(z85),
    }
    vector |= {"sizeInBytes": len(bitmap), "cardinality": len(rows)}
    actions = [
        {"remove": {"path": add["path"], "dataChange": True}},
        {"add": add | {"deletionVector": vector}},
    ]
    save(path, "\n".join(map(json.dumps, actions)), f"_delta_log/{1:020}.json")


def test_rows_that_a_deletion_vector_removes(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "SPLIT_FROM_BYTES", 1)
    path, lake = tmp_path / "the table", tmp_path / "out/lake"
    write_deltalake(
        path,
        FRAME.to_arrow(),
        configuration={"delta.enableDeletionVectors": "true"},
        writer_properties=WriterProperties(max_row_group_size=2),
    )
    assert cells(count(path, lake=lake)) == EXPECTED
    delete_by_vector(path, [0, 4])
    assert cells(count(path, lake=lake)) == current(path) == Counter(FRAME[[1, 2, 3, 5]].rows())


def test_a_table_that_cannot_be_read_in_full_is_refused(tmp_path):
    path = changed(tmp_path / "table", partition_by="site")
    Path(DeltaTable(path).file_uris()[0]).unlink()
    assert "has files that are not in its folder" in refusal(path)
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7}
    protocol |= {"readerFeatures": ["future"], "writerFeatures": ["future"]}
    save(path, json.dumps({"protocol": protocol}), f"_delta_log/{2:020}.json")
    assert "too new" in refusal(path)


def test_a_table_on_s3(bucket, tmp_path):
    path = changed(tmp_path, partition_by="site")
    for file in path.rglob("*.*"):
        bucket.put(f"lake/table/{file.relative_to(path)}", file.read_bytes())
    assert cells(count(bucket.address("lake"))) == current(path)
    assert count(bucket.address("lake/table/site=North")).sources["trial"]["units"] == 3
    bucket.put("ice/metadata/v1.metadata.json", "{}")
    bucket.put("ice/data/a.csv", FRAME.write_csv())
    assert "a table of Iceberg" in refusal(bucket.address("ice/data/a.csv"))


@pytest.mark.parametrize(
    ("kind", "log"),
    [
        ("Iceberg", "metadata/00001-5f2c.metadata.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
        ("Paimon", "snapshot/snapshot-1"),
        ("Spark streaming", "_spark_metadata/0"),
    ],
)
def test_no_path_into_another_format_is_read(kind, log, tmp_path):
    save(tmp_path, "{}", f"table/{log}")
    (tmp_path / "table/data").mkdir()
    FRAME.write_parquet(tmp_path / "table/data/a.parquet")
    for path in (".", "table", "table/data", "table/data/a.parquet", "*/data/*.parquet"):
        assert f"a table of {kind}" in refusal(str(tmp_path / path))


@pytest.mark.parametrize("name", ["ducklake-0198c2f1-77.parquet", "delta_0000002_0000002/000000_0"])
def test_tables_whose_log_is_in_a_database_are_known_by_their_files(name, tmp_path):
    assert "a table of DuckLake or Hive" in refusal(save(tmp_path, "", name).parent)
