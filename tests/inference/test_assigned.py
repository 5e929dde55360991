"""A trial whose arms only assign, from the study file to the report. The data are simulated, but
for vitamin A, whose counts are from Sommer and Zeger (1991), and the job-search trial."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import poc_core as poc
from benchmarks import noncompliance
from poc_core.report import write_report

JOBS = Path(__file__).parents[3] / "shared/data/jobs/jobs.csv"
ANSWER = ["lower", "upper", "ci_lower", "ci_upper", "unknown_share"]
EFFECT = "E(Y[1]) - E(Y[0])"


def study(*queries, trial=None, **keys):
    return {
        "treatment": {"column": "x", "levels": [0, 1]},
        "outcome": {"column": "y", "levels": [0, 1]},
        "trial": {"assigned": "z", **(trial or {})},
        "queries": {f"q{at}": text for at, text in enumerate(queries)},
        **keys,
    }


def counted(*tables):
    """Each table is a stratum's (arm, taken, outcome), flattened."""
    counts = np.reshape(tables, (len(tables), -1, 2, 2))
    return pl.DataFrame(dict(zip("szxy", np.nonzero(counts), strict=True), n=counts[counts > 0]))


def records(size=3000, seed=0):
    """Those who would take it anyway do better. Among compliers, it adds 0.2."""
    random = np.random.default_rng(seed)
    kind, z = random.choice(3, size, p=[0.25, 0.55, 0.2]), random.integers(2, size=size)
    x = np.choose(kind, [0, z, 1])
    y = random.random(size) < 0.15 + 0.2 * kind + 0.2 * x
    columns = {"s": random.integers(4, size=size), "z": z, "x": x, "y": y * 1}
    return pl.DataFrame(columns | {"w": random.uniform(1, 3, size), "c": np.arange(size) // 5})


def blanked(frame, *columns):
    return frame.with_columns(
        pl.when(pl.int_range(pl.len()) % (11 + 2 * at) > 0).then(name)
        for at, name in enumerate(columns)
    )


def test_vitamin_a():
    trial = counted([74, 11514, 0, 0, 34, 2385, 12, 9663])
    effect, cace = poc.analyze(
        study(EFFECT, "CACE(1, 0)", trial={"count": "n"}), trial
    ).bounds.rows(named=True)
    assert (effect["lower"], effect["upper"]) == pytest.approx((-0.1946, 0.0054), abs=5e-5)
    assert cace["lower"] == cace["upper"] == pytest.approx(0.00323, abs=5e-6)
    # Wald's interval takes it as known that no control could have had the vitamin.
    assert (cace["ci_lower"], cace["ci_upper"]) == pytest.approx((0.0010, 0.0055), abs=3e-4)


@pytest.mark.skipif(not JOBS.exists(), reason="needs the job-search trial")
def test_a_numeric_outcome_gets_walds_ratio():
    trial = pl.read_csv(JOBS).select(z="treat", x="comply", y="depress2")
    keys = study("CACE(1, 0)", outcome={"column": "y", "range": [1, 5]})
    row = poc.analyze(keys, trial).bounds.row(0, named=True)
    change = trial.group_by("z").mean().sort("z").select(pl.all().diff().last())
    assert row["lower"] == row["upper"] == pytest.approx(change["y"][0] / change["x"][0])
    assert 0.25 < row["ci_upper"] - row["ci_lower"] < 0.38


@pytest.mark.parametrize("outcome", [{"levels": [0, 1]}, {"range": [-1, 3]}])
@pytest.mark.parametrize("blanks", ["", "x", "xyz"])
@pytest.mark.parametrize("design", [{}, {"weight": "w", "cluster": "c"}])
def test_itt_is_the_effect_of_the_arm(outcome, blanks, design):
    trial = blanked(records(), *blanks)
    keys = {"strata": ["s"], "outcome": {"column": "y", **outcome}}
    ours = poc.analyze(study("ITT(1, 0)", trial=design, **keys), trial)
    plain = study(EFFECT, **keys) | {
        "trial": design,
        "treatment": {"column": "z", "levels": [0, 1]},
    }
    theirs = poc.analyze(plain, trial)
    for table in ("bounds", "rollups"):
        found, expected = (getattr(each, table)[ANSWER].to_numpy() for each in (ours, theirs))
        assert found == pytest.approx(expected, abs=1e-9)


def test_past_the_limit_only_what_a_sample_records_is_answered():
    trial = records().with_columns(pl.col("z", "x") * 29)
    keys = {"treatment": {"column": "x", "levels": list(range(30))}}
    result = poc.analyze(study("ITT(29, 0)", "P(X[29] = 29, Y[29] = 1)", **keys), trial)
    same = poc.analyze(study("ITT(1, 0)", "P(X[1] = 1, Y[1] = 1)"), records())
    assert result.bounds[ANSWER].to_numpy() == pytest.approx(same.bounds[ANSWER].to_numpy())
    assert result.strata["p_conflict"][0] is None
    with pytest.raises(poc.InputError, match=r"at least 10\^54 response types"):
        poc.analyze(study("CACE(29, 0)", **keys), trial)


@pytest.mark.parametrize(
    ("name", "replicates"),
    [
        ("one-sided, 500 an arm", 400),
        ("monotone, 500 an arm", 400),
        ("defiers, 100 an arm", 400),
        ("one-sided, 100 strata of 20 an arm", 40),
    ],
)
def test_intervals_cover_and_are_near_walds(name, replicates):
    design = noncompliance.DESIGNS[name]
    coverage, width = noncompliance.measure(design, replicates)
    assert min(coverage.values()) >= (0.94 if replicates > 100 else 0.9)
    assert width <= 1.2 or not design.has_wald


def test_the_interval_closes_on_the_sharp_bounds_of_a_ratio():
    trial = counted(np.array([30, 45, 12, 13, 8, 14, 13, 65]) * 10**8)
    row = poc.analyze(study("CACE(1, 0)", trial={"count": "n"}), trial).bounds.row(0, named=True)
    assert row["upper"] - row["lower"] > 0.1
    assert (row["ci_lower"], row["ci_upper"]) == pytest.approx(
        (row["lower"], row["upper"]), abs=1e-3
    )


def test_the_instrumental_inequality_in_each_stratum():
    fits, strays = [40, 60, 0, 0, 20, 10, 30, 40], [10, 90, 0, 0, 13, 7, 30, 50]
    breaks = [5, 95, 0, 0, 60, 0, 20, 20]
    keys = study(EFFECT, "CACE(1, 0)", trial={"count": "n"}, strata=["s"], max_conflict_share=0.5)
    result = poc.analyze(keys, counted(fits, strays, breaks))
    strata = result.strata.sort("s")
    assert strata["status"].to_list() == ["ok", "repaired", "conflict"]
    assert strata["p_conflict"][2] < 0.001 < strata["p_conflict"][1]
    assert "instrumental inequality" in strata["detail"][2]
    assert result.bounds.drop_nulls("lower")["s"].sort().to_list() == ["0", "0", "1", "1"]
    assert result.manifest["status"] == "ok"


@pytest.mark.parametrize("culprit", ["trial", "registry"])
@pytest.mark.parametrize("excess", [0, 0.1])
def test_the_inequality_over_all_strata(culprit, excess):
    """Without the excess the tables lie on its edge, so half of the strata stray by chance."""
    usual, other = [0.3, 0.1, 0.3, 0.3], [0.3 + excess, 0.1, 0.3, 0.3 - excess]
    shares = [[0.3, 0.7, 0, 0], *([other, usual] if culprit == "trial" else [usual, other])]
    rows = counted(*np.random.default_rng(1).multinomial(30, shares, (200, 3)))
    frames = {"registry": rows.filter(z=2)} if culprit == "registry" else {}
    keys = study(
        EFFECT, trial={"count": "n"}, strata=["s"], **{role: {"count": "n"} for role in frames}
    )
    manifest = poc.analyze(keys, rows.filter(pl.col("z") < 2), **frames).manifest
    assert manifest["quality"]["conflict_share"] == 0
    assert (manifest["quality"]["p_pooled_conflict"] < 0.001) == bool(excess)
    assert ("instrumental inequality" in (manifest["conflict"] or "")) == bool(excess)


def test_assumptions_are_tested():
    def status(text, registry=None):
        return poc.analyze(study(EFFECT, assume=[text]), records(), registry).strata["status"][0]

    assert status("X[1] >= X[0]") == status("P(X[1] < X[0]) <= 0.05") == "ok"
    assert status("X[0] = 0") == status("X[1] <= X[0]") == "refuted"
    assert status("unconfounded", records().with_columns(y=1 - pl.col("x"))) == "refuted"


@pytest.mark.parametrize("design", [{}, {"weight": "w", "cluster": "c"}, {"randomized_by": []}])
@pytest.mark.parametrize("missing", ["bound", "drop"])
def test_a_stored_run_answers_again(design, missing, tmp_path):
    blanked(records(), *"xyz").rename({"s": "arm"}).write_parquet(tmp_path / "trial.parquet")
    records(seed=1).rename({"s": "arm"}).drop("z").write_parquet(tmp_path / "registry.parquet")
    keys = study(
        *("ITT(1, 0)", "CACE(1, 0)", "P(X[1] = *, X[0] = 0)", "P(X[1] = 1, Y[1] = 1)"),
        trial={"path": tmp_path / "trial.parquet", **design},
        registry={"path": tmp_path / "registry.parquet"},
        selection={"actions": {"offer": {"gain": "ITT(1, 0)", "cost": 0.01}, "give": EFFECT}},
        strata=["arm"],
        assume=["X[1] >= X[0]"],
        missing=missing,
        report=False,
    )
    result = poc.run(keys, tmp_path / "out")
    assert result.counts.columns == [column.name for column in result.columns("counts")]
    assert result.counts.columns[1:5] == ["arm", "source", "trial_arm", "treatment"]
    again = poc.ask(tmp_path / "out", keys["queries"])
    assert again.bounds.equals(result.bounds)
    for table in (result.rollups, result.trial_alone):
        cace = table.filter(query="q1").row(0, named=True)
        assert cace["ci_lower"] < 0.2 < cace["ci_upper"]


def test_the_report_speaks_of_arms(tmp_path):
    keys = study(
        "ITT(letter, none)",
        "E(Y[jab] - Y[nothing] | X[letter] = jab, X[none] = nothing)",
        treatment={"column": "x", "levels": ["nothing", "jab"]},
        trial={"arms": ["none", "letter"]},
        assume=["X[letter] >= X[none]"],
    )
    trial = records().with_columns(
        pl.col("z").replace_strict([0, 1], ["none", "letter"]),
        pl.col("x").replace_strict([0, 1], ["nothing", "jab"]),
    )
    write_report(poc.analyze(keys, trial), tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text().replace("<bdi>", "").replace("</bdi>", "")
    assert "ssigning letter instead of none changes the share of units with" in text
    assert "take nothing if assigned none and would take jab if assigned letter, giving jab" in text
    assert "take at least as high a treatment if assigned letter as if assigned none" in text


def test_a_graph_does_not_take_the_treatment_as_randomized():
    def effects(dag, registry=None, trial=None, **keys):
        keys = study(graph={"dag": dag}, effects={"total": "TE(1, 0)"}, **keys)
        return poc.analyze(keys, records(20_000) if trial is None else trial, registry).effects

    with pytest.raises(poc.InputError, match="identif"):
        effects("dag { z -> x -> y; x <-> y }")
    # The trial's takers do better by 0.37, which does not refute a registry's true 0.2.
    fair = counted([6600, 3400, 4600, 5400])
    assert effects("dag { x -> y }", fair.select(pl.col("x", "y").repeat_by("n").explode()))[
        "lower"
    ][0] == pytest.approx(0.2)
    # A stratum's label may be what confounds, so a blank one is not adjusted for.
    rows = effects("dag { z -> x -> y }", trial=blanked(records(), "s"), strata=["s"])
    assert rows.filter(pl.col("s").is_null())["unknown_share"][0] == 1


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (study("ITT(1, 0)") | {"trial": {}}, "Name the column of the arm"),
        (study() | {"trial": {"arms": [0, 1]}}, "levels of `assigned`"),
        (study(strata=["z"]), "named twice"),
        (study(trial={"arms": [0, 0]}), "must differ"),
        (study(method="li-pearl", registry={}), "needs full compliance"),
        (study("P(X[2] = 1)"), "'z' has no level '2'"),
        (study("P(X[1] > Y[1])"), "cannot be compared with an outcome"),
        (study("E(X[1])"), "takes outcomes"),
        (study("CACE(1, 0)", trial={"arms": [0, "letter"]}), "both an arm and a treatment"),
        (study("P(X[1] = X)", assume=["unconfounded"], registry={}), "does not say how X goes"),
        (study(assume=["X[1] > X[0]", "X[1] = 0"]), "no population at all"),
    ],
)
def test_refusals(keys, message):
    with pytest.raises(poc.InputError, match=message):
        poc.analyze(keys, records())
