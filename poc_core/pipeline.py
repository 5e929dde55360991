"""A run, from a study to published results. The flow, `--direct` and `poc.run` all call this."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from poc_core.analysis import Analysis, now
from poc_core.errors import ConflictError
from poc_core.exports import check_exports, export_run
from poc_core.records import count_records
from poc_core.result import Result
from poc_core.results.folder import StagedRun, default_folder, open_run
from poc_core.results.manifest import Manifest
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
    published: Callable[[Result], None] = lambda _: None,
) -> Result:
    """Count, answer, publish and export. On too much conflict, publish for inspection and raise."""
    timed, started = Timed(runner), now()
    design = timed.call("compile", partial(compile_study, study))
    check_exports(study)
    with open_run(out or default_folder(study), study.name) as run:
        tally = count_records(
            study, design.columns, spare=design.spare, runner=timed, lake=run.lake, refresh=refresh
        )
        models = Models.of(learner)
        if study.covariates and not refresh:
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
        if study.report:
            manifest["report"] = timed.call("report", partial(_report, analysis, manifest, run))
        manifest["finished_at"] = now()
        is_good = manifest["status"] == "ok"
        folder = runner.call("publish", partial(run.publish, manifest, latest=is_good))
        if not is_good:
            raise ConflictError(f"{manifest['conflict']} To inspect the run, see {folder}", folder)
        result = Result(manifest, run.out, covariates=analysis.covariates, rule=analysis.rule)
        try:
            published(result)
        finally:  # a closed terminal must not cost the exports
            if study.exports:
                result.exported = runner.call("export", partial(export_run, study, result))
    return result


def _report(analysis: Analysis, manifest: Manifest, run: StagedRun) -> str:
    from poc_core.report import write_report  # the plotting library is slow to import

    staged = analysis.manifest(run.run_id, manifest["started_at"], str)
    write_report(withheld(Result(staged, run.staging)), run.staging / "report.html")
    return run.relative(run.staging / "report.html")
