"""What the report works out for itself, against independent arithmetic."""

import polars as pl
import pytest

from poc_core.report import subgroups
from poc_core.report.agreement import agreement
from poc_core.report.forest import forests
from poc_core.report.questions import featured
from poc_core.report.run import Run
from report.studies import analyzed, counts, page_of, study, table, text_of

SITES = [f"s{number}" for number in range(3000)]


@pytest.fixture(scope="module")
def many():
    return analyzed(study(queries={"q": "P(Y[drug] = *) - P(Y[placebo] = cured)"}), sites=SITES)


def first_plot(result):
    run = Run(result)
    topics = featured(run)
    return forests(run, topics, subgroups.Subgroups.of(run, topics))[0].listing.rows


def test_the_trial_alone_is_not_compared_across_mixes(tmp_path):
    trial = table(a=[10, 10, 80, 40, 40, 20], b=[250, 250, 500, 250, 250, 500])
    registry = table(a=[45, 45, 360, 180, 180, 90], b=[12, 13, 25, 12, 13, 25])
    result = analyzed(study(confidence=False, rollups=[["site"]]), trial, registry)
    everyone, _, group, _, _, a, b = first_plot(result)
    # Fréchet's bounds, weighted 1 to 10 as in the trial, and not 9 to 1 as in the registry.
    assert (a.cells[-1], b.cells[-1]) == ("60.0% to 80.0%", "0% to 50.0%")
    assert (everyone.cells[-1], group.cells[-1]) == ("5.5% to 52.7%", a.cells[-1])
    text = text_of(page_of(result, tmp_path))
    assert "for its own mix of subgroups, gives 5.5% to 52.7%" in text
    assert "with the registry" not in text


def test_trial_strata_without_weight_are_named_and_nothing_is_said_to_agree(tmp_path):
    keys = study(confidence=False, queries={"q": "P(Y[drug] = cured)"})
    trial, registry = table(a=[10] * 6, b=[30] * 6), table(a=[10] * 6)
    text = text_of(page_of(analyzed(keys, trial, registry), tmp_path))
    assert "75.0% of the trial's units are in subgroups that the registry lacks" in text
    assert "the same answer" not in text
    people = pl.DataFrame({"site": ["a", "b"]})
    assert "the same answer" in page_of(
        analyzed(keys, trial, registry, population=people), tmp_path
    )


def cells_of(keys, trial, registry):
    frames = (pl.DataFrame(rows, ["x", "y", "n"], orient="row") for rows in (trial, registry))
    rows = agreement(Run(analyzed(keys | {"strata": []}, *frames))).listing.rows
    return {row.label: row.cells for row in rows}


def test_the_agreement_gives_a_blank_to_the_cells_that_can_use_it():
    trial = [("drug", "cured", 50), ("drug", "same", 20), ("drug", None, 30)]
    registry = [("drug", "worse", 10), ("drug", "cured", 30), ("placebo", "same", 60)]
    assert cells_of(study(), trial, registry) == {
        "worse under drug": ("10.0% to 70.0%", "0% to 30.0%", "inside"),
        "same under drug": ("0% to 60.0%", "20.0% to 40.0%", "inside"),
        "cured under drug": ("30.0% to 90.0%", "50.0% to 70.0%", "inside"),
    }


def test_the_agreement_of_a_numeric_outcome_is_on_its_mean():
    keys = study(outcome={"column": "y", "range": [100, 200]}, queries={})
    trial = [("drug", 120, 5), ("drug", 160, 4), ("drug", None, 1)]
    registry = [("drug", 140, 5), ("placebo", 150, 5)]
    assert cells_of(keys, trial, registry) == {
        "average y under drug": ("120 to 170", "134 to 144", "inside")
    }


def test_the_largest_and_those_that_stand_out_are_found_across_slices(monkeypatch):
    monkeypatch.setattr(subgroups, "_ROWS_AT_ONCE", 1000)
    planted = table(best=[0, 0, 150, 50, 50, 50], worst=[80, 80, 0, 50, 50, 50])
    trial = pl.concat([counts(SITES), planted])
    result = analyzed(study(registry=None, queries={"q": "P(Y[drug] = cured)"}), trial)
    shown = [row.label.split()[-1] for row in first_plot(result)[1:] if row.cells]
    units = dict(result.strata["site", "units"].rows())
    assert [units[site] for site in shown[:4]] == sorted(units.values(), reverse=True)[:4]
    assert shown[4:] == ["best", "worst"]


def test_a_large_run_says_what_it_left_out(many, tmp_path):
    everyone, *strata = first_plot(many)
    assert everyone.cells[-1]
    assert {row.cells[-1] for row in strata if row.cells} == {""}
    text = text_of(page_of(many, tmp_path))
    assert "the trial alone is not shown for single subgroups" in text
    assert "Of 3,000 subgroups, this table has the 2,000 largest" in text


def test_the_shares_of_the_total_effect(runs, tmp_path):
    text = text_of(page_of(runs("aspirin"), tmp_path))
    assert f"NDE / TE {0.32 / 0.46:.1%}" in text
    assert f"NIE / TE {0.035 / 0.46:.1%}" in text


def test_no_share_is_given_of_an_effect_that_may_be_zero(tmp_path):
    keys = study(
        strata=[],
        outcome={"column": "y", "levels": [0, 1]},
        queries={},
        trial=None,
        graph={"dag": "dag { x -> site -> y; x -> y }"},
        effects={"total": "TE(drug, placebo)", "direct": "NDE(drug, placebo)"},
    )
    result = analyzed(keys, registry=counts(outcomes=[0, 1]).with_columns(n=pl.lit(50)))
    assert "NDE / TE not meaningful" in text_of(page_of(result, tmp_path))
