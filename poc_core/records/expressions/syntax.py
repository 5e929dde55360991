"""From SQL text to a tree, within stated limits."""

import re
from functools import cache
from typing import cast

from lark import Lark, Token, Tree, UnexpectedInput

from poc_core.errors import InputError
from poc_core.records.expressions.functions import CHOOSERS

MOST_CHARACTERS = 100_000
MOST_DEPTH = 100

Node = Tree[Token]

ROW_BY_ROW = (
    "An expression sees one row at a time, so aggregates, windows, subqueries, clocks and random "
    "numbers are refused. Pass a date or a threshold in [params]."
)


@cache
def _parser() -> Lark:
    return Lark.open("sql.lark", rel_to=__file__, parser="lalr", propagate_positions=True)


def parse(text: str) -> Node:
    if len(text) > MOST_CHARACTERS:
        raise InputError(f"an expression may have {MOST_CHARACTERS:,} characters. Split it.")
    try:
        tree = _parser().parse(text)
    except UnexpectedInput as error:
        rest = text[error.pos_in_stream or 0 :][:30]
        if re.search(r"(?i)\b(over|select|distinct)\b|\(\s*\*", text):
            raise InputError(ROW_BY_ROW) from None
        raise InputError(
            f"this is not an SQL expression: it goes wrong at {rest!r}. "
            "Labels go in 'single quotes', and column names with spaces in \"double quotes\"."
        ) from None
    level = [tree]
    for _ in range(MOST_DEPTH):
        level = [child for node in level for child in subtrees(node)]
    if level:
        raise InputError(f"an expression may nest {MOST_DEPTH} deep. Split it in [derive].")
    return tree


def subtrees(node: Node) -> list[Node]:
    return [child for child in node.children if isinstance(child, Tree)]


def unquoted(token: Token) -> str:
    quote = token[0]
    return token[1:-1].replace(quote * 2, quote) if quote in "'\"`" else str(token)


def token_of(node: Node) -> Token:
    """The name or the constant with which a node begins."""
    return cast(Token, node.children[0])


def choices(node: Node) -> list[Node]:
    """The nodes of which this one returns one."""
    parts = subtrees(node)
    if node.data in ("case", "switch"):
        return subtrees(parts[-2])[1::2] + subtrees(parts[-1])
    name = token_of(node).lower() if node.data == "call" else ""
    return parts[name == "if" :] if name in CHOOSERS else []
