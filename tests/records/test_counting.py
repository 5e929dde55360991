"""Every path through the counter gives what a plain count gives."""

import pickle
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pytest
from records.helpers import EXPECTED, FRAME, cells, count, refusal

from poc_core.errors import ServiceError
from poc_core.records import read_units
from poc_core.records.counting import grid, repeats
from poc_core.records.counting.grid import Grid
from poc_core.records.readers import text_blocks
from poc_core.records.sources import parts
from poc_core.records.text_hash import hash_text


class Pickling:
    """Stands in for a cluster: work, items and results all cross as bytes."""

    def map(self, stage, work, items):
        for item in items:
            function, argument = pickle.loads(pickle.dumps((work, item)))
            yield pickle.loads(pickle.dumps(function(argument)))


def simulated(rows, seed=0, **sizes):
    random = np.random.default_rng(seed)
    columns = {name: random.integers(size, size=rows) for name, size in sizes.items()}
    return pl.DataFrame(columns).with_columns(
        arm=pl.Series(["drug", "placebo"]).gather(random.integers(2, size=rows)),
        result=pl.Series(["ill", "cured", None]).gather(random.integers(3, size=rows)),
    )


def plainly(frame):
    return Counter(frame.cast(pl.String).iter_rows())


@pytest.mark.parametrize(
    "column",
    [
        pl.col("site"),
        pl.col("site") * 10**12 - 7,
        (pl.col("site") - 100).cast(pl.Int8),
        pl.col("site").replace(3, None),
        pl.col("site").cast(pl.String),
        pl.when(pl.col("site") > 3).then(pl.col("site").cast(pl.String)),
        pl.format("a long name for site {}", "site"),
        pl.col("site").cast(pl.String).cast(pl.Categorical),
        pl.col("site").cast(pl.Date),
        pl.col("site") > 50,
    ],
    ids=str,
)
def test_a_key_of_any_type_counts_the_same_at_size(column, tmp_path):
    frame = simulated(60_000, site=200).with_columns(column.alias("site"))
    frame.write_parquet(tmp_path / "a.parquet")
    expected = plainly(frame)
    assert cells(count(frame)) == cells(count(tmp_path / "a.parquet")) == expected
    assert cells(count(frame.to_arrow(compat_level=pl.CompatLevel.oldest())[7:])) == plainly(
        frame[7:]
    )


