"""From an expression's syntax tree to a function of columns.

A CSV file holds only text, and a Parquet file may hold a number where text is meant. So the walk
tells each node what its place needs, and a column is read once for each kind that is needed of it.
"""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from inspect import signature
from itertools import groupby
from typing import Any

import polars as pl
from sqlglot import exp

from poc_core.errors import InputError, suggest
from poc_core.records.expressions import operations as ops
from poc_core.records.expressions.expression import Inputs, Kind, Term, Use
from poc_core.records.expressions.functions import FUNCTIONS, OWN, rounded, truncated
from poc_core.records.expressions.kinds import MEASURES, Kinds, branches, is_constant, name_of
from poc_core.study.labels import key_of
from poc_core.study.spec import Parameter
from poc_core.study.sql import ROW_BY_ROW, Node, not_sql, operands, parse_sql

_FLAG = Use("boolean")
_FOLDS: dict[type[Node], tuple[ops.Binary, Use]] = {
    exp.And: (operator.and_, _FLAG),
    exp.Or: (operator.or_, _FLAG),
    exp.Is: (pl.Series.eq_missing, _FLAG),
    exp.DPipe: (operator.add, Use("text", sees_blanks=False)),
}
_RELATIONS: dict[type[Node], Sequence[ops.Binary]] = {
    exp.NEQ: [operator.ne],
    exp.NullSafeEQ: [pl.Series.eq_missing],
    exp.NullSafeNEQ: [pl.Series.ne_missing],
    exp.LT: [operator.lt],
    exp.LTE: [operator.le],
    exp.GT: [operator.gt],
    exp.GTE: [operator.ge],
    exp.Between: [operator.ge, operator.le],
}
_KEEPS_FIRST = {"greatest": operator.ge, "least": operator.le, "nullif": operator.ne}
_PATTERNS = ("like", "ilike", "~", "~*")


