"""The output folder: one writer at a time, and results that appear whole or not at all."""

import json
import logging
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path

from filelock import FileLock, Timeout

from poc_core.disk import DRAFTS_MODE, move, sync
from poc_core.errors import InputError, ServiceError, listed
from poc_core.results.formats import migrated
from poc_core.results.manifest import FORMAT_VERSION, Manifest
from poc_core.results.run import FinishedRun
from poc_core.study.spec import Study

LOCK_PATIENCE = 3600
"""Seconds to wait for another writer."""

PRIVATE = ("counts", "cells", "followers", "assignments", "models.json")
"""What a run holds of single units. Only its owner may read these."""

_STAGING = ".poc-staging-"
_LAKE_TAGS = {
    # Backup tools (https://bford.info/cachedir/) and Git leave a folder with these alone.
    "CACHEDIR.TAG": "Signature: 8a477f597d28d172789f06886806bc55\n",
    ".gitignore": "*\n",
}


@dataclass(frozen=True)
class StagedRun:
    """A run that is being written."""

    out: Path
    run_id: str

    @property
    def lake(self) -> Path:
        return self.out / "lake"

    @property
    def staging(self) -> Path:
        return self.out / f"{_STAGING}{self.run_id}" / "run"

    def relative(self, path: Path) -> str:
        """Where a staged file will be, from the output folder."""
        return Path("runs", self.run_id, path.relative_to(self.staging)).as_posix()

    def as_finished(self, manifest: Manifest) -> FinishedRun:
        """Its tables, where they are until it is published."""
        return FinishedRun(_rebased(manifest), self.staging)

    def publish(self, manifest: Manifest, *, latest: bool) -> Path:
        """Move the run into place. All is written first, so a full disk stops it unseen."""
        folder, text = self.out / "runs" / self.run_id, _as_json(manifest)
        (self.staging / "manifest.json").write_bytes(text)
        _make_private(self.staging / name for name in PRIVATE)
        sync(*self.staging.rglob("*"), self.staging)
        _draft_pointers(self.staging.parent, self.run_id, text)
        folder.parent.mkdir(exist_ok=True)
        move(self.staging, folder)
        sync(folder.parent)
        if latest:
            _swap_pointers(self.staging.parent, self.out)
        sync(self.out)
        return folder


def _as_json(manifest: Manifest) -> bytes:
    return f"{json.dumps(manifest, indent=2, ensure_ascii=False)}\n".encode()


def _make_private(paths: Iterable[Path]) -> None:
    for top in filter(Path.exists, paths):
        for path in (top, *top.glob("*")):
            path.chmod(0o700 if path.is_dir() else 0o600)


def _draft_pointers(drafts: Path, run_id: str, manifest: bytes) -> None:
    (drafts / "latest.json").write_bytes(manifest)
    sync(drafts / "latest.json")
    with suppress(OSError):  # not every file system has links
        (drafts / "latest").symlink_to(Path("runs", run_id), target_is_directory=True)


def _swap_pointers(drafts: Path, out: Path) -> None:
    if (drafts / "latest").is_symlink():
        move(drafts / "latest", out / "latest")
    move(drafts / "latest.json", out / "latest.json")


def _drafts(out: Path) -> Path:
    """A new private folder, which is swept away however its maker ends."""
    (drafts := out / f"{_STAGING}{secrets.token_hex(8)}").mkdir(mode=DRAFTS_MODE)
    return drafts


def pointed_at(out: Path) -> str | None:
    pointer = out / "latest.json"
    return read_manifest(pointer)["run_id"] if pointer.is_file() else None


def point_at(out: Path, run_id: str) -> None:
    """Make a published run the latest."""
    drafts = _drafts(out)
    _draft_pointers(drafts, run_id, (out / "runs" / run_id / "manifest.json").read_bytes())
    _swap_pointers(drafts, out)
    sync(out)


def restate(out: Path, manifest: Manifest) -> None:
    """Replace a published run's manifest."""
    draft, folder = _drafts(out) / "manifest.json", out / "runs" / manifest["run_id"]
    draft.write_bytes(_as_json(manifest))
    sync(draft)
    move(draft, folder / draft.name)
    sync(folder)


def remove_run(out: Path, run_id: str) -> None:
    """It leaves `runs/` whole, so no reader finds half of it."""
    move(out / "runs" / run_id, _drafts(out) / run_id)


def default_folder(study: Study) -> Path:
    return study.folder / "results" / study.name


def scratch_folder(out: Path) -> Path:
    """A private place for files that last no longer than the run that holds the lock."""
    return out / "lake" / "scratch"


@contextmanager
def open_folder(out: Path, study_name: str) -> Iterator[Path]:
    """Hold the output folder. What is not published is gone afterwards."""
    out = out.absolute()
    _refuse_if_taken(out, study_name)  # before we put a lock file in it
    with locked(out / ".poc.lock"):
        _refuse_if_taken(out, study_name)  # another study may have run while we waited
        _sweep(out)
        try:
            yield out
        finally:
            _sweep(out)


