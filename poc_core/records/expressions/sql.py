"""SQL expressions: parsed to learn how each column is used, then run by Polars.

A CSV file holds only text, and a Parquet file may hold a number where text is meant. So each
mention of a column becomes an input of its own, read as the kind of value that its place needs.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time

from lark import Token

from poc_core.errors import InputError, suggest
from poc_core.records.cleaning.values import LEADING_ZEROS
from poc_core.records.expressions.expression import Expression, Step, Use
from poc_core.records.expressions.functions import CHOOSERS, CLOCKS, FUNCTIONS, TYPES, Kind
from poc_core.records.expressions.syntax import (
    ROW_BY_ROW,
    Node,
    choices,
    parse,
    subtrees,
    token_of,
    unquoted,
)
from poc_core.study.labels import spell
from poc_core.study.load import parameter_of
from poc_core.study.spec import Parameter

_RESULTS: dict[str, Kind] = {
    **dict.fromkeys(("logic", "equal", "order", "like", "is_null", "flag"), "boolean"),
    **dict.fromkeys(("multiply", "divide", "number"), "number"),
    **dict.fromkeys(("concat", "string"), "text"),
}
_OPERANDS: dict[str, Kind] = {
    "logic": "boolean",
    "concat": "text",
    "multiply": "number",
    "divide": "number",
}
_MEASURES = ("number", "date", "interval")
_WRITTEN = ("number", "string", "parameter")


def compile_sql(text: str, params: Mapping[str, Parameter], result: Kind = "any") -> Expression:
    compiler = _Compiler(text, params)
    compiler.visit(parse(text), Use("", result, sees_blanks=result != "any"))
    sql = compiler.edited(0, len(text))
    return Expression(sql, tuple(compiler.uses), tuple(compiler.constants), tuple(compiler.steps))


def _from_text(text: str) -> Parameter:
    """A quoted number or ISO date, as what it stands for."""
    if re.fullmatch(r"\s*[-+]?[0-9]*\.?[0-9]+\s*", text):
        return float(text)
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    return text


def _kind_of_value(value: Parameter) -> Kind:
    if isinstance(value, str | bool):
        return "text" if isinstance(value, str) else "boolean"
    return "date" if isinstance(value, date) else "number"


def _moment(day: date) -> datetime:
    moment = day if isinstance(day, datetime) else datetime.combine(day, time())
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment


class _Compiler:
    """Walks down the tree, telling each node what its place needs, as a `Use` with no column."""

    def __init__(self, text: str, params: Mapping[str, Parameter]) -> None:
        self.text, self.params = text, params
        self.uses: dict[Use, int] = {}
        self.constants: list[Parameter] = []
        self.steps: list[Step] = []
        self.edits: dict[int, tuple[int, str]] = {}
        """By where a stretch of the text starts: where it stops, and what takes its place."""
        self.kinds: dict[int, Kind | None] = {}
        self.divisors: set[int] = set()

    def edited(self, start: int, stop: int) -> str:
        """A stretch of the text with its edits, which are used up."""
        pieces = []
        for at in sorted(at for at in self.edits if start <= at < stop):
            after, replacement = self.edits.pop(at)
            pieces += [self.text[start:at], replacement]
            start = after
        return " ".join([*pieces, self.text[start:stop]])

    def visit(self, node: Node, need: Use) -> None:
        self._descend(node, Use("", "text") if need.kind == "key" else need)
        if self._is_step(node, need):
            start, stop = node.meta.start_pos, node.meta.end_pos
            sql = self.edited(start, stop)
            self.edits[start] = stop, f"s{len(self.steps)}"
            self.steps.append(Step(sql, need))

    def _is_step(self, node: Node, need: Use) -> bool:
        """Whether a result may be no number, or is yet to be spelled as its place needs."""
        if node.data == "column" or node.data in _WRITTEN:
            return need.kind == "key"
        if need.kind in ("key", "label"):
            return True
        if need.kind == "text":
            return self.kind(node) != "text"
        return node.data in ("divide", "call", "cast") and self.kind(node) == "number"

    def _replace(self, token: Token, replacement: str) -> None:
        self.edits[token.start_pos or 0] = token.end_pos or 0, replacement

    def _descend(self, node: Node, need: Use) -> None:
        rule, parts, kind = str(node.data), subtrees(node), self.kind(node)
        if kind != need.kind and kind in _MEASURES and need.kind in _MEASURES:
            raise InputError(
                f"it mixes {need.kind}s and {kind}s. Write a date as DATE '2026-01-31', and a "
                "length of time as INTERVAL '30 days'."
            )
        if rule == "divide":
            self.divisors |= set(map(id, parts[1].iter_subtrees()))
        if rule == "column":
            self._column(token_of(node), need)
        elif rule in _WRITTEN:
            self._constant(node, need)
        elif rule in _OPERANDS:
            self._visit_all(parts, Use("", _OPERANDS[rule], sees_blanks=rule != "concat"))
        elif rule in ("equal", "order"):
            self._visit_all(parts, self._compared(parts, ordered=rule == "order"))
        elif rule in ("add", "subtract"):
            self._sum(parts, kind or need.kind)
        elif rule in ("case", "switch"):
            self._case(node, need)
        elif rule == "call":
            self._call(node, need)
        elif rule == "cast":
            forgiving = isinstance(node.children[0], Token) or self.kind(parts[0]) is not None
            self.visit(parts[0], Use("", "any" if forgiving else kind or "any"))
        elif rule == "like":
            has_point = parts[1].data in _WRITTEN and ".0" in self._spelling(parts[1])
            self.visit(parts[0], Use("", "spelled" if has_point else "text"))
            self.visit(parts[1], Use("", "verbatim"))
        elif rule == "is_null":
            self.visit(parts[0], Use("", "any"))

    def kind(self, node: Node) -> Kind | None:
        """What a node gives, if that does not depend on a column."""
        if id(node) not in self.kinds:
            self.kinds[id(node)] = _RESULTS.get(node.data) or self._infer(node)
        return self.kinds[id(node)]

    def _infer(self, node: Node) -> Kind | None:
        if node.data == "parameter":
            return _kind_of_value(self._value(node))
        if node.data in ("typed", "cast"):
            name = token_of(node if node.data == "typed" else subtrees(node)[-1])
            if name.lower() not in TYPES:
                raise InputError(f"there is no type {str(name)!r}. {suggest(name, TYPES)}")
            return TYPES[name.lower()]
        if node.data in ("add", "subtract"):
            left, right = map(self.kind, subtrees(node))
            if node.data == "subtract" and "date" in (left, right) and right in ("date", None):
                return "interval"
            return "date" if {left, right} & {"date", "interval"} else left or right
        if node.data == "call" and token_of(node).lower() in FUNCTIONS:
            return FUNCTIONS[token_of(node).lower()][0]
        kinds = [kind for kind in map(self.kind, choices(node)) if kind]
        return "text" if "text" in kinds else next(iter(kinds), None)

    def _visit_all(self, nodes: Sequence[Node], need: Use) -> None:
        for node in nodes:
            self.visit(node, need)

    def _column(self, token: Token, need: Use) -> None:
        if token.lower() in CLOCKS:
            raise InputError(f"{token} reads the clock. {ROW_BY_ROW}")
        if need.kind == "verbatim":
            raise InputError(f"{token} is in a place that takes a number or a 'quoted text'.")
        use = Use(unquoted(token), need.kind, need.labels, need.sees_blanks)
        self._replace(token, f"c{self.uses.setdefault(use, len(self.uses))}")

    def _value(self, node: Node) -> Parameter:
        token = token_of(node)
        if node.data != "parameter":
            return unquoted(token) if node.data == "string" else float(token)
        return parameter_of(self.params, token[1:])

    def _constant(self, node: Node, need: Use) -> None:
        token, value = token_of(node), self._value(node)
        if need.kind == "label" or (need.kind == "text" and not isinstance(value, str)):
            value = self._spelling(node)
        elif isinstance(value, str) and need.kind in _MEASURES:
            value = _from_text(value)
            if _kind_of_value(value) != need.kind:
                raise InputError(f"{token} is not a {need.kind}. Write dates as '2026-01-31'.")
        elif node.data != "parameter" and id(node) not in self.divisors:
            return
        if need.kind == "verbatim":
            quoted = "'" + str(value).replace("'", "''") + "'"
            self._replace(token, quoted if isinstance(value, str | date) else f"{value}")
        else:
            self._replace(token, f"k{len(self.constants)}")
            self.constants.append(_moment(value) if isinstance(value, date) else value)

    def _spelling(self, node: Node) -> str:
        value = token_of(node) if node.data == "number" else self._value(node)
        return str(value) if isinstance(value, date) else spell(value)

    def _compared(self, operands: Sequence[Node], *, ordered: bool) -> Use:
        """What the two sides of a comparison are both read as."""
        written = [node for node in operands if node.data in _WRITTEN]
        texts = [str(self._value(node)) for node in written if self.kind(node) == "text"]
        meant = {_kind_of_value(_from_text(text)) for text in texts}
        kinds = {self.kind(node) for node in operands}
        computed = {self.kind(node) for node in operands if node not in written}
        has_code = any(re.fullmatch(LEADING_ZEROS, text) for text in texts) or any(
            re.fullmatch(r"-?[0-9]{16,}", self._spelling(node)) for node in written
        )
        is_label = "text" in meant or (has_code and "number" not in computed)
        if "number" in kinds and is_label and not ordered:
            kinds = {"text"}
        for kind in ("date", "interval", "number", "boolean"):
            if kind in kinds:
                return Use("", kind)
        computed_text = "text" in computed
        if not computed_text and (meant == {"date"} or (ordered and meant == {"number"})):
            return Use("", meant.pop())
        if ordered and not computed_text and any(re.match(r"\d+[-/.]\d+[-/.]\d", t) for t in texts):
            return Use("", "date")
        if ordered:
            return Use("", "key" if "text" in kinds else "ordered")
        return Use("", "label" if written else "key", tuple(map(self._spelling, written)))

    def _sum(self, terms: Sequence[Node], result: Kind) -> None:
        for term in terms:
            if result in ("date", "interval"):
                self.visit(term, Use("", "interval" if self.kind(term) == "interval" else "date"))
            else:
                self.visit(
                    term, Use("", "number" if result in ("number", "boolean") else "ordered")
                )

    def _case(self, node: Node, need: Use) -> None:
        *subject, whens, _ = subtrees(node)
        tests = [*subject, *subtrees(whens)[::2]]
        asked = self._compared(tests, ordered=False) if subject else Use("", "boolean")
        self._visit_all(tests, asked)
        self._visit_all(choices(node), self._chosen(node, need, sees_blanks=need.sees_blanks))

    def _chosen(self, node: Node, need: Use, *, sees_blanks: bool) -> Use:
        """What the alternatives of a CASE or a COALESCE are all read as."""
        if need.kind in ("any", "verbatim"):
            return Use("", self.kind(node) or "text", sees_blanks=sees_blanks)
        return Use("", need.kind, need.labels, sees_blanks)

    def _call(self, node: Node, need: Use) -> None:
        name, arguments = token_of(node).lower(), subtrees(node)
        if name in ("date", "timestamp", "datetime") and len(arguments) == 1:
            self._replace(token_of(node), "CAST")  # Polars' own take only text, of one layout
            self.edits[node.meta.end_pos - 1] = node.meta.end_pos, f"AS {name})"
            self.visit(arguments[0], Use("", "date"))
        elif name in FUNCTIONS:
            result, kinds = FUNCTIONS[name]
            for place, argument in enumerate(arguments):
                kind = kinds[min(place, len(kinds) - 1)]
                if (kind, argument.data) != ("verbatim", "column") or place:  # EXTRACT(year ...)
                    self.visit(argument, Use("", kind, sees_blanks=result != "text"))
        elif name in ("nullif", "greatest", "least") and need.kind not in _MEASURES:
            both = self._compared(arguments, ordered=name != "nullif")
            self._visit_all(arguments, Use("", "text") if both.kind == "key" else both)
        elif name in CHOOSERS:
            self._visit_all(arguments[:1] if name == "if" else [], Use("", "boolean"))
            sees_blanks = need.sees_blanks or name != "if"
            self._visit_all(choices(node), self._chosen(node, need, sees_blanks=sees_blanks))
        else:
            fix = suggest(name, [*FUNCTIONS, *CHOOSERS])
            raise InputError(f"{name}() cannot be used. {ROW_BY_ROW} {fix}")
