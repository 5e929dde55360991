"""Small trees as arrays, scored without a branch.

Each split holds a bit for every leaf that is still possible when a row goes right. A row's leaf is
the leftmost that no split rules out (QuickScorer). Splits on the arm are settled once for each arm.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from poc_core.jit import kernel
from poc_core.model import Floats, Ints
from poc_core.models.terms import Singles

LEAVES = 8
"""As many as a byte has bits."""

_ALL = 2**LEAVES - 1
_LEFTMOST = np.array(
    [max((bits & -bits).bit_length() - 1, 0) for bits in range(_ALL + 1)], np.uint8
)


@dataclass(frozen=True)
class Forest:
    term: Ints
    threshold: Floats
    possible: Ints
    """(trees, splits) the leaves that remain when the term is above the threshold."""
    possible_by_arm: Ints
    """(trees, arms)"""
    leaves: Floats
    """(trees, LEAVES)"""

    @classmethod
    def of(cls, trees: Sequence[dict[str, Any]], arms: int) -> "Forest":
        """From LightGBM's dump, in which the only categorical feature is the arm."""
        splits = (len(trees), LEAVES - 1)
        forest = cls(
            np.zeros(splits, np.int64),
            np.zeros(splits),
            np.full(splits, _ALL),
            np.full((len(trees), arms), _ALL),
            np.zeros((len(trees), LEAVES)),
        )
        for tree, root in enumerate(trees):
            forest._read(tree, root, 0)
        return forest

    def _read(self, tree: int, node: dict[str, Any], first: int) -> int:
        """Number the leaves under `node` from `first`, and return the next number."""
        if "leaf_value" in node:
            self.leaves[tree, first] = node["leaf_value"]
            return first + 1
        middle = self._read(tree, node["left_child"], first)
        possible = _ALL - (2**middle - 2**first)
        if node["decision_type"] == "==":
            left = [int(arm) for arm in str(node["threshold"]).split("||")]
            right = np.isin(np.arange(self.possible_by_arm.shape[1]), left, invert=True)
            self.possible_by_arm[tree, right] &= possible
        else:
            split = tree, node["split_index"]
            self.term[split], self.threshold[split] = node["split_feature"], node["threshold"]
            self.possible[split] = possible
        return self._read(tree, node["right_child"], middle)

    def add(self, values: Singles, score: Floats) -> None:
        """To `score` (arms, rows), from the terms' `values` (terms, rows)."""
        if len(self.leaves):
            splits = self.term, self.threshold, self.possible, self.possible_by_arm
            _add(*splits, self.leaves, values, score)


@kernel
def _add(
    term: Ints,
    threshold: Floats,
    possible: Ints,
    possible_by_arm: Ints,
    leaves: Floats,
    values: Singles,
    score: Floats,
) -> None:
    remaining: NDArray[np.uint8] = np.empty(values.shape[1], np.uint8)
    by_bits = np.empty(_ALL + 1)
    for tree in range(len(leaves)):
        remaining[:] = _ALL
        for split in range(LEAVES - 1):
            x, cut = values[term[tree, split]], np.float32(threshold[tree, split])
            bits = np.uint8(possible[tree, split])
            for i in range(len(remaining)):
                remaining[i] &= bits if x[i] > cut else np.uint8(_ALL)
        for arm in range(len(score)):
            for b in range(_ALL + 1):
                by_bits[b] = leaves[tree, _LEFTMOST[b & possible_by_arm[tree, arm]]]
            total = score[arm]
            for i in range(len(remaining)):
                total[i] += by_bits[remaining[i]]
