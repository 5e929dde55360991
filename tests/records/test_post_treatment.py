"""`where` and strata that select on what came after treatment."""

import pytest
from records.helpers import FRAME, STUDY, count, refusal

from poc_core.errors import InputError
from poc_core.records.post_treatment import post_treatment_notes
from poc_core.records.recipe import recipe_for
from poc_core.study.design import compile_study
from poc_core.study.load import load_study

NUMERIC = {"outcome": {"column": "result", "range": [0, 100]}, "params": {"least": 0.5}}
TIMED = {"outcome": STUDY["outcome"] | {"time": "days", "horizon": 365, "event_free": "cured"}}
OFFERED = {"assigned": "offer"}
CHAIN = {"derive": {"good": "result = 'cured'", "fit": "good AND age > 3"}}


def judged(where, keys=None, role="trial", **source):
    study = load_study(STUDY | {role: {"where": where, **source}} | (keys or {}))
    columns = study.axes if role == "trial" else study.pair
    try:
        notes = post_treatment_notes(study, recipe_for(study, role, columns))
    except InputError:
        return "refused"
    return "noted" if notes else "fine"


@pytest.mark.parametrize(
    ("where", "keys", "source", "verdict"),
    [
        ("age > 18", {}, {}, "fine"),
        ("result = 'cured'", {}, {}, "refused"),
        ("age > 18 AND (site = 'x' OR \"RESULT\" != ' Ill')", {}, {}, "refused"),
        ("CASE WHEN result LIKE 'c%' THEN true ELSE age > 3 END", {}, {}, "refused"),
        ("fit", CHAIN, {}, "refused"),
        ("good IS NOT NULL", CHAIN, {}, "noted"),
        ("status = 'ill'", {}, {"rename": {"status": "result"}}, "refused"),
        ("status = 'ill'", {}, {"rename": {"status": "result", "old": "status"}}, "fine"),
        ("result = 'ill'", {}, {"derive": {"result": "LOWER(result)"}}, "refused"),
        ("score > 0", {}, {"derive": {"result": "IF(score > 5, 'cured', 'ill')"}}, "noted"),
        ("before > 0", {}, {"derive": {"result": "IF(after > before, 'cured', 'ill')"}}, "fine"),
        ("result IS NOT NULL AND age > 18", {}, {}, "noted"),
        ("result = 'ill' OR result = 'cured'", {}, {}, "noted"),
        ("result != 'unknown'", {}, {}, "noted"),
        (
            "result = 'ill' OR id % 10 = 0",
            {},
            {"weight": "w", "derive": {"w": "IF(result = 'ill', 1, 10)"}},
            "noted",
        ),
        ("result > 0", NUMERIC, {}, "refused"),
        ("result != $least", NUMERIC, {}, "refused"),
        ("result > baseline", NUMERIC, {}, "refused"),
        ("result BETWEEN 0 AND 100 AND result != -99", NUMERIC, {}, "noted"),
        ("days >= 30", TIMED, {}, "refused"),
        ("days > 0", TIMED, {}, "noted"),
        ("arm != 'placebo' AND age > 18", {}, {}, "fine"),
        ("arm = 'placebo' OR site = 'North'", {}, {}, "fine"),
        ("arm = 'placebo' OR doses > 0", {}, {}, "noted"),
        ("arm = offer", {}, OFFERED, "refused"),
        ("complied", {"derive": {"complied": "arm = offer"}}, OFFERED, "refused"),
        ("offer != 'placebo'", {}, OFFERED, "fine"),
    ],
)
def test_a_trials_filter(where, keys, source, verdict):
    assert judged(where, keys, **source) == verdict


@pytest.mark.parametrize(
    ("where", "keys", "verdict"),
    [
        ("result = 'ill'", {}, "noted"),
        ("result = 'ill'", {"assume": "unconfounded"}, "refused"),
        ("arm = 'drug'", {}, "fine"),
        ("arm = 'drug'", {"trial": {}}, "refused"),
        ("arm != 'other'", {"trial": {}}, "noted"),
    ],
)
def test_a_registrys_filter(where, keys, verdict):
    assert judged(where, keys, "registry") == verdict


def test_strata_and_waves_are_checked_too():
    assert judged(None, CHAIN | {"strata": ["fit"]}) == "refused"
    assert "randomized_by" in refusal(
        FRAME, columns=["arm", "result", "good"], source={"randomized_by": ["good"]}, **CHAIN
    )
    assert judged(None, {"strata": ["status"]}, rename={"status": "result"}) == "refused"


def test_a_run_stops_or_notes():
    assert "trial.where: it depends on the outcome, 'result'" in refusal(
        FRAME, source={"where": "result = 'cured'"}
    )
    notes = count(FRAME, source={"where": "result IS NOT NULL"}).notes
    assert "like the rest" in notes[0]


def test_a_node_that_an_action_affects_cannot_be_tested():
    def compiled(where):
        keys = {"outcome": {"column": "y", "levels": [0, 1]}, "registry": {"where": where}}
        graph = {"dag": "dag { w -> a -> z -> b -> y; w -> y; z -> y }"}
        return compile_study(load_study(keys | {"graph": graph, "plans": {"p": "do(a=1, b=1)"}}))

    assert compiled("w = 1 AND z IS NOT NULL AND a != 9").plans
    with pytest.raises(InputError, match=r"'z' is set or affected .* out of `where`"):
        compiled("z = 1")
