"""The first sentences, and the reasons given for distrust, on records whose truth is planted."""

import re

import numpy as np
import polars as pl
import pytest

import poc_core as poc
from poc_core.report.questions import featured
from poc_core.report.run import Run
from poc_core.report.subgroups import Subgroups
from poc_core.results.changes import changes
from poc_core.results.withholding import withheld
from report.studies import OUTCOMES, PNS, analyzed, counts, page_of, section, study, table, text_of

EFFECT = "P(Y[drug] = cured) - P(Y[placebo] = cured)"
EVEN = [100] * 6


def findings(result, folder):
    return section(page_of(result, folder), "findings")


def test_those_helped_and_harmed_most_are_named(runs, tmp_path):
    """The clinic's simulated drug helps the young and harms the old."""
    helped, harmed = findings(runs("clinic"), tmp_path).split(" harmed ")
    assert re.search("stands out as high for [^%]*age_band: 18-49", helped)
    assert re.search(r"stands out as high for [^%]*age_band: 70\+", harmed)


@pytest.mark.parametrize(
    ("sites", "size", "rate"), [(8, 200, 0.3), (400, 20, 0.35), (100, 99, 0.02)]
)
def test_no_subgroup_stands_out_where_all_are_alike(sites, size, rate):
    """Each run has 3 questions and two sides, and may err in 1 of 20."""
    queries = {"effect": EFFECT, "helped": PNS, "cured": "P(Y[drug] = cured)"}
    cells, erring, naive = counts([f"s{at}" for at in range(sites)]), 0, 0
    for random in map(np.random.default_rng, range(10)):
        drawn = random.multinomial(size, [0.5, 0.5 - rate, rate], 2 * sites)
        result = analyzed(
            study(registry=None, queries=queries), cells.with_columns(n=drawn.ravel())
        )
        topics = featured(run := Run(result))
        found = Subgroups.of(run, topics)
        erring += any(found.standout(it, side) for it in topics for side in ("high", "low"))
        naive += result.bounds.filter(query="effect")["ci_lower"].max() > 0
    assert erring <= 1
    assert naive >= 2


def test_a_refuted_subgroup_is_named_among_the_findings_and_the_answers(tmp_path):
    keys = study(assume=["Y[drug] >= Y[placebo]"], registry=None, units="patients")
    html = page_of(analyzed(keys, table(a=[900] * 6, b=[200, 80, 20, 100, 50, 150])), tmp_path)
    said = "In 1 subgroup, with 10.0% of the patients, the data contradict an assumption: site: b."
    assert said in section(html, "findings")
    assert said in section(html, "answers")
    assert (
        "In the trial, the share with the outcome cured was 6.7% under drug and 50.0% under placebo"
    ) in section(html, "quality")


def test_a_repair_is_explained_by_its_two_percentages(tmp_path):
    result = analyzed(study(), table(a=[30, 30, 40, 40, 40, 20]), table(a=[66, 4, 30, 40, 40, 20]))
    assert (
        "repaired In the registry, 33.0% of all units received drug and had the outcome worse. At "
        "least as many should have it when all receive drug, but the trial found 30.0%."
    ) in section(page_of(result, tmp_path), "quality")


def test_a_confounded_registry_is_explained_by_its_two_percentages(tmp_path):
    keys = study(assume=["unconfounded"])
    result = analyzed(keys, table(a=EVEN, b=EVEN), table(a=[3000] * 6, b=[60, 60, 180, *EVEN[3:]]))
    said = "Under drug, the share with the outcome cured was 33.3% in the trial and 60.0% in the"
    assert said in section(page_of(result, tmp_path), "quality")


def test_a_learned_plan_that_is_a_written_one_gets_no_second_interval(runs, tmp_path):
    html = page_of(runs("adaptive"), tmp_path)
    learned = runs("adaptive").rollups.filter(query="optimal").row(0, named=True)
    assert "The plan responsive does best" in section(html, "findings")
    assert "clearly ahead of the next, always" in section(html, "findings")
    assert f"{learned['ci_lower']:.1%} to {learned['ci_upper']:.1%}" not in html


