"""A rule that a person can read: a few leaves, each a box in the covariates.

It is grown on the units' learned scores, which are far less noisy than their outcomes. A greedy
tree stalls where no single split changes an action, so it is grown too large, with some credit for
splits that only separate the rewards, and then pruned to the best subtree.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from poc_core.inference.profile import LEAST_RECORDS, Trait
from poc_core.model import Flags, Floats, Ints, quotient, sums
from poc_core.models.features import Features

_LEAST_SHARE = 0.02
"""Of all units, in a leaf."""

_MOST_NAMED = 8
"""Labels, in one split."""

_OVERGROWTH, _CREDIT = 3, 0.25

_WORTH_A_LEAF = 0.004
"""The share of the whole gain that one more leaf must add."""


@dataclass(frozen=True)
class Condition:
    column: int
    """Among the numbers and then the labels."""
    low: float = -np.inf
    high: float = np.inf
    """A number is above `low`, and at most `high`."""
    or_blank: bool = False
    levels: tuple[int, ...] = ()
    is_among: bool = True
    """Whether a label is one of `levels`, or none of them."""

    def holds(self, features: Features, origins: Sequence[float]) -> Flags:
        if self.column >= len(origins):
            codes = features.labels[:, self.column - len(origins)]
            return np.isin(codes, self.levels, invert=not self.is_among)
        values = features.numbers[:, self.column]
        low, high = (np.float32(end - origins[self.column]) for end in (self.low, self.high))
        return np.asarray(((values > low) & (values <= high)) | (np.isnan(values) & self.or_blank))

    def __and__(self, other: "Condition") -> "Condition":
        ours, theirs = set(self.levels), set(other.levels)
        if self.is_among == other.is_among:
            levels = ours & theirs if self.is_among else ours | theirs
        else:
            levels = ours - theirs if self.is_among else theirs - ours
        ends = max(self.low, other.low), min(self.high, other.high)
        given = self.or_blank and other.or_blank, tuple(sorted(levels))
        return Condition(self.column, *ends, *given, self.is_among or other.is_among)


@dataclass(frozen=True)
class Tree:
    leaves: tuple[tuple[Condition, ...], ...]
    origins: tuple[float, ...]
    """What was taken off each number, to make its feature."""

    def leaf(self, features: Features) -> Ints:
        found = np.zeros(len(features), dtype=np.int64)
        for at, conditions in enumerate(self.leaves[1:], 1):
            found[np.all([each.holds(features, self.origins) for each in conditions], axis=0)] = at
        return found


@dataclass
class _Node:
    rows: Ints
    conditions: dict[int, Condition]
    value: float
    promise: float = 0.0
    split: tuple[Condition, Condition] | None = None
    children: list["_Node"] = field(default_factory=list)


class Grower:
    """Grows trees on one sample of units."""

    def __init__(
        self, features: Features, origins: Sequence[float], units: Floats, records: Floats
    ) -> None:
        self.features, self.origins = features, tuple(origins)
        self.units, self.records = units, records
        numbers = zip(features.numbers.T.astype(np.float64), origins, strict=True)
        self.traits = [Trait.of_number(values + origin) for values, origin in numbers]
        self.traits += [Trait(codes.astype(np.int64)) for codes in features.labels.T]

    def grown(self, rewards: Floats, most: int, tiny: float) -> Tree:
        """From (actions, rows) rewards per unit. A gain of `tiny` counts as none."""
        weights = np.vstack([0 * self.units, rewards * self.units, self.units, self.records])
        root = self._node(weights, np.arange(len(self.units)), {})
        leaves = [root]
        while len(leaves) < _OVERGROWTH * most:
            node = leaves.pop(int(np.argmax([each.promise for each in leaves])))
            if node.split is None or node.promise <= tiny:
                break
            inside = node.split[0].holds(self.features.take(node.rows), self.origins)
            for new, rows in zip(node.split, (node.rows[inside], node.rows[~inside]), strict=True):
                both = new & node.conditions[new.column] if new.column in node.conditions else new
                node.children.append(
                    self._node(weights, rows, node.conditions | {new.column: both})
                )
            leaves += node.children
        fee = _WORTH_A_LEAF * weights[:-2].max(axis=0).sum() + tiny
        _, kept = max(_pruned(root, most).values(), key=lambda it: it[0] - fee * len(it[1]))
        return Tree(tuple(tuple(node.conditions.values()) for node in kept), self.origins)

    def _node(self, weights: Floats, rows: Ints, conditions: dict[int, Condition]) -> _Node:
        weights = weights[:, rows]
        total, best = weights.sum(axis=1), weights[:-2].sum(axis=1).argmax()
        node = _Node(rows, conditions, total[best])
        rivals = np.setdiff1d(weights[:-2].argmax(axis=0), best)
        for column, trait in enumerate(self.traits if len(rivals) else ()):
            size = 0 if trait.steps is None else len(trait.steps) + 1
            by_code = np.array([sums(trait.codes[rows], each, size) for each in weights])
            for inside, splits in _candidates(
                column, trait, by_code, by_code[rivals] - by_code[best]
            ):
                outside = total[:, None] - inside
                apart = inside[:-2] - total[:-2, None] * inside[-2] / total[-2]
                promise = inside[:-2].max(axis=0) + outside[:-2].max(axis=0) - node.value
                promise += _CREDIT * np.abs(apart[rivals] - apart[best]).max(axis=0)
                units, records = np.minimum(inside[-2:], outside[-2:])
                promise *= (units >= _LEAST_SHARE * self.units.sum()) & (records >= LEAST_RECORDS)
                if promise.max(initial=0) > node.promise * (1 + 1e-9):
                    node.promise, node.split = promise.max(), splits[int(promise.argmax())]
        return node


@dataclass(frozen=True)
class _Thresholds:
    column: int
    steps: Floats
    blanks_below: bool

    def __getitem__(self, at: int) -> tuple[Condition, Condition]:
        step = float(f"{self.steps[at]:.12g}")
        below = Condition(self.column, high=step, or_blank=self.blanks_below)
        return below, Condition(self.column, low=step, or_blank=not self.blanks_below)


@dataclass(frozen=True)
class _Prefixes:
    column: int
    levels: Ints

    def __getitem__(self, at: int) -> tuple[Condition, Condition]:
        among = Condition(self.column, levels=tuple(sorted(self.levels[: at + 1].tolist())))
        return among, replace(among, is_among=False)


def _candidates(
    column: int, trait: Trait, by_code: Floats, contrasts: Floats
) -> Iterator[tuple[Floats, _Thresholds | _Prefixes]]:
    """The sums on the first side of each of several splits, and those splits."""
    if trait.steps is not None:
        below = by_code[:, :-1].cumsum(axis=1)
        yield below, _Thresholds(column, trait.steps, blanks_below=False)
        if by_code[-1, -1]:
            yield below + by_code[:, -1:], _Thresholds(column, trait.steps, blanks_below=True)
        return
    named = np.flatnonzero(by_code[-1] >= LEAST_RECORDS)
    for means in quotient(contrasts, by_code[-2])[:, named]:
        for order in (np.argsort(sign * means, kind="stable")[:_MOST_NAMED] for sign in (1, -1)):
            yield by_code[:, named[order]].cumsum(axis=1), _Prefixes(column, named[order])


def _pruned(node: _Node, most: int) -> dict[int, tuple[float, list[_Node]]]:
    """For each number of leaves, the best subtree's value and its leaves."""
    best = {1: (node.value, [node])}
    first, second = [_pruned(child, most - 1) for child in node.children] or ({}, {})
    for value, leaves in first.values():
        for other, others in second.values():
            size = len(leaves) + len(others)
            if size <= most and value + other > best.get(size, (-np.inf,))[0]:
                best[size] = value + other, leaves + others
    return best
