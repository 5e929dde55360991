"""Finds ids that occur twice in a source, in memory that does not grow with it."""

from collections.abc import Iterator, Sequence
from tempfile import SpooledTemporaryFile
from threading import Lock

import numpy as np
import polars as pl

from poc_core.errors import listed
from poc_core.hashing import Hashes
from poc_core.model import Ints
from poc_core.records.cleaning.reading import Account, read_part
from poc_core.records.recipe import Recipe
from poc_core.records.sources.parts import Part
from poc_core.records.text_hash import hash_ids
from poc_core.runner import Threads

IN_MEMORY = 1 << 21
"""Hashes. More go to a nameless temporary file, and are compared a range of values at a time."""

_RANGES, _AT_ONCE = 1024, 1 << 19
_RANGE_STARTS = np.arange(_RANGES, dtype=np.uint64) * np.uint64(2**64 // _RANGES)
_MOST_SUSPECTS = 1000


class Repeats:
    def __init__(self) -> None:
        self.spool = SpooledTemporaryFile(8 * IN_MEMORY)  # noqa: SIM115 (see `close`)
        self.runs: list[Ints] = []
        self.size = 0
        self.lock = Lock()

    def close(self) -> None:
        self.spool.close()

    def add(self, hashes: Hashes) -> None:
        """Take a sorted run."""
        if len(hashes):
            self.runs.append(self.size + np.append(hashes.searchsorted(_RANGE_STARTS), len(hashes)))
            self.spool.write(hashes.data)
            self.size += len(hashes)

    def problems(self, recipe: Recipe, parts: Sequence[Part]) -> Iterator[str]:
        count, suspects = 0, np.empty(0, dtype=np.uint64)
        step = max(1, _RANGES * _AT_ONCE // max(self.size, 1))
        ranges = [range(at, min(at + step, _RANGES)) for at in range(0, _RANGES, step)]
        for repeated in Threads().map("", self._repeated, ranges if self.runs else []):
            count += len(repeated)
            suspects = np.append(suspects, repeated)[:_MOST_SUSPECTS]
        if count and (places := _first_repeat(recipe, parts, suspects)):
            names = recipe.source.id or []
            columns = f"column{'s' * (len(names) > 1)} {listed(names)}"
            yield (
                f"{places[1]}: the id in {columns} is that of {places[0]} "
                f"({count:,} row(s) repeat an id). Each record must be one unit: remove the "
                "repeats, or keep one row for each unit with `where`."
            )

    def _repeated(self, ranges: range) -> Hashes:
        with self.lock:
            pieces = [self._read(run[ranges.start], run[ranges.stop]) for run in self.runs]
        hashes = np.concatenate(pieces)
        hashes.sort()
        return np.asarray(hashes[1:][hashes[1:] == hashes[:-1]])

    def _read(self, start: int, stop: int) -> Hashes:
        self.spool.seek(8 * start)
        return np.frombuffer(self.spool.read(8 * (stop - start)), dtype=np.uint64)


def _first_repeat(recipe: Recipe, parts: Sequence[Part], suspects: Hashes) -> list[str]:
    """Read again for the rows, and compare the ids themselves: two ids can share a hash."""
    seen: dict[tuple[str, ...], str] = {}
    for part in parts:
        for records in read_part(recipe, part, Account(part.name)):
            assert records.ids is not None
            at = np.flatnonzero(np.isin(hash_ids(records.ids), suspects))
            numbers = np.asarray(records.fields.batch.numbers)
            rows = (numbers if records.kept is None else numbers[records.kept])[at]
            before = records.fields.table.rows_before() if len(at) else 0
            for unit, row in zip(pl.DataFrame(records.ids.take(at)).rows(), rows, strict=True):
                place = f"{part.name}, row {before + row}"
                if unit in seen:
                    return [seen[unit], place]
                seen[unit] = place
    return []
