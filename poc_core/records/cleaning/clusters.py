"""Each record's bucket of clusters, from its own labels alone: no list of clusters is kept."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from poc_core.counts.cells import BUCKETS
from poc_core.hashing import Hashes
from poc_core.model import Flags
from poc_core.records.cleaning.values import is_blank
from poc_core.records.coded import COMPILED_FROM, Coded, encode
from poc_core.records.text_hash import bytes_of, combined, hash_text
from poc_core.study.labels import match_keys

_BUCKETS = pa.array(np.arange(BUCKETS, dtype=np.int32))
_PRINTED = bytes(byte if ord(" ") <= byte <= ord("~") else 0 for byte in range(256))


def hash_labels(texts: pa.Array, *, keep_case: bool, na: bool) -> tuple[Hashes, Flags]:
    """The hash of each label's match key, and which are blank. With `na`, NA and the like are.

    There may be as many labels as records, and most are their own key but for letter case. Only
    the others are normalized.
    """
    if len(texts) < COMPILED_FROM:
        return _by_match_key(texts, keep_case=keep_case, na=na)
    from poc_core.records.counting.kernels import hash_plain_labels

    folded = np.frombuffer(_PRINTED if keep_case else _PRINTED.lower(), np.uint8)
    hashes, is_plain = hash_plain_labels(*bytes_of(texts), folded)
    blank = np.zeros(len(texts), dtype=np.bool_)
    if len(odd := np.flatnonzero(~is_plain)):
        found = _by_match_key(texts.take(odd), keep_case=keep_case, na=na)
        hashes[odd], blank[odd] = found
    return hashes, blank


def _by_match_key(texts: pa.Array, *, keep_case: bool, na: bool) -> tuple[Hashes, Flags]:
    labels = encode(texts)
    keys = match_keys(labels.series, keep_case=keep_case)
    blank = is_blank(keys) if na else keys == ""
    return labels.per_row(hash_text(keys)), labels.per_row(blank.to_numpy())


def buckets(columns: Sequence[Hashes]) -> Coded:
    """From each cluster column's hashes, by row."""
    return Coded(combined(columns).astype(np.int32) & (BUCKETS - 1), _BUCKETS)
