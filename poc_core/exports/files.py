"""What the exports to a `path` share."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from poc_core.disk import DRAFTS_MODE, move, sync
from poc_core.errors import InputError
from poc_core.results.folder import locked
from poc_core.study.spec import Export, Study


def destination(study: Study, export: Export, *, is_folder: bool) -> Path:
    given = str(export.path)
    if "://" in given:  # not shown, since an address may hold a key
        raise InputError("`path` must be on this machine or a mounted disk, not an address.")
    path = study.folder / Path(given).expanduser()
    if path.exists() and path.is_dir() != is_folder:
        wanted = "a folder" if is_folder else "a file"
        raise InputError(f"An export of kind {export.kind!r} writes {wanted}; {path} is not one.")
    return path


@contextmanager
def write_lock(folder: Path) -> Iterator[None]:
    with locked(folder / ".poc-export.lock"):
        yield


@contextmanager
def staging_for(folder: Path) -> Iterator[Path]:
    """A place to write files, which replace those in `folder` once all of them are whole."""
    staging = folder / ".poc-export-drafts"
    shutil.rmtree(staging, ignore_errors=True)  # a killed export's
    staging.mkdir(mode=DRAFTS_MODE)
    try:
        yield staging
        files = sorted(staging.iterdir())
        sync(*files)
        for file in files:
            _take_access(file, folder / file.name)
            move(file, folder / file.name)
        sync(folder)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _take_access(draft: Path, old: Path) -> None:
    """Whoever could read the old file can read the new one, and nobody else."""
    if not old.exists():
        return
    group = old.stat().st_gid
    if draft.stat().st_gid != group:
        with suppress(OSError):
            shutil.chown(draft, group=group)
    shutil.copystat(old, draft)  # with any access control list
    os.utime(draft)
    if draft.stat().st_gid != group:  # its rights must not pass to another group
        draft.chmod(draft.stat().st_mode & ~stat.S_IRWXG)


def foreign_path_error(path: Path) -> InputError:
    return InputError(f"{path} exists, and poc did not write it. Move it, or use another `path`.")
