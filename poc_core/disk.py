"""Making files last, and moving them into place, on Linux, macOS and Windows."""

import errno
import os
import shlex
import sys
import time
from contextlib import suppress
from pathlib import Path

_WAITS = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2) if sys.platform == "win32" else ()
"""Windows moves nothing that a reader, an indexer or a virus scanner has open. Most soon let go."""

DRAFTS_MODE = 0o777 if sys.platform == "win32" else 0o700
"""Of a folder whose files move out. On Windows they would take its privacy with them."""


def sync(*paths: Path) -> None:
    """Put files and folders on the disk, so that a power cut cannot undo what comes next."""
    for number, path in enumerate(paths, 1):
        if sys.platform == "win32" and path.is_dir():  # it opens no folder, and journals them
            continue
        descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
        try:
            _flush(descriptor, is_last=number == len(paths))
        finally:
            os.close(descriptor)


def _flush(descriptor: int, *, is_last: bool) -> None:
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # as of a folder on a shared drive
            raise
    if sys.platform == "darwin" and is_last:  # its fsync stops at the drive's cache
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def move(source: Path, target: Path) -> None:
    """Put a file, a folder or a link in place. A file that is there is replaced in one step."""
    if sys.platform == "win32" and target.is_symlink():  # it replaces no link to a folder
        target.unlink()
    for seconds in _WAITS:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(seconds)
    source.replace(target)


def real_path(path: str | os.PathLike[str]) -> str:
    """The one name of a file, with `/` between its parts on every system."""
    return os.path.realpath(path).replace(os.sep, "/")


def for_shell(path: Path | None) -> str:
    """As it must be typed in a command. Windows's shells do not all know single quotes."""
    return f'"{path}"' if sys.platform == "win32" else shlex.quote(str(path))