class Compiler:
    def __init__(self, params: Mapping[str, Parameter], keep_case: Sequence[str]) -> None:
        self.kinds, self.keep_case = Kinds(params), keep_case
        self.labels: dict[Use, dict[str, None]] = {}
        """Uses that differ only in their labels are one, so a long CASE reads its column once."""

    def compile(self, text: str | Node, result: Kind) -> tuple[Term, tuple[Use, ...]]:
        tree = parse_sql(text) if isinstance(text, str) else text
        if result == "boolean" and self.kinds.kind(tree) not in (None, "boolean"):
            raise InputError("this must be true or false, as `age >= 18` is.")
        need = _FLAG if result == "boolean" else Use("any", sees_blanks=False, is_result=True)
        term = self.term(tree, need)
        return term, tuple(replace(use, labels=(*labels,)) for use, labels in self.labels.items())

    def term(self, node: Node, need: Use) -> Term:
        kind = self.kinds.kind(node) or "any"
        if kind != need.kind and kind in MEASURES and need.kind in MEASURES:
            raise InputError(ops.MIXED)
        if is_constant(node) or isinstance(node, exp.Null):
            return ops.Constant(self._constants([node], need))
        term = ops.applied(partial(ops.converted, kind=kind), self._computed(node, need))
        term = ops.applied(pl.Series.not_, term) if node.args.get("negate") else term
        term = ops.applied(partial(ops.converted, kind=need.kind), term)
        if need.kind == "key":
            term = ops.once((node, need.keep_case), ops.applied(need.keyed, term))
        return term if node.find(exp.Column) else ops.Constant(term(Inputs([], 1)))

    def _constants(self, nodes: Sequence[Node], need: Use) -> pl.Series:
        kind = need.kind if need.kind != "any" else self.kinds.kind(nodes[0]) or "text"
        read = partial(self.kinds.measure, kind=kind) if kind in MEASURES else self.kinds.spelling
        values = [None if isinstance(node, exp.Null) else read(node) for node in nodes]
        return need.keyed(ops.converted(pl.Series(values), kind))

    def _computed(self, node: Node, need: Use) -> Term:
        parts, name = operands(node), name_of(node)
        if isinstance(node, exp.Column):
            return self._column(node.name, need)
        if isinstance(node, exp.Is) and isinstance(parts[1], exp.Null):
            return ops.applied(pl.Series.is_null, self.term(parts[0], Use("any")))
        if type(node) in _FOLDS:
            combine, each = _FOLDS[type(node)]
            return ops.folded(combine, [self.term(part, each) for part in parts])
        if isinstance(node, exp.EQ | exp.In):
            return self._among(parts, self.kinds.compared(parts))
        if type(node) in _RELATIONS:
            return self._related(node, parts)
        if isinstance(node, exp.Add | exp.Sub):
            return self._sum(node, parts, self.kinds.kind(node) or need.kind)
        if isinstance(node, exp.Interval):
            return ops.by_polars(self._interval(node), {})
        if isinstance(node, exp.Cast):
            return self._cast(node)
        if not name:
            raise not_sql(f"it goes wrong at {node.sql()[:30]!r}")
        if name in _KEEPS_FIRST and parts:
            return self._choice(name, parts, need)
        if name not in ("if", "coalesce", "ifnull") or not parts:
            return self._call(name, parts)
        need = replace(need, kind=self.kinds.kind(node) or "text") if need.kind == "any" else need
        if name == "if":
            return self._case(node, need)
        each = replace(need, sees_blanks=True)
        return ops.folded(pl.Series.fill_null, [self.term(part, each) for part in parts])

    def _column(self, name: str, need: Use) -> Term:
        read_as: dict[Kind, Kind] = {"key": "key" if need.labels else "text", "whole": "number"}
        use = replace(need, column=name, kind=read_as.get(need.kind, need.kind), labels=())
        self.labels.setdefault(use, {}).update(dict.fromkeys(need.labels))
        place = [*self.labels].index(use)
        return lambda inputs: inputs.columns[place]

    def _need(self, nodes: Sequence[Node], kind: Kind, *, ordered: bool = False) -> Use:
        """Of each side of a comparison."""
        labels = tuple(self.kinds.spelling(node) for node in nodes if is_constant(node))
        columns = {column.name for node in nodes for column in node.find_all(exp.Column)}
        keep_case = any(key_of(name) in self.keep_case for name in columns)
        if ordered:
            return Use(kind, has_threshold=bool(labels), keep_case=keep_case)
        return Use(kind, labels=labels, keep_case=keep_case)

    def _related(self, node: Node, parts: Sequence[Node]) -> Term:
        ordered = not isinstance(node, exp.NEQ | exp.NullSafeEQ | exp.NullSafeNEQ)
        need = self._need(parts, self.kinds.compared(parts, ordered=ordered), ordered=ordered)
        subject, *others = (self.term(part, need) for part in parts)
        pairs = zip(_RELATIONS[type(node)], others, strict=True)
        return ops.folded(operator.and_, [ops.folded(test, [subject, b]) for test, b in pairs])

    def _among(self, nodes: Sequence[Node], kind: Kind) -> Term:
        """Whether the first equals one of the others. Constants, however many, take one look-up."""
        need = self._need(nodes, kind)
        subject = self.term(nodes[0], need)
        others = (self.term(node, need) for node in nodes[1:] if not is_constant(node))
        tests = [ops.folded(operator.eq, [subject, other]) for other in others]
        if constants := [*filter(is_constant, nodes[1:])]:
            options = self._constants(constants, need).implode()
            tests.append(ops.applied(lambda values: values.is_in(options), subject))
        return ops.folded(operator.or_, tests)

    def _case(self, node: Node, need: Use) -> Term:
        """Branches in a row that map one value's constants to constants become one look-up."""
        pairs, otherwise = branches(node)
        subject = [node.this.unnest()] if isinstance(node, exp.Case) and node.this else []
        shared = self.kinds.compared([*subject, *(test for test, _ in pairs)]) if subject else None

        def sides(test: Node) -> list[Node]:
            is_equality = isinstance(test, exp.EQ | exp.In)
            return [*subject, test] if subject else operands(test) if is_equality else []

        def table(pair: tuple[Node, Node]) -> tuple[Node, Kind] | None:
            nodes = sides(pair[0])
            is_entry = nodes and all(map(is_constant, [*nodes[1:], pair[1]]))
            return (nodes[0], shared or self.kinds.compared(nodes)) if is_entry else None

        compiled = []
        for key, run in groupby(pairs, table):
            if key:
                entries = [(option, then) for test, then in run for option in sides(test)[1:]]
                options, results = zip(*entries, strict=True)
                tested = self._need([key[0], *options], key[1])
                old, new = self._constants(options, tested), self._constants(results, need)
                compiled.append(ops.looked_up(self.term(key[0], tested), old, new))
                continue
            for test, then in run:
                holds = self._among(sides(test), shared) if shared else self.term(test, _FLAG)
                compiled.append((holds, self.term(then, need)))
        return ops.chosen(compiled, self.term(otherwise, need))

    def _choice(self, name: str, parts: Sequence[Node], need: Use) -> Term:
        """GREATEST, LEAST and NULLIF compare match keys, but give the values themselves."""
        ordered = name != "nullif"
        kind = need.kind if need.kind in MEASURES else self.kinds.compared(parts, ordered=ordered)
        both = self._need(parts, kind, ordered=ordered)

        def choose(first: pl.Series, second: pl.Series) -> pl.Series:
            kept = _KEEPS_FIRST[name](both.keyed(first), both.keyed(second))
            other = second if ordered else first.clear(len(first))
            return first.zip_with(kept.fill_null(second.is_null()), other)

        each = replace(both, kind="label") if kind == "key" else both
        return ops.folded(choose, [self.term(part, each) for part in parts])

    def _sum(self, node: Node, parts: list[Node], result: Kind) -> Term:
        sign = "+" if isinstance(node, exp.Add) else "-"
        if sign == "+" and isinstance(parts[0], exp.Interval):
            parts.reverse()
        if result == "date" and isinstance(parts[1], exp.Interval):  # a month has no one length
            sql = f"a0 {sign} {self._interval(parts[1])}"
            return ops.by_polars(sql, {0: self.term(parts[0], Use("date"))})
        if result in ("date", "interval"):
            needs = [Use("interval" if self.kinds.kind(p) == "interval" else "date") for p in parts]
        else:
            is_number = result in ("number", "whole", "boolean")
            needs = [Use("number" if is_number else "ordered", is_summed=True)] * 2
        return ops.by_polars(f"a0 {sign} a1", dict(enumerate(map(self.term, parts, needs))))

    def _interval(self, node: Node) -> str:
        return "INTERVAL " + ops.literal(" ".join(str(self._option(p)) for p in operands(node)))

    def _cast(self, node: exp.Cast) -> Term:
        """Types have no width here, so nothing overflows."""
        value, kind = node.this.unnest(), self.kinds.kind(node) or "any"
        is_strict = not isinstance(node, exp.TryCast)
        unknown = Use(kind if is_strict else "text")
        term = self.term(value, Use("any") if self.kinds.kind(value) else unknown)
        term = ops.applied(partial(ops.converted, kind=kind, is_strict=is_strict), term)
        if node.is_type("decimal") and (sizes := node.to.expressions):
            digits = int(sizes[1].name) if sizes[1:] else 0
            return ops.applied(partial(rounded, digits=digits), term)
        if node.to.this in exp.DataType.INTEGER_TYPES:
            return ops.applied(truncated, term)
        return ops.applied(lambda day: day.dt.date(), term) if node.is_type("date") else term

    def _call(self, name: str, parts: Sequence[Node]) -> Term:
        if name in ("date", "timestamp", "datetime") and len(parts) == 1:
            return self._cast(exp.cast(parts[0], name))
        if name not in FUNCTIONS:
            fix = suggest(name, filter(str.isidentifier, [*FUNCTIONS, *_KEEPS_FIRST, "coalesce"]))
            raise InputError(f"{name}() cannot be used. {ROW_BY_ROW} {fix}")
        if name == "log" and (len(parts) != 2 or parts[0].find(exp.Column)):
            raise InputError("databases differ on LOG. Write LN(x), LOG10(x) or LOG(2, x).")
        result, *kinds = FUNCTIONS[name]
        if name in _PATTERNS and is_constant(parts[-1]) and ".0" in self._option(parts[-1]):
            kinds[0] = "spelled"
        terms, arguments = {}, []
        for at, part in enumerate(parts):
            need = Use(kinds[min(at, len(kinds) - 1)], sees_blanks=result != "text")
            is_written = name not in OWN and need.kind not in MEASURES and not part.find(exp.Column)
            if is_written or need.kind == "option":  # Polars takes some arguments in no other way
                arguments.append(ops.literal(self._option(part, need.kind)))
            else:
                terms[at] = self.term(part, need)
                arguments.append(f"a{at}")
        if name not in OWN:
            call = f"{name}({', '.join(arguments)})"
            return ops.by_polars(f" {name} ".join(arguments) if name in _PATTERNS else call, terms)
        try:
            signature(OWN[name]).bind(*parts)
        except TypeError:
            raise InputError(f"{name}() does not take {len(parts)} argument(s).") from None
        return ops.applied(OWN[name], *terms.values())

    def _option(self, node: Node, kind: Kind = "option") -> Any:
        if node.find(exp.Column):
            raise InputError(f"{node.sql()} is in a place that takes a number or a 'quoted text'.")
        return self.term(node, Use(kind))(Inputs([], 1)).item()
