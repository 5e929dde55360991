"""`poc init` writes a study that reads the same records, and overwrites nothing."""

import polars as pl
import pytest
from records.helpers import EXPECTED, FRAME, TEXT, cells, save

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
    assert study.queries["effect"] == r"""E(Y['it\'s "new"']) - E(Y['a\\b'])"""


@pytest.mark.parametrize("name", example_names())
def test_examples(name, tmp_path):
    study = load_study(init_example(tmp_path, name))
    assert all(list(tmp_path.glob(p)) for source in study.sources.values() for p in source.path)
    with pytest.raises(InputError, match="already has"):
        init_example(tmp_path, name)
    with pytest.raises(InputError, match=f"Did you mean '{name}'"):
        init_example(tmp_path, name + "s")
