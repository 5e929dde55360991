"""Every kind of run gets a report, which says what is special about it."""

import re

import polars as pl
import pytest

import poc_core as poc
from report.studies import DATA, PNS, analyzed, counts, page_of, study, table, text_of

NUMERIC = {"column": "y", "range": [0, 200]}
LIFT = "100 * P(Y[drug] = cured) - 100 * P(Y[placebo] = cured)"
AGREES, CONFLICTS = [100] * 6, [600, 0, 0, 0, 0, 0]


def values(seed):
    return counts(outcomes=[10.5, 80.0, 150.0], seed=seed)


CASES = {
    "no questions": (lambda: analyzed(study(queries={})), "asks no question"),
    "no strata": (lambda: analyzed(study(strata=[])), "Whole population"),
    "trial only": (lambda: analyzed(study(registry=None)), "from a trial of"),
    "registry only": (lambda: analyzed(study(trial=None)), "from a registry of"),
    "exact": (lambda: analyzed(study(confidence=False)), "takes its tables as exact"),
    "li-pearl": (
        lambda: analyzed(
            study(method="li-pearl", queries={"q": "P(Y[drug] = cured, Y[placebo] = same)"})
        ),
        "may be wider than need be",
    ),
    "unconfounded": (
        lambda: analyzed(study(assume=["unconfounded"])),
        "Assumes: within a subgroup, the registry is as good as a randomized trial.",
    ),
    "limit": (
        lambda: analyzed(study(assume=["P(Y[drug] < Y[placebo]) <= 0.3"])),
        "further from cured under drug than under placebo is at most 30%.",
    ),
    "refuted": (
        lambda: analyzed(
            study(assume=["Y[drug] >= Y[placebo]"], registry=None),
            table(a=[500, 0, 0, 0, 0, 500]),
        ),
        "has no answer: the data contradict an assumption. Assumes: all units would have an "
        "outcome at least as near to cured under drug as under placebo.",
    ),
    "undefined": (
        lambda: analyzed(
            study(queries={"q": "PN(drug, placebo, cured)"}),
            table(a=AGREES),
            table(a=[50, 50, 0, 100, 100, 100]),
        ),
        "has no answer: no record meets the condition",
    ),
    "all in conflict": (
        lambda: analyzed(
            study(selection={"actions": {"give": LIFT}}), table(a=AGREES), table(a=CONFLICTS)
        ),
        "must not be acted on",
    ),
    "numeric": (
        lambda: analyzed(study(outcome=NUMERIC, queries={"q": "E(Y[drug])"}), values(0), values(1)),
        "The average y under drug is about",
    ),
    "blanks": (
        lambda: analyzed(study(), counts(["a", None], outcomes=["worse", "cured", None])),
        "site: (blank)",
    ),
    "blanks dropped": (
        lambda: analyzed(study(missing="drop"), counts(outcomes=["worse", "same", "cured", None])),
        "Records with blanks were dropped",
    ),
    "an arm missing": (
        lambda: analyzed(study(selection={"actions": {"give": LIFT}}), counts(treatments=["drug"])),
        "records that an action needs are missing",
    ),
    "constant": (lambda: analyzed(study(queries={"q": "0", "r": "1"})), "is about 0 ("),
    "no budget": (
        lambda: analyzed(
            study(selection={"actions": {"give": {"gain": "5", "cost": 1}}, "budget": 0})
        ),
        "the budget buys no further action",
    ),
    "asked": (lambda: poc.ask(analyzed(study()), PNS), "of units would have the outcome cured"),
}


@pytest.mark.parametrize("case", CASES)
def test_each_kind_of_study(case, tmp_path):
    make, expected = CASES[case]
    result = make()
    text = text_of(page_of(result, tmp_path))
    assert expected in text
    assert not {"nan", "nan%", "None", "inf"} & set(text.split())
    assert result.manifest["study"]["name"] in result._repr_html_()


