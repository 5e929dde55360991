"""Records one by one, on simulated data: they sum to the counts, and only content shapes them."""

import json
import pickle

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from records.helpers import STUDY, count, every_row

from poc_core.errors import InputError, ServiceError
from poc_core.records import Snapshot
from poc_core.records.rows import row_parts, snapshot
from poc_core.runner import Threads
from poc_core.study.load import load_study

COVARIATES = ["age", "ward"]
EVERY_KEY = 2**64 - 1


def simulated(size=600):
    rng = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "site": rng.choice(["North", " north", "Süd", "NA", ""], size),
            "arm": rng.choice(["drug", "Placebo", ""], size),
            "result": rng.choice(["ill", "cured", "NA"], size),
            "age": pl.Series(rng.normal(50, 9, size).round(2)).scatter([3, 4], None),
            "ward": rng.choice(["a", "A ", "b", "NA"], size),
            "days": rng.integers(1, 9, size),
            "w": rng.uniform(0.5, 2, size),
            "p": rng.uniform(0.2, 0.8, size),
            "n": rng.integers(0, 4, size),
            "home": rng.integers(0, 5, size),
        }
    )


def cell_table(cells):
    columns = {name: getattr(cells, name) for name in ("stratum", "values", "time", "cluster")}
    sums = {"n": cells.n} | {f"sum {at}": cells.sums(at) for at in range(3)}
    return pl.DataFrame({k: v for k, v in columns.items() if v is not None} | cells.codes | sums)


def row_table(rows):
    features = dict(
        zip(rows.features.names, [*rows.features.numbers.T, *rows.features.labels.T], strict=True)
    )
    return cell_table(rows.cells).hstack(pl.DataFrame(features | {"key": rows.key}))


def split(frame, folder):
    """Shuffled, in three files of two formats."""
    frame = frame.sample(fraction=1, shuffle=True, seed=1)
    folder.mkdir()
    frame[:7].write_csv(folder / "a.csv")
    frame[7:300].write_parquet(folder / "b.parquet")
    frame[300:].write_csv(folder / "c.csv")
    return folder


HORIZON = {"time": "days", "horizon": 5, "event_free": "cured", "censoring": "independent"}
DESIGNS = {
    "plain": {},
    "no strata": {"strata": []},
    "counted": {"source": {"count": "n", "weight": "w", "where": "days > 2"}},
    "weighted": {"source": {"weight": "w", "propensity": "p", "cluster": "home"}},
    "blocks": {"source": {"randomized_by": "home"}, "columns": ["arm", "result", "home"]},
    "assigned": {
        "source": {"assigned": "offer", "arms": [0, 1], "derive": {"offer": "home % 2"}},
        "columns": ["arm", "result", "offer"],
    },
    "censored": {"outcome": STUDY["outcome"] | HORIZON, "source": {"cluster": "home"}},
    "numeric": {"outcome": {"column": "days", "range": [0, 10]}},
}


@pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)
def test_rows_sum_to_the_counts(design):
    tally = count(simulated(), covariates=COVARIATES, **design)
    expected = cell_table(count(simulated(), **design).counts.sources["trial"])
    assert_frame_equal(cell_table(tally.counts.sources["trial"]), expected, check_exact=True)
    keys = expected.columns[:-4]
    for rows in (every_row(tally.records), tally.records.sample("trial", 600, Threads())[0]):
        assert rows.cells.n.min() >= 1
        assert rows.cells.variables == tally.counts.sources["trial"].variables
        summed = cell_table(rows.cells).group_by(keys).sum()
        assert_frame_equal(summed, expected, check_row_order=False, rel_tol=1e-12)


def test_features_are_the_covariates_and_then_the_strata():
    frame = simulated()
    records = count(frame, covariates=["ward", "age"]).records
    features = every_row(records).features
    assert (features.names, features.levels) == (("age", "ward", "site"), (4, 5))
    np.testing.assert_array_equal(features.numbers[:, 0], frame["age"].cast(pl.Float32))
    wards = frame["ward"].replace_strict({"a": 0, "A ": 0, "b": 1, "NA": 2})
    sites = frame["site"].replace_strict({"NA": 0, "North": 1, " north": 1, "Süd": 2, "": 3})
    np.testing.assert_array_equal(features.labels.T, [wards, sites])


