"""Records that we write out ourselves: a query's result, or a database's rows."""

import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any

from poc_core.records.sources.files import File, version_of

FOLDER = "tables"
"""In the lake."""


class Scratch:
    """A folder for its owner only, which goes when nothing in this process refers to it.

    It is in the lake if there is one, where a cluster's workers reach it, and where the next run
    sweeps it away if this one is killed.
    """

    def __init__(self, lake: Path | None) -> None:
        parent = lake and lake.absolute() / FOLDER
        self.path = Path(tempfile.mkdtemp(prefix="poc-", dir=parent))
        self.remove = weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process gets the path, and no duty to remove it."""
        return Path, (str(self.path),)


def own_file(path: Path, name: str) -> File:
    status = path.stat()
    return File(str(path), name, status.st_size, version_of(status))
