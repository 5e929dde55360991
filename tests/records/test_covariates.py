"""What kind a covariate is, and which are refused. The records are made up."""

from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pyreadstat
import pytest
from records.helpers import STUDY, count, every_row, refusal, save

from poc_core.errors import InputError
from poc_core.inspection import inspect
from poc_core.records.cleaning import covariates
from poc_core.records.rows import census
from poc_core.runner import Threads
from poc_core.scaffold import init_from_files
from poc_core.study.design import compile_study
from poc_core.study.load import load_study

ONE = {"strata": [], "covariates": ["v"]}


def frame_of(values):
    return pl.DataFrame({"v": values}).with_columns(arm=pl.lit("drug"), result=pl.lit("ill"))


def files(folder, *columns, separator=","):
    for at, values in enumerate(columns):
        save(folder, frame_of(values).write_csv(separator=separator), f"{at}.csv")
    return folder


def read(trial, **options):
    """The kind, and each row's number or label."""
    records = count(trial, **ONE | options).records
    features = every_row(records).features
    for number in records.coding.numbers:
        values = features.numbers[:, 0].astype(float) + number.origin
        return number.kind, pl.Series(values).fill_nan(None).to_list()
    shown = [*records.coding.labels[0].labels, None, "(other)"]
    return "label", [shown[code] for code in features.labels[:, 0]]


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        (["1.5", " 2", "NA", "", "-0"], "number", [1.5, 2, None, None, 0]),
        (["1,234.5", "1,500"], "number", [1234.5, 1500]),
        (["true", "FALSE"], "number", [1, 0]),
        ([True, None], "number", [1, None]),
        ([1.5, float("nan")], "number", [1.5, None]),
        ([None, None], "number", [None, None]),
        ([1_700_000_001, 1_700_000_002], "number", [1_700_000_001, 1_700_000_002]),
        ([-(10**14) - 1, -(10**14) - 2], "number", [-(10**14) - 1, -(10**14) - 2]),
        ([timedelta(hours=36)], "number", [1.5]),
        (["1970-01-03", "13/01/1970", "02/01/1970", "NA"], "date", [2, 12, 1, None]),
        (["January 2, 1970", "03JAN1970"], "date", [1, 2]),
        ([date(1969, 12, 31), None], "date", [-1, None]),
        ([datetime(1970, 1, 2, 12)], "date", [1.5]),
        (["012", "12", "n/a"], "label", ["012", "12", None]),
        (["1", "2", "3+"], "label", ["1", "2", "3+"]),
        (["F", " f", "F", "M"], "label", ["F", "F", "F", "M"]),
        (pl.Series(["2", "1", None], dtype=pl.Categorical), "label", ["2", "1", None]),
    ],
    ids=str,
)
def test_kinds(values, kind, expected):
    assert read(frame_of(values)) == (kind, expected)


