"""Covariates, with every kind of query and design. A discrete covariate has an exact reference:
the same study with that column among the strata."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from sklearn.dummy import DummyRegressor

import poc_core as poc
from benchmarks import covariates, designs
from benchmarks.precision import BINARY, EFFECT, PNS
from poc_core.stages import covariates as stage
from poc_core.stages import fitting

ENDS = ["lower", "upper", "ci_lower", "ci_upper"]
QUERIES = {
    "effect": EFFECT,
    "pns": "PNS(1, 0, 2)",
    "pn": "PN(1, 0, 2)",
    "sum": "2 * P(Y[1] > Y[0]) - 3 * P(Y[1] < Y[0])",
    "treated": "E(Y[1] | X = 1) - E(Y[0] | X = 1)",
}
THREE = BINARY | {"outcome": {"column": "y", "levels": [0, 1, 2]}, "queries": QUERIES}


def records(role, size, seed, mix=(0.3, 0.3, 0.4)):
    """The treatment never harms, and only `z` sways who takes it."""
    random = np.random.default_rng([seed, role == "trial"])
    z, s, luck = random.choice(3, size, p=mix), random.integers(2, size=size), random.random(size)
    x = 1 * (random.random(size) < (0.5 if role == "trial" else 0.25 + 0.25 * z))
    score = luck + np.array([-0.3, 0.3, 0.05])[z] + 0.05 * s + x * np.array([0.1, 0.15, 0.45])[z]
    return pl.DataFrame({"z": z, "s": s, "x": x, "y": np.digitize(score, [0.3, 0.75])})


def labelled(frame):
    return frame.with_columns(z=pl.format("kind {}", "z"))


def assert_like_strata(study, tolerance=0.012, **frames):
    frames = {role: labelled(frame) for role, frame in frames.items()}
    ours = poc.analyze(study | {"strata": ["s"], "covariates": ["z"]}, **frames)
    theirs = poc.analyze(study | {"strata": ["s", "z"], "rollups": [["s"]]}, **frames)
    assert ours.manifest["status"] == theirs.manifest["status"] == "ok"
    np.testing.assert_allclose(
        ours.rollups[ENDS], theirs.rollups.filter(by="")[ENDS], atol=tolerance
    )
    by_stratum = theirs.rollups.filter(by="s")[ENDS]
    np.testing.assert_allclose(ours.bounds[ENDS], by_stratum, atol=2 * tolerance)
    return ours


@pytest.mark.parametrize("assume", [[], ["Y[1] >= Y[0]"], ["unconfounded"]])
@pytest.mark.parametrize("roles", [["trial"], ["registry"], ["trial", "registry"]])
def test_a_discrete_covariate_gives_what_it_would_as_a_stratum(roles, assume):
    if assume == ["unconfounded"] and roles == ["trial"]:
        roles = [*roles, "registry", "population"]
    mixes = {"trial": (0.6, 0.2, 0.2), "registry": (0.3, 0.3, 0.4), "population": (0.1, 0.6, 0.3)}
    frames = {role: records(role, 30_000, 0, mixes[role]) for role in roles}
    assert_like_strata(THREE | {"assume": assume}, **frames)


@pytest.mark.parametrize("missing", ["bound", "drop"])
@pytest.mark.parametrize("assume", [[], ["unconfounded"]])
@pytest.mark.parametrize("outcome", [{"levels": [0, 1, 2]}, {"range": [-1, 3]}])
def test_blanks_fall_at_random_given_the_covariates_or_are_bounded(missing, assume, outcome):
    def blanked(role):
        frame, random = records(role, 30_000, 1), np.random.default_rng(2)
        lost = random.random((2, 30_000)) < [[0.03], [0.2]] * (frame["z"] * frame["x"]).to_numpy()
        lost[0] = random.random(30_000) < 0.02 * frame["z"].to_numpy()
        return frame.with_columns(
            pl.when(pl.Series(~is_lost)).then(name)
            for name, is_lost in zip("xy", lost, strict=True)
        )

    asked = {
        name: QUERIES[name] for name in (("effect", "pns") if "levels" in outcome else ("effect",))
    }
    keys = {
        "missing": missing,
        "assume": assume,
        "outcome": {"column": "y", **outcome},
        "queries": asked,
    }
    assert_like_strata(THREE | keys, 0.025, trial=blanked("trial"), registry=blanked("registry"))


def test_censoring_may_depend_on_the_covariates():
    random, frame = np.random.default_rng(3), records("trial", 40_000, 3)
    event = random.exponential(1 / (0.2 + 0.6 * frame["z"] + 0.3 * frame["x"]))
    end = random.exponential(1 / (0.1 + 0.7 * frame["z"]))
    frame = frame.with_columns(y=1 * (event < end), t=np.minimum(event, end).round(3))
    outcome = BINARY["outcome"] | {
        "time": "t",
        "horizon": 1,
        "event_free": 0,
        "censoring": "independent",
    }
    ours = assert_like_strata(
        BINARY | {"outcome": outcome, "queries": {"risk": "E(Y[1])"}}, trial=frame
    )
    truth = 1 - np.exp(-0.5 - 0.6 * np.arange(3)) @ [0.3, 0.3, 0.4]
    assert ours.rollups["ci_lower"].item() < truth < ours.rollups["ci_upper"].item()
    assert ours.without_covariates["ci_upper"].item() < truth


def test_noncompliance_takes_covariates():
    frame, random = records("trial", 30_000, 4), np.random.default_rng(4)
    takes = frame["x"] * (random.random(30_000) < 0.4 + 0.25 * frame["z"].to_numpy())
    luck = random.random(30_000) + 0.2 * takes - 0.3 * (frame["z"] - 1)
    frame = frame.with_columns(arm="x", x=takes, y=(luck > 0.6).cast(int))
    asked = {"itt": "ITT(1, 0)", "cace": "CACE(1, 0)", "effect": EFFECT, "takes": "P(X[1] = 1)"}
    assert_like_strata(BINARY | {"trial": {"assigned": "arm"}, "queries": asked}, trial=frame)


@pytest.mark.parametrize(
    "name", ["weights, 10 strata", "all together", "one coin, 200 unequal strata of 10"]
)
def test_a_useless_covariate_leaves_each_design_about_as_it_was(name):
    design = designs.DESIGNS[name]
    frame = design.draw(1, random := np.random.default_rng(0))
    study = design.study() | {"graph": None, "effects": {}, "rollups": [], "covariates": ["z"]}
    result = poc.analyze(study, trial=frame.with_columns(z=random.normal(size=len(frame))))
    ours, theirs = (each.row(0, named=True) for each in (result.rollups, result.without_covariates))
    width = theirs["ci_upper"] - theirs["ci_lower"]
    assert abs(ours["lower"] - theirs["lower"]) < width / 4
    assert ours["ci_upper"] - ours["ci_lower"] == pytest.approx(width, rel=0.2)


def test_nothing_is_extrapolated_to_units_that_the_trial_lacks():
    case, random = covariates.Case(covariates.linear, EFFECT), np.random.default_rng(0)
    trial = case.draw("trial", 6000, random).filter(pl.col("z0") < 0.5)
    population = case.draw("registry", 6000, random)
    study = BINARY | {"covariates": case.names, "queries": {"q": EFFECT}}
    row = poc.analyze(study, trial=trial, population=population).rollups.row(0, named=True)
    assert row["unknown_share"] == pytest.approx(0.31, abs=0.05)
    assert row["upper"] - row["lower"] == pytest.approx(2 * row["unknown_share"], abs=0.01)
    assert row["lower"] < case.truth()[0] < row["upper"]


@pytest.mark.parametrize("kind", ["label", "rare labels", "number", "blank"])
@pytest.mark.parametrize("lacking", ["trial", "takers"])
def test_what_a_sample_lacks_outright_is_bounded_whatever_the_learner(kind, lacking):
    random, size = np.random.default_rng(0), 3000
    is_other, noise = np.arange(size) % 3 == 0, random.random(size)
    z = {
        "label": np.where(is_other, "c", np.where(noise < 0.5, "a", "b")),
        "rare labels": np.char.add(
            np.where(is_other, "c", "a"), (noise * 300).astype(int).astype(str)
        ),
        "number": noise + is_other,
        "blank": np.where(is_other, np.nan, noise),
    }[kind]
    x, y = random.integers(2, size=(2, size))
    everyone = pl.DataFrame({"z": z, "x": x, "y": y})
    study = BINARY | {"covariates": ["z"], "queries": {"q": "E(Y[1])"}}
    if lacking == "trial":
        frames = {"trial": everyone.filter(~is_other), "population": everyone}
    else:
        frames, study["assume"] = (
            {"registry": everyone.with_columns(x=x * ~is_other)},
            "unconfounded",
        )
    row = poc.analyze(study, **frames, learner=DummyRegressor()).rollups.row(0, named=True)
    assert row["unknown_share"] == pytest.approx(1 / 3, abs=0.02)
    assert (row["lower"], row["upper"]) == pytest.approx((1 / 3, 2 / 3), abs=0.04)


@pytest.mark.parametrize(
    ("assume", "change", "words"),
    [
        ([], {"y": pl.when(x=1).then(0).otherwise("y")}, "cannot describe one population"),
        (
            ["unconfounded"],
            {"y": (pl.col("y") + (pl.int_range(pl.len()) % 12 == 0)).clip(0, 2)},
            "unconfounded",
        ),
        (["Y[1] <= Y[0]"], {}, "Y[1] <= Y[0]"),
    ],
)
def test_conflicts_and_false_assumptions_are_still_caught(assume, change, words):
    trial, registry = (records(role, 8000, 5) for role in ("trial", "registry"))
    frames = {"trial": trial, "registry": registry.with_columns(**change)}
    frames = {
        role: frame.with_columns(s=pl.int_range(pl.len()) % 97) for role, frame in frames.items()
    }
    study = THREE | {"strata": ["s"], "covariates": ["z"], "assume": assume}
    assert words in poc.analyze(study, **frames).manifest["conflict"]


def stored_study(folder, order, files):
    case, random = covariates.CASES["PNS, from a shifted trial"], np.random.default_rng(0)
    study = BINARY | {"covariates": case.names[:5], "strata": ["s"], "report": False}
    for role in ("trial", "registry"):
        frame = case.draw(role, 3000, random).with_columns(
            s=pl.col("z9") > 0, h=pl.col("z8").round(2)
        )
        (folder / role).mkdir(parents=True)
        for at, part in enumerate(
            frame.sample(fraction=1, shuffle=True, seed=order).iter_slices(3000 // files)
        ):
            part.write_parquet(folder / role / f"{at}.parquet")
        study[role] = {"path": folder / role, "cluster": ["h"] * (role == "trial")}
    return study | {"queries": {"pns": PNS, "pn": "PN(1, 0, 1)"}}


def test_streamed_records_give_equal_tables_in_any_order(tmp_path, monkeypatch):
    whole = poc.analyze(stored_study(tmp_path / "whole", 0, 1))
    monkeypatch.setattr(stage, "FITTED_ROWS", 1500)
    first, second = (
        poc.run(stored_study(tmp_path / str(n), n, n), tmp_path / f"out{n}") for n in (1, 3)
    )
    assert first.models["records"].max() < 3500
    for table in ("bounds", "rollups", "models", "trial_alone"):
        assert getattr(first, table).equals(getattr(second, table))
    np.testing.assert_allclose(first.rollups[0][ENDS], whole.rollups[0][ENDS], atol=0.03)


def test_unchanged_files_fit_nothing_and_a_stored_run_answers_again(tmp_path, monkeypatch):
    study = stored_study(tmp_path, 0, 1)
    first = poc.run(study, tmp_path / "out")
    monkeypatch.delattr(fitting.Default, "fit")
    assert poc.run(study, tmp_path / "out").rollups.equals(first.rollups)
    assert poc.ask(tmp_path / "out", study["queries"]).rollups.equals(first.rollups)
    assert poc.ask(first, study["queries"]).bounds.equals(first.bounds)
    (tmp_path / "out" / "lake").rename(tmp_path / "elsewhere")
    with pytest.raises(poc.InputError, match="Run the study again"):
        poc.ask(tmp_path / "out", PNS)


def test_a_selection_is_made_on_the_narrower_rows():
    actions = {"treat": f"10 * {PNS} - 0.8"}
    study = BINARY | {"strata": ["s"], "selection": {"rule": "confident", "actions": actions}}
    case = covariates.Case(covariates.linear)
    trial = case.draw("trial", 20_000, np.random.default_rng(0)).with_columns(s=pl.col("z9") > 0)
    plain, ours = (
        poc.analyze(study | {"covariates": names}, trial=trial).manifest["selection"]["total"]
        for names in ([], case.names[:5])
    )
    assert plain["units"] == 0 < ours["units"]
    assert ours["ci_lower"] < ours["units"] * (10 * case.truth()[0] - 0.8) < ours["ci_upper"]


@pytest.mark.parametrize("name", ["PNS, linear", "PNS, nonlinear"])
def test_covariates_give_most_of_the_narrowing_that_they_could(name):
    assert covariates.simulate(covariates.CASES[name], 5000, replicates=3)["narrowing"] > 0.87


@pytest.mark.parametrize("name", [name for name in covariates.CASES if "noise" in name])
def test_noise_costs_little(name):
    assert covariates.simulate(covariates.CASES[name], 500, replicates=4)["width"] < 1.1


@pytest.mark.parametrize(
    "name",
    [name for name in covariates.CASES if "bad" in name or "shift" in name or "adjusted" in name],
)
def test_intervals_cover(name):
    case = replace(covariates.CASES[name], covariates=8)
    assert covariates.simulate(case, 1000, replicates=8)["coverage"] >= 0.75


def test_copies_in_a_cluster_do_not_make_the_learner_overfit():
    random = np.random.default_rng(0)
    names = [f"z{at}" for at in range(8)]
    once = pl.DataFrame(random.normal(size=(400, 8)), names).with_row_index("home")
    once = once.with_columns(x=random.integers(2, size=400), y=random.integers(2, size=400))
    study = {"covariates": names, "trial": {"cluster": "home"}, "queries": {"q": "E(Y[1] - Y[0])"}}
    study["treatment"] = {"column": "x", "levels": [0, 1]}
    study["outcome"] = {"column": "y", "levels": [0, 1]}
    result = poc.analyze(study, pl.concat([once] * 8))
    ours, plain = (
        t["ci_upper"] - t["ci_lower"] for t in (result.rollups, result.without_covariates)
    )
    assert ours.item() < 1.08 * plain.item()
