"""`poc diff`: two runs of an output folder, and what changed from one to the other."""

import json
from collections.abc import Sequence
from pathlib import Path

from poc_core.errors import InputError
from poc_core.flows.printing import say, show_table
from poc_core.results.change_words import sentences
from poc_core.results.changes import MOST_EXAMPLES, changes
from poc_core.results.folder import load
from poc_core.results.history import Entry, History
from poc_core.results.manifest import Changes
from poc_core.results.run import FinishedRun


def show_diff(out: Path, run_ids: Sequence[str], *, as_json: bool) -> None:
    old, new = _runs(out, run_ids)
    found = changes(old, new, examples=None if as_json else MOST_EXAMPLES)
    if as_json:
        print(json.dumps({"run_id": new.manifest["run_id"], **found}, indent=2))
    else:
        _show_changes(found, new.manifest["run_id"])


def _runs(out: Path, run_ids: Sequence[str]) -> tuple[FinishedRun, FinishedRun]:
    if len(run_ids) > 2:
        raise InputError(f"Name at most two runs, the old and then the new, not {len(run_ids)}.")
    named = [load(out, run_id) for run_id in run_ids]
    if len(named) == 2:
        return named[0], named[1]
    history = History(out.resolve())
    if named:
        if not (before := history.before(Entry.of(named[0].manifest))):
            raise InputError(f"No good run in {out} was due before run {run_ids[0]}.")
        return before, named[0]
    good = [run.run_id for run in history.runs if run.is_good]
    if len(good) < 2:
        raise InputError(f"{out} holds {len(good)} good run(s), and it takes two to compare.")
    return history.load(good[-2]), history.load(good[-1])


def _show_changes(found: Changes, run_id: str) -> None:
    say(f"From run {found['since']} to run {run_id}:")
    for sentence in sentences(found):
        say(sentence)
    say("")
    for title, changed in (
        ("Answers", found["answers"]),
        ("Statuses", found["statuses"]),
        ("Decisions", found["decisions"]),
    ):
        rows = [
            (row["table"], row["group"] or "everyone", row["name"], row["old"], row["new"])
            for row in changed["rows"]
        ]
        show_table(title, ["table", "for", "name", "old", "new"], rows)
        if changed["count"] > len(rows):
            say(f"These are the first {len(rows)} of {changed['count']:,}; --json has all.\n")
