"""Which spellings are one label, and the order and the ids of strata."""

import polars as pl
import pytest
from records.helpers import FRAME, TEXT, cells, count, refusal, save


def at_sites(*sites):
    return pl.DataFrame({"site": sites}).with_columns(arm=pl.lit("drug"), result=pl.lit("ill"))


def sites(tally):
    return tally.labels["site"].to_list()


@pytest.mark.parametrize(
    "spellings",
    [
        ("North", " north ", "NORTH\0"),
        ("Süd", "Su\u0308d", "\uff33üd"),
        ("Straße", "STRASSE"),
        ("1", "1.0", "true", "TRUE"),
        ("East side", "East\u00a0 side"),
    ],
)
def test_spellings_merge_under_the_commonest_and_are_listed(spellings):
    tally = count(at_sites(*reversed(spellings), spellings[0], spellings[0]))
    assert sites(tally) == [spellings[0]]
    assert tally.sources["trial"]["merged"] == {"site": {spellings[0]: sorted(spellings)}}


def test_what_stays_apart_and_its_order():
    tally = count(at_sites("b", "NA", None, "10", "1234", "01234", "9", " ", "None", "A"))
    assert sites(tally) == ["9", "10", "01234", "1234", "A", "b", "NA", "None", None]
    assert tally.sources["trial"]["blank"] == {"site": 2}
    assert "look alike are separate strata: '01234', '1234'." in tally.notes[0]
    assert "'East side', 'East-side.'" in count(at_sites("East side", "East-side.")).notes[0]


def test_keep_case():
    assert sites(count(at_sites("aa", "Aa", "AA"), keep_case=["Site"])) == ["AA", "Aa", "aa"]


def test_a_stratum_id_depends_on_nothing_but_its_labels():
    assert count(at_sites("NORTH ")).counts.ids[0] == count(at_sites("a", "north")).counts.ids[1]


def test_flags_words_and_numbers_meet_across_files(tmp_path):
    pl.DataFrame({"site": [1.0], "arm": [True], "result": [0.5]}).write_parquet(tmp_path / "a.pq")
    save(tmp_path, "result,arm,site\n0.50,TRUE,1\n2.0,0,1\n")
    levels = {
        "treatment": {"column": "arm", "levels": [0, 1]},
        "outcome": {"column": "result", "levels": [0.5, 2]},
    }
    assert cells(count(tmp_path, **levels)) == {("1", "1", "0.5"): 2, ("1", "0", "2"): 1}


def test_na_is_a_blank_unless_it_is_a_level():
    frame = pl.DataFrame({"arm": "drug", "result": ["NA", "n/a", "NULL", ".", "9", "ill"]})
    keys = {"strata": [], "source": {"na": {"result": 9}}}
    assert cells(count(frame, **keys)) == {("drug", "ill"): 1, ("drug", None): 5}
    declared = count(frame, outcome={"column": "result", "levels": ["ill", "NA"]}, **keys)
    assert cells(declared)["drug", "NA"] == 1


def test_covariates_take_their_levels_from_all_sources(tmp_path):
    save(tmp_path, "site,arm,z\nNorth,drug,2\nNorth,drug,NA\n")
    trial = FRAME.with_columns(z=10)
    tally = count(trial, columns=["ARM", "z"], registry={"path": tmp_path})
    for found in tally.counts.sources.values():
        assert found.variables["z"].labels == ("2", "10")
        assert list(found.codes) == ["ARM", "z"]
    assert tally.sources["registry"]["blank"] == {"z": 1}


def test_strata_that_barely_overlap_stop_the_run(tmp_path):
    registry = {"path": save(tmp_path, TEXT.replace("North", "N").replace("Süd", "S"))}
    assert "The trial has 'North', 'Süd'; the registry has 'N', 'S'" in refusal(
        FRAME, registry=registry
    )
    save(tmp_path, TEXT.replace("Süd", "S"))
    assert "only the registry has 'S'" in count(FRAME, registry=registry).notes[0]


def test_an_id_or_a_measure_as_a_stratum_gets_a_hint():
    assert "Band it in [derive]" in refusal(at_sites(*range(500)))
    assert "Band it in [derive]" in count(at_sites(*range(50))).notes[0]
    many = at_sites(*["a"] * 1001).with_columns(z=pl.int_range(1001))
    assert "1,001 distinct values" in refusal(many, columns=["arm", "z"])


def test_every_problem_of_every_source_is_reported_at_once(tmp_path):
    save(tmp_path, "site,arm,result,n\na,drgu,ill,-1\na,drgu,curd,1.5\na,drug,ill,\n", "t/a.csv")
    save(tmp_path, "site,arm,result,n\na,drgu,ill,1\n", "t/b.csv")
    save(tmp_path, "site,arms,result\na,drug,ill\n", "r.csv")
    problems = refusal(
        tmp_path / "t",
        source={"count": "n", "na": {"reslt": [9]}},
        registry={"path": tmp_path / "r.csv"},
        population={"path": tmp_path / "r.cvs"},
    ).splitlines()
    expected = [
        "r.cvs'. Did you mean 'r.csv'?",
        "a.csv, row 2: in column 'arm', 'drgu' is not one of its levels (3 rows)",
        "row 3: in column 'result', 'curd' is not one of its levels. Did you mean 'cured'?",
        "row 4: in column 'n', the value is blank",
        "row 2: in column 'n', '-1' is negative",
        "row 3: in column 'n', '1.5' is not a whole number",
        "`na.reslt` names a column that the records do not have",
        "r.csv: there is no column 'arm'. Did you mean 'arms'?",
    ]
    assert [part in line for part, line in zip(expected, problems, strict=True)] == [True] * 8


def test_a_numeric_level_may_be_written_with_an_exponent(tmp_path):
    path = save(tmp_path, "site,arm,result\na,1e+05,ill\na,0.00001,ill\n")
    doses = {"column": "arm", "levels": [1e-5, 100_000]}
    assert cells(count(path, treatment=doses)) == {
        ("a", "1e-05", "ill"): 1,
        ("a", "100000", "ill"): 1,
    }
    padded = save(tmp_path, "site,arm,result\na,0100000,ill\n")
    assert "not one of its levels" in refusal(padded, treatment=doses)
