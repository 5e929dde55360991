"""Puts the sections together. The templates escape whatever is not already markup."""

from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from poc_core.report import provenance
from poc_core.report.agreement import agreement
from poc_core.report.answers import assumed, other_answers, statements
from poc_core.report.covariates import CovariatesSection
from poc_core.report.forest import families, forests
from poc_core.report.formats import NUMBER, SHARE, counted, label, series
from poc_core.report.plans import PlansSection
from poc_core.report.quality import QualitySection
from poc_core.report.questions import featured
from poc_core.report.run import Run
from poc_core.report.selection import SelectionSection
from poc_core.report.subgroups import Subgroups
from poc_core.report.topic import Topic
from poc_core.results.gathering import described, lacking_an_arm, own_mix
from poc_core.results.run import FinishedRun


def write_report(result: FinishedRun, path: Path) -> None:
    """Write a run's report: one HTML file that needs no network."""
    run = Run(result)
    topics = featured(run)
    planned = [topic for topic in topics if topic.table in ("plans", "effects")]
    subgroups = Subgroups.of(run, topics) if topics else None
    # Without strata, the plots that compare plans or effects already say it all.
    plotted = [topic for topic in topics if run.study.strata or topic.table == "bounds"]
    page = _render(
        "page.html",
        run,
        topics,
        other_answers=other_answers(run, topics),
        plans=PlansSection(run, planned) if planned else None,
        forests=forests(run, plotted, subgroups) if subgroups else [],
        families=families(run, topics),
        subgroups=subgroups,
        subgroup_table=subgroups.table(run, topics) if subgroups and run.study.strata else [],
        covariates=CovariatesSection(run, topics) if "balance" in result.tables else None,
        own_mix=own_mix(run.manifest),
        quality=QualitySection(run),
        agreement=agreement(run),
        provenance=provenance,
        lacking_an_arm=lacking_an_arm(run.study),
    )
    path.write_text(page, encoding="utf-8", errors="replace")


def notebook_html(result: FinishedRun) -> str:
    """The answers alone, with no script, and no style that could leak into the notebook."""
    run = Run(result)
    return _render("notebook.html", run, featured(run))


def _render(name: str, run: Run, topics: list[Topic], **sections: object) -> str:
    selection = (summary := run.manifest["selection"]) and SelectionSection(run, summary)
    page = _templates().get_template(name)
    sections["design"] = described(run.manifest, "subgroup")
    sections["actions"] = [topic for topic in topics if topic.table == "selection"]
    sections |= {"unit": run.nouns.one, "units": run.nouns.many}
    return page.render(sections, run=run, statements=statements(run, topics), selection=selection)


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
    templates.globals["assumed"] = assumed
    return templates
