"""What the grammars of queries, graphs and plans share."""

import re
from functools import cache
from pathlib import Path

from lark import Lark, ParseTree, Token, UnexpectedInput, UnexpectedToken

from poc_core.errors import InputError

QUOTE_HINT = "Quote labels with spaces or signs."


@cache
def _parser(grammar: str, start: str) -> Lark:
    here = Path(__file__).parent
    return Lark.open(str(here / f"{grammar}.lark"), import_paths=[here], parser="lalr", start=start)


def parse(grammar: str, start: str, text: str, *, longest: int, example: str) -> ParseTree:
    if len(text) > longest:
        raise InputError(f"this has {len(text):,} characters, and the limit is {longest:,}.")
    try:
        return _parser(grammar, start).parse(text)
    except UnexpectedInput as error:
        if isinstance(error, UnexpectedToken) and error.token.type == "$END":
            raise InputError(f"this ends too early. {example}") from None
        rest = text[error.pos_in_stream :].splitlines()[0][:30]
        place = f"line {error.line}, column {error.column}"
        raise InputError(f"cannot read {rest!r} at {place}. {example}") from None


def relation_of(token: Token) -> str:
    """`==` and `in` are `=`, and `not in` is `!=`."""
    return {"IN": "=", "NOT_IN": "!="}.get(token.type, token.replace("==", "="))


def unquote(token: Token) -> str:
    if token.type != "QUOTED":
        return str(token)
    text = re.sub(r"\\(.)", r"\1", token[1:-1]).strip()
    if not text or not text.isprintable():
        raise InputError(f"{str(token)!r} is empty or holds a control character.")
    return text
