"""Plans from a study file and records to the published tables."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import poc_core as poc
from benchmarks.plan_coverage import DESIGNS, delta_margins, simulate
from poc_core.errors import InputError

ROOT = Path(__file__).parents[2]
CODIACS = ROOT.parent / "shared/data/codiacs/codiacs.csv"


def run_example(name, out):
    return poc.run(ROOT / "data" / name / "study.toml", out=out)


def by_query(rows, column="lower"):
    return dict(rows.select("query", column).rows())


def covers(rows, truth):
    value = pl.col("query").replace_strict(truth)
    return rows.select(value.is_between("ci_lower", "ci_upper").all()).item()


def test_the_aspirin_example(tmp_path):
    result = run_example("aspirin", tmp_path)
    expected = {"total": 0.46, "direct": 0.32, "indirect": 0.035, "remainder": 0.14}
    expected |= {"with_aspirin": 0.5, "without_aspirin": 0.2}
    assert by_query(result.effects) == pytest.approx(expected)
    assert by_query(result.rollups, "ci_upper") == pytest.approx(expected)


def test_the_two_step_example_recovers_its_model(tmp_path):
    truth = {"never": 0.4, "early": 0.5, "late": 0.55, "always": 0.65, "gain": 0.25}
    rollups = run_example("two-step", tmp_path).rollups
    assert by_query(rollups) == pytest.approx(truth, abs=0.01)
    assert covers(rollups, truth)


def test_the_adaptive_example_learns_to_treat_the_symptom(tmp_path):
    result = run_example("adaptive", tmp_path)
    rule = [("x1", "", "1"), ("x2", "z = 0", "0"), ("x2", "z = 1", "1")]
    assert result.plan_rules.select("action", "when", "choice").rows() == rule * 2
    truth = 0.6 * 0.674 + 0.4 * 0.646
    assert covers(result.rollups.filter(query="optimal"), {"optimal": truth})


def test_an_unidentified_plan_is_refused_before_any_record_is_read(tmp_path):
    study = {
        "outcome": {"column": "y", "levels": [0, 1]},
        "registry": {"path": str(tmp_path / "absent.csv")},
        "graph": {"file": str(ROOT / "data/two-step/model.dagitty")},
        "plans": {"p": "do(x1 = 1, x2 = 1 if z = 1 else 0)"},
    }
    with pytest.raises(InputError, match="x1 <- u1 -> z -> x2 -> y stays open"):
        poc.analyze(study)


def test_effects_share_a_study_with_queries_and_read_their_own_source():
    rng = np.random.default_rng(1)
    trial, registry = (
        pl.DataFrame(
            {
                "Action": rng.choice(sites, 600),
                "arm": rng.choice(["Low-dose", "none"], 600),
                "M": rng.choice([True, False], 600),
                "y": rng.integers(2, size=600),
            }
        )
        for sites in (["a", "b"], ["a", "b", "c"])
    )
    study = {
        "strata": ["action"],
        "treatment": {"column": "arm", "levels": ["none", "low-dose"]},
        "outcome": {"column": "y", "levels": [0, 1]},
        "queries": {"lift": "P(Y[low-dose] = 1) - P(Y[none] = 1)"},
        "graph": {"dag": "dag { ARM -> m -> Y; ARM -> Y }", "source": "trial"},
        "plans": {"by_site": "do(arm = low-dose if action = A else none, m = true)"},
        "effects": {"total": "TE(low-dose, none)"},
    }
    result = poc.analyze(study, trial=trial, registry=registry.drop("M"))
    assert result.effects["lower"][:2].to_list() == pytest.approx(
        result.bounds["lower"][:2].to_list()
    )
    treated = trial.filter(Action="a", arm="Low-dose", M=True)["y"].mean()
    assert result.plans["lower"][0] == pytest.approx(treated)
    assert result.plans["unknown_share"].to_list() == [0, 0, 1]
    study["plans"] = {"by_site": "do(arm = low-dose if action = d else none)"}
    with pytest.raises(InputError, match="'action' has no level 'd'"):
        poc.analyze(study, trial=trial, registry=registry)


@pytest.mark.skipif(not CODIACS.exists(), reason="the CODIACS records are not here")
def test_the_codiacs_trial():
    plans = {"stay": "do(A1 = 1, A2 = 1)", "switch": "do(A1 = 0, A2 = 0 if O2 = 1 else 1)"}
    study = {
        "outcome": {"column": "Y", "range": [-63, 63], "better": "higher"},
        "trial": {"path": str(CODIACS)},
        "graph": {"dag": "dag { A1 -> { O2 A2 Y }; O2 -> { A2 Y }; A2 -> Y; O2 <-> Y }"},
        "plans": plans | {"optimal": "do(A1 = best(), A2 = best(A1, O2))"},
    }
    result, records = poc.analyze(study), pl.read_csv(CODIACS)

    def by_hand(first, second):
        arm = records.filter(A1=first)
        return np.mean([arm.filter(O2=seen, A2=second[seen])["Y"].mean() for seen in arm["O2"]])

    expected = {"stay": by_hand(1, (1, 1)), "switch": by_hand(0, (1, 0))}
    expected["optimal"] = by_hand(1, (0, 0))
    assert by_query(result.plans, "upper") == pytest.approx(expected)
    # The optimum rests on cells of two and five patients, so it is no sure improvement.
    assert by_query(result.plans, "ci_lower")["optimal"] < expected["stay"]


@pytest.mark.parametrize("name", DESIGNS)
def test_intervals_cover_and_are_nearly_as_narrow_as_the_delta_methods(name):
    runs = [simulate(DESIGNS[name], records, 1000) for records in (100, 3000, 100_000)]
    assert min(run["coverage"].min() for run in runs) >= 0.94
    assert (runs[-1]["margin"].to_numpy() <= 1.3 * delta_margins(DESIGNS[name], 100_000)).all()


@pytest.mark.parametrize("name", ["two steps", "no effect", "mediation"])
@pytest.mark.parametrize(
    ("strata", "records", "groups"), [(3, 3000, 2000), (40, 60, 300), (2000, 4, 10)]
)
def test_rollups_cover_the_truth(name, strata, records, groups):
    """Each group is a replicate, whose strata all come from the design."""
    design = DESIGNS[name]
    cells = design.table()
    draws = np.random.default_rng(strata).multinomial(records, cells["p"], groups * strata)
    counts = design.counts(draws).with_columns(group=pl.col("s") // strata)
    study = design.study() | {"strata": ["group", "s"], "rollups": [["group"]]}
    rollups = poc.analyze(study, registry=counts).rollups.filter(by="group")
    truth = pl.col("query").replace_strict(by_query(design.truth()))
    coverage = rollups.group_by("query").agg(hit=truth.is_between("ci_lower", "ci_upper").mean())
    assert coverage["hit"].min() >= 0.95 - 3 * np.sqrt(0.95 * 0.05 / groups)  # simulation error