@pytest.mark.parametrize("example", sorted(path.parent.name for path in DATA.glob("*/study.toml")))
def test_each_example_names_every_question(example, runs):
    result = runs(example)
    text = text_of((result.folder / result.manifest["report"]).read_text(encoding="utf-8"))
    assert all(name in text for name in result.rollups["query"])
    plain = text[: text.rindex("For analysts")]
    assert not re.search(r"[PE]\(|[XY]\[|p-value|\bT?N[DI]E\b|sharp|\bstrat(um|a)\b", plain)


def test_a_run_in_conflict_says_so_first_and_names_the_cell(tmp_path):
    table(a=AGREES, b=AGREES).write_csv(tmp_path / "trial.csv")
    table(a=AGREES, b=CONFLICTS).write_csv(tmp_path / "registry.csv")
    sources = {
        role: {"path": tmp_path / f"{role}.csv", "count": "n"} for role in ("trial", "registry")
    }
    with pytest.raises(poc.ConflictError) as caught:
        poc.run(study(**sources, selection={"actions": {"give": "1"}}), tmp_path / "out")
    text = text_of((caught.value.folder / "report.html").read_text(encoding="utf-8"))
    assert text.index("Do not act on this run") < text.index("of units would have")
    assert "site: b P(X = drug, Y = worse) in the registry exceeds" in text
    assert "100% of all units received drug and had the outcome worse" in text
    assert "Act on" not in text
    assert "worse under drug site: b 100% 33.3% ✗ outside" in text


def test_the_report_can_be_turned_off(tmp_path):
    counts().write_csv(tmp_path / "trial.csv")
    trial = {"path": tmp_path / "trial.csv", "count": "n"}
    result = poc.run(study(trial=trial, registry=None, report=False), tmp_path / "out")
    assert result.manifest["report"] is None
    assert not list(tmp_path.rglob("*.html"))


def test_strata_may_have_the_names_that_the_report_uses(tmp_path):
    names = ["subgroup", "row", "units", "case", "a,b"]
    trial, registry = (
        counts(seed=seed).with_columns(pl.col("site").alias(name) for name in names)
        for seed in (0, 1)
    )
    keys = study(strata=names, rollups=[["a,b"]], selection={"actions": {"give": LIFT}})
    text = text_of(page_of(analyzed(keys, trial, registry), tmp_path))
    assert "subgroup: a, row: a, units: a, case: a, a,b: a" in text
    assert "Groups a,b: a " in text


def test_many_questions_are_summarized(tmp_path):
    treatments, outcomes = list("abc"), list("pqrstuvwxyz")
    keys = study(
        treatment={"column": "x", "levels": treatments},
        outcome={"column": "y", "levels": outcomes},
        queries={"types": "P(Y[a] = *, Y[b] = *, Y[c] = *)", "mine": "P(Y[a] = p, Y[b] = q)"},
        confidence=False,
        registry=None,
    )
    html = page_of(analyzed(keys, counts("a", treatments, outcomes)), tmp_path)
    assert html.partition('id="answers"')[2].count('class="sentence"') == 30
    assert "<h3>mine</h3>" in html
    assert "holds 1,000 of 1,302 rows" in text_of(html)


def test_no_address_query_or_unit_id_is_shown(tmp_path):
    keys = study(selection={"actions": {"give": "1"}}, population={"id": "who"})
    result = analyzed(
        keys, population=pl.DataFrame({"site": ["a", "b"], "who": ["secret1", "secret2"]})
    )
    assert result.assignments["who"].to_list() == ["secret1", "secret2"]
    manifest = result.manifest
    manifest["study"]["registry"] |= {"path": [], "url_env": "SECRET_A", "query": "SELECT secret"}
    manifest["study"]["exports"] = {"w": {"kind": "postgres", "url_env": "SECRET_B"}}
    assert "secret" not in page_of(result, tmp_path).lower()
