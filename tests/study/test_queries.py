import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import bound, table

import poc_core as poc
from poc_core.study.design import compile_study
from poc_core.study.load import load_study

TRIAL, REGISTRY = table("30,30,40 / 50,30,20"), table("10,15,20 / 30,15,10")


def ends(query, **options):
    found = bound([query], TRIAL, REGISTRY, **options)
    return found.lower[0, 0], found.upper[0, 0]


@pytest.mark.parametrize(
    ("query", "same"),
    [
        ("P(Y[x1] != y1)", "P(Y[x1] in {y2, y3})"),
        ("P(Y[x1] >= y2, Y[x2] < y3)", "P(Y[x1] not in {y1}, Y[x2] in {y1, y2})"),
        ("P( Y [ 'X1' ] == \"Y3\" )", "P(Y[x1]=y3)"),
        ("P(Y[x1] > y1, Y[x1] < y3, Y[x2] <= y3)", "P(Y[x1] = y2)"),
        ("P(Y[x1] = y1, X = x1)", "P(X = x1, Y = y1)"),
        ("P(Y[x1] = y1, Y[x1] = y2)", "0"),
        ("PNS(x1, x2, y3)", "P(Y[x1] = y3, Y[x2] != y3)"),
        ("PN(x1, x2, y3)", "P(Y[x2] != y3 | X = x1, Y = y3)"),
        ("PS(x1, x2, y3)", "P(Y[x1] = y3 | X = x2, Y != y3)"),
        ("-(1 - P(Y[x1] > Y[x2])) * -4 / 2", "2 * P(Y[x1] <= Y[x2])"),
        ("1 - PN(x1, x2, y3)", "P(Y[x2] = y3 | X = x1, Y = y3)"),
        ("P(Y[x1] > Y)", "P(Y[x1] > Y[x2], X = x2)"),
    ],
)
def test_two_ways_to_ask(query, same):
    assert ends(query) == pytest.approx(ends(same))


def test_stars_and_templates_name_their_queries():
    queries = {"types": "P(Y[x1] = *, Y[x2] = *)", "best_{x}": "P(Y[{x}] = y3) - P(Y[x2] = y3)"}
    found = bound(queries, TRIAL, REGISTRY)
    assert found.queries[:2] + found.queries[-2:] == [
        "types[y1,y1]",
        "types[y1,y2]",
        "best_x1",
        "best_x2",
    ]
    assert (found.lower[5, 0], found.upper[5, 0]) == ends("P(Y[x1] = y2, Y[x2] = y3)")
    assert found.lower[-2:, 0].tolist() == [0.2, 0]


@pytest.mark.parametrize(
    ("treatments", "outcomes", "query"),
    [
        ([1, 2], [1.0, 0.0], "PNS(1.0, 2, 1)"),
        ([True, False], ["Y", "N"], "P(Y[true] = Y, Y[false] = N)"),
        (["a, b", "it's"], [-1.5, "65+"], "P(Y['a, b'] = -1.5, Y['it\\'s'] = 65+)"),
        (["in", "P"], ["X", "naïve"], "P(Y[in] = X, Y[P] in {NAÏVE})"),
    ],
)
def test_any_labels_give_the_same_answer(treatments, outcomes, query):
    both = table("60,40 / 30,70"), table("30,20 / 10,40")
    found = bound([query], *both, treatments=treatments, outcomes=outcomes)
    assert (found.lower[0, 0], found.upper[0, 0]) == (0.3, 0.6)


