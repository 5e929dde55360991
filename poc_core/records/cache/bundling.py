"""Which small files are counted together, and share one entry in the lake.

A bundle stays as it was first made while all its files do, so a new file is still the only one
read. If one of them changes, the others are read again too.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from poc_core.records.cache.lake import Cache, digest
from poc_core.records.sources.bundles import Bundle, is_small
from poc_core.records.sources.parts import FilePart, Part

LEAST_FILES = 500
"""With fewer to read, each keeps an entry of its own."""

_FILES = 256


def bundled(
    parts: Sequence[Part], cache: Cache | None, *, refresh: bool
) -> tuple[list[Bundle], list[Part]]:
    """The bundles, and the parts that are in none."""
    small = [part for part in parts if isinstance(part, FilePart) and is_small(part)]
    bundles = []
    if cache and not refresh:
        unread = {cache.key(part): part for part in small}
        bundles = list(_recalled(cache, unread))
        counted = {path.stem for path in cache.lake.glob("counts/*.counts")}
        small = [part for key, part in unread.items() if key not in counted]
    if len(small) >= LEAST_FILES:
        bundles += [Bundle(small[at : at + _FILES]) for at in range(0, len(small), _FILES)]
    taken = {id(part) for bundle in bundles for part in bundle.members}
    return bundles, [part for part in parts if id(part) not in taken]


def entries_of(bundle: Bundle, cache: Cache) -> tuple[Path, Path]:
    """Its counts, and the list of its members."""
    stem = cache.lake / "counts" / digest(*map(cache.key, bundle.members))
    return stem.with_suffix(".counts"), stem.with_suffix(".members")


def remember(bundle: Bundle, cache: Cache) -> None:
    entries_of(bundle, cache)[1].write_text(" ".join(map(cache.key, bundle.members)), "ascii")


def _recalled(cache: Cache, unread: dict[str, FilePart]) -> Iterator[Bundle]:
    """Takes their members out of `unread`."""
    for path in sorted(cache.lake.glob("counts/*.members")):
        with suppress(OSError, UnicodeError):
            keys = path.read_text("ascii").split()
            if digest(*keys) == path.stem and all(key in unread for key in keys):
                yield Bundle([unread.pop(key) for key in keys])
