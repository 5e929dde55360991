"""Codes and value labels of Stata and SPSS files. The records are made up."""

from datetime import date

import polars as pl
import pyreadstat
import pytest
from records.helpers import cells, count, refusal

FRAME = pl.DataFrame({"row": [0, 1, 2], "v": [1, 2, 3], "arm": "drug", "result": "ill"})


@pytest.fixture(params=[pyreadstat.write_dta, pyreadstat.write_sav], ids=["dta", "sav"])
def shifted(request, tmp_path):
    """As R writes a factor: the codes 1, 2 and 3 have the labels 0, 1 and 2."""
    path = tmp_path / f"trial.{request.param.__name__[-3:]}"
    request.param(FRAME, str(path), variable_value_labels={"v": {1: "0", 2: "1", 3: "2"}})
    return path


@pytest.mark.parametrize(
    "source",
    [
        {"where": "v = 1"},
        {"where": "v != '1'"},
        {"where": "v IN (0, 2)"},
        {"where": "v > 0"},
        {"where": "v BETWEEN 0 AND 0.5"},
        {"where": "COALESCE(v, 0) = 1"},
        {"where": "NULLIF(v, 2) IS NULL"},
        {"where": "CASE v WHEN 1 THEN true END"},
        {"na": {"v": [2]}},
    ],
    ids=str,
)
def test_a_literal_that_is_a_code_and_another_label_is_refused(shifted, source):
    assert "LABEL(v) is the label" in refusal(shifted, strata=["v"], source=source)


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ("LABEL(v) = 1", ["1"]),
        ("LABEL(v) > 0", ["1", "2"]),
        ("v + 0 = 1", ["0"]),
        ("v = 0", ["0"]),
        ("v = 3", ["2"]),
        ("v IN ('0', '3')", ["0", "2"]),
    ],
)
def test_what_can_mean_only_one_value_is_read(shifted, where, rows):
    assert count(shifted, strata=["row"], source={"where": where}).labels["row"].to_list() == rows


def test_levels_are_read_if_only_one_reading_fits_them_all(shifted):
    def outcomes(levels, **keys):
        found = count(shifted, strata=["row"], outcome={"column": "v", "levels": levels}, **keys)
        return [outcome for *_, outcome in cells(found)]

    assert outcomes([0, 1, 2]) == ["0", "1", "2"]
    assert outcomes([1, 2, 3]) == ["1", "2", "3"]
    middle = {"source": {"where": "row = 1"}}
    assert outcomes([1, 2], derive={"v": "LABEL(v)"}, **middle) == ["1"]
    assert outcomes([1, 2], derive={"v": "v + 0"}, **middle) == ["2"]
    outcome = {"column": "v", "levels": [1, 2]}
    assert "is ambiguous" in refusal(shifted, strata=[], outcome=outcome, **middle)


def test_a_code_that_has_no_label_is_ambiguous_too(tmp_path):
    pyreadstat.write_dta(
        FRAME, str(path := tmp_path / "t.dta"), variable_value_labels={"v": {1: "3"}}
    )
    assert "is ambiguous" in refusal(path, strata=[], source={"where": "v = 3"})


def test_a_pattern_reads_labels_whatever_the_levels_of_its_result(tmp_path):
    labels = {"v": {0: "none", 1: "north", 2: "south", 3: "west"}}
    pyreadstat.write_dta(FRAME, str(path := tmp_path / "t.dta"), variable_value_labels=labels)
    outcome, derive = {"column": "y", "levels": [0, 1]}, {"y": "v LIKE '%th'"}
    assert cells(count(path, strata=[], outcome=outcome, derive=derive))["drug", "1"] == 2


def test_one_list_may_mix_codes_and_labels(tmp_path):
    labels = {"v": {1: "north", 2: "south", 3: "west"}}
    pyreadstat.write_dta(FRAME, str(path := tmp_path / "t.dta"), variable_value_labels=labels)
    found = count(path, strata=["v"], source={"where": "v IN (1, 'West')"})
    assert found.labels["v"].to_list() == ["north", "west"]


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        (["ill", "cured"], ["ill", None, None]),
        (["ill", "cured", "lost"], ["ill", "lost", None]),
        ([0, 1, 8], ["0", "8", None]),
    ],
)
def test_a_user_missing_code_is_blank_unless_it_is_a_level(levels, expected, tmp_path):
    frame = FRAME.with_columns(result=pl.Series([0, 8, 9]), site=pl.Series(["a", "zz", "a"]))
    pyreadstat.write_sav(
        frame,
        str(path := tmp_path / "trial.sav"),
        variable_value_labels={"result": {0: "ill", 1: "cured", 8: "lost", 9: "refused"}},
        missing_ranges={"result": [{"lo": 8, "hi": 9}], "site": ["zz"], "v": [3]},
    )
    outcome = {"column": "result", "levels": levels}
    found = count(path, strata=["row", "site", "big"], outcome=outcome, derive={"big": "v > 1"})
    _, sites, big, _, results = map(list, zip(*cells(found), strict=True))
    assert (results, sites, big) == (expected, ["a", None, "a"], ["false", "true", None])


def test_a_user_missing_date(tmp_path):
    frame = FRAME.with_columns(site=pl.Series([date(2026, 1, 1)] * 2 + [date(1900, 1, 1)]))
    seconds = (date(1900, 1, 1) - date(1582, 10, 14)).total_seconds()
    pyreadstat.write_sav(frame, str(path := tmp_path / "t.sav"), missing_ranges={"site": [seconds]})
    assert count(path).labels["site"].to_list() == ["2026-01-01", None]
