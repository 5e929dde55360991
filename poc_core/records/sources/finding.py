"""From a source's `path` to its files: a file, a folder, a glob, or a list of them."""

import os
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from poc_core.errors import InputError, Problems, listed, suggest
from poc_core.records.sources import s3
from poc_core.records.sources.files import READERS, File, version_of
from poc_core.records.sources.table_formats import Names, Snapshot, snapshot_at

Parts = tuple[str, ...]

_WILD = re.compile(r"[*?[]")
_PROSE = re.compile(r"(?i)(readme|licen[cs]e|changelog)\b")
_HIVE_BLANK = "__HIVE_DEFAULT_PARTITION__"
_HIDDEN = re.compile(
    r"\.|~\$|__MACOSX|_(SUCCESS|temporary|(common_|spark_)?metadata|committed|started)[^=]*$"
    r"|.*_\$folder\$$"
)
"""Dot files, Excel's locks, and the markers and scratch folders of macOS, Spark and Hadoop."""


@dataclass
class Finder:
    folder: Path
    """What relative paths start from."""
    outputs: Sequence[Path] = ()
    """Where the study writes, which is never read as records."""
    passed_over: list[str] = field(default_factory=list)
    """Files in a source's folders that are of no known format."""
    snapshots: dict[str, Snapshot | None] = field(default_factory=dict)
    """By folder, that of the table which it is in."""

    def files(self, paths: Sequence[str]) -> list[File]:
        problems = Problems()
        found: dict[str, File] = {}
        for path in paths:
            with problems.at():
                find = self._remote if s3.is_address(path) else self._local
                matched = list(find(path))
                if any(self.snapshots.values()):  # a commit may have come before the log was read
                    matched = list(find(path))
                if not matched:
                    old = ", or none that its Delta table still counts" * any(
                        self.snapshots.values()
                    )
                    raise InputError(f"{path!r} holds no file of records{old}.")
                for identity, file in matched:  # a file that two paths reach counts once
                    found.setdefault(identity, file)
        problems.raise_any()
        return sorted(found.values(), key=lambda file: file.name)

    def _local(self, given: str) -> Iterator[tuple[str, File]]:
        if "://" in given:
            raise InputError(
                f"a path cannot start with {given.partition('://')[0]}://. "
                "Give a local path, an s3:// address, or `url_env` for a database."
            )
        path = Path(given).expanduser()
        if not (self.folder / path).exists() and "\\" in given:
            path = Path(given.replace("\\", "/"))
        base, pattern = _split(path.parts, lambda parts: self.folder.joinpath(*parts).exists())
        root = self.folder.joinpath(*base)
        if not root.exists():
            near = [entry.name for entry in root.parent.glob("*")]
            fix = suggest(root.name, near) if near else "Paths are relative to the study file."
            raise InputError(f"there is no file or folder {str(Path(*base))!r}. {fix}")
        for parts in [()] if root.is_file() else self._walk(root, pattern):
            address, name = os.path.join(root, *parts), PurePosixPath(*base, *parts)  # noqa: PTH118
            real = os.path.realpath(address)
            if file := self._chosen(File(address, str(name), 0, ""), real, parts, pattern, _names):
                status = _status(address, name)
                yield real, replace(file, size=status.st_size, version=version_of(status))

    def _remote(self, given: str) -> Iterator[tuple[str, File]]:
        if "@" in given.split("/")[2]:
            raise InputError("an s3:// address cannot hold keys. Put them in the AWS_ variables.")
        named = tuple(given.removeprefix(s3.SCHEME).strip("/").split("/"))
        base, pattern = _split(named, lambda _: False)
        root = s3.SCHEME + "/".join(base)
        objects = s3.objects(root)
        stored = {tuple(address[len(root) :].split("/")[1:]): address for address in objects}
        results = {parts[:-1] for parts in stored if parts[-1:] == ("latest.json",)}
        results &= {parts[:-3] for parts in stored if parts[-3:-2] == ("runs",)}
        listing: dict[str, set[str]] = {}
        for folder, name in map(posixpath.split, objects):
            listing.setdefault(folder, set()).add(name)

        def names(folder: str) -> set[str]:
            return listing.get(folder, set()) if folder.startswith(f"{root}/") else s3.names(folder)

        for parts, address in [((), root)] if root in objects else stored.items():
            file = File(address, address, *objects[address])
            is_result = any(parts[: len(folder)] == folder for folder in results)
            if not is_result and (chosen := self._chosen(file, address, parts, pattern, names)):
                yield address, chosen

    def _walk(self, root: Path, pattern: Parts) -> Iterator[Parts]:
        def refuse(error: OSError) -> None:
            raise InputError(f"the folder {error.filename} cannot be listed: {error.strerror}.")

        outputs, seen = set(map(os.path.realpath, self.outputs)), set()
        for folder, folders, names in os.walk(root, onerror=refuse, followlinks=True):
            real, parts = os.path.realpath(folder), Path(folder).relative_to(root).parts
            if real in seen or (
                parts and (real in outputs or _holds_results(real, folders, names))
            ):
                folders.clear()
                continue
            seen.add(real)
            ours = ("runs", "lake", "latest", "latest.json") if f"{real}/lake" in outputs else ()
            for name in names:
                if name not in ours and f"{real}/{name}" not in outputs:
                    yield (*parts, name)
            inner = (name for name in sorted(folders) if name not in ours)
            folders[:] = [n for n in inner if _matches((*parts, n), pattern, on_the_way=True)]

    def _chosen(
        self, file: File, real: str, parts: Parts, pattern: Parts, names: Names
    ) -> File | None:
        """The file, with the columns that its place gives it, if it holds records that count."""
        if not _matches(parts, pattern):
            return None
        columns = _folder_columns(file.name.split("/")[:-1])
        if (snapshot := snapshot_at(posixpath.dirname(real), names, self.snapshots)) is not None:
            delta = snapshot.get(real)
            return replace(file, folders=columns | delta.constants, delta=delta) if delta else None
        suffix = file.suffix
        is_named = not parts or (pattern and suffix and pattern[-1].lower().endswith(suffix))
        if is_named or (
            suffix in ("", *READERS) and not (suffix in ("", ".txt") and _PROSE.match(parts[-1]))
        ):
            return replace(file, folders=columns)
        if suffix != ".toml":
            self.passed_over.append(file.name)
        return None

    def notes(self) -> Iterator[str]:
        if names := listed(sorted(set(self.passed_over)), 5):
            yield f"These files are of no known format, and were not read: {names}."


