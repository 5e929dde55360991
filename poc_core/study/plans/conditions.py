"""Conditions on arrays of records or cells. A blank may leave one neither true nor false."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from poc_core.bounds.query import RELATIONS
from poc_core.errors import InputError
from poc_core.model import Floats, Ints
from poc_core.plans.model import BLANK
from poc_core.study.labels import as_number, key_of
from poc_core.study.plans.syntax import Comparison, Condition, DecisionRule

FALSE, UNKNOWN, TRUE = range(3)
"""In this order, `and` is the least of its parts and `or` the greatest."""

Truth = NDArray[np.int8]
Test = Callable[[Comparison], Truth]


def truth(condition: Condition, test: Test) -> Truth:
    if isinstance(condition, Comparison):
        return test(condition)
    join = np.minimum if condition.word == "and" else np.maximum
    return np.asarray(join.reduce([truth(part, test) for part in condition.parts]))


def branch(rule: DecisionRule, test: Test, size: int) -> Ints:
    """Which of the rule's draws each record gets, or `BLANK` where a blank leaves that open."""
    found = np.full(size, len(rule.conditions))
    for at, condition in reversed(list(enumerate(rule.conditions))):
        found = np.choose(truth(condition, test), [found, BLANK, at])
    return found


def of_numbers(comparison: Comparison, values: Floats) -> Truth:
    """A comparison with a column of numbers, in which NaN is a blank."""
    numbers = [as_number(key_of(label)) for label in comparison.labels]
    for label, number in zip(comparison.labels, numbers, strict=True):
        if np.isnan(number):
            raise InputError(f"{comparison.column!r} holds numbers, and {label!r} is not one.")
    if comparison.operator in ("=", "!="):
        holds = np.isin(values, numbers, invert=comparison.operator == "!=")
    else:
        holds = np.asarray(RELATIONS[comparison.operator](values, numbers[0]))
    return np.where(np.isnan(values), UNKNOWN, TRUE * holds).astype(np.int8)
