"""What rests on a small sample stays in the output folder."""

import json

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import poc_core as poc
from operations.project import records
from operations.test_warehouse import database  # noqa: F401
from poc_core.report import write_report
from poc_core.results.withholding import withheld

KEYS = {
    "name": "small",
    "strata": ["site", "sex"],
    "rollups": [["site"], ["sex"]],
    "treatment": {"column": "arm", "levels": ["drug", "placebo"]},
    "outcome": {"column": "result", "levels": ["ill", "cured"]},
    "queries": {"cure": "P(Y[drug] = cured)", "takers": "P(Y[drug] = cured | X = drug)"},
    "selection": {"actions": {"give": "P(Y[drug] = cured) - P(Y[placebo] = cured)"}},
}
LABELS = {"stratum_id", "site", "sex", "by", "query", "action", "status"}


def uneven(seed, rows=900):
    """Sites from hundreds of records down to one, and some blank."""
    site = np.random.default_rng(100 + seed).geometric(0.2, rows)
    return records(seed, 1, rows).with_columns(site=pl.Series(site).replace(9, None).cast(str))


def is_small(labels, samples, least=5):
    sizes = [sum(all(row[k] == v for k, v in labels.items()) for row in it) for it in samples]
    return any(0 < size < least for size in sizes)


@pytest.mark.parametrize("assume", [[], ["unconfounded"]])
def test_exactly_the_rows_of_small_samples_are_withheld(assume):
    trial, registry = uneven(0), uneven(1)
    run = poc.analyze(KEYS | {"assume": assume}, trial, registry)
    view, seen = withheld(run), set()
    arms = [part.to_dicts() for part in trial.partition_by("arm")]
    taking = [registry.filter(arm=arm).to_dicts() for arm in ("drug", "placebo")]
    common = [*arms, registry.to_dicts(), *(taking if assume else [])]
    for table in ("strata", "bounds", "rollups", "trial_alone", "trial_alone_bounds", "selection"):
        pairs = zip(getattr(run, table).to_dicts(), getattr(view, table).to_dicts(), strict=True)
        for full, shown in pairs:
            labels = {key: full[key] for key in full.get("by", "site,sex").split(",") if key}
            hidden = is_small(labels, common + taking[: full.get("query") == "takers"])
            empty = {key: full[key] if key in LABELS else None for key in full}
            assert shown == (empty | {"status": "withheld"} if hidden else full)
            seen.add((table, hidden))
    assert len(seen) == 12
    hidden = view.strata.filter(status="withheld")["stratum_id"]
    assert view.counts.equals(run.counts.filter(~pl.col("stratum_id").is_in(hidden.implode())))
    assert view.manifest["quality"]["statuses"]["withheld"] == len(hidden)
    assert all(getattr(withheld(run, 0), it).equals(getattr(run, it)) for it in run.tables)


@pytest.mark.parametrize(("missing", "status"), [("bound", "ok"), ("drop", "withheld")])
def test_records_that_are_dropped_are_no_sample(missing, status):
    is_known = (pl.col("arm") == "placebo") | (pl.int_range(pl.len()).over("arm") < 2)
    trial = records(0, 1, 40).with_columns(pl.when(is_known).then("result"))
    run = poc.analyze(KEYS | {"strata": [], "rollups": [], "missing": missing}, trial)
    assert withheld(run).strata["status"].item() == status


def test_a_plan_rests_on_those_who_followed_it():
    rng = np.random.default_rng(0)
    columns = {name: rng.integers(2, size=300) for name in ("a", "z", "b", "y")}
    people = pl.DataFrame(columns | {"site": rng.geometric(0.3, 300).astype(str)})
    keys = {
        "strata": ["site"],
        "outcome": {"column": "y", "levels": [0, 1], "better": "higher"},
        "graph": {"dag": "a -> z -> b -> y; a -> y; z -> y"},
        "plans": {"both": "do(a = 1, b = 1)", "as_z": "do(a = 0, b = 1 if z = 1 else 0)"},
        "effects": {"gain": "as_z - both"},
    }
    keys["plans"]["learned"] = "do(a = 1, b = best(z))"
    view = withheld(poc.analyze(keys, registry=people))
    both, as_z = people.filter(a=1, b=1), people.filter(a=0, b=pl.col("z"))
    samples = {"both": [both], "as_z": [as_z], "gain": [both, as_z]}
    samples["learned"] = [both, people.filter(a=1, b=0)]
    for table in ("plans", "effects", "plan_outcomes"):
        rows = getattr(view, table).to_dicts()
        for row in rows:
            own = [sample.to_dicts() for sample in (people, *samples[row["query"]])]
            assert (row["status"] == "withheld") == is_small({"site": row["site"]}, own)
        assert {row["status"] for row in rows} == {"ok", "withheld"}
    assert set(view.plan_rules["site"]) <= set(
        view.plans.filter(query="learned", status="ok")["site"]
    )
    assert set(view.rollups["status"]) == {"ok"}
    assert view.strata["status"].eq("ok").sum() > view.effects["status"].eq("ok").sum()


