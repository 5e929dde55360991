"""Plans, effects and contrasts as the study file words them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from lark import ParseTree, Token, Transformer, Tree, v_args
from lark.exceptions import VisitError

from poc_core.errors import InputError
from poc_core.study.grammar import QUOTE_HINT, parse, relation_of, unquote

LONGEST = 10_000
DEEPEST = 20
MOST_ACTIONS = 50

_PLAN = f"Write a plan as `do(x1 = 1, x2 = 1 if z = 1 else 0)`. {QUOTE_HINT}"
_CONDITION = f"Write a condition as in a rule: `alive = 1 and stage in {{2, 3}}`. {QUOTE_HINT}"
_EFFECT = (
    "Write `TE(1, 0)`, `CDE(1, 0, m = 1)`, `NDE(1, 0)`, `NIE(1, 0, via = {m})`, `TNIE(1, 0)`, "
    f"or a contrast of two plans' names, `a - b`. {QUOTE_HINT}"
)


@dataclass(frozen=True)
class Comparison:
    column: str
    operator: str
    """`=` and `!=` stand for `in` and `not in` too."""
    labels: tuple[str, ...]

    def comparisons(self) -> Iterator["Comparison"]:
        yield self


@dataclass(frozen=True)
class Junction:
    word: Literal["and", "or"]
    parts: tuple["Comparison | Junction", ...]

    def comparisons(self) -> Iterator[Comparison]:
        for part in self.parts:
            yield from part.comparisons()


Condition = Comparison | Junction

NATURAL = "natural"
"""Unquoted, it stands for the value that an action would take if it were left alone."""

Draw = tuple[tuple[str | None, float], ...]
"""Levels of an action, with their probabilities. None is the natural value."""


@dataclass(frozen=True)
class Best:
    inputs: tuple[str, ...]


@dataclass(frozen=True)
class DecisionRule:
    """The draw of the first condition that holds, or else the last draw.

    In these conditions the action's own name is its natural value. Later rules see it as set.
    """

    draws: tuple[Draw | Best, ...]
    conditions: tuple[Condition, ...] = ()

    @classmethod
    def always(cls, label: str | None) -> "DecisionRule":
        return cls((((label, 1.0),),))

    @property
    def comparisons(self) -> list[Comparison]:
        return [each for condition in self.conditions for each in condition.comparisons()]

    @property
    def bests(self) -> list[Best]:
        return [draw for draw in self.draws if isinstance(draw, Best)]

    @property
    def lotteries(self) -> list[Draw]:
        return [draw for draw in self.draws if not isinstance(draw, Best)]

    @property
    def learns(self) -> bool:
        return bool(self.bests)

    @property
    def keeps_natural(self) -> bool:
        return any(label is None for draw in self.lotteries for label, _ in draw)

    @property
    def inputs(self) -> tuple[str, ...]:
        learned = (name for best in self.bests for name in best.inputs)
        return tuple(dict.fromkeys([*(each.column for each in self.comparisons), *learned]))


Plan = dict[str, DecisionRule]
"""Each action's rule, in the order written."""


@dataclass(frozen=True)
class Effect:
    kind: str
    level: str
    reference: str
    held: tuple[tuple[str, str], ...] = ()
    via: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Contrast:
    plans: tuple[str, str]


Resolve = Callable[[str], str]
"""From a variable's name as written to its column, or an `InputError`."""


def parse_plan(text: str, resolve: Resolve) -> Plan:
    plan: Plan = _read("plan", text, resolve, _PLAN)
    return plan


def parse_effect(text: str, resolve: Resolve) -> Effect | Contrast:
    effect: Effect | Contrast = _read("effect", text, resolve, _EFFECT)
    return effect


def parse_condition(text: str, resolve: Resolve) -> Condition:
    condition: Condition = _read("condition", text, resolve, _CONDITION)
    return condition


def _read(start: str, text: str, resolve: Resolve, example: str) -> Any:
    tree = parse("plans/plans", start, text, longest=LONGEST, example=example)
    if _nesting(tree) > DEEPEST:
        raise InputError(f"conditions may nest at most {DEEPEST} deep.")
    try:
        return _PlanReader(resolve).transform(tree)
    except VisitError as error:
        raise error.orig_exc from None


def _nesting(tree: ParseTree) -> int:
    depth, layer = 0, [tree]
    while layer:
        depth += any(node.data in ("any", "all") for node in layer)
        layer = [child for node in layer for child in node.children if isinstance(child, Tree)]
    return depth


def _once_each(pairs: tuple[tuple[str, Any], ...]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for column, setting in pairs:
        if column in settings:
            raise InputError(f"{column!r} is set twice. Keep one.")
        settings[column] = setting
    if len(settings) > MOST_ACTIONS:
        raise InputError(f"at most {MOST_ACTIONS} variables may be set.")
    return settings


@v_args(inline=True)
class _PlanReader(Transformer[Token, Any]):
    def __init__(self, resolve: Resolve) -> None:
        super().__init__()
        self.resolve = resolve

    def label(self, token: Token) -> str:
        return unquote(token)

    def plan(self, *actions: tuple[str, DecisionRule]) -> Plan:
        return _once_each(actions)

    def setting(self, name: str, value: Any) -> tuple[str, Any]:
        return self.resolve(name), value

    def columns(self, *names: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(self.resolve, names)))

    def best(self, inputs: tuple[str, ...] | None) -> Best:
        return Best(inputs or ())

    def rule(self, *parts: Any) -> DecisionRule:
        if len(parts) % 2 == 0:
            raise InputError(
                "a rule with `if` needs an `else`, which says what the other units get. Add a "
                f"level, as in `else 0`, or `else {NATURAL}` to leave them as they would be."
            )
        return DecisionRule(parts[::2], parts[1::2])

    def condition(self, condition: Condition) -> Condition:
        return condition

    def option(self, token: Token) -> str | None:
        return None if token == NATURAL else unquote(token)

    def certainly(self, label: str | None) -> Draw:
        return ((label, 1.0),)

    def chance(
        self, label: str | None, number: Token, divisor: Token | None
    ) -> tuple[str | None, float]:
        top, bottom = float(number), float(divisor or 1)
        if not (0 <= top <= bottom < math.inf and bottom > 0):
            raise InputError(f"the probability of {label or NATURAL!r} must be from 0 to 1.")
        return label, top / bottom

    def lottery(self, *chances: tuple[str | None, float]) -> Draw:
        total = math.fsum(chance for _, chance in chances)
        if not math.isclose(total, 1, abs_tol=1e-6):
            raise InputError(
                f"probabilities must add up to 1, not {total:.8g}. Fractions such as 1/3 are fine."
            )
        return tuple((label, chance / total) for label, chance in chances)

    def test(self, name: str, operator: Token, *labels: str) -> Comparison:
        return Comparison(self.resolve(name), relation_of(operator), labels)

    def any(self, *parts: Comparison | Junction) -> Junction:
        return Junction("or", parts)

    def all(self, *parts: Comparison | Junction) -> Junction:
        return Junction("and", parts)

    def total(self, level: str, reference: str) -> Effect:
        return Effect("TE", level, reference)

    def controlled(self, level: str, reference: str, *held: tuple[str, str]) -> Effect:
        return Effect("CDE", level, reference, held=tuple(_once_each(held).items()))

    def natural(
        self, kind: Token, level: str, reference: str, via: tuple[str, ...] | None
    ) -> Effect:
        return Effect(kind[:-1].strip(), level, reference, via=via)

    def contrast(self, first: str, second: str) -> Contrast:
        return Contrast((first, second))
