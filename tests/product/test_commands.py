import json
import os
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import poc_core as poc
from poc_core.scaffold import example_names
from poc_core.schemas.tables import TABLES

ROOT = Path(__file__).parents[2]


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new, 1))


@pytest.fixture
def cancer(poc_command):
    assert poc_command("init", "--example", "cancer").code == 0
    edit("study.toml", "[treatment]", "report = false\n[treatment]")
    return lambda *words: poc_command("run", "study.toml", "--direct", "--out", "out", *words)


@pytest.mark.parametrize("name", example_names())
def test_every_example_runs_as_it_is(poc_command, runs, name):
    assert poc_command("init", name, "--example", name).code == 0
    assert poc_command("check", name).out.endswith("No problems found.\n")
    assert not Path(name, "results").exists()
    manifest, out = runs(name).manifest, runs(name).folder
    assert manifest == json.loads((out / "latest.json").read_text())
    assert (out / manifest["report"]).stat().st_size
    stored, in_memory = poc.load(out), poc.analyze(name)
    for table, paths in manifest["tables"].items():
        frame = pl.read_parquet([out / path for path in paths])
        unit_id = manifest["unit_id"] if table == "assignments" else None
        TABLES[table].model(manifest["strata"], unit_id).validate(frame)
        assert frame.equals(getattr(stored, table))
        assert frame.equals(getattr(in_memory, table))


def test_json_is_the_manifest_in_the_usual_folder(cancer, poc_command):
    shown = poc_command("run", ".", "--direct", "--json").out
    assert json.loads(shown) == json.loads(next(Path().glob("results/*/latest.json")).read_text())


def test_the_terminal_leads_with_the_population(cancer):
    done = cancer()
    assert done.out.startswith("Whole population")
    assert "0.0633 to 0.0989" in done.out
    assert "Strata: 1 ok" in done.out
    assert all(line.endswith("so far") for line in done.err.splitlines())  # if Numba compiles


@pytest.mark.parametrize(
    ("path", "old", "new", "message"),
    [
        ("study.toml", "trial.csv", "trail.csv", "trail.csv"),
        ("study.toml", '"therapy"', '"therapies"', "Did you mean 'therapy'"),
        ("study.toml", "[queries]", "[querys]", "Did you mean 'queries'"),
        ("study.toml", "[queries]", "[queries", "not valid TOML"),
        ("study.toml", "= death", "= dead", "Did you mean 'death'"),
        ("trial.csv", "cured", "curd", "Did you mean 'cured'"),
        ("trial.csv", ",80", ",-80", "-80"),
        ("trial.csv", ",80", ",80.5", "80.5"),
    ],
)
def test_a_mistake_exits_2_and_leaves_the_results(cancer, path, old, new, message):
    cancer()
    before = Path("out/latest.json").read_text()
    edit(path, old, new)
    done = cancer()
    assert (done.code, done.out) == (2, "")
    assert message in done.err
    assert Path("out/latest.json").read_text() == before
    assert len(list(Path("out/runs").iterdir())) == 1


def test_check_reports_the_study_and_the_sources_at_once(cancer, poc_command):
    edit("study.toml", "= death", "= dead")
    edit("trial.csv", "cured", "curd")
    edit("registry.csv", ",238", ",-238")
    done = poc_command("check", "study.toml")
    assert done.code == 2
    assert all(value in done.err for value in ("'dead'", "'curd'", "-238"))


def test_a_conflict_exits_3_and_is_kept_but_not_latest(cancer, poc_command):
    cancer()
    good = poc.load("out").manifest["run_id"]
    edit("registry.csv", "surgery,cured,20", "surgery,cured,500")
    done = cancer("--json")
    assert done.code == poc_command("check", ".").code == 3
    assert "P(X = surgery, Y = cured)" in done.err
    assert poc.load("out").manifest["run_id"] == good
    assert poc.load("out", json.loads(done.out)["run_id"]).bounds["lower"].is_null().all()
    with pytest.raises(poc.ConflictError):
        poc.run("study.toml", "out")
    assert poc.analyze("study.toml").strata["status"][0] == "conflict"
    edit("study.toml", "[treatment]", "max_conflict_share = 1\n[treatment]")
    assert cancer().code == 0


def test_assumptions_are_stated(cancer):
    edit("study.toml", "[treatment]", 'assume = ["Y[radiation] >= Y[surgery]"]\n[treatment]')
    assert "Assuming: Y[radiation] >= Y[surgery]" in cancer().out
    assert poc.load("out").manifest["assumptions"] == ["Y[radiation] >= Y[surgery]"]


def test_parameters_filter_and_can_be_overridden(cancer):
    edit("study.toml", "[treatment]", "params = { least = 0 }\n[treatment]")
    edit("study.toml", 'path = "trial.csv"', 'path = "trial.csv"\nwhere = "n > $least"')
    assert json.loads(cancer("--json", "--set", "least=7").out)["sources"]["trial"]["filtered"] == 1
    assert "Did you mean 'least'" in cancer("--set", "lest=7").err
    assert cancer("--set", "least=many").code == 2


