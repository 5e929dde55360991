"""From a source's `path` to its files: a file, a folder, a glob, or a list of them."""

import os
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from poc_core.disk import real_path
from poc_core.errors import InputError, Problems, listed, suggest
from poc_core.records.sources import s3
from poc_core.records.sources.files import READERS, File, version_of
from poc_core.records.sources.table_formats import Names, Snapshot, snapshot_at

Parts = tuple[str, ...]

_WILD = re.compile(r"[*?[]")
_PROSE = re.compile(r"(?i)(readme|licen[cs]e|changelog)\b")
_HIVE_BLANK = "__HIVE_DEFAULT_PARTITION__"
_HIDDEN = re.compile(
    r"\.|~\$|__MACOSX|_(SUCCESS|temporary|(common_)?metadata|committed|started)[^=]*$"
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
        found: dict[str, File] = {}  # by real address, so a file that two paths reach counts once
        for path in paths:
            with problems.at():
                find = self._remote if s3.is_address(path) else self._local
                matched, old = list(find(path)), ""
                if any(self.snapshots.values()):  # a commit may have come before the log was read
                    matched, old = list(find(path)), ", or none that its Delta table still counts"
                if not matched:
                    raise InputError(f"{path!r} holds no file of records{old}.")
                found = dict(reversed(matched)) | found
        problems.raise_any()
        return sorted(found.values(), key=lambda file: file.name)

    def _local(self, given: str) -> Iterator[tuple[str, File]]:
        if "://" in given:
            raise InputError(
                f"a path cannot start with {given.partition('://')[0]}://. "
                "Give a local path, an s3:// address, or `url_env` for a database."
            )
        named = tuple(part.replace(os.sep, "/") for part in Path(given).expanduser().parts)
        base, pattern = _split(named, lambda parts: self.folder.joinpath(*parts).exists())
        root = self.folder.joinpath(*base)
        if not root.exists():
            near = [entry.name for entry in root.parent.glob("*")]
            fix = suggest(root.name, near) if near else "Paths are relative to the study file."
            raise InputError(f"there is no file or folder {str(Path(*base))!r}. {fix}")
        for parts in [()] if root.is_file() else self._walk(root, pattern):
            address, name = os.path.join(root, *parts), PurePosixPath(*base, *parts)  # noqa: PTH118
            real = real_path(address)
            if file := self._chosen(real, str(name), parts, pattern, _names):
                try:
                    status = os.stat(address)  # noqa: PTH116 (pathlib is slow for many files)
                except OSError as error:
                    raise InputError(f"{name} cannot be opened: {error.strerror}.") from None
                size, version = status.st_size, version_of(status)
                yield real, replace(file, address=address, size=size, version=version)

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
            is_result = any(parts[: len(folder)] == folder for folder in results)
            if not is_result and (file := self._chosen(address, address, parts, pattern, names)):
                yield address, replace(file, size=objects[address][0], version=objects[address][1])

    def _walk(self, root: Path, pattern: Parts) -> Iterator[Parts]:
        def refuse(error: OSError) -> None:
            raise InputError(f"the folder {error.filename} cannot be listed: {error.strerror}.")

        outputs, seen = set(map(real_path, self.outputs)), set()
        for folder, folders, names in os.walk(root, onerror=refuse, followlinks=True):
            real, parts = real_path(folder), Path(folder).relative_to(root).parts
            is_output = parts and (real in outputs or _holds_results(real, folders, names))
            if real in seen or is_output:
                folders.clear()
                continue
            seen.add(real)
            ours = ("runs", "lake", "latest", "latest.json") if f"{real}/lake" in outputs else ()
            for name in names:
                if name not in ours and f"{real}/{name}" not in outputs:
                    yield (*parts, name)
            inner = (name for name in sorted(folders) if name not in ours)
            folders[:] = [n for n in inner if _matches((*parts, n), pattern, on_the_way=True)]

    def _chosen(self, real: str, name: str, parts: Parts, glob: Parts, names: Names) -> File | None:
        """The file, with the columns that its place gives it, if it holds records that count."""
        if not _matches(parts, glob):
            return None
        file = File(name, name, 0, "", _folder_columns(name.split("/")[:-1]))
        if (snapshot := snapshot_at(real, names, self.snapshots)) is not None:
            live = snapshot.get(real)
            return live and replace(live, name=name, constants=file.constants | live.constants)
        is_named = not parts or (glob and file.suffix and glob[-1].lower().endswith(file.suffix))
        is_prose = file.suffix in ("", ".txt") and _PROSE.match(posixpath.basename(name))
        if is_named or (file.suffix in ("", *READERS) and not is_prose):
            return file
        if file.suffix != ".toml":
            self.passed_over.append(name)
        return None

    def notes(self) -> Iterator[str]:
        if names := listed(sorted(set(self.passed_over)), 5):
            yield f"These files are of no known format, and were not read: {names}."


def _holds_results(folder: str, folders: Sequence[str], names: Sequence[str]) -> bool:
    """Whether it is some study's output folder, or one of its runs, or its lake."""
    path = Path(folder)
    is_run = path.parent.name == "runs" and "manifest.json" in names
    is_lake = path.name == "lake" and set(folders) >= {"counts", "records"}
    return ("latest.json" in names and "runs" in folders) or is_run or is_lake


def _names(folder: str) -> set[str]:
    try:
        return set(os.listdir(folder))  # noqa: PTH208
    except OSError:
        return set()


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
