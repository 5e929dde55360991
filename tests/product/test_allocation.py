"""A trial that was not allocated as its study says is stopped, and `poc check` says why."""

import tomllib
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import poc_core as poc
from poc_core.errors import InputError
from poc_core.records.allocation import files, sample
from poc_core.records.allocation.clues import clues
from poc_core.records.counting import scanning
from poc_core.study.load import load_study


def waves(treated=(0.1, 0.5), baseline=(0.2, 0.5), size=3000):
    """Simulated units on whom the treatment has no effect."""
    random, wave = np.random.default_rng(0), np.repeat(np.arange(len(treated)), size)
    x, y = (random.random(len(wave)) < np.array(rates)[wave] for rates in (treated, baseline))
    chance = np.where(x, np.array(treated)[wave], 1 - np.array(treated)[wave])
    sex = random.choice(["f", "m"], len(wave))
    return pl.DataFrame({"wave": wave, "sex": sex, "x": 1 * x, "y": 1 * y, "chance": chance})


def study(strata=(), **trial):
    return {
        "strata": list(strata),
        "report": False,
        "treatment": {"column": "x", "levels": [0, 1]},
        "outcome": {"column": "y", "levels": [0, 1]},
        "trial": trial,
        "queries": {"effect": "E(Y[1]) - E(Y[0])"},
    }


@pytest.fixture
def saved(tmp_path):
    def save(frame, by="wave"):
        (tmp_path / "trial").mkdir()
        for key, part in frame.partition_by(by, as_dict=True).items():
            part.write_csv(tmp_path / "trial" / f"{'-'.join(f'{k:03}' for k in key)}.csv")
        return str(tmp_path / "trial")

    return save


def refusal(keys, **frames):
    try:
        poc.analyze(keys, **frames)
    except InputError as error:
        return str(error)
    return ""


def test_waves_in_files_stop_a_run_also_from_the_lake(saved, tmp_path, monkeypatch):
    path = saved(waves())
    for _ in range(2):
        with pytest.raises(InputError, match=r"both allocation and outcome.*'1' is \d+\.\d% of"):
            poc.run(study(path=path), tmp_path / "out")
        monkeypatch.setattr(scanning, "read_part", None)
        monkeypatch.setattr(scanning, "read_and_copy", None)
    monkeypatch.undo()
    assert not (tmp_path / "out/latest.json").exists()
    assert "randomized_by" in refusal(study(["sex"], path=path))
    for keys in study(["wave"], path=path), study(path=path, randomized_by=["wave"]):
        assert not refusal(keys)


def test_a_drift_over_many_small_files_and_a_numeric_outcome(saved):
    frame = waves(np.linspace(0.2, 0.6, 100), np.linspace(0.1, 0.5, 100), size=40)
    spend = pl.col("y") * pl.int_range(pl.len()).mod(37)
    keys = study(path=saved(frame.with_columns(y=spend)))
    assert "files differ" in refusal(keys | {"outcome": {"column": "y", "range": [0, 40]}})


@pytest.mark.parametrize(
    ("frame", "by"),
    [
        (waves(baseline=(0.3, 0.3)), "wave"),
        (waves(baseline=(0.3, 0.3)).with_columns(y=pl.max_horizontal("x", "y")), "wave"),
        (waves().with_columns(y=pl.max_horizontal("x", "y")), "x"),
    ],
    ids=["allocation alone", "outcomes that the arms explain", "a file for each arm"],
)
def test_files_that_bias_nothing(saved, frame, by):
    assert not refusal(study(path=saved(frame, by)))


def test_files_of_one_allocation_are_not_counted_again(saved, monkeypatch):
    monkeypatch.setattr(files, "_by_file", None)
    assert not refusal(study(path=saved(waves(treated=(0.3, 0.3)))))


def test_a_few_clusters_can_differ_by_chance(saved):
    frame = waves(treated=(0.25, 0.75)).with_columns(school=pl.col("wave") * 2 + pl.col("x"))
    path = saved(frame)
    assert "files differ" in refusal(study(path=path))
    assert not refusal(study(path=path, cluster="school"))


def test_a_declaration_is_tested_against_the_strata():
    frame, strata = waves(), ["sex", "wave"]
    for declared in {"randomized_by": []}, {"randomized_by": ["sex"]}:
        text = refusal(study(strata, **declared), trial=frame)
        assert "column 'wave' predicts the arm" in text
        assert "'sex'" not in text
    for declared in {"randomized_by": ["Wave"]}, {"propensity": "chance"}:
        assert not refusal(study(strata, **declared), trial=frame)
    late = frame.with_columns(late=pl.col("wave"))
    assert not refusal(study(["late"], randomized_by=["wave"]), trial=late)


