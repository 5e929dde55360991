"""From the SQL of a study file to a syntax tree, within stated limits."""

import re
import sys
from typing import Any, ClassVar

from sqlglot import Dialect, ParseError, TokenError, TokenType, exp, parser, tokens

from poc_core.errors import InputError

MOST_CHARACTERS = 1_000_000
MOST_DEPTH = 100
sys.setrecursionlimit(max(sys.getrecursionlimit(), 50 * MOST_DEPTH))  # a level takes 25 calls

Node = exp.Expr
ROW_BY_ROW = (
    "An expression sees one row at a time, so aggregates, windows, subqueries, clocks and random "
    "numbers are refused. Pass a date or a threshold in [params]."
)

_RESERVED = (
    "and as between case distinct else end false for from ilike in interval is like not null or "
    "over regexp rlike select then true when where == != <> <= >= :: || ~~ ~~* ~* "
    "bigint bool boolean char character date datetime dec decimal double float float4 float8 int "
    "int2 int4 int8 integer numeric real smallint string text timestamp tinyint varchar"
)
_CLOCK = re.compile(r"(?i)current_date|(current_|local)time(stamp)?")
_LENGTHS = (TokenType.STRING, TokenType.NUMBER, TokenType.PARAMETER)


class RowSql(Dialect):
    """Few words are reserved, since they may name columns, and a function keeps its name."""

    class Tokenizer(tokens.Tokenizer):
        IDENTIFIERS: ClassVar = ['"', "`"]
        SINGLE_TOKENS: ClassVar = tokens.Tokenizer.SINGLE_TOKENS | {
            "$": TokenType.PARAMETER,
            "~": TokenType.RLIKE,
        }
        KEYWORDS: ClassVar = {"//": TokenType.DIV, "<=>": TokenType.NULLSAFE_EQ} | {
            word: tokens.Tokenizer.KEYWORDS[word]
            for word in (*_RESERVED.upper().split(), "DOUBLE PRECISION", "ORDER BY", "PARTITION BY")
        }

    class Parser(parser.Parser):
        FUNCTIONS: ClassVar = {}
        FUNCTION_PARSERS: ClassVar = {
            name: parser.Parser.FUNCTION_PARSERS["SUBSTRING" if name == "SUBSTR" else name]
            for name in ("CAST", "TRY_CAST", "EXTRACT", "POSITION", "SUBSTR", "SUBSTRING", "TRIM")
        }
        NO_PAREN_FUNCTION_PARSERS: ClassVar = {
            "CASE": parser.Parser.NO_PAREN_FUNCTION_PARSERS["CASE"]
        }
        IS_PREDICATE_PRECEDENCE = parser.IsPredicatePrecedence.LOW  # a < b IS NULL tests a < b

        def _parse_interval(self, *args: Any, **options: Any) -> exp.Add | exp.Interval | None:
            """In `interval - 1`, it is a column."""
            is_literal = self._next.token_type in _LENGTHS
            return super()._parse_interval(*args, **options) if is_literal else None


def parse_sql(text: str) -> Node:
    if len(text) > MOST_CHARACTERS:
        raise InputError(f"an expression may have {MOST_CHARACTERS:,} characters. Split it.")
    too_deep = InputError(f"an expression may nest {MOST_DEPTH} deep. Split it in [derive].")
    try:
        tree, *others = RowSql().parse(text)
    except (ParseError, TokenError) as error:
        raise too_deep if isinstance(error.__cause__, RecursionError) else _unread(error) from None
    if tree is None or others or isinstance(tree, exp.Alias | exp.Tuple):
        raise not_sql("it must be one value, with no name or other text after it")
    level = [tree]
    for _ in range(MOST_DEPTH + 1):  # a column holds its name
        level = [operand for node in map(_checked, level) for operand in operands(node)]
    if level:
        raise too_deep
    return tree.unnest()


def operands(node: Node) -> list[Node]:
    """Without their brackets. `a OR b OR c` has three."""
    parts = (
        node.flatten() if isinstance(node, exp.Connector | exp.DPipe) else node.iter_expressions()
    )
    return [part.unnest() for part in parts]


def _checked(node: Node) -> Node:
    """sqlglot also reads what other dialects allow."""
    if isinstance(node, exp.Select | exp.Window | exp.Star | exp.Distinct) or (
        isinstance(node, exp.Column) and _CLOCK.fullmatch(node.sql())
    ):
        raise InputError(ROW_BY_ROW)
    if (
        isinstance(node, exp.Concat)  # 'a' 'b': a list that lacks a comma
        or (isinstance(node, exp.Is) and not isinstance(node.expression, exp.Null | exp.Boolean))
        or any(map(node.args.get, ("table", "symmetric", "format")))
        or (isinstance(node, exp.In) and not node.expressions and not node.args.get("query"))
        or (isinstance(node, exp.Literal) and node.is_number and node.name[-1] in "eE+-")
    ):
        raise not_sql(f"it goes wrong at {node.sql()[:30]!r}")
    return node


def _unread(error: ParseError | TokenError) -> InputError:
    if isinstance(error, TokenError):
        return not_sql("a quote or a comment is not closed")
    first = error.errors[0]
    cause = "a CASE has no END, or " * ("END after CASE" in first["description"])
    return not_sql(f"{cause}it goes wrong at {(first['highlight'] + first['end_context'])[:30]!r}")


def not_sql(cause: str) -> InputError:
    return InputError(
        f"this is not an SQL expression: {cause}. "
        "Labels go in 'single quotes', and column names with spaces in \"double quotes\"."
    )