@pytest.mark.parametrize("most", [100, 600])
@pytest.mark.parametrize("covariates", [COVARIATES, ["ward", "days"]])
def test_a_sample_depends_only_on_content(tmp_path, monkeypatch, covariates, most):
    study = {"covariates": covariates, "source": {"weight": "w"}}
    whole = count(simulated(), **study).records
    expected, threshold = whole.sample("trial", most, Threads())
    every = every_row(whole)
    assert expected.cells.n.sum() == np.count_nonzero(every.key <= threshold)
    assert (threshold == EVERY_KEY) == (most == 600)
    assert most / 2 <= len(expected) < 1.5 * most
    monkeypatch.setattr(row_parts, "BATCH_ROWS", 130)
    monkeypatch.setattr(snapshot, "PART_ROWS", 200)
    records = count(split(simulated(), tmp_path / "in"), lake=tmp_path / "lake", **study).records
    assert len(records.parts["trial"]) == 2
    found = pickle.loads(pickle.dumps(records)).sample("trial", most, Threads())
    assert found[1] == threshold
    assert_frame_equal(row_table(found[0]), row_table(expected), check_exact=True)


def test_rows_that_merge_into_few_are_all_sampled():
    records = count(simulated(), covariates=["ward"], strata=[], source={"weight": "w"}).records
    rows, threshold = records.sample("trial", 60, Threads())
    assert (len(rows), rows.cells.n.sum(), threshold) == (27, 600, EVERY_KEY)


def test_a_key_is_of_the_stratum_and_covariates_alone_in_every_source(tmp_path):
    frame = simulated()
    frame.select("ward", "site", "age")[:50].write_csv(path := tmp_path / "all.csv")
    records = count(frame, covariates=COVARIATES, population={"path": path}).records
    trial, population = every_row(records), every_row(records, "population")
    np.testing.assert_array_equal(population.key, trial.key[:50])
    np.testing.assert_array_equal(population.features.labels, trial.features.labels[:50])
    table = row_table(trial)
    assert table["key"].n_unique() == table.n_unique(["site", *COVARIATES])


@pytest.fixture
def stored(tmp_path):
    folder, lake = split(simulated(), tmp_path / "in"), tmp_path / "lake"
    return (
        folder,
        lake,
        lambda **study: count(folder, lake=lake, **{"covariates": COVARIATES} | study),
    )


def test_the_lake_keeps_rows_while_their_files_stay(stored):
    folder, lake, run = stored
    first, second = run(), run()
    assert all(entry["reused"] for entry in second.inputs)
    assert first.records.identity == second.records.identity != ""
    assert {path.stat().st_mode & 0o077 for path in lake.rglob("*")} == {0}
    before = set((lake / "rows").iterdir())
    simulated(7).write_csv(folder / "a.csv")
    third = run()
    assert [entry["reused"] for entry in third.inputs] == [False, True, True]
    assert third.records.identity != first.records.identity
    assert len(before - set((lake / "rows").iterdir())) == 2
    assert run(source={"where": "days > 1"}).records.identity != third.records.identity
    assert run(covariates=[]).records is None
    assert not list((lake / "rows").iterdir())


def test_damaged_rows_are_made_again(stored):
    _, lake, run = stored
    expected = row_table(every_row(run().records))
    largest = max((lake / "rows").iterdir(), key=lambda path: path.stat().st_size)
    content = largest.read_bytes()
    largest.write_bytes(content[:-9])
    assert_frame_equal(row_table(every_row(records := run().records)), expected)
    largest.write_bytes(content[:-99] + bytes(99))
    with pytest.raises(ServiceError, match="Run the study again"):
        every_row(records)
    assert_frame_equal(row_table(every_row(run().records)), expected)
    largest.write_bytes(content[:-99] + bytes(99))
    assert_frame_equal(row_table(every_row(run(refresh=True).records)), expected)


def test_a_snapshot_is_restored_while_the_lake_holds_its_rows(stored):
    _, lake, run = stored
    tally = run()
    text = json.dumps(tally.records.stored(), sort_keys=True)
    assert str(lake) not in text
    study = load_study(STUDY | {"covariates": COVARIATES, "trial": {}})
    restored = Snapshot.restored(json.loads(text), lake, study, tally)
    assert restored.identity == tally.records.identity
    assert_frame_equal(row_table(every_row(restored)), row_table(every_row(tally.records)))
    run(covariates=["age"])
    in_memory = count(simulated(), covariates=COVARIATES).records.stored()
    for gone in (text, json.dumps(in_memory)):
        with pytest.raises(InputError, match="Run the study again"):
            Snapshot.restored(json.loads(gone), lake, study, tally)