def test_strata_that_predict_the_arm_only_together():
    frame = waves().with_columns(site=(pl.col("sex") == "f") ^ (pl.col("wave") == 0))
    assert "together predict" in refusal(study(["sex", "site"], randomized_by=[]), trial=frame)


def test_wrong_propensities():
    frame = waves(treated=(0.2, 0.8))
    keys = study(["wave"], propensity="p", derive={"p": "0.5"})
    assert "column 'wave' predicts the arm" in refusal(keys, trial=frame)
    keys = study(propensity="p", derive={"p": "CASE WHEN x = 1 THEN chance ELSE 1 - chance END"})
    assert "chance of the arm that it got" in refusal(keys, trial=waves())
    two_of_five_arms = study(["wave"], propensity="p", derive={"p": "chance * 0.4"})
    assert not refusal(two_of_five_arms, trial=frame)


def test_weights_that_undo_a_subsample_of_controls():
    is_thinned = (pl.col("x") == 0) & (pl.col("sex") == "f")
    frame = waves((0.5,), (0.3,), 20_000).filter(~is_thinned | (pl.int_range(pl.len()) % 5 == 0))
    frame = frame.with_columns(w=1 + 4 * is_thinned)
    assert "'sex' predicts" in refusal(study(["sex"], randomized_by=[]), trial=frame)
    assert not refusal(study(["sex"], randomized_by=[], weight="w"), trial=frame)


def advice(tmp_path, frame, **trial):
    frame.write_parquet(tmp_path / "trial.parquet")
    return "\n".join(clues(load_study(study(path=tmp_path / "trial.parquet", **trial))))


ROW = pl.int_range(pl.len())


@pytest.mark.parametrize(
    ("column", "said"),
    [
        (pl.col("wave"), 'declare randomized_by = ["it"]'),
        (pl.lit(date(2026, 1, 1)).dt.offset_by(pl.format("{}d", ROW // 50)), "The month of 'it'"),
        (pl.format("{}.01.2026", ROW // 3000 + 1), "'it' predicts the arm"),
        (pl.col("chance"), 'propensity = "it"'),
        (ROW + 1000, "'it' looks like an id"),
        (ROW / 7, "band it in [derive]"),
        (pl.format("arm {}", "x").cast(pl.Categorical), "'it' only repeats the arm"),
        (ROW // 20 * 2 + pl.col("x"), 'cluster = "it"'),
        (pl.col("x") * (ROW % 5 > 0), 'assigned = "it"'),
    ],
)
def test_an_unused_column_that_predicts_the_arm(tmp_path, column, said):
    harmless = {"name": pl.format("unit {}", ROW), "list": pl.concat_list("x"), "none": None}
    text = advice(tmp_path, waves().select("x", "y", "sex", it=column, **harmless))
    assert said in text
    assert "\n" not in text


def test_what_is_declared_needs_no_advice(tmp_path):
    frame = waves().with_columns(id=ROW)
    assert advice(tmp_path, frame, propensity="chance") == ""
    assert advice(tmp_path, frame.drop("chance"), randomized_by="wave") == ""
    assert "'chance' follows from the arm" in advice(tmp_path, frame, randomized_by="wave")
    assert advice(tmp_path, frame.drop("chance"), where="wave = 1") == ""


def test_the_sample_is_bounded_and_from_every_file(saved, monkeypatch):
    monkeypatch.setattr(sample, "MOST_RECORDS", 1000)
    keys = study(path=saved(waves().drop("chance")))
    assert "'wave' predicts" in clues(load_study(keys))[0]
    monkeypatch.setattr(sample, "MOST_RECORDS", 10)
    assert not clues(load_study(keys))


def test_init_and_check_name_the_column(poc_command, saved):
    path = saved(waves().drop("chance").with_columns(pl.col("wave").alias("a\n\x1b[2Jb")))
    done = poc_command("init", "--trial", path, "--treatment", "x", "--outcome", "y")
    assert "Note: Column 'wave' predicts the arm" in done.out
    assert "\x1b" not in done.out
    text = Path("study.toml").read_text()
    assert "# Column 'wave' predicts the arm" in text
    assert "randomized_by" not in tomllib.loads(text)["trial"]
    done = poc_command("check", "study.toml")
    assert done.code == 2
    assert "the files differ" in done.err
    assert "Column 'wave' predicts the arm" in done.err
    Path("study.toml").write_text(
        text.replace('# randomized_by = ["wave"]  #', 'randomized_by = "wave"  #')
    )
    done = poc_command("check", "study.toml")
    assert "Design: allocation depends only on 'wave'" in done.out
    assert "predicts" not in done.out
