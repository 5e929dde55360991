"""What each part of an expression gives, and what the two sides of a comparison are read as."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time

from sqlglot import exp

from poc_core.errors import InputError
from poc_core.records.cleaning.values import LEADING_ZEROS
from poc_core.records.expressions.expression import Kind
from poc_core.records.expressions.functions import FUNCTIONS
from poc_core.study.labels import spell
from poc_core.study.load import parameter_of
from poc_core.study.spec import Parameter
from poc_core.study.sql import Node, operands

MEASURES: tuple[Kind, ...] = ("date", "interval", "number")

_NAMES: dict[type[Node], str] = {
    exp.Neg: "-",
    exp.Add: "+",
    exp.Sub: "+",
    exp.Mul: "*",
    exp.Div: "/",
    exp.IntDiv: "div",
    exp.Mod: "mod",
    exp.Not: "not",
    exp.Like: "like",
    exp.ILike: "ilike",
    exp.RegexpLike: "~",
    exp.RegexpILike: "~*",
    exp.Extract: "date_part",
    exp.StrPosition: "strpos",
    exp.Substring: "substr",
    exp.Case: "if",
}
_TYPES: dict[Kind, set[exp.DType]] = {
    "boolean": {exp.DType.BOOLEAN},
    "number": exp.DataType.NUMERIC_TYPES,
    "date": exp.DataType.TEMPORAL_TYPES,
    "text": exp.DataType.TEXT_TYPES,
}


def name_of(node: Node) -> str:
    """Of a function or an operator, as FUNCTIONS has it."""
    if isinstance(node, exp.Trim):
        return {"LEADING": "ltrim", "TRAILING": "rtrim"}.get(node.text("position"), "trim")
    return node.name.lower() if isinstance(node, exp.Anonymous) else _NAMES.get(type(node), "")


def is_constant(node: Node) -> bool:
    return node.is_number or isinstance(node, exp.Literal | exp.Parameter | exp.Boolean | exp.Var)


def branches(node: Node) -> tuple[list[tuple[Node, Node]], Node]:
    """Of CASE or IF: each test with its result, and the result otherwise."""
    if isinstance(node, exp.Case):
        pairs = [(each.this.unnest(), each.args["true"].unnest()) for each in node.args["ifs"]]
        return pairs, (node.args.get("default") or exp.Null()).unnest()
    if len(parts := operands(node)) != 3:
        raise InputError("if() takes a test and two results.")
    return [(parts[0], parts[1])], parts[2]


def meaning(text: str) -> Parameter:
    """A quoted number or ISO date, as what it stands for."""
    if re.fullmatch(r"\s*[-+]?[0-9]*\.?[0-9]+\s*", text):
        return float(text)
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    return text


def kind_of(value: Parameter) -> Kind:
    if isinstance(value, str | bool):
        return "text" if isinstance(value, str) else "boolean"
    return "date" if isinstance(value, date) else "number"


class Kinds:
    def __init__(self, params: Mapping[str, Parameter]) -> None:
        self.params = params
        self.read: dict[str, Parameter] = {}

    def value(self, node: Node) -> Parameter:
        if isinstance(node, exp.Parameter):
            return self.read.setdefault(node.name, parameter_of(self.params, node.name))
        value: Parameter = float(node.to_py()) if node.is_number else node.this
        return value

    def spelling(self, node: Node) -> str:
        value = node.sql(comments=False) if node.is_number else self.value(node)
        return str(value) if isinstance(value, str | date) else spell(value)

    def measure(self, node: Node, kind: Kind) -> float | datetime:
        """A constant as a double, or as a moment in UTC."""
        value = self.value(node)
        value = meaning(value) if isinstance(value, str) else value
        if kind == "number" and isinstance(value, int | float):
            return float(value)
        if kind != "date" or not isinstance(value, date):
            raise InputError(
                f"{self.spelling(node)!r} is not a {kind}. Write dates as '2026-01-31'."
            )
        moment = value if isinstance(value, datetime) else datetime.combine(value, time())
        return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment

    def kind(self, node: Node) -> Kind | None:
        """What a node gives, if that does not depend on a column."""
        name = name_of(node)
        if is_constant(node):
            return kind_of(self.value(node))
        if name in FUNCTIONS:
            return FUNCTIONS[name][0]
        if isinstance(node, exp.Predicate | exp.Connector):
            return "boolean"
        if isinstance(node, exp.Cast):
            if kind := next((k for k, types in _TYPES.items() if node.to.this in types), None):
                return kind
            raise InputError(f"there is no type {node.to.sql()!r}. Use DOUBLE, INT, DATE or TEXT.")
        if isinstance(node, exp.Add | exp.Sub):
            left, right = map(self.kind, operands(node))
            is_gap = (
                isinstance(node, exp.Sub) and "date" in (left, right) and right in ("date", None)
            )
            if is_gap or left == right == "interval":
                return "interval"
            return "date" if {left, right} & {"date", "interval"} else (left or right) and "number"
        if name == "if":
            pairs, otherwise = branches(node)
            return self._shared([*(result for _, result in pairs), otherwise])
        if name in ("coalesce", "ifnull", "nullif", "greatest", "least"):
            return self._shared(operands(node))
        if isinstance(node, exp.DPipe):
            return "text"
        return "interval" if isinstance(node, exp.Interval) else None

    def _shared(self, alternatives: Sequence[Node]) -> Kind | None:
        kinds = set(map(self.kind, alternatives))
        widest_first: tuple[Kind, ...] = ("text", *MEASURES, "boolean")
        return next((kind for kind in widest_first if kind in kinds), None)

    def compared(self, nodes: Sequence[Node], *, ordered: bool = False) -> Kind:
        """What all sides of a comparison are read as."""
        spellings = [self.spelling(node) for node in nodes if is_constant(node)]
        texts = [self.spelling(n) for n in nodes if is_constant(n) and self.kind(n) == "text"]
        meant = {kind_of(meaning(text)) for text in texts}
        computed = {self.kind(node) for node in nodes if not is_constant(node)}
        kinds = computed | {self.kind(node) for node in nodes if is_constant(node)}
        has_code = any(re.fullmatch(LEADING_ZEROS, text) for text in texts) or any(
            re.fullmatch(r"-?[0-9]{16,}", spelling) for spelling in spellings
        )
        is_label = "text" in meant or (has_code and "number" not in computed)
        if "number" in kinds and is_label and not ordered:
            return "key"
        for kind in MEASURES:
            if kind in kinds:
                return kind
        if "boolean" in kinds:
            return "boolean"
        if "text" not in computed and (meant == {"date"} or (ordered and meant == {"number"})):
            return meant.pop()
        if not ordered:
            is_sum = any(name_of(node) in ("+", "greatest", "least") for node in nodes)
            return "ordered" if is_sum and kinds == {None} else "key"
        if "text" not in computed and any(re.match(r"\d+[-/.]\d+[-/.]\d", t) for t in texts):
            return "date"
        return "key" if "text" in kinds else "ordered"
