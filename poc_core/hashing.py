"""Stable 64-bit hashing. Stored ids and seeded draws depend on it, so it never changes."""

import numpy as np
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]


def mix(values: Hashes) -> Hashes:
    """Scramble each value: one step of SplitMix64 (Steele, Lea and Flood 2014)."""
    z: Hashes = values + np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    z ^= z >> np.uint64(31)
    return z


class IdIndex:
    """Finds ids by their leading bits. They are hashes, so few share them."""

    def __init__(self, ids: NDArray[np.int64]) -> None:
        order = np.argsort(ids.view(np.uint64))
        self.order, self.ids = np.append(order, -1), ids.view(np.uint64)[order]
        bits = len(ids).bit_length() + (2 if len(ids) < 2**20 else 0)
        self.shift = np.uint64(64 - bits)
        sizes = np.bincount((self.ids >> self.shift).view(np.int64), minlength=1 << bits)
        self.starts = np.cumsum(sizes, dtype=np.int32)
        self.starts -= sizes

    def places(self, ids: NDArray[np.int64]) -> NDArray[np.int64]:
        """Where each is among those given at first, of which there was at least one; or -1."""
        wanted, absent = ids.view(np.uint64), len(self.ids)
        at = self.starts.take((wanted >> self.shift).view(np.int64))
        missed = np.flatnonzero(self.ids.take(at, mode="clip") != wanted)
        while len(missed):
            at[missed] += 1
            found = self.ids.take(at[missed], mode="clip")
            is_past = (found > wanted[missed]) | (at[missed] >= absent)
            at[missed[is_past]] = absent
            missed = missed[~is_past & (found != wanted[missed])]
        return self.order.take(at)
