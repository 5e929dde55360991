"""Copies of finished runs.

Each kind of export is a module with `check`, `listed` and `write`. One that keeps many runs also
has `prune`.
"""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from types import ModuleType

from poc_core.disk import for_shell
from poc_core.errors import InputError, PocError, Problems, ServiceError, suggest
from poc_core.exports.owner import OtherStudyError, Owner
from poc_core.exports.tables import EXPORTED, with_tables
from poc_core.results.history import Entry, History, surplus
from poc_core.results.run import FinishedRun
from poc_core.results.withholding import withheld
from poc_core.schemas.tables import TABLES
from poc_core.study.spec import Export, Study


def check_exports(study: Study) -> None:
    """Raise the mistakes that can be known before a run, so that none is found after it."""
    problems = Problems()
    for name, export in study.exports.items():
        with problems.at(f"exports.{name}"):
            _kind(export).check(study, export)
        for table in (it for it in export.tables or () if it not in (*EXPORTED, "runs")):
            fix = "It stays in the output folder." if table in TABLES else suggest(table, EXPORTED)
            problems.add(f"exports.{name}.tables: {table!r} cannot be exported. {fix}")
    problems.raise_any()


def check_owners(study: Study, study_id: str, history: History) -> None:
    """Refuse a place that holds another study. One that does not answer is left to the export."""
    problems, owner = Problems(), Owner(study, study_id, history.ids, study.model_dump())
    for name, export in study.exports.items():
        try:
            runs = _kind(export).listed(study, export)
        except Exception:  # the run is worth publishing even so
            continue
        with problems.at(f"exports.{name}"):
            owner.claim(runs)
    if problems.found:
        raise OtherStudyError(*problems.found)


def export_run(study: Study, result: FinishedRun, history: History | None = None) -> list[str]:
    """Do every export, even after one fails. Returns a line for each.

    One that keeps many runs also gets those that it missed. One that holds a single run gets
    this one, or with a `history` that folder's latest.
    """
    _check_run(study, result)
    check_exports(study)
    delivery = _Delivery(study, result, history)
    done: list[str] = []
    failed: dict[str, Exception] = {}
    for name, export in study.exports.items():
        try:
            send = delivery.add if export.keeps_runs else delivery.replace
            done.append(f"{name}: {send(name, export)}")
        except Exception as error:  # each library has errors of its own, and all end the same way
            failed[name] = error
    if failed:
        raise _error_for(list(failed.values()))(
            _failure(result, delivery.shown or delivery.own, done, failed)
        )
    return done


class _Delivery:
    def __init__(self, study: Study, result: FinishedRun, history: History | None) -> None:
        assert result.folder
        self.study, self.history = study, history or History(result.folder)
        self.own = Entry.of(result.manifest)
        self.shown = history.latest if history else self.own
        study_id = study.id or self.history.study_id or self.own.study_id
        self.owner = Owner(study, study_id, self.history.ids, result.manifest["study"])

        @cache
        def view(run_id: str) -> FinishedRun:
            run = result if run_id == self.own.run_id else self.history.load(run_id)
            seen = withheld(run, study.min_records)
            seen.manifest["study_id"] = study_id
            return seen

        self.view: Callable[[str], FinishedRun] = view

    def replace(self, name: str, export: Export) -> str:
        if not self.shown:
            return "nothing, since no run is the latest"
        place = self._write(export, self.shown)
        return place if self.shown == self.own else f"the latest run, {self.shown.run_id}, {place}"

    def add(self, name: str, export: Export) -> str:
        """This run first, so that an earlier one that is damaged cannot hold it up."""
        kind = _kind(export)
        line = self._write(export, self.own)
        known = {run.run_id for run in kind.listed(self.study, export)}
        meant = [it for it in self.history.runs if it.is_good and _is_meant_for(it, name, export)]
        known.update(surplus(meant, export.keep_runs))
        missed = [run for run in meant if run.run_id not in known]
        for run in reversed(missed):
            try:
                self._write(export, run)
            except Exception as error:
                raise _error_for([error])(
                    f"This run arrived, but not run {run.run_id}, which it had missed. If that "
                    f"run is damaged, delete its folder. {error}"
                ) from None
        line += f", with {len(missed):,} run(s) that it had missed" * bool(missed)
        removed = kind.prune(self.study, export) if export.keep_runs else 0
        return line + f"; {removed:,} old run(s) removed" * bool(removed)

    def _write(self, export: Export, run: Entry) -> str:
        seen = with_tables(self.view(run.run_id), export.tables)
        return str(_kind(export).write(self.owner, export, seen))


def _is_meant_for(run: Entry, name: str, export: Export) -> bool:
    """A new export does not get the trials and errors that came before it."""
    address = export.kind, export.path, export.url_env
    earlier = ((it["kind"], it["path"], it["url_env"]) for it in run.exports.values())
    return name in run.exports or address in earlier


def _kind(export: Export) -> ModuleType:
    return import_module(f"{__name__}.{export.kind}")


def _check_run(study: Study, result: FinishedRun) -> None:
    run_id, owner = result.manifest["run_id"], result.manifest["study"]["name"]
    if owner != study.name:
        raise InputError(f"Run {run_id} is of study {owner!r}, not {study.name!r}. Check --out.")
    if result.manifest["status"] == "conflict":
        raise InputError(f"Run {run_id} has too much conflict to export. It is kept to inspect.")
    if result.manifest["status"] == "held":
        raise InputError(f"Run {run_id} is held. {result.manifest['held']} See `poc accept`.")


def _error_for(errors: list[Exception]) -> type[PocError]:
    if any(isinstance(error, ServiceError) for error in errors):
        return ServiceError
    return InputError if all(isinstance(it, OtherStudyError) for it in errors) else PocError


def _failure(result: FinishedRun, run: Entry, done: list[str], failed: dict[str, Exception]) -> str:
    return "\n".join(
        [
            *(f"Export {name!r} failed. {error}" for name, error in failed.items()),
            *(f"Exported {line}" for line in done),
            f"The run is kept in {result.folder}. To finish the job: "
            f"poc export STUDY --out {for_shell(result.folder)} --run {run.run_id}",
        ]
    )