def _holds_results(folder: str, folders: Sequence[str], names: Sequence[str]) -> bool:
    """Whether it is some study's output folder, or one of its runs, or its lake."""
    path = Path(folder)
    is_run = path.parent.name == "runs" and "manifest.json" in names
    is_lake = path.name == "lake" and set(folders) == {"counts", "records"}
    return ("latest.json" in names and "runs" in folders) or is_run or is_lake


def _names(folder: str) -> set[str]:
    try:
        return set(os.listdir(folder))  # noqa: PTH208
    except OSError:
        return set()


def _status(address: str, name: PurePosixPath) -> os.stat_result:
    try:
        return os.stat(address)  # noqa: PTH116
    except OSError as error:
        raise InputError(f"{name} cannot be opened: {error.strerror}.") from None


def _split(parts: Parts, exists: Callable[[Parts], bool]) -> tuple[Parts, Parts]:
    """A path's parts before its first wildcard, and from there on. `data [old]` may be a name."""
    wild = (at for at, part in enumerate(parts) if _WILD.search(part))
    first = next((at for at in wild if not exists(parts[: at + 1])), len(parts))
    return parts[:first], parts[first:]


def _matches(parts: Parts, pattern: Parts, *, on_the_way: bool = False) -> bool:
    """Whether a path fits a glob, or lies in a folder that does; or could lead to one that does."""
    if not parts:
        return on_the_way or set(pattern) <= {"**"}
    first, wanted = parts[0], pattern[0] if pattern else "**"
    if wanted == "**" and pattern and _matches(parts, pattern[1:], on_the_way=on_the_way):
        return True
    if _HIDDEN.match(first) and not _HIDDEN.match(wanted):
        return False
    rest = pattern if wanted == "**" else pattern[1:]
    fits = first == wanted or fnmatchcase(_lower_suffix(first), _lower_suffix(wanted))
    return (fits or fnmatchcase(first, wanted)) and _matches(parts[1:], rest, on_the_way=on_the_way)


def _lower_suffix(name: str) -> str:
    """So that *.csv finds A.CSV."""
    stem, dot, suffix = name.partition(".")
    return stem + dot + suffix.lower()


def _folder_columns(folders: Sequence[str]) -> dict[str, str]:
    pairs = (map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder)
    return {name: "" if value == _HIVE_BLANK else value for name, value in pairs if name}
