"""What changed since the last run."""

import json
import math

import polars as pl
import pytest

import poc_core as poc
from operations.project import records
from operations.test_withholding import KEYS
from poc_core import publishing
from poc_core.results.change_words import sentences
from poc_core.results.changes import changes

ENDS = ("lower", "upper")
ASKED = KEYS | {
    "queries": {"cure": "P(Y[drug] = cured)", "pns": "PNS(drug, placebo, cured)"},
    "selection": KEYS["selection"] | {"rule": "confident"},
}


def harmed(frame, site):
    """The drug no longer cures anyone at one site."""
    is_hit = (pl.col("site") == site) & (pl.col("arm") == "drug")
    return frame.with_columns(result=pl.when(is_hit).then(pl.lit("ill")).otherwise("result"))


def test_answers_beyond_their_error_and_decisions():
    people = records(2, 4, 100).with_row_index("id")
    keys = ASKED | {"population": {"id": "id"}}
    old = poc.analyze(keys, records(0, 4, 4000), population=people)
    new = poc.analyze(keys, harmed(records(1, 5, 4000), 2), population=people)
    found = changes(old, new, examples=None)

    expected, before = set(), {(r["stratum_id"], r["query"]): r for r in old.bounds.to_dicts()}
    for row in new.bounds.filter(pl.col("site") != "4").to_dicts():
        pair = before[row["stratum_id"], row["query"]], row
        error = math.hypot(*(max(abs(it[f"ci_{e}"] - it[e]) for e in ENDS) for it in pair))
        if any(abs(pair[0][end] - row[end]) > error for end in ENDS):
            expected.add((f"site: {row['site']}, sex: {row['sex']}", row["query"]))
    moved = {(r["group"], r["name"]) for r in found["answers"]["rows"] if r["table"] == "bounds"}
    assert moved == expected >= {("site: 2, sex: F", "cure"), ("site: 2, sex: M", "pns")}
    assert len(moved) < 7
    assert ("rollups", "site: 2") in {(r["table"], r["group"]) for r in found["answers"]["rows"]}
    turned = [r for r in found["decisions"]["rows"] if r["table"] == "selection"]
    assert [(r["old"], r["new"]) for r in turned] == [("chosen (gains)", "not chosen (loses)")] * 2
    assert found["units_reassigned"] == (people["site"] == 2).sum()
    assert (found["strata_added"], found["strata_removed"]) == (2, 0)


def test_equal_runs_differ_in_nothing_and_other_strata_are_not_compared():
    run = poc.analyze(ASKED, records(0, 4, 400))
    assert sentences(changes(run, run))[1:] == [
        "No answer moved by more than its error.",
        "No status changed.",
    ]
    other = poc.analyze(ASKED | {"strata": ["sex", "site"]}, records(0, 4, 400))
    found = changes(run, other)
    assert (found["settings"], found["answers"]["count"]) == (["strata"], 0)
    assert "bounds" in found["left_out"]


@pytest.fixture
def changed(project):
    """Two runs, between which the one person of site 77 was cured and site 0 fell into conflict."""
    trial, path = pl.read_csv(project.folder / "trial.csv"), project.folder / "trial.csv"
    project.write_study(top="confidence = false\nmax_conflict_share = 1")
    alone = trial.head(1).with_columns(site=pl.lit(77, pl.Int64), arm=pl.lit("drug"))
    pl.concat([trial, alone.with_columns(result=pl.lit("ill"))]).write_csv(path)
    poc.run(project.study)
    pl.concat([harmed(trial, 0), alone.with_columns(result=pl.lit("cured"))]).write_csv(path)
    project.add_day()
    return project


def test_the_manifest_quotes_nothing_withheld_and_poc_diff_has_all(changed):
    recorded = poc.run(changed.study).manifest["changes"]
    assert ("ok", "conflict") in {(row["old"], row["new"]) for row in recorded["statuses"]["rows"]}
    full = json.loads(changed.poc("diff", "--json", target="results/nightly")[0])
    theirs = sum("site: 77" in row["group"] for row in full["answers"]["rows"])
    assert full["answers"]["count"] - recorded["answers"]["count"] == theirs > 0
    assert "site: 77" not in json.dumps(recorded)
    shown = changed.poc("diff", full["run_id"], full["since"], target="results/nightly")[0]
    assert "The registry went from 4,000 rows to 2,000 (files: 1 gone)." in shown


def test_a_run_compares_only_the_roll_ups_of_large_tables(changed, monkeypatch):
    monkeypatch.setattr(publishing, "MOST_COMPARED", 5)
    recorded = poc.run(changed.study).manifest["changes"]
    assert {row["table"] for row in recorded["answers"]["rows"]} == {"rollups"}
    assert recorded["left_out"] == ["strata", "bounds"]
