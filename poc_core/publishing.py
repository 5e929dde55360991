"""A run's place among the others: whose it is, what changed, and whether it becomes the latest."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from polars.exceptions import PolarsError

from poc_core.analysis import now
from poc_core.disk import for_shell
from poc_core.errors import ConflictError, HeldError, InputError
from poc_core.exports import check_exports, check_owners, export_run
from poc_core.results.changes import changes
from poc_core.results.falls import falls
from poc_core.results.folder import StagedRun, load, no_results, open_folder, restate
from poc_core.results.history import Entry, History
from poc_core.results.identity import identify, keep_beside
from poc_core.results.manifest import Manifest
from poc_core.results.run import FinishedRun
from poc_core.results.withholding import withheld
from poc_core.runner import Runner
from poc_core.study.spec import Study

MOST_COMPARED = 200_000
"""The rows of a table that a run compares with the last run's. `poc diff` has no limit."""


@dataclass(frozen=True)
class Occasion:
    due: datetime | None = None
    """When a scheduled run was due. None for a run that someone started by hand."""
    may_be_latest: bool = True


class Publisher:
    """Made, and used, while the run holds the output folder."""

    def __init__(self, study: Study, run: StagedRun, occasion: Occasion) -> None:
        self.study, self.run, self.occasion = study, run, occasion
        self.history = History(run.out)
        self.study_id = identify(study, self.history.study_id)
        # A run that is started early must not keep the runs before its time from being the latest.
        began = datetime.now(UTC)
        self.due = min(began, (occasion.due or began).astimezone(UTC))
        check_owners(study, self.study_id, self.history)

    def place(self, manifest: Manifest) -> FinishedRun | None:
        """Complete the manifest, and return the run that this one follows."""
        manifest["study_id"] = self.study_id
        manifest["due_at"] = self.due.isoformat(timespec="microseconds")
        manifest["may_be_latest"] = self.occasion.may_be_latest
        entry, latest, notes = Entry.of(manifest), self.history.latest, list[str]()
        if before := self.history.before(entry):
            notes += falls(before.manifest, manifest, self.study.max_fall_share)
        if notes and self.occasion.due and manifest["status"] == "ok":
            manifest["status"], manifest["held"] = "held", " ".join(notes)
        if not self.occasion.may_be_latest:
            notes.append("As asked, this run does not become the latest.")
        elif latest and entry.place < latest.place:
            notes.append(f"This run does not become the latest: run {latest.run_id} was due later.")
        manifest["notes"] = [*notes, *manifest["notes"]]
        return before

    def compare(self, manifest: Manifest, before: FinishedRun, seen: FinishedRun) -> None:
        """Both runs are as the report sees them, so that nothing withheld is quoted."""
        try:
            old = withheld(before, self.study.min_records)
            manifest["changes"] = changes(old, seen, most_rows=MOST_COMPARED)
        except (OSError, PolarsError):
            since = before.manifest["run_id"]
            manifest["notes"].append(f"Run {since} cannot be read, so nothing is compared with it.")
        seen.manifest["changes"], seen.manifest["notes"] = manifest["changes"], manifest["notes"]

    def publish(self, manifest: Manifest) -> None:
        entry, latest = Entry.of(manifest), self.history.latest
        is_latest = entry.may_be_latest and not (latest and entry.place < latest.place)
        self.run.publish(manifest, latest=is_latest)
        keep_beside(self.study, self.study_id)
        self.history.add(entry)
        self.history.settle()

    def stop_unless_good(self, manifest: Manifest) -> None:
        if manifest["status"] == "ok":
            return
        unexported = [it.run_id for it in self.history.runs if it.is_good and self.study.exports]
        self.history.prune(self.study.keep_runs, [self.run.run_id, *unexported])
        folder = self.run.out / "runs" / self.run.run_id
        if manifest["status"] == "conflict":
            raise ConflictError(f"{manifest['conflict']} To inspect the run, see {folder}", folder)
        out = for_shell(self.run.out)
        raise HeldError(
            f"{manifest['held']} The run is held, and is not exported. To see what changed: "
            f"poc diff {out} {self.run.run_id}. If the fall is real: "
            f"poc accept STUDY --out {out} --run {self.run.run_id}",
            folder,
        )

    def finish(self, result: FinishedRun, runner: Runner) -> None:
        """Old runs go only once every export has had them."""
        if self.study.exports:
            export = partial(export_run, self.study, result, self.history)
            result.exported = runner.call("export", export)
        self.history.prune(self.study.keep_runs, [self.run.run_id])


def accept(study: Study, out: Path, run_id: str | None = None) -> FinishedRun:
    """Make a held run a good one, by default the last that was due, and export it."""
    check_exports(study)
    if not out.is_dir():
        raise no_results(out)
    with open_folder(out, study.name) as held:
        history = History(held)
        if not history.runs:
            raise no_results(out)
        run = load(held, run_id or history.runs[-1].run_id)
        manifest = run.manifest
        if not manifest["held"]:  # one that was accepted is accepted again, to finish the job
            raise InputError(
                f"Run {manifest['run_id']} is not held: its status is {manifest['status']!r}."
            )
        manifest["status"], manifest["accepted_at"] = "ok", manifest["accepted_at"] or now()
        restate(held, manifest)
        history.add(Entry.of(manifest))
        history.settle()
        run.exported = export_run(study, run, history)
    return run
