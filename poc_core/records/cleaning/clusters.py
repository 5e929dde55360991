"""Each record's bucket of clusters, from its own labels alone: no list of clusters is kept."""

from collections.abc import Sequence

import numpy as np
import polars as pl
import pyarrow as pa

from poc_core.counts.cells import BUCKETS
from poc_core.hashing import Hashes
from poc_core.records.coded import Coded
from poc_core.records.text_hash import combined, hash_text
from poc_core.study.labels import match_keys

_BUCKETS = pa.array(np.arange(BUCKETS, dtype=np.int32))


def hash_labels(texts: pa.Array, *, keep_case: bool) -> Hashes:
    """The hash of each label's match key."""
    return hash_text(match_keys(pl.Series(texts), keep_case=keep_case))


def buckets(columns: Sequence[Hashes]) -> Coded:
    """From each cluster column's hashes, by row."""
    return Coded((combined(columns) % np.uint64(BUCKETS)).astype(np.int32), _BUCKETS)
