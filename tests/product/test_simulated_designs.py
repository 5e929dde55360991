"""`poc simulate` makes each design, and its study finds the truth that it was made from."""

import tomllib
from pathlib import Path

import polars as pl
import pytest
from report.studies import page_of, text_of

import poc_core as poc
from poc_core.flows.terminal import show_answers
from poc_core.simulate import files, scenarios
from poc_core.simulate.fieldwork import DESIGNS

RISK = "P(Y[x2] = y3)"


@pytest.fixture
def simulated(poc_command):
    def simulate(*designs, options=("--query", RISK, "--registry", 0)):
        words = "--out", "it", "--strata", 2, "--trial", 20_000, *options, "--design", *designs
        assert poc_command("simulate", *words).code == 0
        path = Path("it/study.toml")  # a miss should show a bias, and not bad luck
        path.write_text(f"confidence = 0.999\n{path.read_text()}")
        return tomllib.loads(path.read_text())

    return simulate


def covers(study):
    """For each question, whether the whole population's interval holds the truth."""
    path = next(Path("it").glob("truth.*"))
    truth = (pl.read_csv if path.suffix == ".csv" else pl.read_parquet)(path)
    rows = (
        poc.analyze(study).rollups.filter(by="").join(truth.filter(pl.first().is_null()), "query")
    )
    return rows.select(pl.col("truth").is_between("ci_lower", "ci_upper")).to_series().to_list()


@pytest.mark.parametrize(
    ("design", "table", "keys"),
    [
        ("waves", "trial", ["randomized_by"]),
        ("weights", "trial", ["weight"]),
        ("censoring", "outcome", ["time", "horizon", "event_free", "censoring"]),
        ("noncompliance", "trial", ["assigned"]),
    ],
)
def test_a_design_misleads_unless_it_is_declared(simulated, design, table, keys):
    study = simulated(design)
    assert set(covers("it")) == {True}
    study[table] = {key: value for key, value in study[table].items() if key not in keys}
    study["trial"]["path"], study["queries"] = "it/trial.parquet", {"query": RISK}
    assert covers(study) == [False]


def test_clusters_are_randomized_whole_and_fare_alike(simulated):
    study = simulated("clusters")
    records = pl.read_parquet("it/trial.parquet")
    assert records.n_unique(["cluster", "treatment"]) == records["cluster"].n_unique() == 200
    study["trial"] = {"path": "it/trial.parquet"}
    width = pl.col("ci_upper") - pl.col("ci_lower")
    declared, naive = (poc.analyze(each).rollups.select(width).item() for each in ("it", study))
    assert declared > 2 * naive
    assert covers("it") == [True]


@pytest.mark.parametrize("layout", ["csv", "counts"])
def test_all_designs_together_and_their_statement(simulated, layout, capsys, tmp_path):
    simulated(*DESIGNS, options=("--scenario", "clinic", "--format", layout, "--clusters", 300))
    assert covers("it") == [True] * 6
    result = poc.analyze("it")
    design = result.manifest["design"]
    assert design["allocation"] == {"given": "randomized_by", "columns": ["wave"]}
    assert design["clusters"]["registry"]["about"] == pytest.approx(300, abs=25)
    assert poc.ask(result, "P(Y[drug] = worse)").manifest["design"] == design
    show_answers(result)
    for text in capsys.readouterr().out, text_of(page_of(result, tmp_path)):
        assert "'assigned' acts only through the treatment" in text
        assert "clusters by 'cluster'" in text
        assert "registry is weighted by 'sampling_weight'" in text
        assert "outcome at 'days' = 365, with independent censoring" in text


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (("--design", "waves"), "needs --out"),
        (("--out", "it", "--design", "cluster"), "Did you mean 'clusters'?"),
        (("--out", "it", "--design", "waves", "--trial", 0), "belong to a trial"),
    ],
)
def test_mistakes(poc_command, words, said):
    done = poc_command("simulate", *words)
    assert (done.code, said in done.err) == (2, True)
    assert not Path("it").exists()


def test_a_quotients_truth_is_the_quotient_of_its_sums(tmp_path):
    scenario = scenarios.random(3, 2, 2, "RR(x1, x2, y1)", seed=0)
    files.write(scenario, tmp_path, trial=10, registry=0)
    risks = scenario.world.effects[:, :, 0]
    risks = [*risks, risks.mean(axis=0)]
    truth = pl.read_parquet(tmp_path / "truth.parquet")
    assert truth["query"].to_list() == ["query"] * 4
    assert truth["truth"].to_list() == pytest.approx([above / below for above, below in risks])
