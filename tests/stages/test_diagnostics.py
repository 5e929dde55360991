"""What a run with covariates refuses, names and shows. All records are simulated."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import poc_core as poc
from benchmarks.precision import BINARY, EFFECT
from poc_core.inference.association import Draws, p_unrelated
from poc_core.inference.profile import Trait, profile
from poc_core.models.learner import Default
from poc_core.report import write_report

SHARED = Path(__file__).parents[3] / "shared" / "data"
UNCONFOUNDED = {"assume": ["unconfounded"]}
NUMERIC = {"outcome": {"column": "after", "range": [0, 250]}}


def records(size=3000, seed=0, *, sway=0.0, shift=0.0):
    random = np.random.default_rng(seed)
    z, site = random.normal(shift, size=size), random.choice(["a", "b", "c"], size)
    x = 1 * (random.random(size) < expit(sway * (z + (site == "a"))))
    y = 1 * (random.random(size) < expit(z + x))
    weight = random.normal(100, 15, size)
    after = weight + x + random.normal(0, 1.5, size)
    luck = random.random(size)
    return pl.DataFrame(
        {"z": z, "site": site, "x": x, "y": y, "weight": weight, "after": after, "luck": luck}
    )


def analyze(covariates, keys=None, **frames):
    study = BINARY | {"covariates": covariates, "queries": {"effect": EFFECT}}
    return poc.analyze(study | (keys or {}), **frames)


class Tabulated:
    """The mean for each value of the last feature, so that what overlaps is known exactly."""

    def __init__(self, task):
        self.task = task

    @staticmethod
    def _last(features):
        return np.hstack([features.numbers, features.labels])[:, -1]

    def predict(self, features, fold):
        task = self.task
        arms = np.zeros(len(task.fold)) if task.arm is None else task.arm
        values, at = np.unique(self._last(features), return_inverse=True)
        is_like = values[:, None] == self._last(task.features)
        weights = np.array([is_like * task.weights * (arms == a) for a in range(task.arms)])
        return ((weights @ task.target + 1e-6) / (weights.sum(axis=2) + 2e-6))[:, at]


@pytest.fixture
def tabulated(monkeypatch):
    monkeypatch.setattr(Default, "fit", lambda self, task: Tabulated(task))


def notes(result):
    return "\n".join(result.manifest["notes"])


def test_balance_is_the_textbooks_before_weighting_and_small_after():
    frame = records(8000, sway=0.7).with_columns(
        weight=pl.when(pl.col("luck") > 0.1).then("weight"),
        site=pl.when(pl.int_range(pl.len()) > 2).then("site").otherwise(pl.lit("a secret")),
    )
    result = analyze(["z", "site", "weight"], UNCONFOUNDED, registry=frame)
    rows = result.balance.filter(sample="registry, x = 1")
    site, weight = pl.col("site"), pl.col("weight")
    terms = {("z", None): pl.col("z")} | {("site", each): site == each for each in "abc"}
    terms |= {("site", "(other)"): site == "a secret", ("weight", None): weight}
    terms |= {("weight", "(blank)"): weight.is_null()}
    assert rows.select("covariate", "level").rows() == list(terms)
    for term, found in zip(terms.values(), rows["before"], strict=True):
        ours, all = (f.select(term.cast(float)).to_series() for f in (frame.filter(x=1), frame))
        deviation = np.sqrt((ours.var(ddof=0) + all.var(ddof=0)) / 2)
        assert found == pytest.approx((ours.mean() - all.mean()) / deviation, abs=1e-5)
    assert result.balance["before"].abs().max() > 0.25
    assert result.balance["after"].abs().max() < 0.06
    assert "'weight' is blank for 10% of the registry" in notes(result)
    assert "blank" not in notes(analyze(["z", "weight"], registry=frame))


def test_every_sample_is_weighted_to_the_population():
    frames = {"trial": records(shift=-0.5), "registry": records(seed=1, shift=0.5, sway=0.5)}
    result = analyze(["z"], **frames, population=records(seed=2))
    assert result.balance["sample"].to_list() == ["trial, x = 0", "trial, x = 1", "registry"]
    np.testing.assert_allclose(result.balance["before"], [-0.5, -0.5, 0.5], atol=0.1)
    assert result.balance["after"].abs().max() < 0.1


def test_a_note_says_whom_a_sample_leaves_out(tabulated):
    registry = records(seed=1)
    result = analyze(
        ["z", "site"], trial=records().filter(pl.col("site") != "c"), registry=registry
    )
    share = (registry["site"] == "c").mean()
    for each in result.manifest["overlap"]:
        assert (each["share"], each["who"]) == (pytest.approx(share, abs=1e-6), "site = 'c'")
    assert "of the registry, there are next to no similar units" in notes(result)
    assert "[trial, x = 0]" in notes(result)
    assert not notes(analyze(["z", "site"], trial=records(), registry=registry))


def test_a_difference_that_the_models_miss_gets_a_note(tabulated):
    result = analyze(["z", "site"], trial=records(shift=-1), registry=records(seed=1))
    assert "differs from the registry in 'z', by 1.0 standard deviations" in notes(result)


AGE = (pl.col("luck") * 50 + 30).floor()


@pytest.mark.parametrize(
    ("age", "who"),
    [
        (AGE, "age above about 61"),
        (1_000_000 - AGE * 1000, "age at most about 938,000"),
        ((AGE * 100).cast(pl.Int32).cast(pl.Date), "age after about 1986-09-14"),
    ],
)
def test_a_threshold_is_given_in_the_covariates_own_terms(tabulated, age, who):
    frame = records().with_columns(x=pl.col("x") * (AGE <= 61), age=age)
    untreated, treated = analyze(["z", "age"], UNCONFOUNDED, registry=frame).manifest["overlap"]
    assert (untreated["share"], treated["who"]) == (0, who)
    assert treated["share"] == pytest.approx(frame.select((AGE > 61).mean()).item(), abs=1e-6)


def test_a_profile_takes_two_conditions_and_says_nothing_of_a_few():
    a, b, luck = np.random.default_rng(0).uniform(0, 100, (3, 4000))
    traits, ones = [Trait.of_number(a), Trait.of_number(b)], np.ones(4000)

    def said(is_one):
        found = profile(traits, is_one, ones, ones)
        return found and (
            found.joined_by,
            {(c.trait, c.relation, traits[c.trait].steps[c.code]) for c in found.conditions},
        )

    assert said((a > 80) | (a <= 15)) == ("or", {(0, "above", 80), (0, "at most", 15)})
    assert said((a > 61) & (b <= 40)) == ("and", {(0, "above", 61), (1, "at most", 40)})
    assert said(a > np.sort(a)[-9]) is None
    assert said(luck < 5) is None


Y, LUCK = pl.col("y"), pl.col("luck")


@pytest.mark.parametrize(
    ("column", "keys", "words"),
    [
        (pl.int_range(pl.len()), {}, "like an id"),
        (pl.int_range(pl.len()).shuffle(0) * 3 // 2 + 10**9, {}, "like an id"),
        (Y, {}, "gives away 'y'"),
        (pl.when(Y == 1).then(LUCK), {}, "gives away 'y'"),
        (Y * LUCK, {}, "gives away 'y'"),
        (Y + LUCK, {}, "gives away 'y'"),
        (pl.format("{} {}", "site", Y), {}, "gives away 'y'"),
        (pl.col("after").exp().log1p() * 2.2, NUMERIC, "gives away 'after'"),
    ],
)
def test_an_id_or_a_copy_of_the_outcome_is_refused(column, keys, words):
    frame = records(sway=0.5).with_columns(bad=column)
    with pytest.raises(poc.InputError, match=f"'bad' .*{words}") as refusal:
        analyze(["z", "bad"], UNCONFOUNDED | keys, registry=frame)
    assert len(refusal.value.problems) == 1


@pytest.mark.parametrize(
    ("column", "keys", "words"),
    [
        (pl.col("weight"), NUMERIC, "'after' where x = 0"),
        (pl.when(x=0).then(Y).otherwise(LUCK.round()), {}, "'y' where x = 0"),
        (pl.col("x") * LUCK, {}, "'x'."),
    ],
)
def test_what_may_be_a_true_baseline_is_only_named(column, keys, words):
    result = analyze(["z", "odd"], keys, registry=records().with_columns(odd=column))
    assert f"'odd' alone all but determines {words}" in notes(result)


def test_whole_numbers_and_shared_outcomes_are_no_alarm():
    incomes = records().with_columns(income=(LUCK * 50_000).round())
    assert not notes(analyze(["z", "income"], trial=incomes))
    homes = pl.concat([records(400).with_row_index("home")] * 50)
    assert not notes(analyze(["z", "luck"], {"trial": {"cluster": "home"}}, trial=homes))


def test_a_covariate_that_predicts_the_arm_is_refused_unless_the_design_allows_it():
    frame = records().with_columns(x=1 * (0.3 + 0.4 * (pl.col("site") == "a") > LUCK))
    with pytest.raises(poc.InputError, match=r"""'site' predicts the arm .* = \["site"\]"""):
        analyze(["z", "site"], trial=frame)
    chance = 0.3 + 0.4 * (pl.col("site") == "a")
    frame = frame.with_columns(p=pl.when(x=1).then(chance).otherwise(1 - chance), near=chance)
    for design in ({"randomized_by": ["site"]}, {"propensity": "p"}):
        result = analyze(["z", "site", "near"], {"trial": design}, trial=frame)
        assert (
            result.balance["before"].abs().max() > 0.3 > 0.06 > result.balance["after"].abs().max()
        )


@pytest.mark.parametrize("has_clusters", [False, True])
def test_merged_draws_give_the_same_p_value(has_clusters):
    random, ones = np.random.default_rng(0), np.ones(2000)
    column, block = random.integers(4, size=(2, 2000))
    arm = 1 * (random.random(2000) < 0.42 + 0.06 * column)
    draws = Draws(arm, block, ones, ones, np.arange(2000) // 2 if has_clusters else None)
    assert p_unrelated(*draws.merged(column)) == pytest.approx(p_unrelated(draws, column))
    assert p_unrelated(draws, column) < 0.1


@pytest.mark.parametrize(
    ("file", "role", "treatment", "outcome", "covariates", "id_column"),
    [
        ("nhefs/nhefs.csv", "registry", "qsmk", "death", "sex age education smokeyrs wt71", "seqn"),
        ("actg175/actg175.csv", "trial", "treat", "cens", "age wtkg preanti cd40 cd80", "pidnum"),
    ],
)
def test_real_baselines_pass_and_real_ids_do_not(
    file, role, treatment, outcome, covariates, id_column
):
    if not (SHARED / file).exists():
        pytest.skip("the public data sets are not here")
    frame = pl.read_csv(SHARED / file).rename({treatment: "x", outcome: "y"})
    assert not notes(analyze(covariates.split(), **{role: frame}))
    with pytest.raises(poc.InputError, match="like an id"):
        analyze([*covariates.split(), id_column], **{role: frame})


def test_the_report_says_nothing_that_holds_only_for_counts(tmp_path):
    trial = records(shift=-1).filter(pl.col("site") != "c")
    registry = records(seed=1, sway=0.5).with_columns(pl.col("site").replace("c", "<b>c"))
    result = analyze(["z", "site"], UNCONFOUNDED, trial=trial, registry=registry)
    write_report(result, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    for words in ('id="balance"', 'id="models"', 'id="without-covariates"', "site: &lt;b&gt;c"):
        assert words in page
    for words in ("is not adjusted for them", "own mix of covariates", "the same covariates"):
        assert words in page
    for words in ("<b>c", "The trial against the registry", "within a subgroup, the registry"):
        assert words not in page
