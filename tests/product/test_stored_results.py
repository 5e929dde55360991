"""Results that a released version wrote open whole. The folders hold simulated data."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import poc_core as poc
from poc_core.report import write_report
from poc_core.results.manifest import Manifest, Quality
from poc_core.schemas.tables import TABLES, published_names

STORED = Path(__file__).parents[1] / "stored"

ROWS = {
    "counts": 16,
    "strata": 2,
    "bounds": 2,
    "plans": 2,
    "effects": 2,
    "plan_outcomes": 4,
    "plan_rules": 4,
    "rollups": 4,
    "selection": 2,
    "assignments": 12,
}
WEST = 6066081807155882543


@pytest.fixture
def result():
    return poc.load(STORED / "format-1")


def test_the_manifest_has_todays_keys(result):
    assert set(result.manifest) == Manifest.__required_keys__
    assert set(result.manifest["quality"]) == set(Quality.__annotations__)
    assert result.manifest["quality"]["weighted_by"] == "population"
    assert result.manifest["identification"]["is_probability"]


def test_format_1_claims_nothing_that_it_did_not_record():
    result = poc.load(STORED / "format-1")
    assert result.manifest["format_version"] == 1
    assert result.manifest["quality"]["trial_share_left_out"] is None
    assert result.trial_alone.is_empty()
    assert len(poc.ask(result, "PNS(1, 0, 1)").trial_alone) == 1


def test_a_study_that_is_now_refused_keeps_its_meaning(tmp_path):
    folder = shutil.copytree(STORED / "format-1", tmp_path / "out")
    manifest = json.loads((folder / "latest.json").read_text())
    study = manifest["study"]
    study["outcome"] |= {"levels": [1, 0], "utility": {"1": 1, "0": 0}, "better": "lower"}
    # In the declared order, what is below 0 is 1.
    study |= {"queries": {"pns": "P(Y[1] < 0, Y[0] = 0)"}, "assume": ["P(Y[1] = 0, Y[0] < 0) <= 0"]}
    study["a_key_that_was_retired"] = True
    (folder / "latest.json").write_text(json.dumps(manifest))
    result = poc.load(folder)
    write_report(result, tmp_path / "report.html")
    assert "the outcome <bdi>y = 0</bdi> under" in (tmp_path / "report.html").read_text()
    assert poc.ask(result, "P(Y[1] = 0, Y[0] = 1)").rollups["upper"].item() == 0


def test_no_new_column_renames_a_users():
    """A stored run's stratum column, and a warehouse's, would otherwise change its name."""
    own = (c for table in TABLES.values() if table.key == "strata" for c in table.own)
    names = {column.name for column in own if column.since == 1}
    stored = poc.load(STORED / "format-1")
    assert names == {name for table in ROWS for name in getattr(stored, table).columns} - {
        "stratum_id", "site", "member"
    }  # fmt: skip
    assert published_names(["score", "propensity"]) == ["score", "propensity"]


def test_every_table_opens_whole(result):
    for table, rows in ROWS.items():
        frame = getattr(result, table)
        assert len(frame) == rows
        assert frame.schema == {column.name: column.dtype for column in result.columns(table)}
    answer = 0.401617701712, 0.664223792575, 0.351351547975, 0.720523953307, "ok", 0
    assert result.bounds.row(1) == (WEST, "west", "pns", *answer)
    assert result.assignments.drop_nulls("action")["member"].to_list() == ["4", "6", "10", "12"]


def test_it_still_answers_and_reports(result, tmp_path):
    again = poc.ask(result, "PNS(1, 0, 1)").bounds
    assert again["lower"].to_list() == pytest.approx(result.bounds["lower"].to_list())
    write_report(result, tmp_path / "report.html")
    assert "40.2%" in (tmp_path / "report.html").read_text()


def test_ids_and_the_units_selected_are_as_they_were(result):
    study = result.manifest["study"] | {"graph": None, "plans": {}, "effects": {}}
    counts = result.counts.rename({"treatment": "x", "outcome": "y"})
    frames = {source: counts.filter(source=source) for source in ("trial", "registry")}
    today = poc.analyze(study, **frames, population=result.assignments.select("member", "site"))
    before, after = (
        run.assignments.group_by("stratum_id", "action").len() for run in (result, today)
    )
    assert after.sort(pl.all()).equals(before.sort(pl.all()))
    assert today.strata.filter(pl.col("site") == "west")["stratum_id"][0] == WEST


def test_format_2_opens_whole_and_still_assigns(tmp_path):
    result = poc.load(STORED / "format-2")
    assert Manifest.__required_keys__ <= set(result.manifest) <= set(Manifest.__annotations__)
    for table in result.tables:
        frame = getattr(result, table)
        assert len(frame)
        assert frame.schema == {column.name: column.dtype for column in result.columns(table)}
    members = pl.read_csv(STORED / "format-2" / "members.csv")
    assert_frame_equal(poc.assign(result, members), result.assignments)
    write_report(result, tmp_path / "report.html")
    assert "Whom to act on" in (tmp_path / "report.html").read_text(encoding="utf-8")
