"""Any text gives a result or an `InputError` that says what to change."""

import json
import re

import numpy as np
import pytest

from plans.asking import ADAPTIVE, identified, study_of
from plans.test_graphs import DOT
from poc_core.errors import InputError
from poc_core.study.plans.compile import compile_plans
from poc_core.study.plans.dagitty import parse_dagitty
from poc_core.study.plans.syntax import parse_effect, parse_plan

EXPORT = """dag {
bb="-3,-0.5,2,1.2"
"Blood pressure" [outcome,pos="1.400,1.621"]
"Salt \\"added\\"" [exposure,pos="-2.200,1.597"]
Age [adjusted,pos="-0.300,-0.082"]
U.1 [latent,pos="0,1e-1"]
"Salt \\"added\\"" -> "Blood pressure" [pos="-0.4,2"]
Age -> { "Blood pressure" "Salt \\"added\\"" }
Age <- U.1
Age <-> "Blood pressure"
}"""


def test_an_export_of_dagitty_is_read_and_matched_to_the_studys_columns(tmp_path):
    (tmp_path / "g.dagitty").write_text(EXPORT, encoding="utf-8-sig", newline="\r\n")
    study = study_of(
        "",
        effects={"e": "TE('a lot', none)"},
        graph={"file": str(tmp_path / "g.dagitty")},
        treatment={"column": 'salt "added"', "levels": ["none", "A lot"]},
        outcome={"column": "BLOOD PRESSURE", "range": [50, 250]},
    )
    plans = compile_plans(study)
    assert plans.columns == ("Age", 'salt "added"', "BLOOD PRESSURE")
    found = json.loads(json.dumps(plans.identification))
    assert found["quantity"] == "the mean of BLOOD PRESSURE"
    assert found["graph"]["nodes"][-1] == {"name": "U.1", "latent": True, "position": [0, 0.1]}
    assert found["graph"]["edges"] == [
        ["Age", "BLOOD PRESSURE", "->"],
        ["Age", 'salt "added"', "->"],
        ["U.1", "Age", "->"],
        ['salt "added"', "BLOOD PRESSURE", "->"],
        ["Age", "BLOOD PRESSURE", "<->"],
    ]


