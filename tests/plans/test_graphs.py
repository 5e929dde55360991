"""Graphs in either language, and what the records say of them."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.stats import chi2_contingency

import poc_core as poc
from poc_core.counts.cells import Cells
from poc_core.errors import InputError
from poc_core.inference.independence import dependence
from poc_core.study.plans.dagitty import parse_dagitty

SHARED = Path(__file__).parents[3] / "shared"

DOT = """// drawn by hand
strict digraph "my model" {
  graph [rankdir=LR]; node [shape=box, label=""]; edge [color="#888"]
  /* a -> y
     is not known */
  subgraph cluster_0 { label = <<b>Unseen</b>>; node [latent=true]; u }
  u, "z" + "1" -> x:n:w [weight=-1.5][label="a\nb"]
  y -> x [dir=back]; z1 -> y [dir=both]
  v [observed="no", pos="1,2!"]  # as DoWhy marks it
}"""


@pytest.mark.parametrize(
    ("text", "arrows", "bidirected", "latent"),
    [
        (DOT, "u x, z1 x, x y", "y z1", "u v"),
        ("digraph{z->x;z->y;x->y;}", "z x, z y, x y", "", ""),
        ("dag { {X <-> Y} -> {a b} }", "X a, X b, Y a, Y b", "X Y", ""),
        ("dag { a -> b [beta=-.6] b -> c [beta=1e-3] }", "a b, b c", "", ""),
        ('DAG g { graph [bb="0,0,1,1"] a->{b->{c [u]}} }', "a b, a c, b c", "", "c"),
        ("pdag { node -> edge <- {a, b,} {a b} [latent] }", "node edge, a edge, b edge", "", "a b"),
        ("dag -> y; u [latent=0]", "dag y", "", ""),
    ],
    ids=range(7),
)
def test_a_graph_is_read(text, arrows, bidirected, latent):
    found = parse_dagitty(text)
    assert found.arrows == {tuple(pair.split()) for pair in arrows.split(", ")}
    assert found.bidirected == {tuple(pair.split()) for pair in bidirected.split(", ") if pair}
    assert found.nodes.keys() - found.observed == set(latent.split())
    assert not {"graph", "subgraph", "cluster_0", "n", "g"} & found.nodes.keys()


@pytest.mark.parametrize(
    "text", ["pag { a @-> b }", "mag { a -> b }", "graph { a -- b }", "digraph { a->b [dir=none] }"]
)
def test_an_edge_without_a_causal_meaning_is_refused(text):
    with pytest.raises(InputError, match="not say wh"):
        parse_dagitty(text)


def study(dag, plan="do(x = 1)", graph=(), **keys):
    outcome = {"column": "y", "levels": [0, 1]}
    asked = {"graph": {"dag": dag, **dict(graph)}, "plans": {"p": plan}}
    return {"outcome": outcome, "registry": {}, "report": False} | asked | keys


def records(n=5000, direct=0.0):
    """A chain from w through z and x to y. With `direct`, w also acts on y."""
    rng = np.random.default_rng(1)
    w = rng.random(n) < 0.5
    z = rng.random(n) < 0.3 + 0.4 * w
    x = rng.random(n) < 0.3 + 0.4 * z
    y = rng.random(n) < 0.2 + 0.3 * x + direct * w
    return (
        pl.DataFrame({"w": w, "z": z, "x": x, "y": y}).cast(pl.Int8).with_columns(l=rng.random(n))
    )


def verdicts(result):
    implied = result.manifest["independences"]["implied"]
    return {(e["left"], e["right"], *e["given"]): e["status"] for e in implied}


def test_the_independences_that_fail_are_named_even_of_nodes_that_no_plan_reads():
    asked = study("w -> z -> x -> y; l")
    assert set(verdicts(poc.analyze(asked, registry=records())).values()) == {"consistent"}
    result = poc.analyze(asked, registry=records(direct=0.15))
    named = {key[:2] for key, status in verdicts(result).items() if status == "contradicted"}
    assert named == {("w", "y"), ("z", "y")}
    assert "'w' and 'y' are independent given" in result.manifest["notes"][0]
    assert result.manifest["independences"]["nodes_left_out"] == ["l"]
    untested = poc.analyze(
        study("w -> z -> x -> y; l", graph={"test": False}), registry=records(direct=0.15)
    )
    assert untested.manifest["independences"] is None
    assert untested.rollups.equals(result.rollups)


def test_strata_are_nodes_or_are_held_fixed():
    frame = records(direct=0.3)
    assert verdicts(poc.analyze(study("z -> x -> y", strata=["w"]), registry=frame)) == {
        ("z", "y", "x"): "consistent"
    }
    found = verdicts(poc.analyze(study("w -> x -> y", strata=["w"]), registry=frame))
    assert found == {("w", "y", "x"): "contradicted"}


def test_a_contradiction_says_whether_blanks_could_explain_it():
    frame = records()
    lost = (pl.col("z") == pl.col("y")) & (pl.col("l") < 0.5)
    for each, could in (
        (frame.with_columns(pl.when(~lost).then("z")), True),
        (records(direct=0.5), False),
    ):
        result = poc.analyze(study("z -> x -> y"), registry=each)
        (found,) = result.manifest["independences"]["implied"]
        assert (found["status"], found["blanks_could_explain"]) == ("contradicted", could)


def p_value(a, b, group, weight=None, cluster=None):
    n, weights = np.ones(len(a), dtype=np.int64), None
    if weight is not None:
        weights = np.array([weight, weight, weight**2])
    found = dependence(
        Cells(0 * n, n, {}, {}, cluster=cluster, weights=weights), group, [a], [b], 0
    )
    return found.p if found else 1.0


def test_one_large_table_gets_the_p_value_of_yates():
    rng = np.random.default_rng(2)
    a = rng.random(40_000) < 0.5
    b = rng.random(40_000) < 0.4 + 0.012 * a
    expected = chi2_contingency(np.histogram2d(a, b, 2)[0]).pvalue
    assert 1e-4 < expected < 0.1
    # It is tried twice, as the sum and as the only group. The allowance for skew adds a little.
    assert p_value(a, b, np.zeros(len(a), dtype=np.int64)) == pytest.approx(2 * expected, rel=0.2)


@pytest.mark.parametrize("design", ["plain", "pairs", "rare", "weights", "clusters"])
def test_false_alarms_are_rare_and_opposite_associations_are_found(design):
    rng, n, found = np.random.default_rng(3), 2000, {0.0: [], 0.3: []}
    for effect in [0.0] * 400 + [0.3] * 20:
        group = np.arange(n) // (2 if design == "pairs" else 1000)
        cluster = np.arange(n) // 10 if design == "clusters" else None
        first, second = rng.random((2, n))[:, np.arange(n) if cluster is None else cluster]
        base = 0.01 if design == "rare" else 0.3
        a = first < base + 0.2 * (group % 2) * (design != "rare")
        sign = 1 if design in ("pairs", "rare", "clusters") else 2 * (group % 2) - 1
        b = second < base + sign * effect * a
        weight = rng.lognormal(size=n) if design == "weights" else None
        found[effect].append(p_value(a, b, group, weight, cluster))
    assert np.mean(np.less(found[0.0], 0.05)) <= 0.06
    assert min(found[0.0]) > 1e-4
    assert np.mean(np.less(found[0.3], 0.01)) >= 0.8


@pytest.mark.parametrize("n", [300, 5000])
def test_a_node_with_a_level_for_each_unit_is_refused_unless_only_a_threshold_reads_it(n):
    frame, plan = records(n), "do(x = 1 if l > 0.75 else 0 if l >= 1e-1 else natural)"
    with pytest.raises(
        InputError, match=r"'l' has [\d,]+ levels .* nearly one for each.*`numeric`"
    ):
        poc.analyze(study("l -> x -> y <- l", plan), registry=frame)
    found = poc.analyze(study("x -> y <- l", plan), registry=frame).rollups
    high, low = pl.col("l") > 0.75, pl.col("l") < 0.1
    y, x, middle = pl.col("y"), pl.col("x"), ~high & ~low
    parts = (high, x == 1), (middle, x == 0), (low, True)
    expected = frame.select(sum(band.mean() * y.filter(band & arm).mean() for band, arm in parts))
    assert found["lower"][0] == found["upper"][0] == pytest.approx(expected.item())


DEAD = 'applies = { l = "d1 = 0", w = "d1 = 0" }'


@pytest.mark.skipif(not SHARED.is_dir(), reason="needs the shared cases")
@pytest.mark.parametrize(
    ("case", "key", "expected", "within"),
    [
        ("blank-after-death", DEAD, {"always": 0.352, "never": 0.628, "rd": -0.276}, 1e-9),
        ("step-down", "", {"p": 0.284}, 1e-9),
        ("usual-care", "", {"p": 0.408}, 1e-9),
        ("threshold-rule", "", {"p": 0.31}, 0.01),
        ("action-after-outcome", "", {"p": 0.3, "te": 0}, 1e-9),
        ("dot-graph", "", {"te": 0.1}, 1e-9),
    ],
)
def test_the_shared_cases(tmp_path, case, key, expected, within):
    folder = SHARED / "cases" / case
    text = (folder / "study.toml").read_text().replace("[graph]", f"[graph]\n{key}")
    (tmp_path / "study.toml").write_text(text.replace("data.csv", (folder / "data.csv").as_posix()))
    result = poc.run(tmp_path / "study.toml", out=tmp_path / "out")
    for end in ("lower", "upper"):
        assert dict(result.rollups.select("query", end).rows()) == pytest.approx(
            expected, abs=within
        )
    assert not result.manifest["sources"]["registry"]["blank"]


@pytest.mark.skipif(not SHARED.is_dir(), reason="needs the shared data")
def test_the_four_plans_of_a_two_stage_leukaemia_trial():
    plans = {f"p{a}{b}": f"do(a0 = {a}, a1 = {b})" for a in (1, 2) for b in (1, 2)}
    result = poc.analyze(
        {
            "missing": "drop",
            "outcome": {"column": "alive24", "levels": [0, 1]},
            "trial": {"path": str(SHARED / "data/calgb/wide.csv")},
            "graph": {"dag": "{a0 -> resp -> a1} -> alive24", "applies": {"a1": "resp = 1"}},
            "plans": plans,
        }
    )
    assert result.rollups["lower"].to_list() == pytest.approx(
        [0.230, 0.204, 0.236, 0.260], abs=5e-4
    )


def waves():
    """One in ten is treated in the first wave, and one in two in the second."""
    chance = {(0, 0): 0.9, (0, 1): 0.1, (1, 0): 0.5, (1, 1): 0.5}
    rows = [
        (wave, x, y, p, round(1000 * p * (risk if y else 1 - risk)))
        for (wave, x), p in chance.items()
        for risk in [0.1 + 0.3 * wave + 0.4 * x]
        for y in (0, 1)
    ]
    return pl.DataFrame(rows, schema=["wave", "x", "y", "p", "n"], orient="row")


@pytest.mark.parametrize("design", [{"randomized_by": ["wave"]}, {"propensity": "p"}])
def test_a_plan_that_leaves_the_arm_alone_keeps_the_trials_own_allocation(design):
    def ask(dag, **plans):
        asked = study(dag, trial={"count": "n", **design}, plans=plans, registry=None)
        asked["treatment"] = {"column": "x", "levels": [0, 1]}
        return dict(poc.analyze(asked, trial=waves()).rollups.select("query", "lower").rows())

    found = ask("x -> y", usual="do()", treat="do(x = 1)")
    assert found == pytest.approx({"usual": 0.37, "treat": 0.65})
    if "propensity" in design:
        alone = study("x -> y", "do()", trial={"count": "n", **design}, registry=None)
        assert poc.analyze(alone, trial=waves()).rollups["lower"][0] == pytest.approx(0.37)
    half = "do(x = {1: 0.5, natural: 0.5})"
    with pytest.raises(InputError, match="cannot be weighed by its allocation"):
        ask("x -> y", half=half)
    if "randomized_by" in design:
        assert ask("wave -> {x -> y}", half=half) == pytest.approx({"half": 0.51})


def test_a_trial_refutes_a_graph_in_which_the_treatment_does_nothing():
    asked = study("x; y", trial={}, effects={"te": "TE(1, 0)"})
    asked["treatment"] = {"column": "x", "levels": [0, 1]}
    found = poc.analyze(asked, trial=records(), registry=records()).rollups.filter(query="te")
    assert found.select("status", "lower").row(0) == ("refuted", None)


def test_a_spare_node_is_given_up_wherever_its_values_turn_out_to_be_many(tmp_path):
    frame = records(9000).with_columns(pl.col("l").cast(pl.String))
    for at, few in enumerate((True, False, True)):
        frame.with_columns(l=pl.lit("a") if few else "l").write_csv(tmp_path / f"{at}.csv")
    late = pl.when(pl.int_range(pl.len()) < 5000).then(pl.lit("a")).otherwise("l")
    frame.with_columns(l=late).write_parquet(tmp_path / "late.parquet")
    for path in ("*.csv", "late.parquet"):
        asked = study("z -> x -> y <- l", registry={"path": str(tmp_path / path)})
        for _ in range(2):  # the second run reads the cache
            result = poc.run(asked, out=tmp_path / "out")
            assert result.manifest["independences"]["nodes_left_out"] == ["l"]
    asked["graph"]["dag"] += "; l -> x"
    with pytest.raises(InputError, match="'l' has 4,001 levels"):
        poc.run(asked, out=tmp_path / "out")


def numbers(rng, n, direct):
    """Curved effects along a chain from w through l and x to y, which all depend on age."""
    age, w = rng.normal(size=(2, n))
    w = w + np.abs(age)
    level = np.sin(w) + w + age**2 / 2 + rng.normal(size=n)
    x = rng.random(n) < 0.2 + 0.5 * (level > 1) + 0.1 * (age > 0)
    y = rng.random(n) < 0.1 + 0.3 * x + 0.2 * (age > 1) + direct * (w > 1)
    return pl.DataFrame({"age": age, "w": w, "l": level, "x": x * 1, "y": y * 1})


@pytest.mark.parametrize("direct", [0, 0.3])
def test_with_models_the_independences_of_numbers_are_tested(direct):
    asked = study("w -> l -> x -> y", graph={"numeric": ["w", "l"]}, covariates=["age"])
    result = poc.analyze(asked, registry=numbers(np.random.default_rng(4), 3000, direct))
    found = {key[:2]: status for key, status in verdicts(result).items()}
    verdict = "contradicted" if direct else "consistent"
    assert found == {("w", "x"): "consistent", ("w", "y"): verdict, ("l", "y"): verdict}
    assert not result.manifest["independences"]["nodes_left_out"]
    assert any("contradict" in note for note in result.manifest["notes"]) == bool(direct)


def test_no_effect_rolls_up_to_exactly_zero_unless_a_trial_refutes_it_somewhere():
    asked = study("x; y", effects={"te": "TE(1, 0)"}, strata=["w"])
    asked["treatment"] = {"column": "x", "levels": [0, 1]}
    frame = records(20_000).with_columns(y=pl.when(w=1).then("y").otherwise(pl.col("l") < 0.5))
    found = poc.analyze(asked, registry=frame).rollups.filter(query="te")
    assert found.select("ci_lower", "ci_upper").row(0) == (0, 0)
    found = poc.analyze(asked | {"trial": {}}, trial=frame, registry=frame).rollups
    lower, upper = found.filter(query="te").select("lower", "upper").row(0)
    assert lower < 0 < 0.15 < upper