@pytest.mark.parametrize(
    ("query", "options", "message"),
    [
        ("P(Y[x1] = y1", {}, "ends too early"),
        ("P(Y[x1] = y1; X = x1)", {}, "column 13"),
        ("P(Y[x11] = y1)", {}, "Did you mean 'x1'"),
        ("P(Y[x1] = y1) * P(Y[x2] = y1)", {}, "by a number only"),
        ("P(Y[x1] = y1) / 0", {}, "divides by zero"),
        ("1e999 * P(X = x1)", {}, "larger than"),
        ("P(X = x1 | Y = y1) + P(X = x1)", {}, "the same condition"),
        ("P(X = x1 | Y[x1] = y1, Y[x2] = y1)", {}, "a condition is"),
        ("P(X = x1 | Y = y1, Y = y2)", {}, "no unit can meet"),
        ("E(Y[x1])", {}, "`utility`"),
        ("P(X = Y[x1])", {}, "X is a treatment"),
        ("P(Y[x1] > *)", {}, "follows `=` only"),
        ("BENEFIT(x1, x2, y1, complier = 1)", {}, "a number for each"),
        ("BENEFIT(x1, x2, y1, compiler = 1)", {}, "Did you mean 'complier'"),
        ("(" * 40 + "1" + ")" * 40, {}, "nest 30 deep"),
        ("1 + " * 9000 + "1", {}, "the limit is 20,000"),
        ("PNS(x1, x2, y1)", {"method": "li-pearl"}, "a set of several levels"),
        ("P(Y[x1] > Y[x2])", {"method": "li-pearl"}, "a comparison"),
        ("2 * P(Y[x1] = y1)", {"method": "li-pearl"}, "a weighted sum"),
        ("P(X = x1)", {"assume": ["Y[x1] > Y[x2]", "Y[x2] > Y[x1]"]}, "no population at all"),
        ("P(X = x1)", {"assume": ["P(Y[x1] > Y[x2]) >= 2"]}, "no population at all"),
        ("P(X = x1)", {"assume": ["monotone"]}, "or `unconfounded`"),
        ("P(X = x1)", {"confidence": 95}, "such as 0.95"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_mistake_names_its_cause(query, options, message):
    with pytest.raises(poc.InputError, match=message):
        bound({"q": query}, TRIAL, REGISTRY, **options)


@pytest.mark.parametrize(
    ("event", "method", "message"),
    [
        ("Y[x{j}] = *", "sharp", "more than 5,000 queries"),
        ("Y[x{j}] = y1", "li-pearl", "at most 8 hypothetical terms"),
        ("Y[x{j}] >= Y[x40]", "sharp", "Name fewer treatments"),
    ],
)
def test_what_would_explode_is_refused(event, method, message):
    query, counts = ", ".join(event.format(j=j) for j in range(1, 21)), np.ones((1, 40, 2))
    with pytest.raises(poc.InputError, match=message):
        bound({"q": f"P({query})"}, counts, counts, method=method)


def test_twenty_terms_of_forty_treatments():
    query = f"P({', '.join(f'Y[x{j}] = y1' for j in range(1, 21))})"
    found = bound([query], np.tile([99, 1], (1, 40, 1)))
    assert (found.lower[0, 0], found.upper[0, 0]) == (0.8, 0.99)


@pytest.mark.parametrize(
    ("trial", "message"),
    [
        ([[[1, -1, 1], [1, 1, 1]]], r"trial\[0, 0, 1\] is -1"),
        ([[[1, 1, 1], [1, 1.5, 1]]], r"trial\[0, 1, 1\] is 1.5"),
        ([[[1, 1, 1], [1, 1, np.nan]]], "is nan"),
        ([[[1, 1], [1, 1]]], r"shape \(strata, 2, 3\)"),
        (np.ones((2, 2, 3)), "differ in their strata"),
        ([["a"]], "no array of numbers"),
    ],
)
def test_bad_arrays(trial, message):
    with pytest.raises(poc.InputError, match=message):
        bound(["P(X = x1)"], trial, REGISTRY, confidence=0.95)


WORDS = "P( E( PNS( PN( BENEFIT( Y[x1] Y[x2] Y[{x}] Y X x1 x2 y1 y2 y3 complier defier in"
PIECES = st.sampled_from(
    [*WORDS.split(), *"=<>,|)))({}*+-/'\"\\0", "!=", "1e308", ".5", " not in "]
)
VALID = st.sampled_from(["P(Y[x1] = y1 | X = x2)", "2 * P(Y[x1] > Y[x2]) - 1", "Y[x1] in {y1, y2}"])
TEXTS = st.one_of(
    st.text(max_size=30),
    st.lists(PIECES, max_size=12).map(" ".join),
    st.builds(
        lambda t, at, cut, new: t[:at] + new + t[at + cut :],
        VALID,
        st.integers(0, 24),
        st.integers(0, 3),
        PIECES,
    ),
)


@settings(max_examples=600, derandomize=True, deadline=None, database=None)
@given(TEXTS, st.booleans())
def test_any_text_gives_an_answer_or_our_error(text, is_assumption):
    queries, assume = (["P(Y[x1] = y1)"], [text]) if is_assumption else ([text], [])
    try:
        found = bound(queries, TRIAL, REGISTRY, assume=assume, confidence=0.95)
    except poc.InputError as error:
        message = str(error)
    else:
        message = "answered"
        assert not (found.ci_lower > found.ci_upper).any()
    assert message


GOOD = {
    "treatment": {"column": "x", "levels": ["a", "b"]},
    "outcome": {"column": "y", "levels": [0, 1]},
    "trial": {"path": "t.csv"},
    "queries": {"q": "PNS(a, b, 1)"},
}
KEYS = st.sampled_from(
    [
        "name",
        "strata",
        "rollups",
        "confidence",
        "assume",
        "params",
        "treatment",
        "outcome",
        "trial",
        "population",
        "queries",
        "selection",
        "graph",
        "plans",
        "effects",
        "exports",
        "column",
        "levels",
        "range",
        "utility",
        "path",
        "na",
        "actions",
        "gain",
        "cost",
        "dag",
        "kind",
        "budget",
        "folder",
    ]
)
VALUES = st.recursive(
    st.one_of(st.booleans(), st.integers(), st.floats(), st.text(max_size=3), st.dates(), KEYS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=5,
)


@settings(max_examples=600, derandomize=True, deadline=None, database=None)
@given(KEYS, st.none() | KEYS, VALUES)
def test_any_study_compiles_or_gives_our_error(key, inner, value):
    keys = GOOD | {key: value if inner is None else GOOD.get(key, {}) | {inner: value}}
    try:
        outcome = compile_study(load_study(keys)).study.name
    except poc.InputError as error:
        outcome = str(error)
    assert outcome


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"confidense": 0.9}, "confidense: unknown key. Did you mean 'confidence'"),
        ({"trial": {"pth": "t.csv"}}, "trial.pth: unknown key. Did you mean 'path'"),
        ({"selection": {"actions": {"a": {"gain": "1", "cots": 1}}}}, "Did you mean 'cost'"),
        ({"selection": {"actions": {"q": "1"}}}, "Two queries, actions or plans are called 'q'"),
        ({"selection": {"actions": {"a": "PN(a, b, 1)"}}}, "takes no condition"),
        ({"rollups": [["sex"]]}, "not one of the strata"),
        ({"strata": ["X"]}, "named twice"),
        ({"treatment": {"column": "x", "levels": ["a", "A "]}}, "keep_case"),
        ({"outcome": {"column": "y", "range": [0, 9]}, "assume": ["Y[a] > 1"]}, "is numeric"),
        ({"outcome": {"column": "y", "levels": [0, 1], "utility": {"0": 1}}}, "no value for '1'"),
        ({"method": "li-pearl"}, "both a trial and a registry"),
        ({"assume": ["unconfounded"]}, "the study has none"),
        ({"name": "../up"}, "cannot name a folder"),
    ],
)
def test_a_mistake_in_the_study_names_its_key(keys, message):
    with pytest.raises(poc.InputError, match=message):
        compile_study(load_study(GOOD | keys))