def test_labels_stay_text_in_the_terminal(cancer):
    edit("study.toml", "regret =", '"[bold]x[/] \\u001b[31m" =')
    assert "[bold]x[/] ?[31m" in cancer().out


@pytest.mark.parametrize("example", ["clinic", "offers"])
def test_ask_gives_what_a_run_would_without_the_records(poc_command, example):
    poc_command("init", "--example", example)
    Path("study.toml").write_text(f"report = false\n{Path('study.toml').read_text()}")
    result = poc.run("study.toml", "out")
    for source in Path().glob("*.*"):
        source.unlink()
    again = poc.ask("out", result.manifest["study"]["queries"])
    assert again.bounds.equals(result.bounds)
    assert again.rollups.equals(
        result.rollups.filter(pl.col("query").is_in(again.bounds["query"].implode()))
    )
    text = next(iter(result.manifest["study"]["queries"].values()))
    answer = json.loads(poc_command("ask", "out", text, "--json").out)
    assert answer["rollups"][0]["ci_lower"] == result.rollups["ci_lower"][0]
    assert poc_command("ask", "out", "P(").code == 2


def test_a_stratum_named_like_a_column_is_renamed(poc_command):
    poc_command("init", "--example", "clinic")
    edit(
        "study.toml",
        '["sex", "age_band"]',
        '["status", "age_band"]\nderive.status = "sex"\nreport = false',
    )
    result = poc.run("study.toml", "out")
    assert result.bounds.columns[:3] == ["stratum_id", "stratum_status", "age_band"]
    assert poc.ask(result, "P(X = drug)").bounds["stratum_status"][0] == "female"


@pytest.mark.parametrize("layout", ["parquet", "csv", "counts"])
def test_simulated_records_are_seeded_and_hold_their_truth(poc_command, layout):
    for folder in "ab":
        words = "--out", folder, "-m", 3, "--strata", 4, "--trial", 40_000, "--format", layout
        assert poc_command("simulate", *words).code == 0
    assert poc_command("simulate", *words).code == 2
    first, second = poc.analyze("a"), poc.analyze("b")
    assert first.counts.equals(second.counts)
    assert first.strata["n_trial"].sum() == 40_000
    truth = (pl.read_parquet if layout == "parquet" else pl.read_csv)(
        next(Path("a").glob("truth.*"))
    )
    rows = pl.concat([first.bounds, first.rollups.drop("by")])
    assert ((rows["ci_lower"] <= truth["truth"]) & (truth["truth"] <= rows["ci_upper"])).all()


def test_the_papers_simulation(poc_command):
    done = poc_command("simulate", "-m", 3, "--query", "P(Y[x1] = y1, Y[x2] = y2, Y = y1)")
    rows = [line.split() for line in done.out.splitlines() if "%" in line]
    assert [(row[0], row[2]) for row in rows] == [("sharp", "100.0%"), ("li-pearl", "100.0%")]
    assert 0 < float(rows[0][1]) <= float(rows[1][1])
    assert Path("poc-simulation.png").read_bytes().startswith(b"\x89PNG")


def test_only_the_flow_imports_prefect_and_help_imports_nothing_heavy(tmp_path):
    program = f"""
import sys, poc_core as poc, poc_core.flows.cli
assert not {{"numpy", "polars", "pydantic"}} & set(sys.modules)
poc.run({str(ROOT / "data" / "cancer")!r}, {str(tmp_path)!r})
poc.load({str(tmp_path)!r}).bounds, poc.bound
assert "prefect" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_terminal_that_lacks_a_labels_script(cancer):
    edit("study.toml", "regret =", '"S\\u00fcd" =')
    command = [Path(sys.executable).with_name("poc"), "run", ".", "--direct"]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert rb"S\xfcd" in printed


def test_init_writes_a_selection_and_assign_applies_it(poc_command):
    assert poc_command("init", "shop", "--example", "shop").code == 0
    given = "--trial shop/trial.parquet --treatment offer --outcome bought --strata channel"
    terms = "--population shop/customers.parquet --id customer --value 40 --cost 2 --budget 1000"
    assert poc_command("init", "mine", *given.split(), *terms.split()).code == 0
    assert "selection (learned)" in poc_command("run", "mine", "--direct", "--out", "out").out
    expected = poc.load("out").assignments
    assert expected["action"].count() == 500
    for name, read in (("new.parquet", pl.read_parquet), ("new.csv", pl.read_csv)):
        assert poc_command("assign", "out", "shop/customers.parquet", "--out", name).code == 0
        assert read(name)["action"].equals(expected["action"])
    assert "exists" in poc_command("assign", "out", "shop/customers.parquet", "--out", name).err