def test_a_modelled_plan_counts_its_followers_too():
    rng = np.random.default_rng(0)
    people = pl.DataFrame({name: rng.integers(2, size=400) for name in ("a", "y")}).with_columns(
        age=rng.normal(size=400), site=pl.when(pl.int_range(400) < 7).then(1).otherwise(0)
    )
    keys = {"strata": ["site"], "covariates": ["age"], "graph": {"dag": "a -> y"}}
    keys |= {"outcome": {"column": "y", "levels": [0, 1]}, "plans": {"all": "do(a = 1)"}}
    run = poc.analyze(keys, registry=people)
    assert sorted(run.followers["n"]) == sorted(people.filter(a=1).group_by("site").len()["len"])
    least = run.followers["n"].min() + 1
    assert withheld(run, least).plans["site", "status"].rows() == [("0", "ok"), ("1", "withheld")]


def test_a_tiny_study_withholds_its_totals():
    run = poc.analyze(KEYS | {"strata": [], "rollups": []}, records(0, 1, 7))
    view = withheld(run)
    for table in ("bounds", "rollups", "policies", "gain_curve"):
        assert set(getattr(view, table)["status"]) == {"withheld"}
    assert view.manifest["selection"]["total"]["lower"] is None
    assert run.manifest["selection"]["total"]["lower"] is not None


def test_a_leaf_is_judged_by_the_records_that_answer_for_it():
    rng = np.random.default_rng(0)
    age, treated = rng.integers(20, 80, 1500), rng.random(1500) < 0.5
    cured = rng.random(1500) < 0.5 + 0.45 * treated * np.where(age > 60, 1, -1)
    trial = {"age": age, "arm": np.where(treated, "drug", "placebo")}
    trial = pl.DataFrame(trial | {"result": np.where(cured, "cured", "ill")})
    keys = KEYS | {"strata": [], "rollups": [], "covariates": ["age"], "queries": {}}
    run = poc.analyze(keys | {"selection": KEYS["selection"] | {"subgroups": 2}}, trial)
    sizes = run.subgroups["records"]
    assert (sizes * 10 / run.subgroups["units"]).is_between(0.7, 1.2).all()  # an arm of a fifth
    shown = withheld(run, sizes.min() + 1).subgroups
    assert (shown["status"] == "withheld").to_list() == (sizes == sizes.min()).to_list()
    assert shown["lower"].null_count() == shown["units"].null_count() == 1


@pytest.fixture
def lonely(tmp_path):
    """A study in which the site 77 is one person, in a file of their own."""
    (tmp_path / "trial").mkdir()
    records(0, 2, 400).write_csv(tmp_path / "trial/many.csv")
    alone = records(0, 1, 1).with_columns(site=77, arm=pl.lit("drug"), result=pl.lit("cured"))
    alone.write_csv(tmp_path / "trial/one.csv")
    people = records(0, 2, 50).with_columns(pl.col("site").replace(1, 77))
    people.with_row_index("id").write_csv(tmp_path / "people.csv")
    return KEYS | {
        "trial": {"path": tmp_path / "trial"},
        "population": {"path": tmp_path / "people.csv", "id": "id"},
    }


def test_one_persons_outcome_reaches_no_export(lonely, database, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    files = {kind: {"kind": kind, "path": f"shared.{kind}"} for kind in ("csv", "delta", "xlsx")}
    run = poc.run(lonely | {"exports": files | {"warehouse": database.export}})
    person = pl.col("site").cast(str) == "77", pl.col("sex") == records(0, 1, 1)["sex"].item()
    assert run.bounds.filter(*person, query="cure")["lower", "upper"].row(0) == (1, 1)
    readers = [
        lambda table: pl.read_csv(f"shared.csv/small_{table}.csv"),
        lambda table: pl.read_delta(f"shared.delta/small_{table}"),
        lambda table: pl.read_excel("shared.xlsx", sheet_name=table),
        lambda table: database.read(f"SELECT * FROM causal.small_{table}"),
    ]
    for read in readers:
        for table in ("strata", "bounds", "selection"):
            rows = read(table).filter(*person)
            assert set(rows["status"]) == {"withheld"}
            assert not rows.drop("run_id", *LABELS, strict=False).count().sum_horizontal().item()
        assert read("rollups").filter(person[0])["lower"].count() == 0
    assert_frame_equal(
        readers[-1]("assignments").drop("run_id"), run.assignments, check_row_order=False
    )
    manifest = json.loads(readers[-1]("runs")["manifest"].item())
    assert [file["rows"] for file in manifest["inputs"]] == [400, None, 50]
    assert manifest["withheld"]["strata"] == 1
    assert "withheld" in (run.folder / run.manifest["report"]).read_text()


@pytest.mark.parametrize("rows", [7, 40, 900])
def test_the_report_stands_however_much_is_withheld(rows, tmp_path):
    run = poc.analyze(KEYS, uneven(0, rows), uneven(0, rows))
    write_report(withheld(run), tmp_path / "report.html")
    assert "withheld" in (tmp_path / "report.html").read_text()
