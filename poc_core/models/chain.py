"""A choice among classes, as the chance of each among those that are left."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from poc_core.counts.layout import BLANK
from poc_core.jit import kernel
from poc_core.model import Flags, Floats, Ints

_LEAST = 1e-9
"""No class that occurs is ruled out."""


@dataclass(frozen=True)
class Chain:
    name: str
    occurs: Flags
    """(arms, classes)"""

    @classmethod
    def of(cls, name: str, arm: Ints, chosen: Ints, shape: tuple[int, int]) -> Self:
        occurs = np.zeros(shape, dtype=np.bool_)
        occurs[arm, chosen] = True
        return cls(name, occurs)

    @property
    def classes(self) -> list[int]:
        """From the last, which is the blank."""
        return [int(each) for each in np.flatnonzero(self.occurs.any(axis=0))[::-1]]

    def fill(self, arms: list[Floats], chance: Callable[[str], Floats]) -> None:
        """Write each arm's (classes, units) shares. An arm without records is all blank."""
        classes = self.classes
        for shares in arms:
            shares[:] = 0
            shares[classes[-1] if classes else BLANK] = 1
        for each in classes[:-1]:
            for shares, own in zip(arms, chance(f"{self.name}[{each}]"), strict=True):
                _take(np.ascontiguousarray(own), shares[classes[-1]], shares[each])
        for shares, occurs in zip(arms, self.occurs, strict=True):
            if not occurs[classes].all():
                shares[~occurs] = 0
                shares[BLANK] += not occurs.any()
                shares /= shares.sum(axis=0)


@kernel
def _take(chance: Floats, left: Floats, share: Floats) -> None:
    for u in range(len(chance)):
        share[u] = left[u] * min(max(chance[u], _LEAST), 1 - _LEAST)
        left[u] -= share[u]
