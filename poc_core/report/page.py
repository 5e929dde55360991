"""Puts the sections together. The templates escape whatever is not already markup."""

from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from poc_core.report import provenance
from poc_core.report.agreement import agreement
from poc_core.report.answers import other_answers, statements
from poc_core.report.changes import ChangesSection
from poc_core.report.covariates import CovariatesSection
from poc_core.report.directory import SubgroupTable
from poc_core.report.doubts import doubts, unanswered
from poc_core.report.findings import FindingsSection
from poc_core.report.forest import families, forests
from poc_core.report.formats import NUMBER, SHARE, counted, label, series
from poc_core.report.plans import PlansSection, contradictions
from poc_core.report.quality import QualitySection
from poc_core.report.questions import featured
from poc_core.report.run import Run
from poc_core.report.selection import SelectionSection
from poc_core.report.subgroups import Subgroups
from poc_core.report.topic import Topic
from poc_core.results.gathering import described, lacking_an_arm, own_mix
from poc_core.results.run import FinishedRun


def write_report(result: FinishedRun, path: str | Path) -> None:
    """Write a run's report: one HTML file that needs no network.

    Args:
        result: Any result, including one from `poc.analyze`.
        path: The file to write.

    Example:
        >>> write_report(poc.analyze("study.toml"), "report.html")
    """
    run = Run(result)
    topics, selection = featured(run), _selection(run)
    plans = PlansSection(run, [topic for topic in topics if topic.table in ("plans", "effects")])
    plain = [topic for topic in topics if topic.name not in plans.technical]
    sections = _by_subgroup(run, [it for it in plain if it.name not in run.twins], plans, selection)
    page = _render(
        "page.html",
        run,
        **sections,
        selection=selection,
        statements=statements(run, plain),
        technical=statements(run, (topic for topic in topics if topic.name in plans.technical)),
        doubts=doubts(run, topics),
        actions=[topic for topic in topics if topic.table == "selection"],
        other_answers=other_answers(run, topics),
        plans=plans if plans.topics else None,
        contradictions=contradictions(run),
        changes=(changes := run.manifest["changes"]) and ChangesSection(run, changes),
        families=families(run, topics),
        covariates=CovariatesSection(run, topics),
        own_mix=own_mix(run.manifest),
        quality=QualitySection(run),
        agreement=agreement(run),
        provenance=provenance,
        lacking_an_arm=lacking_an_arm(run.study),
    )
    Path(path).write_text(page, encoding="utf-8", errors="replace")


def notebook_html(result: FinishedRun) -> str:
    """The answers alone, with no script, and no style that could leak into the notebook."""
    run = Run(result)
    said = statements(run, featured(run))
    return _render("notebook.html", run, statements=said, selection=_selection(run))


def _selection(run: Run) -> SelectionSection | None:
    summary = run.manifest["selection"]
    return SelectionSection(run, summary) if summary else None


def _by_subgroup(
    run: Run, topics: list[Topic], plans: PlansSection, selection: SelectionSection | None
) -> dict[str, object]:
    if not topics:
        return {"findings": [], "forests": [], "directory": None}
    subgroups = Subgroups.of(run, topics)
    # An action's gain for everyone is among the policies. Without strata, the plots that compare
    # plans or effects say it all.
    tables = ("bounds", "plans", "effects") if run.study.strata else ("bounds",)
    return {
        "subgroups": subgroups,
        "findings": list(FindingsSection(run, topics, subgroups, plans)),
        "forests": forests(run, [topic for topic in topics if topic.table in tables], subgroups),
        "directory": SubgroupTable.of(run, topics, subgroups, None if run.alarm else selection),
    }


def _render(name: str, run: Run, **sections: object) -> str:
    design = described(run.manifest, "subgroup")
    design["Units"] = design["Units"].replace("independent units", f"independent {run.nouns.many}")
    sections["design"] = design
    sections |= {"unit": run.nouns.one, "units": run.nouns.many, "unanswered": [*unanswered(run)]}
    return _templates().get_template(name).render(sections, run=run)


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
    )
    templates.filters |= {
        "counted": counted,
        "label": label,
        "number": NUMBER.plain,
        "series": series,
        "share": SHARE,
    }
    return templates