@pytest.mark.parametrize("seed", range(4))
def test_the_files_their_order_and_the_runner_change_no_array(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(grid, "_LEAST_BACKLOG", 500)
    frame = simulated(6000, seed, a=3, b=10 ** (1 + seed % 2), c=4 + 30 * (seed // 2))
    shuffled = frame.sort("b") if seed % 2 else frame.sample(fraction=1, shuffle=True, seed=seed)
    for place, piece in enumerate(shuffled.iter_slices(1700)):
        piece.write_parquet(tmp_path / f"{place}.parquet", row_group_size=300)
    whole = count(frame, strata=list("abc"))
    pieces = count(tmp_path, strata=list("abc"), runner=Pickling(), lake=tmp_path / "out/lake")
    assert list(cells(pieces).items()) == list(cells(whole).items())
    assert pieces.labels.equals(whole.labels)
    assert cells(whole) == plainly(frame)
    found = whole.counts.sources["trial"]
    order = list(zip(found.stratum, *found.codes.values(), strict=True))
    assert order == sorted(set(order))


def test_counts_beyond_32_bits_are_exact():
    frame = pl.DataFrame({"arm": "drug", "result": "ill", "n": [2**31 - 1, 1, 2**40]})
    frame = frame.cast({"n": pl.Int128})
    assert cells(count(frame, strata=[], source={"count": "n"})) == {("drug", "ill"): 2**40 + 2**31}


def test_more_combinations_than_a_word_holds():
    covariates = {f"z{place}": 9 for place in range(25)}
    frame = simulated(400, site=2, **covariates)
    frame = pl.concat([frame, frame[:50]])
    assert cells(count(frame, columns=frame.columns[1:])) == plainly(frame)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_big_file_is_shared_out_with_no_row_lost_or_doubled(suffix, tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "SPLIT_FROM_BYTES", 1)
    monkeypatch.setattr(parts, "SHARE_BYTES", 400_000)
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 150_000)
    frame = simulated(40_000, site=5)
    awkward = pl.Series(['two\nlines, "quoted"', "1,drug,ill\n2,drug,ill", "plain", "\n"] * 10_000)
    stored, path = frame.select(awkward.alias("note"), pl.all()), tmp_path / f"a.{suffix}"
    stored.write_csv(path) if suffix == "csv" else stored.write_parquet(path, row_group_size=7000)
    tally = count(path)
    assert cells(tally) == plainly(frame)
    assert [(entry["rows"], entry["reused"]) for entry in tally.inputs] == [(40_000, False)]


def test_a_fault_in_a_later_share_has_its_row_in_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "SPLIT_FROM_BYTES", 1)
    frame = simulated(1000, site=2)
    frame[900, "arm"] = "drgu"
    frame.write_csv(tmp_path / "a.csv")
    frame.write_parquet(tmp_path / "a.parquet", row_group_size=100)
    assert "a.csv, row 902: in column 'arm', 'drgu'" in refusal(tmp_path / "a.csv")
    assert "a.parquet, row 901: " in refusal(tmp_path / "a.parquet")


@pytest.mark.parametrize(
    "given",
    [
        FRAME.lazy(),
        FRAME.to_arrow(),
        FRAME.to_pandas(),
        FRAME.to_pandas().set_index("site"),
        FRAME.to_pandas().astype(object),
        FRAME.to_pandas().astype("category"),
        FRAME.cast({"arm": pl.Enum(["unused", "drug", "placebo"])}),
        FRAME.cast(pl.Binary),
    ],
    ids=lambda given: type(given).__name__,
)
def test_frames(given):
    assert cells(count(given)) == EXPECTED


def test_bands_that_pandas_has_cut():
    frame = FRAME.to_pandas().assign(site=pd.cut([1, 1, 1, 7, 7, 99], [0, 5, 10]))
    assert count(frame).labels["site"].to_list() == ["(0, 5]", "(5, 10]", None]


def test_a_numeric_outcome_has_a_cell_for_each_value():
    frame = pl.DataFrame({"arm": ["drug"] * 6, "result": ["2.5", "2.50", "-0.0", "0", "NA", None]})
    outcome = {"column": "result", "range": [0, 3]}
    found = cells(count(frame, strata=[], outcome=outcome))
    assert list(found.items()) == [(("drug", 0), 2), (("drug", 2.5), 2), (("drug", None), 2)]
    message = refusal(frame, strata=[], outcome=outcome | {"range": [0, 2]})
    assert "'2.5' is outside the range 0 to 2 (2 rows" in message


def test_a_repeated_id_is_found_across_files_and_not_shown(tmp_path, monkeypatch):
    monkeypatch.setattr(repeats, "IN_MEMORY", 100)
    frame = simulated(1000, site=2).with_columns(patient=pl.int_range(7_000_000, 7_001_000))
    frame[:600].write_parquet(tmp_path / "a.parquet")
    frame[600:].write_csv(tmp_path / "b.csv")
    assert count(tmp_path, source={"id": "patient"}).sources["trial"]["units"] == 1000
    frame[598:].write_csv(tmp_path / "b.csv")
    message = refusal(tmp_path, source={"id": "patient"})
    assert "b.csv, row 2: " in message
    assert "a.parquet, row 599 (2 row(s) repeat an id)" in message
    assert "7000598" not in message


def test_units_come_with_their_stratum(tmp_path):
    people = simulated(3000, site=300, age=90).with_columns(person=pl.int_range(3000))
    people.write_csv(tmp_path / "people.csv")
    keys = {
        "strata": ["site", "old"],
        "derive": {"old": "age >= 65"},
        "population": {"path": tmp_path / "people.csv", "id": "person", "where": "age >= 18"},
    }
    tally = count(people, **keys)
    (part,) = pickle.loads(pickle.dumps(tally.population))
    (units,) = read_units(part, tally.counts.ids)
    found = tally.labels[units.stratum].select("site", "old", person=pl.Series(units.ids[0]))
    adults = people.filter(pl.col("age") >= 18)
    assert found.equals(adults.select("site", old=pl.col("age") >= 65, person="person").cast(str))
    with pytest.raises(ServiceError, match="changed"):
        list(read_units(part, tally.counts.ids[:5]))


def test_the_text_hash_is_the_one_it_has_always_been():
    def mixed(z):
        z = (z + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        return z ^ z >> 31

    def hashed(data):
        state = mixed(len(data))
        for start in range(0, len(data), 8):
            state = mixed(state ^ int.from_bytes(data[start : start + 8], "little"))
        return state

    texts = ["", "a", "a\0", "Süd", "12345678", "123456789", "x" * 41]
    assert hash_text(pl.Series(["skipped", *texts])[1:]).tolist() == [
        hashed(text.encode()) for text in texts
    ]
    ids = count(FRAME).counts.ids.view(np.uint64).tolist()
    assert ids == [mixed((hashed(key.encode()) + mixed(0)) % 2**64) for key in ("north", "süd")]


@pytest.mark.parametrize("weighted", [False, True])
def test_the_compiled_loops_count_as_numpy_does(weighted):
    random, sizes, rows = np.random.default_rng(0), (300, 7, 40), 1_100_000
    codes = [random.integers(size - 1, size=rows, dtype=np.int32) for size in sizes]
    tables = [random.permutation(size) for size in sizes]
    weights = random.integers(3, size=rows) * 2 if weighted else None
    grid = Grid(sizes, rows, 0, has_sums=False)
    grid.add(list(zip(tables, codes, strict=True)), rows, weights, None)
    levels, n, _ = grid.cells()
    keys = np.ravel_multi_index(list(map(np.take, tables, codes)), sizes)
    expected = np.bincount(keys, weights)
    assert np.array_equal(np.ravel_multi_index(levels, sizes), np.flatnonzero(expected))
    assert np.array_equal(n, expected[expected > 0])
