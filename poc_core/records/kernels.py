"""The loops that run once for every record. Small inputs never import them, or Numba."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from poc_core.jit import kernel
from poc_core.model import Codes, Ints


@kernel
def add_looked_up(totals: Ints, table: Ints, codes: NDArray[np.integer[Any]]) -> None:
    """`totals += table[codes]`, with no temporary."""
    for i in range(len(codes)):
        totals[i] += table[np.uint64(codes[i])]  # unsigned, so that no negative index is tested for


@kernel
def number_integers(values: NDArray[np.integer[Any]], low: int, span: int) -> tuple[Codes, Ints]:
    """Number integers from `low` to `low + span` as they first appear. Also gives those rows."""
    code_of = np.full(span + 1, -1, dtype=np.int32)
    firsts = np.empty(span + 1, dtype=np.int64)
    codes = np.empty(len(values), dtype=np.int32)
    found = 0
    for i in range(len(values)):
        slot = np.uint64(np.int64(values[i]) - low)
        if code_of[slot] < 0:
            code_of[slot], firsts[found] = found, i
            found += 1
        codes[i] = code_of[slot]
    return codes, firsts[:found]
