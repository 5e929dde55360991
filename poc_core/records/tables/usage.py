"""What a query does with each column, so that the column can be read as that use needs.

Columns are known by name alone, in lower case, whichever table or step they are in. What is done
with an alias is done with every column whose value it may hold.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import product

from sqlglot import exp

_HAND_ON = (
    *(exp.Alias, exp.Paren, exp.Ordered, exp.Order, exp.Filter, exp.Window, exp.IgnoreNulls),
    *(exp.Min, exp.Max, exp.First, exp.Last, exp.AnyValue, exp.ArgMin, exp.ArgMax, exp.Mode),
    *(exp.Lag, exp.Lead, exp.FirstValue, exp.LastValue, exp.NthValue, exp.Nullif, exp.Subquery),
)
"""Their value is a value of their first argument."""

_CHOOSE = (exp.Coalesce, exp.Greatest, exp.Least, exp.Tuple, exp.Distinct)
_SPELLING = (
    *(exp.Like, exp.ILike, exp.SimilarTo, exp.Glob, exp.StartsWith, exp.EndsWith, exp.Contains),
    *(exp.RegexpLike, exp.RegexpFullMatch, exp.Length, exp.Split, exp.StrPosition, exp.StrToTime),
)
_CUTTING = (
    *(exp.Substring, exp.Left, exp.Right, exp.SplitPart),
    *(exp.RegexpExtract, exp.RegexpReplace, exp.Replace),
)
_RESPELLING = (exp.Trim, exp.Pad, exp.Lower, exp.Upper)
_CONCATENATING = (exp.Concat, exp.ConcatWs, exp.DPipe, exp.Format)
_EQUAL = (exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.NullSafeNEQ, exp.Nullif)
_UNEQUAL = (exp.LT, exp.LTE, exp.GT, exp.GTE)
_RANKING = (exp.Min, exp.Max, exp.Greatest, exp.Least, exp.Median, exp.Quantile, exp.PercentileDisc)
_WHOLE = re.compile(r"-?(0|[1-9]\d*)")


class Usage:
    def __init__(self, tree: exp.Expr) -> None:
        self.tree = tree
        self.aliases: dict[str, list[exp.Expr]] = {}
        for alias in tree.find_all(exp.Alias):
            self.aliases.setdefault(alias.alias.lower(), []).append(alias.this)
        self.has_join = tree.find(exp.Join) is not None
        self.is_natural = any(join.method == "NATURAL" for join in tree.find_all(exp.Join))
        self.is_by_position = any(map(_hides_names, tree.walk()))
        """Whether it may compute on columns that it does not name."""
        using = [name for join in tree.find_all(exp.Join) for name in join.args.get("using") or ()]
        pairs = list(_equated(tree))
        self.named = {node.name.lower() for node in tree.find_all(exp.Identifier) if _is_name(node)}
        rows = {table.alias_or_name.lower() for table in tree.find_all(exp.Table)}
        self.is_by_position |= any(
            c.name.lower() in rows and not c.table for c in tree.find_all(exp.Column)
        )
        self.joined = [self._origins([name]) for name in using]
        """Groups of names whose values are tested for equality."""
        self.joined += [self._origins(p) for p in pairs if all(any(_held(side)) for side in p)]
        self.compared = self._origins([*using, *(side for pair in pairs for side in pair)])
        self.quoted: dict[str, set[str]] = {}
        """The texts that each is tested against, apart from those like '7', which equal 7."""
        self.textual = self._origins(_read_as_text(tree, (*_SPELLING, *_CUTTING, *_RESPELLING)))
        self.textual |= self._origins(c.this for c in tree.find_all(exp.Cast) if self._is_text(c))
        for one, other in (*pairs, *(pair[::-1] for pair in pairs)):
            for name in self._origins([one]):
                if other.is_string and not _WHOLE.fullmatch(other.name):
                    self.quoted.setdefault(name, set()).add(other.name)
                elif self._is_text(other):
                    self.textual.add(name)
        self.spelled = self._origins(_read_as_text(tree, (*_SPELLING, *_CUTTING)))
        """Those in which 250.00 must not become 250."""
        self.spelled |= {name for name, texts in self.quoted.items() if ".0" in "".join(texts)}
        self.spelled.update(*(group for group in self.joined if group & self.spelled))
        self.ordered = self._origins(_ranked(tree))
        columns = [each for each in tree.find_all(exp.Column) if not _is_handed_on(each)]
        self.matched = self._origins([*using, *filter(_is_matched, columns)])
        """Used as keys."""
        self.computed = self._origins(each for each in columns if not _is_matched(each))
        self.computed |= self._origins(call.this for call in tree.find_all(exp.Dot))  # dose.round()
        self.cast = self._origins(c.this for c in tree.find_all(exp.Cast) if not self._is_text(c))
        self.dated = self._origins(
            c.this for c in tree.find_all(exp.Cast) if c.to.is_type(*exp.DataType.TEMPORAL_TYPES)
        )
        """Those that are cast to dates."""
        self.parsed = self._origins(_read_as_text(tree, (exp.StrToTime,)))
        sums = tree.find_all(exp.Add, exp.Sub)
        self.summed = self._origins(side for each in sums for side in each.iter_expressions())

    def reads_all_of(self, table: str) -> bool:
        """Whether `*` or the like takes the table's columns without naming them."""
        sources = [each for each in self.tree.find_all(exp.Table) if each.name.lower() == table]
        return self.is_by_position or self.is_natural or any(map(self._is_taken_whole, sources))

    def origins(self, names: Iterable[str]) -> set[str]:
        """The names, and those of all columns whose values they may hold."""
        found = list(dict.fromkeys(names))
        for name in found:
            held = {c.name.lower() for node in self.aliases.get(name, ()) for c in _held(node)}
            found += sorted(held.difference(found))
        return set(found)

    def sole_origin(self, name: str) -> str | None:
        """The column whose values a column of the result holds, if it can hold no others."""
        names = self.origins([name])
        nodes = [node for each in names for node in self.aliases.get(each, ())]
        stored = {each for each in names if each not in self.aliases} or names
        return stored.pop() if len(stored) == 1 and all(map(_is_a_column, nodes)) else None

    def _origins(self, nodes: Iterable[exp.Expr]) -> set[str]:
        return self.origins(column.name.lower() for node in nodes for column in _held(node))

    def _is_text(self, node: exp.Expr) -> bool:
        """Whether a function makes it text, whatever the columns are."""
        names = self._origins([node])
        return any(
            isinstance(each, (*_CUTTING, *_RESPELLING, *_CONCATENATING))
            or (isinstance(each, exp.Cast) and each.to.is_type(*exp.DataType.TEXT_TYPES))
            for given in (node, *(made for name in names for made in self.aliases.get(name, ())))
            for each in _values(given)
        )

    def _is_taken_whole(self, table: exp.Table) -> bool:
        name, select = table.alias_or_name.lower(), table.find_ancestor(exp.Select, exp.Pivot)
        if isinstance(select, exp.Pivot):
            return not select.args.get("group")
        stars = [each for each in select.expressions if each.is_star] if select else []
        is_starred = any(star.text("table").lower() in ("", name) for star in stars)
        return is_starred or bool(table.args.get("pivots"))