@pytest.mark.parametrize(
    ("dag", "message"),
    [
        ("x -- y", "the edge x -- y does not say which causes which"),
        ("x => y", "cannot read '> y }' at line 1, column 10"),
        ("{" * 400 + "x" + "}" * 400, "nest at most 20"),
        ("x -> y; u [latnet]", "Did you mean 'latent'?"),
        ("x -> y; s [selected]", "selection bias"),
        ('x [pos="1"]; x -> y', "the position of 'x'"),
        ("x -> x -> y", "cycle: x -> x"),
        ("x -> y; X -> y", "'x' and 'X' would name one column"),
        ("x -> yy", "'y' is not a node of the graph. Did you mean 'yy'?"),
        ("", "The graph is empty"),
        ("x -> y; y [latent]", "'y' is marked latent"),
        ('x -> y; ""', "is empty"),
        (" ".join(f"n{i}" for i in range(201)), "at most 200 nodes"),
        (
            "{{{}}} <-> {{{}}}".format(*(" ".join(f"{c}{i}" for i in range(40)) for c in "ab")),
            "1,000 arrows",
        ),
        (" " * 100_000, "the limit is 100,000"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_in_the_graph(dag, message):
    with pytest.raises(InputError, match=f"^graph: .*{re.escape(message)}"):
        identified(dag, {"p": "do(x = 1)"})


def nested(depth):
    return "do(x2 = 1 if " + "z = 1 and (z = 0 or (" * depth + "z = 1" + "))" * depth + " else 0)"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("do(x1 = 1", "ends too early"),
        ("do(x2 = 1 if z = 1)", "needs an `else`"),
        ("do(x2 = 1 if z = 1 else 0 if z = 0, x1 = 1)", "`else natural`"),
        ("TE(1, 0)", "Write a plan as"),
        ("do(x11 = 1)", "Did you mean 'x1'?"),
        ("do(x1 = 1, X1 = 0)", "'x1' is set twice"),
        ("do(y = 1)", "'y' is the outcome"),
        ("do(x2 = 1 if u = 1 else 0)", "'u' is marked latent"),
        ("do(x1 = 1 if z = 1 else 0)", "its own action affects (z -> x1 -> z)"),
        ("do(x1 = best(x1))", "cannot read the natural value of its own action"),
        ("do(x1 = {1: 0.3, 0: 0.6})", "add up to 1, not 0.9"),
        ("do(x1 = {1: -0.5, 0: 1.5})", "from 0 to 1"),
        ("do(x1 = {1: 0/0})", "from 0 to 1"),
        ("do(x1 = {1: 1e999/1e999})", "from 0 to 1"),
        ("do(x2 = 1 if z > low else 0)", "compares numbers"),
        ("do(site = 1)", "is a stratum column"),
        (nested(300), "nest at most 20"),
        (nested(1000), "the limit is 10,000"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_in_a_plan(text, message):
    with pytest.raises(InputError, match=f"^plans.p: .*{re.escape(message)}"):
        identified(ADAPTIVE, {"p": text}, strata=["site"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("TE(1, 2)", "'x' has no level '2'"),
        ("TE(1, 1.0)", "compared with itself"),
        ("CDE(1, 0)", "cannot read ')'"),
        ("CDE(1, 0, x = 1)", "'x' is the treatment"),
        ("NDE(1, 0)", "the mediator 'u' is latent"),
        ("NDE(1, 0, via = {m})", "the path m <-> y stays open"),
        ("always - nevr", "'nevr' is not a plan. Did you mean 'never'?"),
    ],
)
def test_a_mistake_in_an_effect(text, message):
    dag, plans = "u [latent]; x -> {m u} -> y; m <-> y", {"always": "do(x=1)", "never": "do(x=0)"}
    with pytest.raises(InputError, match=f"^effects.e: .*{re.escape(message)}"):
        identified(dag, plans, {"ok": "TE(1, 0)", "e": text})


def test_every_problem_is_reported_at_once():
    study = study_of(
        "x -> y",
        {"a": "do(x = best())", "b": "do(w = 1)", "c": "do(x = 1)"},
        {"c": "c - c", "d": "b - c", "e": "TE(1, 0)"},
        treatment=None,
        outcome={"column": "y", "levels": ["ill", "well"]},
        graph={"dag": "dag { x -> y }", "source": "trial"},
    )
    with pytest.raises(InputError) as refusal:
        compile_plans(study)
    places = [problem.split(":")[0] for problem in refusal.value.problems]
    assert places[:4] == ["graph.source", "outcome.utility", "plans.a", "plans.b"]
    assert places[4:] == ["effects.c", "effects.d", "effects.e"]


def test_the_search_over_orders_stops_at_its_limit():
    actions = [f"x{index}" for index in range(30)]
    dag = f"{{{' '.join(actions)}}} -> y; x29 <-> y"
    with pytest.raises(InputError, match=r"x29 <-> y stays open.*stopped at 500 steps"):
        identified(dag, {"p": f"do({', '.join(f'{action} = 1' for action in actions)})"})


def test_labels_may_be_words_numbers_or_quoted():
    text = r"""do(a=best, b=iffy if 'not' in {-1.5, 1e3, 18-64} else "it's \"so\"", c={if: 1/1})"""
    plan = parse_plan(text, str)
    assert [plan[action].draws for action in "ac"] == [((("best", 1),),), ((("if", 1),),)]
    assert plan["b"].draws == ((("iffy", 1),), (('it\'s "so"', 1),))
    assert plan["b"].comparisons[0].labels == ("-1.5", "1e3", "18-64")


@pytest.mark.parametrize(
    ("text", "plans"),
    [("a-b", "a b"), ("a -b", "a b"), ("all-in - 2-step", "all-in 2-step"), ("'a-b'-TE", "a-b TE")],
)
def test_a_contrast_tells_hyphens_from_its_minus_sign(text, plans):
    assert parse_effect(text, str).plans == tuple(plans.split())


def mutations(rng, text, count):
    pieces = [*re.findall(r"\w+|\s+|.", text), *"\\\"'{}()[]\0\n-/é²", "1e999", "best(", "<->"]
    for _ in range(count):
        parts = re.findall(r"\w+|\s+|.", text)
        for _ in range(rng.integers(1, 4)):
            at = rng.integers(len(parts) + 1)
            parts[at : at + rng.integers(2)] = [pieces[rng.integers(len(pieces))]][
                : rng.integers(3)
            ]
        yield "".join(parts)


@pytest.mark.parametrize(
    ("text", "read"),
    [
        (EXPORT, parse_dagitty),
        (DOT, parse_dagitty),
        (ADAPTIVE, lambda text: identified(text, {"p": "do(x1 = 1, x2 = best(z))"})),
        (
            "do(x1 = {1: 0.5, 0: 1/2}, x2 = 1 if (z in {1, 2} or z > 3) and x1 != a else natural)",
            lambda text: identified(ADAPTIVE, {"p": text}),
        ),
        (
            "NIE(1, 0, via = {m, w})",
            lambda text: identified("x -> {m w} -> y", effects={"e": text, "t": "TE(1, 0)"}),
        ),
    ],
    ids=["export", "dot", "graph", "plan", "effect"],
)
def test_any_text_is_read_or_refused(text, read):
    refused = 0
    for mutant in mutations(np.random.default_rng(5), text, 500):
        try:
            read(mutant)
        except InputError:
            refused += 1
    assert 100 < refused < 490
