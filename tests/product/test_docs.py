"""The manual's examples run, and show what they say that they show."""

import os
import re
import shlex
import tomllib
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import typer

import poc_core as poc
from poc_core.flows import cli
from poc_core.report import write_report
from poc_core.schemas.dictionary import dictionary

ROOT = Path(__file__).parents[2]
PAGES = {
    path.relative_to(ROOT).as_posix().removeprefix("docs/"): path
    for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
}
EXAMPLES = {
    path.parent.name: tomllib.loads(path.read_text()) for path in ROOT.glob("data/*/study.toml")
}


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```$", PAGES[page].read_text(), re.DOTALL | re.MULTILINE)


def squeezed(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def run_session(session, poc_command):
    """Each line under a command must be a line of its output."""
    for step in re.split(r"^\$ ", session, flags=re.MULTILINE)[1:]:
        command, _, shown = step.partition("\n")
        program, *words = shlex.split(command)
        if program == "cd":
            os.chdir(*words)
            continue
        done = poc_command(*words, *["--direct"] * (words[0] == "run"))
        assert done.code == 0, done.err
        assert set(squeezed(shown)) - {"..."} <= set(squeezed(done.out)), done.out


def check_options(script):
    """These commands need a server or the reader's files, so they are only parsed."""
    commands = typer.main.get_command(cli.app).commands
    for line in re.findall(r"^poc (.*)", script, re.MULTILINE):
        name, *words = shlex.split(line, comments=True)
        commands[name].make_context(name, words)


def is_part(part, whole):
    if not (isinstance(part, dict) and isinstance(whole, dict)):
        return part == whole
    return all(is_part(value, whole.get(key)) for key, value in part.items())


def made_up_records(n=400):
    """Pure noise, in every column that a fragment of a study names."""
    values = {
        "therapy": ["placebo", "drug"],
        "result": ["worse", "stable", "recovered"],
        "response": ["full", "partial", "none"],
        "p_drug": [0.5],
        "sampling_weight": [1.5, 2.5],
        **dict.fromkeys(["first", "second"], ("low", "high")),
        **dict.fromkeys(["sex", "age_band", "site", "hospital", "wave"], ("a", "b")),
        **dict.fromkeys(["a1", "a2", "died", "well"], (0, 1)),
        **dict.fromkeys(["survey_stratum", "psu", "n"], range(1, 6)),
        **dict.fromkeys(["age", "pressure", "cd4_6m", "days"], range(20, 700)),
        **dict.fromkeys(["enrolled", "day"], ("2026-01-05", "2026-02-05")),
    }
    random = np.random.default_rng(0)
    records = pl.DataFrame({name: random.choice(each, n) for name, each in values.items()})
    return records.with_row_index("patient").with_columns(customer="patient", offered="therapy")


def run_study_keys(text):
    """A fragment is quoted from an example, or else is laid over one and answered."""
    keys, records = tomllib.loads(text), made_up_records()
    if any(is_part(keys, example) for example in EXAMPLES.values()):
        return
    base = {key: EXAMPLES["clinic"][key] for key in ("treatment", "outcome", "strata")}
    base |= {"params": {"as_of": date(2026, 3, 1)}, "queries": {"q": "P(Y[drug] > Y[placebo])"}}
    role = "registry" if "registry" in keys else "trial"
    renamed = {ours: theirs for theirs, ours in keys.get(role, {}).get("rename", {}).items()}
    frames = {role: records.rename(renamed)} | ({"registry": records} if "assume" in keys else {})
    result = poc.analyze(keys if "graph" in keys else base | keys, **frames)
    assert set(result.rollups["status"]) <= {"ok", "repaired"}


def report_unless_an_example(run, path):
    """The report's own tests write each example's."""
    path.touch() if run.manifest["study"]["name"] in EXAMPLES else write_report(run, path)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)])
def test_examples(page, poc_command, monkeypatch):
    monkeypatch.setattr("poc_core.report.write_report", report_unless_an_example)
    names = {}
    for language, text in blocks(page):
        if language == "console" and not text.startswith("$ make run"):
            run_session(text, poc_command)
        elif language == "sh":
            check_options(text)
        elif language == "toml":
            run_study_keys(text)
        elif language == "python":
            exec(text, names)


def test_the_readme_shows_what_make_run_prints():
    """The guide's session runs the same example, so it need not run twice."""
    example = re.search(r"EXAMPLE \?= (.+)", (ROOT / "Makefile").read_text())[1]
    shown, checked = (
        next(squeezed(text) for language, text in blocks(page) if language == "console")
        for page in ("README.md", "guides/selection.md")
    )
    assert (shown[0], checked[0]) == ("$ make run", f"$ poc init --example {example}")
    assert set(shown[1:]) <= set(checked)


def test_the_table_of_queries():
    study = tomllib.loads((ROOT / "data/cancer/study.toml").read_text())
    study["outcome"]["utility"] = {"death": -5, "ineffective": 0, "cured": 1}
    forms = PAGES["reference/queries.md"].read_text().partition("\n- ")[0]
    examples = re.findall(r"\| `(.+)` \|$", forms, re.MULTILINE)
    study["queries"] = {str(at): text.replace(r"\|", "|") for at, text in enumerate(examples)}
    for source in ("trial", "registry"):
        study[source]["path"] = ROOT / "data/cancer" / study[source]["path"]
    assert poc.analyze(study).bounds["status"].to_list() == ["ok"] * 21


def test_the_data_dictionary_is_current():
    assert PAGES["reference/tables.md"].read_text().endswith(dictionary())


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    text = re.sub(r"```.*?```|`[^`\n]*`", "", PAGES[page].read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = PAGES[page].parent / path if path else PAGES[page]
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([^)#]+\.md)\)", PAGES["README.md"].read_text()))
    assert listed == set(PAGES) - {"README.md", "CHANGELOG.md"}


def test_the_wheel_lists_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = (path.parent.relative_to(ROOT) for path in (ROOT / "poc_core").rglob("__init__.py"))
    assert {".".join(folder.parts) for folder in folders} <= set(listed)