@contextmanager
def open_run(out: Path, study_name: str) -> Iterator[StagedRun]:
    """Hold the output folder for one run."""
    with open_folder(out, study_name) as held:
        run = StagedRun(held, f"{datetime.now(UTC):%Y%m%dT%H%M%S%fZ}-{secrets.token_hex(2)}")
        _make_lake(run.lake)
        run.staging.parent.mkdir(mode=0o700)
        run.staging.mkdir()
        yield run


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait for the kernel's lock on a file, which ends with its process however that ends."""
    lock = FileLock(path)
    try:
        lock.acquire(timeout=1)
    except Timeout:
        logging.getLogger(__name__).warning("Waiting for another run to leave %s", path.parent)
        try:
            lock.acquire(timeout=LOCK_PATIENCE)
        except Timeout:
            raise ServiceError(f"Another run still writes to {path.parent}. Try later.") from None
    try:
        yield
    finally:
        lock.release()


def load(out: str | PathLike[str], run_id: str | None = None) -> FinishedRun:
    """The latest run in an output folder, or the one named. `out` may be a run's own folder."""
    folder = Path(out).resolve()
    if folder.name == "latest" and not folder.exists():  # not every system allows the link
        folder = folder.parent
    if run_id is not None:
        runs = sorted((path.parent.name for path in manifests_in(folder)), reverse=True)
        if run_id not in runs:
            known = f"Its newest runs are {listed(runs, 3)}." if runs else "It holds no runs."
            raise InputError(f"{out} has no run {run_id!r}. {known}")
        return FinishedRun(read_manifest(folder / "runs" / run_id / "manifest.json"), folder)
    if (folder / "latest.json").is_file():
        return FinishedRun(read_manifest(folder / "latest.json"), folder)
    if (folder / "manifest.json").is_file():
        return FinishedRun(_rebased(read_manifest(folder / "manifest.json")), folder)
    if manifests := manifests_in(folder):
        raise InputError(f"{out} has no good run. To inspect its last, name {manifests[-1].parent}")
    raise no_results(out)


def no_results(out: str | PathLike[str]) -> InputError:
    return InputError(f"{out} holds no results. Name the folder that `poc run` wrote to.")


def _rebased(manifest: Manifest) -> Manifest:
    """With paths that start from the run's own folder, which may have been moved."""
    prefix = f"runs/{manifest['run_id']}/"
    tables = {
        table: [path.removeprefix(prefix) for path in paths]
        for table, paths in manifest["tables"].items()
    }
    report, models = (
        path and path.removeprefix(prefix) for path in (manifest["report"], manifest["models"])
    )
    return {**manifest, "tables": tables, "report": report, "models": models}


def manifests_in(out: Path) -> list[Path]:
    return sorted(out.glob("runs/*Z-*/manifest.json"))


def read_manifest(path: Path) -> Manifest:
    try:
        manifest = json.loads(path.read_bytes())
        if manifest["format_version"] <= FORMAT_VERSION and manifest["study"]["name"]:
            return migrated(manifest)
    except (ValueError, LookupError, TypeError):
        raise InputError(
            f"{path} is damaged, or is not a run's manifest. Remove it, or use another folder."
        ) from None
    raise InputError(
        f"{path} has format {manifest['format_version']}, and this version of poc-core reads "
        f"formats up to {FORMAT_VERSION}. Upgrade poc-core."
    )


def _refuse_if_taken(out: Path, study_name: str) -> None:
    fix = "Choose another folder with --out."
    if file := next((path for path in (out, *out.parents) if path.is_file()), None):
        raise InputError(f"{file} is a file, so results cannot go in it. {fix}")
    manifests = [out / "latest.json"] if (out / "latest.json").is_file() else manifests_in(out)
    if manifests and (owner := read_manifest(manifests[-1])["study"]["name"]) != study_name:
        raise InputError(f"{out} holds the results of study {owner!r}, not {study_name!r}. {fix}")
    if foreign := next(_foreign(out, has_runs=bool(manifests)), None):
        raise InputError(f"{foreign} is in the way, and poc did not write it. {fix}")


def _foreign(out: Path, *, has_runs: bool) -> Iterator[Path]:
    """Whatever has one of our names and is not ours."""
    link, lake = out / "latest", out / "lake"
    if os.path.lexists(link) and not (link.is_symlink() and link.readlink().parent.name == "runs"):
        yield link
    yield from (path for path in (out / "runs", lake) if path.is_file())
    if (out / "latest.json").is_dir():
        yield out / "latest.json"
    if not has_runs and any(lake.glob("*")) and not (lake / "CACHEDIR.TAG").exists():
        yield lake


def _make_lake(lake: Path) -> None:
    lake.mkdir(mode=0o700, exist_ok=True)
    lake.chmod(0o700)
    for name, text in _LAKE_TAGS.items():
        (lake / name).write_text(text)


def _sweep(out: Path) -> None:
    for leftover in (*out.glob(f"{_STAGING}*"), scratch_folder(out)):
        shutil.rmtree(leftover, ignore_errors=True)
