"""What a run keeps for giving new units their actions: arrays, and JSON that names them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from poc_core.counts.layout import Layout
from poc_core.inference.weighting import Census, Weighting
from poc_core.model import Ints
from poc_core.models.censoring import Baseline
from poc_core.models.chain import Chain
from poc_core.models.fitted import CrossFitted, Model
from poc_core.models.forest import Forest
from poc_core.models.nuisance import Nuisance
from poc_core.models.placed import Sampling
from poc_core.models.support import Support
from poc_core.records.rows.coding import Coding, LabelCoding, NumberCoding
from poc_core.selection.fill import Allotment
from poc_core.selection.menus import Policy
from poc_core.selection.tree import Condition, Tree
from poc_core.stages.selecting.scoring import ByLeaf, ByStratum, ByUnit, Scoring

FILE = "rule.npz"


@dataclass(frozen=True)
class Rule:
    ids: Ints
    """Of the run's strata."""
    coding: Coding | None
    scoring: Scoring
    allotment: Allotment

    def save(self, folder: Path) -> None:
        """Nothing is saved of a user's own estimator, which could only be pickled."""
        arrays: dict[str, Any] = {}
        scoring = replace(self.scoring, gains=self.scoring.gains.final())
        try:
            tree = json.dumps(_packed(replace(self, scoring=scoring), arrays))
        except _NotStorableError:
            return
        np.savez(
            folder / FILE, allow_pickle=False, tree=np.frombuffer(tree.encode(), np.uint8), **arrays
        )

    @classmethod
    def load(cls, path: Path) -> "Rule":
        with np.load(path) as arrays:
            rule: Rule = _unpacked(json.loads(arrays["tree"].tobytes()), arrays)
        return rule


_CLASSES: dict[str, type] = {
    kind.__name__: kind
    for kind in (
        *(Rule, Scoring, ByStratum, ByUnit, ByLeaf, Tree, Condition, Allotment, Policy),
        *(Coding, NumberCoding, LabelCoding, Weighting, Census, Nuisance, Sampling, Layout),
        *(Baseline, Support, Chain, CrossFitted, Model, Forest),
    )
}
"""Their names and fields are part of the stored format."""

_SMALL = 200
"""An array of up to this many values is written in the JSON."""


class _NotStorableError(Exception):
    pass


def _packed(value: Any, arrays: dict[str, Any]) -> Any:
    if isinstance(value, Sampling):  # new units are in no trial
        value = replace(value, allocation=None)
    if isinstance(value, np.ndarray) and value.size <= _SMALL:
        return {"values": value.ravel().tolist(), "shape": value.shape, "type": value.dtype.str}
    if isinstance(value, np.ndarray):
        arrays[name := f"array{len(arrays)}"] = value
        return {"array": name}
    if is_dataclass(value):
        if type(value) not in _CLASSES.values():
            raise _NotStorableError
        own = {field.name: _packed(getattr(value, field.name), arrays) for field in fields(value)}
        return {"class": type(value).__name__, "fields": own}
    if isinstance(value, Mapping):
        return {"items": _packed(list(value.items()), arrays)}
    if isinstance(value, list | tuple):
        return [_packed(each, arrays) for each in value]
    return value.item() if isinstance(value, np.generic) else value


def _unpacked(tree: Any, arrays: Mapping[str, Any]) -> Any:
    match tree:
        case {"values": values, "shape": shape, "type": kind}:
            return np.array(values, kind).reshape(shape)
        case {"array": name}:
            return arrays[name]
        case {"class": name, "fields": own}:
            value: Any = object.__new__(_CLASSES[name])
            vars(value).update({key: _unpacked(each, arrays) for key, each in own.items()})
            return value
        case {"items": items}:
            return dict(_unpacked(items, arrays))
        case list():
            return tuple(_unpacked(each, arrays) for each in tree)
    return tree
