"""Results that a released version wrote open whole. The folders hold simulated data."""

from pathlib import Path

import polars as pl
import pytest

import poc_core as poc
from poc_core.report import write_report
from poc_core.results.manifest import FORMAT_VERSION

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


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def result(request):
    return poc.load(STORED / f"format-{request.param}")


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


def test_ids_and_lots_are_drawn_as_they_were(result):
    study = result.manifest["study"] | {"graph": None, "plans": {}, "effects": {}}
    counts = result.counts.rename({"treatment": "x", "outcome": "y"})
    frames = {source: counts.filter(source=source) for source in ("trial", "registry")}
    today = poc.analyze(study, **frames, population=result.assignments.select("member", "site"))
    assert today.assignments.equals(result.assignments)
    assert today.strata.filter(pl.col("site") == "west")["stratum_id"][0] == WEST