@pytest.mark.parametrize(
    ("size", "lead"), [(1, "do not show that it is ahead of treat"), (100, "clearly ahead")]
)
def test_the_best_plan_follows_the_better_direction(size, lead, tmp_path):
    keys = study(
        strata=[],
        outcome={"column": "y", "levels": [0, 1], "better": "lower"},
        queries={},
        trial=None,
        graph={"dag": "dag { x -> y }"},
        plans={"treat": "do(x = drug)", "wait": "do(x = placebo)"},
    )
    registry = counts("a", outcomes=[0, 1]).with_columns(n=pl.Series([10, 12, 12, 10]) * size)
    text = findings(analyzed(keys, registry=registry), tmp_path)
    assert "The plan wait does best" in text
    assert lead in text


def test_one_indirect_effect_is_offered_and_it_adds_up(runs, tmp_path):
    html = page_of(runs("aspirin"), tmp_path)
    text = section(html, "findings")
    assert "+46.0 percentage points. The part that bypasses aspirin is +32.0" in text
    assert "The part that goes through aspirin is +14.0" in text
    assert "+3.5" not in text + section(html, "answers") + section(html, "plans")
    assert "+3.5 percentage points" in section(html, "analysts")


def test_withheld_subgroups_are_counted_and_not_shown(tmp_path):
    keys = study(registry=None, selection={"actions": {"give": "1"}})
    result = analyzed(keys, table(large=EVEN, tiny=[0, 0, 1, 1, 0, 0]))
    html = page_of(withheld(result), tmp_path)
    assert "tiny" not in html
    assert "The answers of 1 subgroup are withheld" in section(html, "findings")
    assert "give for 600 units and actions that are not shown here for 2" in section(
        html, "findings"
    )
    assert "This list leaves out 2 units" in section(html, "selection")


@pytest.mark.parametrize("keys", [{"units": ""}, {"units": ["a", "b", "c"]}, {"money": 5}])
def test_bad_words_are_refused(keys):
    with pytest.raises(poc.InputError, match=next(iter(keys))):
        analyzed(study(**keys))


def test_a_graph_that_the_records_contradict_is_distrusted(tmp_path):
    keys = study(strata=[], queries={}, trial=None, plans={"treat": "do(x = drug)"})
    keys["outcome"] = {
        "column": "y",
        "levels": OUTCOMES,
        "utility": {"worse": 0, "same": 1, "cured": 2},
    }
    keys["graph"] = {"dag": "dag { site -> x -> y }"}
    said = "By the graph, site and y are unrelated among units with the same x. In the records"
    for other, is_said in (([300, 50, 50] * 2, True), (EVEN, False)):
        text = findings(analyzed(keys, registry=table(a=EVEN, b=other)), tmp_path)
        assert (said in text) == is_said


@pytest.mark.parametrize(
    ("cured", "said"),
    [
        (500, "the number needed to treat, for one such patient more, is about 4.00 (95% interval"),
        (150, "the number needed to treat, for one such patient fewer, is about 10.0 (95%"),
        (260, None),
    ],
)
def test_the_number_needed_to_treat(cured, said, tmp_path):
    keys = study(registry=None, units="patients", queries={"effect": EFFECT})
    result = analyzed(keys, table(a=[0, 1000 - cured, cured, 0, 750, 250]))
    text = findings(result, tmp_path)
    assert said in text if said else "needed to treat" not in text
    if cured == 500:
        least, most = result.rollups["ci_lower", "ci_upper"].row(0)
        assert f"interval: {1 / most:.2f} to {1 / least:.2f})" in text


def test_infinite_ends_are_said_and_drawn(tmp_path):
    queries = {"risk": "RR(drug, placebo, cured)", "share": f"P(Y[drug] = same) / {PNS}"}
    trial = table(a=[30, 30, 40, 50, 50, 0], b=[30, 30, 40, 50, 50, 0], c=[50, 50, 0, 50, 50, 0])
    result = analyzed(study(registry=None, queries=queries), trial)
    html = page_of(result, tmp_path)
    assert "under placebo, is infinite (95% interval: " in section(html, "findings")
    assert " to ∞" in section(html, "questions")
    assert not re.search(r"\b(nan|inf)\b", text_of(html) + "".join(re.findall(' d="[^"]*', html)))
    assert result.plot("risk")._repr_png_()
    keys = study(registry=None, queries={"q": queries["share"]})
    text = findings(analyzed(keys, table(a=[30, 30, 40, 20, 20, 60])), tmp_path)
    assert "is 0.750 or more, with no upper limit" in text


