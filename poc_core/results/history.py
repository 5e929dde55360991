"""The runs in an output folder, in the order in which they were due."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Protocol, Self

from poc_core.errors import InputError
from poc_core.results import folder
from poc_core.results.manifest import Manifest
from poc_core.results.run import FinishedRun


class Ranked(Protocol):
    @property
    def run_id(self) -> str: ...

    @property
    def may_be_latest(self) -> bool: ...


def surplus(runs: Sequence[Ranked], keep: int | None) -> list[str]:
    """Of runs in order, all but the last `keep`. The latest is never among them."""
    latest = [run.run_id for run in runs if run.may_be_latest][-1:]
    return [run.run_id for run in runs[: -keep if keep else 0] if run.run_id not in latest]


@dataclass(frozen=True)
class Entry:
    run_id: str
    due: datetime
    is_good: bool
    may_be_latest: bool
    """Only a good run may."""
    study_id: str | None
    exports: dict[str, Any]
    """As the study had them at the time."""

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        is_good = manifest["status"] == "ok"
        return cls(
            manifest["run_id"],
            datetime.fromisoformat(manifest["due_at"]),
            is_good,
            is_good and manifest["may_be_latest"],
            manifest["study_id"],
            manifest["study"]["exports"],
        )

    @property
    def place(self) -> tuple[datetime, str]:
        return self.due, self.run_id


class History:
    """Read once. Whoever changes the folder through it holds the folder's lock."""

    def __init__(self, out: Path) -> None:
        self.out = out
        self.runs = _in_order(_entries(out))

    @property
    def ids(self) -> set[str]:
        return {run.run_id for run in self.runs}

    @property
    def latest(self) -> Entry | None:
        return next((run for run in reversed(self.runs) if run.may_be_latest), None)

    @property
    def study_id(self) -> str | None:
        """That of the run that started last, of those that have one."""
        ids = {run.run_id: run.study_id for run in self.runs if run.study_id}
        return ids[max(ids)] if ids else None

    def before(self, run: Entry) -> FinishedRun | None:
        """The run that this one follows as the latest, or would have if it had been on time."""
        earlier = [it for it in self.runs if it.may_be_latest and it.place < run.place]
        return self.load(earlier[-1].run_id) if earlier else None

    def load(self, run_id: str) -> FinishedRun:
        path = self.out / "runs" / run_id / "manifest.json"
        return FinishedRun(folder.read_manifest(path), self.out)

    def add(self, run: Entry) -> None:
        self.runs = _in_order([*(it for it in self.runs if it.run_id != run.run_id), run])

    def settle(self) -> None:
        """Point at the latest run, also if it was killed before it could."""
        if self.latest and folder.pointed_at(self.out) != self.latest.run_id:
            folder.point_at(self.out, self.latest.run_id)

    def prune(self, keep: int | None, spared: Iterable[str]) -> None:
        gone = set(surplus(self.runs, keep)).difference(spared)
        for run_id in sorted(gone):
            folder.remove_run(self.out, run_id)
        self.runs = [run for run in self.runs if run.run_id not in gone]


def _in_order(runs: Iterable[Entry]) -> list[Entry]:
    return sorted(runs, key=lambda run: run.place)


def _entries(out: Path) -> Iterator[Entry]:
    for path in folder.manifests_in(out):
        try:
            entry = Entry.of(folder.read_manifest(path))
        except (InputError, OSError, LookupError, ValueError):
            logging.getLogger(__name__).warning("Passing over %s, which cannot be read.", path)
        else:
            if entry.run_id == path.parent.name:  # and is no copy that someone keeps beside it
                yield entry
