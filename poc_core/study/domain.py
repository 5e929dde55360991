"""Which of a variable's levels a label or a comparison names, in queries and plans alike."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from poc_core.bounds.query import RELATIONS, Levels
from poc_core.errors import InputError, listed, suggest
from poc_core.model import Variable
from poc_core.study.labels import as_number, key_of
from poc_core.study.spec import Study


@dataclass(frozen=True)
class Domain(Variable):
    keep_case: bool = False
    is_ordered: bool = False
    """Whether the study declares the levels, and so their order."""
    is_stored: bool = False
    """In a finished run, a comparison keeps the meaning that it was answered under."""

    @classmethod
    def of(cls, study: Study, variable: Variable, *, is_stored: bool = False) -> Self:
        name = variable.name
        return cls(
            **vars(variable),
            keep_case=study.keeps_case(name),
            is_ordered=bool(study.variable(name).keys),
            is_stored=is_stored,
        )

    def find(self, label: str) -> int | None:
        key = key_of(label, keep_case=self.keep_case)
        return self.keys.index(key) if key in self.keys else None

    def code(self, label: str) -> int:
        if (level := self.find(label)) is None:
            fix = suggest(label, self.labels) if self.labels else "No record gives it a value."
            raise InputError(f"{self.name!r} has no level {label!r}. {fix}")
        return level

    def among(self, labels: Iterable[str]) -> Levels:
        return frozenset(level for level in map(self.find, labels) if level is not None)

    def ordered(self, relation: str, label: str) -> Levels:
        """The levels that are `<`, `<=`, `>` or `>=` the label: as declared, or as numbers."""
        holds, numbers = RELATIONS[relation], [*map(as_number, self.keys)]
        threshold = as_number(key_of(label))
        by_value = frozenset(i for i, number in enumerate(numbers) if holds(number, threshold))
        words = [i for i, number in enumerate(numbers) if math.isnan(number)]
        if self.is_ordered and (words or math.isnan(threshold) or self.find(label) is not None):
            level = self.code(label)
            declared = frozenset(i for i in range(len(numbers)) if holds(i, level))
            is_clear = math.isnan(threshold) or declared.difference(words) == by_value
            if not (is_clear or self.is_stored):
                raise self._disagreement(relation, label)
            return declared
        if words or math.isnan(threshold):
            word = label if math.isnan(threshold) else self.labels[words[0]]
            raise InputError(
                f"`{self.name} {relation} ...` compares numbers, and {word!r} is not one. "
                "List the levels with `in {...}`."
            )
        if self.is_ordered and numbers != sorted(numbers):
            raise self._disagreement(relation, label)
        return by_value

    def _disagreement(self, relation: str, label: str) -> InputError:
        return InputError(
            f"`{relation} {label}` is ambiguous, because the levels of {self.name!r} are not "
            f"declared in the order of their numbers: {listed(self.labels)}. Name the levels that "
            "you mean with `in {...}`, or declare them from low to high."
        )
