"""A source whose records are ready to be read."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from poc_core.records.sources.parts import Part
from poc_core.results.manifest import Input


@dataclass(frozen=True)
class Located:
    parts: Sequence[Part]
    notes: Sequence[str] = ()
    inputs: Sequence[Input] = ()
    """The files that the parts were made from, if they are a query's result."""
    entries: Sequence[Path] = ()
    """What the lake must keep for them."""
    applied: Collection[str] = ()
    """The entries of `na` that found their column in a table."""
