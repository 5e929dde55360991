"""`poc init` writes a study that reads the same records, and overwrites nothing."""

import re

import polars as pl
import pytest
from records.helpers import EXPECTED, FRAME, TEXT, cells, save

import poc_core as poc
from poc_core.errors import InputError
from poc_core.records import count_records
from poc_core.runner import Threads
from poc_core.scaffold import example_names, init_example, init_from_files
from poc_core.study.load import load_study

COLUMNS = {"treatment": "arm", "outcome": "result"}


def test_from_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path, TEXT)
    save(tmp_path, FRAME.group_by(pl.all()).len("n").write_csv(), "registry.csv")
    files = {"trial": "trial.csv", "registry": "registry.csv", "strata": ["site"]}
    study = load_study(init_from_files("study", **files, **COLUMNS))
    tally = count_records(study, dict.fromkeys(study.sources, ("arm", "result")), runner=Threads())
    assert cells(tally) == cells(tally, "registry") == EXPECTED
    assert study.queries["pns"] == "PNS('drug', 'placebo', 'cured')"
    with pytest.raises(InputError, match=r"already has 'study\.toml'"):
        init_from_files("study", **files, **COLUMNS)


def test_a_measure_gets_a_range_and_a_label_its_quotes(tmp_path):
    frame = pl.DataFrame({"arm": ['it\'s "new"', "a\\b"] * 10, "result": range(20), "n": range(20)})
    path = save(tmp_path, frame.write_csv())
    study = load_study(init_from_files(tmp_path, trial=path, **COLUMNS))
    assert (study.outcome.range, study.trial.count) == ((0, 19), None)
    assert study.queries == {"mean_{x}": "E(Y[{x}])"}
    frame = frame.with_columns(pl.col("arm").replace("a\\b", "Placebo"))
    study = load_study(
        init_from_files(tmp_path / "b", trial=save(tmp_path, frame.write_csv()), **COLUMNS)
    )
    assert study.queries["effect"] == r"""E(Y['it\'s "new"']) - E(Y['Placebo'])"""


def written(folder, arms, results, separator=","):
    frame = pl.DataFrame({"arm": arms}).join(pl.DataFrame({"result": results}), how="cross")
    path = save(folder, frame.write_csv(separator=separator))
    return init_from_files(folder, trial=path, registry=path, separator=separator, **COLUMNS)


@pytest.mark.parametrize(
    ("arms", "results", "unknown"),
    [
        ([0, 1], [0, 1, 9], "which outcome is the target"),
        (["a", "b"], ["no", "yes"], "which arm is the control"),
        ([1, 2], [1, 2], "which arm is the control or which outcome is the target"),
        (["standard dose", "high dose", "sham"], [0, 1], "which arm is the control"),
        (["drug + placebo", "both"], [0, 1], "which arm is the control"),
        (["placebo", "control", "drug"], [0, 1], "which arm is the control"),
    ],
)
def test_what_the_labels_do_not_say_is_left_to_the_user(arms, results, unknown, tmp_path):
    path = written(tmp_path, arms, results)
    text = path.read_text()
    assert f"The labels do not say {unknown}.\n" in text
    assert '# na = { "result" = [-99] }' in text
    shares = poc.analyze(path).bounds["lower"].to_list()
    assert shares == pytest.approx([1 / len(results)] * len(arms) * len(results))
    text = re.sub(r'(?m)^# ("?(pns|reverse|effect|pn|ps)(_{x}")? =)', r"\1", text)
    path.write_text(text.replace("CONTROL", f"'{arms[0]}'").replace("TARGET", f"'{results[0]}'"))
    assert any(name.startswith("pns") for name in poc.analyze(path).bounds["query"])


def test_every_treated_arm_is_compared_with_the_control(tmp_path):
    path = written(tmp_path, ["high", "placebo", "low"], [False, True], separator=" ")
    study = load_study(path)
    assert (study.trial.separator, study.queries["pns_{x}"]) == (" ", "PNS({x}, 'placebo', 'true')")
    assert poc.analyze(path).bounds.filter(query="pns_low")["upper"].item() == 0.5


@pytest.mark.parametrize("name", example_names())
def test_examples(name, tmp_path):
    study = load_study(init_example(tmp_path, name))
    places = [each for one in study.sources.values() for each in (one, *one.tables.values())]
    assert all(list(tmp_path.glob(path)) for place in places for path in place.path)
    with pytest.raises(InputError, match="already has"):
        init_example(tmp_path, name)
    with pytest.raises(InputError, match=f"Did you mean '{name}'"):
        init_example(tmp_path, name + "s")
