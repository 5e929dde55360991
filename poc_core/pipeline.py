"""A run, from a study to published results. The flow, `--direct` and `poc.run` all call this."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from poc_core.analysis import Analysis, now
from poc_core.exports import check_exports
from poc_core.publishing import Occasion, Publisher
from poc_core.records import count_records
from poc_core.result import Result
from poc_core.results.folder import StagedRun, default_folder, open_run
from poc_core.results.run import FinishedRun
from poc_core.results.withholding import withheld
from poc_core.runner import Runner, Timed
from poc_core.stages.covariates import FILE
from poc_core.stages.fitting import Models
from poc_core.study.design import compile_study
from poc_core.study.spec import Study


def run_pipeline(
    study: Study,
    out: Path | None,
    runner: Runner,
    *,
    refresh: bool = False,
    learner: object = None,
    occasion: Occasion | None = None,
    published: Callable[[Result], None] = lambda _: None,
) -> Result:
    """Count, answer, publish and export. A run that is not good is kept to inspect, and raises."""
    timed, started = Timed(runner), now()
    design = timed.call("compile", partial(compile_study, study))
    check_exports(study)
    with open_run(out or default_folder(study), study.name) as run:
        publisher = Publisher(study, run, occasion or Occasion())
        tally = count_records(
            study,
            design.columns,
            spare=design.spare,
            means_only=design.means_only,
            runner=timed,
            lake=run.lake,
            refresh=refresh,
        )
        models = Models.of(learner)
        if study.is_modelled and not refresh:
            models.recall_file(run.lake / FILE)
        analysis = Analysis(design, tally, timed, run.staging, run.lake, models=models)
        analysis.answer()
        if analysis.covariates:
            text = analysis.covariates.as_json()
            for folder in (run.staging, run.lake):
                (folder / FILE).write_text(text, encoding="utf-8")
        if analysis.rule:
            analysis.rule.save(run.staging)
        manifest = analysis.manifest(run.run_id, started, run.relative)
        covariates, rule = analysis.covariates, analysis.rule
        del analysis, tally  # whose counts may be most of the memory
        before = publisher.place(manifest)
        if before or study.report:
            seen = withheld(run.as_finished(manifest))
            if before:
                timed.call("compare", partial(publisher.compare, manifest, before, seen))
            if study.report:
                manifest["report"] = timed.call("report", partial(_report, seen, run))
        manifest["finished_at"] = now()
        runner.call("publish", partial(publisher.publish, manifest))
        publisher.stop_unless_good(manifest)
        result = Result(manifest, run.out, covariates=covariates, rule=rule)
        try:
            published(result)
        finally:  # a closed terminal must not cost the exports
            publisher.finish(result, runner)
    return result


def _report(seen: FinishedRun, run: StagedRun) -> str:
    from poc_core.report import write_report  # the plotting library is slow to import

    write_report(seen, run.staging / "report.html")
    return run.relative(run.staging / "report.html")
