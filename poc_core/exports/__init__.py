"""Copies of a finished run. Each kind of export is a module with `check` and `write`."""

import shlex
from importlib import import_module
from types import ModuleType

from poc_core.errors import InputError, PocError, Problems, ServiceError
from poc_core.results.run import FinishedRun
from poc_core.results.withholding import withheld
from poc_core.study.spec import Export, Study


def check_exports(study: Study) -> None:
    """Raise the mistakes that can be known before a run, so that none is found after it."""
    problems = Problems()
    for name, export in study.exports.items():
        with problems.at(f"exports.{name}"):
            _kind(export).check(study, export)
    problems.raise_any()


def export_run(study: Study, result: FinishedRun) -> list[str]:
    """Do every export, even after one fails. Returns a line for each."""
    _check_run(study, result)
    check_exports(study)
    result = withheld(result, study.min_records)
    done: list[str] = []
    failed: dict[str, Exception] = {}
    for name, export in study.exports.items():
        try:
            done.append(f"{name}: {_kind(export).write(study, export, result)}")
        except Exception as error:  # each library has errors of its own, and all end the same way
            failed[name] = error
    if failed:
        is_transient = any(isinstance(error, ServiceError) for error in failed.values())
        raise (ServiceError if is_transient else PocError)(_failure(result, done, failed))
    return done


def _kind(export: Export) -> ModuleType:
    return import_module(f"{__name__}.{export.kind}")


def _check_run(study: Study, result: FinishedRun) -> None:
    run_id, owner = result.manifest["run_id"], result.manifest["study"]["name"]
    if owner != study.name:
        raise InputError(f"Run {run_id} is of study {owner!r}, not {study.name!r}. Check --out.")
    if result.manifest["status"] == "conflict":
        raise InputError(f"Run {run_id} has too much conflict to export. It is kept to inspect.")


def _failure(result: FinishedRun, done: list[str], failed: dict[str, Exception]) -> str:
    run_id = result.manifest["run_id"]
    return "\n".join(
        [
            *(f"Export {name!r} failed. {error}" for name, error in failed.items()),
            *(f"Exported {line}" for line in done),
            f"The run is kept in {result.folder}. To finish the job: "
            f"poc export STUDY --out {shlex.quote(str(result.folder))} --run {run_id}",
        ]
    )
