"""What the g-formula works on: a sample of cells, a route through its columns, and a payoff."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from poc_core.counts.cells import Cells
from poc_core.model import Floats, Ints, sums

BLANK = -1


@dataclass(frozen=True)
class Column:
    codes: Ints
    """(cells,) from 0 to `levels - 1`, or `BLANK`."""
    levels: int

    @classmethod
    def of_keys(cls, keys: Ints) -> Self:
        """A level for each distinct key but `BLANK`."""
        distinct, codes = np.unique(np.append(BLANK, keys), return_inverse=True)
        return cls(codes[1:] - 1, max(len(distinct) - 1, 1))


@dataclass(frozen=True)
class Sample:
    """The cells of a block of strata. Several may agree in every column, and some be empty."""

    strata: int
    cells: Cells
    n: Floats
    """Each cell's weight, or the part of it that is in a fold."""
    columns: Mapping[str, Column]
    outcome: Column
    drop: bool = False
    """Whether blanks fall at random, given the history before them."""

    @property
    def stratum(self) -> Ints:
        return self.cells.stratum

    def total(self, values: Floats) -> Floats:
        """Each stratum's sum of a value per cell."""
        return sums(self.stratum, values, self.strata)


@dataclass(frozen=True)
class Policy:
    """A rule: each cell's history falls under a case, which draws among a few levels."""

    case: Ints
    """(cells,) `BLANK` where a blank leaves it open."""
    options: Ints
    """(cases, width) levels of the action."""
    chances: Floats
    """(cases, width)"""
    reads_natural: bool = False
    """Whether the case depends on the action that the unit would take, and not on history alone."""


@dataclass(frozen=True)
class Observe:
    """A covariate follows its distribution given the history."""

    column: str
    among: tuple[str, int] | None = None
    """A column and a level, if the distribution is that of one arm: a mediator's other world."""


@dataclass(frozen=True)
class Act:
    """An action follows a rule."""

    column: str
    policy: Policy


@dataclass(frozen=True)
class Learn:
    """An action follows the best rule in some branches of its policy, or in all."""

    column: str
    policy: Policy
    """In an open branch it takes every possible level at once."""
    branch: Ints
    """(cells,) the open branch that each is in, or `BLANK`."""
    inputs: tuple[tuple[str, ...], ...]
    """What each open branch reads."""
    choices: int
    """How many of the action's levels can be chosen: all but an absence, which is the last."""
    conditions: tuple[str, ...] = ()
    """What tells the branches apart, where the action exists."""


Route = tuple[Observe | Act | Learn, ...]
"""The factors of a g-formula in order. Any last one is an action, and the outcome follows it."""


def confounded(route: Route) -> Route | None:
    """A route that needs no graph: only those who followed the plan unbidden show its outcome.

    None for a route through another world, which nobody follows.
    """
    if any(isinstance(step, Observe) and step.among for step in route):
        return None
    pairs = (
        [step] if isinstance(step, Observe) else [Observe(step.column), step] for step in route
    )
    return tuple(step for pair in pairs for step in pair)


@dataclass(frozen=True)
class Payoff:
    """What each cell's outcome is worth: NaN if it is blank."""

    values: Floats
    least: float
    most: float
    extremes: Floats
    """(2, strata) how far the values of records are taken to reach."""

    def __neg__(self) -> Self:
        return type(self)(-self.values, -self.most, -self.least, -self.extremes[::-1])

    @property
    def span(self) -> float:
        return self.most - self.least

    @property
    def gain(self) -> Floats:
        """What each cell is sure to be worth beyond the least."""
        return np.nan_to_num(self.values - self.least)