def _is_name(identifier: exp.Identifier) -> bool:
    """Of a column, as against a table or an alias."""
    is_alias = identifier.arg_key in ("alias", "table")
    return not is_alias and not isinstance(identifier.parent, exp.Table | exp.TableAlias)


def _hides_names(node: exp.Expr) -> bool:
    if isinstance(node, exp.Ordered):
        return node.this.is_int or isinstance(node.this, exp.Var)  # ORDER BY 2, or ALL
    if isinstance(node, exp.TableAlias | exp.Pivot | exp.Star):
        return any(node.args.get(key) for key in ("columns", "unpivot", "rename"))
    return isinstance(node, exp.Columns | exp.PositionalColumn | exp.SetOperation)


def _held(node: exp.Expr) -> Iterator[exp.Expr]:
    """The columns of which the expression's value may be one."""
    return (each for each in _values(node) if isinstance(each, exp.Column | exp.Identifier))


def _values(node: exp.Expr | None) -> Iterator[exp.Expr]:
    """The inner expressions among which it only chooses."""
    inner: list[exp.Expr | None] = []
    if isinstance(node, _HAND_ON):
        inner = [node.this]
    elif isinstance(node, (*_CHOOSE, exp.Select)):
        inner = [node.this, *node.expressions]
    elif isinstance(node, exp.Case):
        inner = [*node.args["ifs"], node.args.get("default")]
    elif isinstance(node, exp.If):
        inner = [node.args.get("true"), node.args.get("false")]
    elif isinstance(node, exp.SetOperation):
        inner = [node.this, node.expression]
    elif node:
        yield node
    for each in inner:
        yield from _values(each)