def test_a_stored_categorical_is_a_label_and_a_folder_s_number_is_not(tmp_path):
    frame_of(pl.Series(["2", "1"], dtype=pl.Categorical)).write_parquet(tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet") == ("label", ["2", "1"])
    save(tmp_path, "arm,result\ndrug,ill\n", "in/v=2020/a.csv")
    assert read(tmp_path / "in") == ("number", [2020])


def test_value_labels_make_a_label_unless_they_only_mark_blanks(tmp_path):
    labels = {"v": {9: "refused"}}
    pyreadstat.write_dta(frame_of([1, 9]), str(tmp_path / "a.dta"), variable_value_labels=labels)
    assert read(tmp_path) == ("label", ["1", "refused"])
    assert read(tmp_path, source={"na": {"v": ["refused"]}}) == ("number", [1, None])


@pytest.mark.parametrize("has_lake", [False, True])
def test_a_later_file_decides_the_kind_and_the_spelling(tmp_path, has_lake):
    lake = tmp_path / "results/lake" if has_lake else None
    folder = files(tmp_path / "in", ["1.50", "2"], ["NA"])
    assert read(folder, lake=lake) == ("number", [1.5, 2, None])
    save(folder, frame_of(["007"]).write_csv(), "2.csv")
    assert read(folder, lake=lake) == ("label", ["1.50", "2", None, "007"])
    assert {entry["reused"] for entry in count(folder, lake=lake, **ONE).inputs} == {has_lake}
    (folder / "2.csv").unlink()
    assert read(folder, lake=lake) == ("number", [1.5, 2, None])


def test_cleaning_applies(tmp_path):
    folder = files(tmp_path, ["1,5", "99", "unknown", "1.500"], separator=";")
    source = {"rename": {"v": "dose"}, "na": {"dose": [99]}, "where": "dose != 'unknown'"}
    assert read(folder, covariates=["dose"], source=source) == ("number", [1.5, 1500])
    assert read(frame_of([1, 2]), derive={"v": "v * 2"}) == ("number", [2, 4])
    assert read(frame_of([1, 2]), derive={"v": "'#' || v"}) == ("label", ["#1", "#2"])
    assert read(frame_of(["a", "A"]), keep_case="v") == ("label", ["a", "A"])


@pytest.mark.parametrize(
    ("usual", "strays", "expected"),
    [
        (["1", "2"] * 20, ["1", "?"], "1.csv, row 3: in column 'v', '?' is not a number"),
        ([*map(str, range(20))], ["none"] * 30, "1.csv, row 2: in column 'v', 'none' is not a"),
        (["2026-01-31"] * 40, ["soon"], "1.csv, row 2: in column 'v', 'soon' is not a date"),
        (["2026-01-31"] * 3, ["46053"], "'46053' is not a date"),
        (["1", "2", "3", "4"], ["#REF!"], "'#REF!' is not a number"),
        ([*map(str, range(30))], [f"({v})" for v in range(9)], "'(0)' is not a number"),
        (["1"] * 40, ["inf"], "'inf' is not a number"),
    ],
)
def test_stray_values_are_refused(tmp_path, usual, strays, expected):
    message = refusal(files(tmp_path, usual, strays), **ONE)
    assert expected in message
    assert "`na`" in message
    assert read(tmp_path, source={"na": {"v": strays[-9:]}})[1][-1] is None


def test_a_date_with_two_readings_is_refused_and_is_no_label():
    assert "the day or the month may come first" in refusal(frame_of(["01/02/2026"]), **ONE)


def test_sources_must_agree(tmp_path):
    other = {"path": files(tmp_path, ["F", "M"])}
    message = refusal(frame_of([1, 2]), registry=other, **ONE)
    assert "'v' holds numbers in the trial, but not in the registry" in message
    assert "0.csv, row 2" in message
    (note,) = count(frame_of(["female", "male"]), registry=other, **ONE).notes
    assert "No label of the covariate 'v' is in every source" in note
    (note,) = count(frame_of([None]), registry=other, **ONE).notes
    assert "trial: every record is blank" in note
    assert "look alike" in count(frame_of(["01", "1"]), **ONE).notes[0]
    assert "REPLACE" in count(frame_of([f"${v}" for v in range(20)]), **ONE).notes[0]
    lacking = {"path": save(tmp_path, "w\n1\n")}
    assert "there is no column 'v'" in refusal(frame_of([1]), population=lacking, **ONE)


def test_only_the_commonest_labels_get_levels(monkeypatch):
    monkeypatch.setattr(census, "MOST_LEVELS", 2)
    expected = ["z", "z", "(other)", "b", "(other)"]
    assert read(frame_of(["z", "z", "d", "b", "c"])) == ("label", expected)


def test_thousands_of_labels_among_which_some_are_numbers():
    labels = [f"c{code}" if code % 9 else f"0{code}" for code in range(3000)] * 2
    assert read(frame_of(labels)) == ("label", labels)


def test_an_id_is_refused(monkeypatch):
    ids = frame_of([f"p{unit}" for unit in range(60)])
    assert "'v' has 60 labels for 60 units, like an id" in refusal(ids, **ONE)
    assert read(pl.concat([ids, ids]))[0] == "label"
    monkeypatch.setattr(census, "MOST_SPELLINGS", 59)
    assert "more than 59 labels" in refusal(pl.concat([ids, ids]), **ONE)


def test_a_key_and_a_number_do_not_depend_on_their_batch(tmp_path):
    values = ["0.1", "70000.123", "NA"]
    together = every_row(count(frame_of(values), **ONE).records)
    apart = every_row(count(files(tmp_path, *([value] for value in values)), **ONE).records)
    np.testing.assert_array_equal(apart.key, together.key)
    np.testing.assert_array_equal(apart.features.numbers, together.features.numbers)


TIMED = STUDY["outcome"] | {"time": "v", "horizon": 1, "event_free": "cured"}


@pytest.mark.parametrize(
    ("study", "expected"),
    [
        ({"covariates": ["Arm"]}, "'Arm' is the treatment"),
        ({"covariates": ["result"]}, "'result' is the outcome"),
        ({"covariates": ["site"]}, "'site' is a stratum"),
        ({"covariates": ["v", "V"]}, "one column twice"),
        ({"covariates": [f"v{at}" for at in range(201)]}, "the limit is 200"),
        ({"outcome": TIMED}, "'v' is the outcome's `time`"),
        ({"trial": {"assigned": "v"}}, "'v' is the arm"),
        ({"trial": {"id": "v"}}, "'v' is the trial's `id`"),
        ({"trial": {"count": "v"}}, "'v' is the trial's `count`"),
        ({"trial": {"rename": {"v": "result"}}}, "'v' is the outcome"),
        ({"derive": {"u": "arm = 'drug'", "v": "NOT u"}}, "'v' is derived from the treatment"),
        ({"graph": {"dag": "dag { arm -> V -> result }"}}, r"covariate 'v'.*\(arm -> v\)"),
        ({"method": "li-pearl", "registry": {}}, '"li-pearl" takes none'),
    ],
)
def test_what_cannot_be_a_covariate(study, expected):
    key = "graph" if "graph" in study else "covariates"
    with pytest.raises(InputError, match=f"{key}: .*{expected}"):
        compile_study(load_study(STUDY | {"trial": {}, "covariates": ["v"]} | study))


def test_what_the_outcome_is_derived_from_and_a_part_of_an_id_can():
    source = {"id": ["unit", "v"], "derive": {"result": "CASE WHEN unit > v THEN 'ill' END"}}
    assert read(frame_of([1, 2]).with_columns(unit=5), source=source) == ("number", [1, 2])


def test_init_writes_covariates_and_check_names_their_kinds(tmp_path):
    path = save(tmp_path, "arm,result,age,sex\ndrug,ill,50,F\nplacebo,cured,61,M\n")
    given = {"trial": path, "treatment": "arm", "outcome": "result"}
    with pytest.raises(InputError, match="there is no column 'ages'"):
        init_from_files(tmp_path, covariates=["ages"], **given)
    study = load_study(init_from_files(tmp_path, covariates=["age", "sex"], **given))
    assert "age (numbers), sex (labels)" in str(inspect(study, Threads())[0].manifest["notes"])


@pytest.mark.parametrize("odd", [-0.0, -np.nan, None, np.inf, 1e9])
@pytest.mark.parametrize("dtype", [pl.Float32, pl.Float64])
def test_a_long_column_of_floats_is_read_as_a_short_one_is(monkeypatch, odd, dtype):
    values = pl.Series([odd, *np.random.default_rng(0).normal(size=5000)], dtype=dtype)
    frame = frame_of(values).with_columns(n=pl.int_range(pl.len()).add(1) % 3)

    def found(**options):
        try:
            records = count(frame, **ONE, **options).records
        except InputError as error:
            return str(error)
        rows = every_row(records)
        return records.coding, rows.key.tobytes(), rows.features.numbers.tobytes()

    expected = found(), found(source={"count": "n"})
    monkeypatch.setattr(covariates, "COMPILED_FROM", 1)
    assert (found(), found(source={"count": "n"})) == expected
