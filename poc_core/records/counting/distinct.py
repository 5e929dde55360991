"""A column's distinct values, numbered as they first appear."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from poc_core.hashing import Hashes
from poc_core.model import Codes, Flags, Ints
from poc_core.records.text_hash import bytes_of

INDEXED_FROM = 1 << 17
"""Fewer are hashed anew with each batch, which needs no compiled loop."""

_SLICE = 1 << 18


class Distinct:
    def __init__(self, kind: pa.DataType) -> None:
        self._chunks = [pa.array([], kind)]
        self._index: _Index | None = None

    def __len__(self) -> int:
        return sum(map(len, self._chunks))

    @property
    def values(self) -> pa.Array:
        if len(self._chunks) > 1:
            self._chunks = [pa.concat_arrays(self._chunks)]
        return self._chunks[0]

    @property
    def rehashed(self) -> int:
        """How many known values each call of `numbered` hashes again."""
        return 0 if self._index else len(self)

    def keep(self, count: int) -> None:
        """Forget all but the first."""
        self._chunks, self._index = [self.values[:count]], None

    def numbered(self, pieces: Sequence[pa.Array]) -> list[Ints]:
        """Each value's number. New values get the next free ones."""
        if self._index is None and max(len(self), *map(len, pieces)) >= INDEXED_FROM:
            self._index = _Index()
            self._index.numbered(self.values)
        if self._index is None:
            encoded = pc.dictionary_encode(pa.concat_arrays([self.values, *pieces]))
            edges = np.cumsum([len(self), *map(len, pieces)]).tolist()
            self._chunks, numbers = [encoded.dictionary], encoded.indices.to_numpy()
            return [numbers[start:stop].astype(np.int64) for start, stop in pairwise(edges)]
        found = [self._index.numbered(piece) for piece in pieces]
        for piece, (_, is_new) in zip(pieces, found, strict=True):
            self._chunks += [piece.filter(is_new)] if is_new.any() else []
        return [numbers for numbers, _ in found]


class _Index:
    """A hash table that lasts from batch to batch. It holds each value as two words."""

    def __init__(self) -> None:
        self.size = 0
        self.slots: Codes = np.empty(0, dtype=np.int32)
        self.words: Hashes = np.empty((0, 2), dtype=np.uint64)

    def numbered(self, values: pa.Array) -> tuple[Ints, Flags]:
        """Each value's number, and which are the first of their kind."""
        from poc_core.records.counting.kernels import number_words

        numbers, is_new = np.empty(len(values), np.int64), np.zeros(len(values), np.bool_)
        for start in range(0, len(values), _SLICE):
            part = slice(start, start + _SLICE)
            words = _words(values[part])
            self._make_room(self.size + len(words))
            table = self.slots, self.words, self.size
            self.size = number_words(*table, words, numbers[part], is_new[part])
        return numbers, is_new

    def _make_room(self, size: int) -> None:
        from poc_core.records.counting.kernels import place_words

        if size > len(self.words):
            known, room = self.words[: self.size], 1 << (size - 1).bit_length()
            self.slots, self.words = np.full(2 * room, -1, np.int32), np.empty((room, 2), np.uint64)
            self.words[: self.size] = known
            place_words(self.slots, self.words[: self.size])


def _words(values: pa.Array) -> Hashes:
    from poc_core.records.counting.kernels import text_words

    if values.type == pa.large_string():
        return text_words(*bytes_of(values))
    numbers, words = values.to_numpy().astype(np.float64), np.zeros((len(values), 2), np.uint64)
    words[:, 0] = np.where(np.isnan(numbers), np.nan, numbers).view(np.uint64)
    return words