def _is_a_column(node: exp.Expr) -> bool:
    return _is_a_column(node.this) if isinstance(node, _HAND_ON) else isinstance(node, exp.Column)


def _is_handed_on(column: exp.Column) -> bool:
    """Whether it is only selected or grouped by, in a step whose values nothing compares."""
    item = column.parent if isinstance(column.parent, exp.Alias) else column
    if not isinstance(item.parent, exp.Select | exp.Group):
        return False
    step = item.find_ancestor(exp.Select)
    outer = step and step.parent and step.parent.parent
    return outer is None or isinstance(outer, exp.From | exp.Join | exp.With)


def _is_matched(column: exp.Column) -> bool:
    if isinstance(test := column.parent, exp.EQ):
        return all(isinstance(side, exp.Column) for side in test.iter_expressions())
    is_counted = isinstance(test, exp.Distinct) and isinstance(test.parent, exp.Count)
    return is_counted or column.arg_key == "partition_by"


def _equated(tree: exp.Expr) -> Iterator[tuple[exp.Expr, exp.Expr]]:
    for node in tree.walk():
        others: list[exp.Expr] = []
        if isinstance(node, _EQUAL):
            others = [node.expression]
        elif isinstance(node, exp.In):
            others = [*node.expressions, *filter(None, [node.args.get("query")])]
        elif isinstance(node, exp.Case) and node.this:
            others = [branch.this for branch in node.args["ifs"]]
        for one, other in product([node.this], others):
            left, right = one.unnest(), other.unalias().unnest()
            is_row = isinstance(left, exp.Tuple) and right.expressions
            yield from (
                zip(left.expressions, right.expressions, strict=False)
                if is_row
                else [(left, right)]
            )


def _read_as_text(tree: exp.Expr, functions: tuple[type[exp.Expr], ...]) -> Iterator[exp.Expr]:
    for node in tree.walk():
        if isinstance(node, functions):
            yield node.this
        elif isinstance(node, exp.Anonymous) and node.name.lower() == "try_strptime":
            yield from node.expressions[:1]


def _ranked(tree: exp.Expr) -> Iterator[exp.Expr]:
    """What is put in order, unless that only sorts the result, or is plainly meant as text."""
    for node in tree.walk():
        if isinstance(node, exp.Ordered):
            is_last = node.parent is tree.args.get("order")
            if not is_last or tree.args.get("limit") or tree.args.get("distinct"):
                yield node
        elif isinstance(node, exp.ArgMin | exp.ArgMax):
            yield node.expression
        elif isinstance(node, _RANKING):
            yield from (node.this, *node.expressions)
        elif isinstance(node, (*_UNEQUAL, exp.Between)):
            sides = list(node.iter_expressions())
            if not any(side.is_string and side.name[:1].isalpha() for side in sides):
                yield from sides