def test_a_numeric_outcome_is_compared_by_its_name(tmp_path):
    keys = study(outcome={"column": "y", "range": [0, 9]}, registry=None)
    keys["queries"] = {"q": "P(Y[drug] > Y[placebo])", "r": "P(Y[drug] >= 5)"}
    text = findings(analyzed(keys, counts(outcomes=[1.5, 4.0, 8.0])), tmp_path)
    assert "would have a higher y under drug than under placebo" in text
    assert "would have y at least 5 under drug" in text


def test_a_held_run_advises_only_on_condition_and_says_what_changed(tmp_path):
    keys = study(registry=None, units="patients", selection={"actions": {"give": EFFECT}})
    helps, harms = [50, 50, 200, *EVEN[3:]], [*EVEN[3:], 50, 50, 200]
    old, new = (analyzed(keys, table(a=helps, b=b)) for b in (helps, harms))
    new.manifest |= {"changes": changes(old, new), "status": "held", "held": "Rows are gone."}
    html = page_of(new, tmp_path)
    assert "This run was held back. Rows are gone." in section(html, "findings")
    assert "If this run is accepted, act on 600 of 1,200 patients" in section(html, "findings")
    assert "changed since the last run" in section(html, "findings")
    assert "site: b Decision: give chosen (Gains) not chosen (Loses)" in section(html, "changes")
    assert "1,200 patients 600 patients" in section(html, "changes")


def test_a_subgroup_does_not_stand_out_because_others_have_no_records(tmp_path):
    people = pl.DataFrame({"site": ["a", "unseen"]})
    result = analyzed(study(registry=None), table(a=[900] * 6), population=people)
    assert result.bounds.filter(site="a")["ci_upper"].item() < result.rollups["upper"].item() - 0.2
    assert "stands out as" not in findings(result, tmp_path)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("P(Y[drug] = cured) = 0.3", "would have the outcome cured under drug is 30%."),
        (
            "2 * P(Y[drug] = cured) >= 0.3",
            "would have the outcome cured under drug is at least 15%.",
        ),
        ("E(Y[drug]) >= E(Y[placebo]) - 1", "the average utility under drug is at most +1."),
        ("P(Y[drug] = same) <= 3 * P(Y[placebo] = cured)", "limit 1 of the study's assumptions"),
    ],
)
def test_a_limit_is_put_in_words(text, said, tmp_path):
    outcome = {"column": "y", "levels": OUTCOMES, "utility": {"worse": 0, "same": 1, "cured": 3}}
    assert said in findings(analyzed(study(assume=[text], outcome=outcome)), tmp_path)


def test_the_tolerance_that_undoes_an_answer_is_beside_it(tmp_path):
    trial = table(a=[2500, 2500, 5000, 3500, 3500, 3000])
    narrowed = analyzed(study(), trial, table(a=[100, 100, 4800, 2400, 2400, 200]))
    adjusted = analyzed(
        study(trial=None, assume=["unconfounded"], queries={"q": EFFECT}), None, trial
    )
    for result, then in ((narrowed, "it would no longer narrow"), (adjusted, "the interval would")):
        html, tolerance = page_of(result, tmp_path), result.manifest["tipping"]["q"]["tolerance"]
        said = f"off for {tolerance:.1%} of its units (a tolerance of {tolerance:.2g}), {then}"
        assert said in section(html, "answers")
        assert said in section(html, "findings")


def test_modelled_plans_show_their_models_and_their_rule_in_words(tmp_path):
    random = np.random.default_rng(0)
    level, x = random.integers(0, 100, 1500), random.integers(0, 2, 1500)
    records = pl.DataFrame({"AND level": level, "x": x, "y": (x == (level < 50)).astype(int)})
    keys = {
        "covariates": ["AND level"],
        "outcome": {"column": "y", "levels": [0, 1], "better": "higher"},
        "registry": {},
        "graph": {"dag": "dag { x -> y }"},
        "plans": {"learned": 'do(x = best("AND level"))'},
    }
    html = page_of(poc.analyze(keys, registry=records), tmp_path)
    assert re.search(r"AND level is at most (49|50)\S* x 1", section(html, "plans"))
    assert "or AND level is blank) x 0" in section(html, "plans")
    assert "rest on fitted models" in section(html, "findings")
    assert "The models" in section(html, "analysts")
