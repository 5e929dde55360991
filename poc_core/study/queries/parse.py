"""From a query's text to the queries that it stands for."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, product

from lark import ParseTree, Token

from poc_core.bounds.query import Assumption
from poc_core.errors import InputError
from poc_core.study.grammar import QUOTE_HINT, parse
from poc_core.study.queries.algebra import Term
from poc_core.study.queries.bands import Banded, in_bands, thresholds
from poc_core.study.queries.meaning import EACH, Meaning, Vocabulary

LONGEST = 20_000
DEEPEST = 30
MOST_QUERIES = 5_000

_QUERY = (
    "Write, for example, `P(Y[a] = cured, Y[b] != cured | X = a)`, `PNS(a, b, cured)` or "
    f"`2 * P(Y[a] > Y[b]) - E(Y[b])`. {QUOTE_HINT}"
)
_ASSUMPTION = f"Write `Y[a] >= Y[b]`, `P(Y[a] < Y[b]) <= 0.05` or `unconfounded`. {QUOTE_HINT}"


Asked = Term | Banded


@dataclass(frozen=True)
class NamedQuery:
    name: str
    query: Asked


def parse_queries(name: str, text: str, vocabulary: Vocabulary) -> Iterator[NamedQuery]:
    """One query, or one for each treatment in place of `{x}` and each level in place of `*`."""
    tree = _parse("query", text, _QUERY)
    is_template = any(tree.scan_values(lambda token: _is(token, "EACH")))
    if is_template != (EACH in name):
        raise InputError(f"put {EACH} in both the name and the query, or in neither.")
    if (cuts := thresholds(tree, vocabulary)) is not None:
        vocabulary = in_bands(vocabulary, cuts)
    treatments = vocabulary.treatment.labels
    stars = sorted(
        (node.children[2].start_pos or 0, vocabulary.variable(node.children[0]).labels)
        for node in tree.find_data("relation")
        if isinstance(node.children[2], Token) and node.children[2].type == "STAR"
    )
    count = math.prod(len(labels) for _, labels in stars) * (len(treatments) if is_template else 1)
    if count > MOST_QUERIES:
        raise InputError(
            f"this stands for more than {MOST_QUERIES:,} queries. Put labels in place of some `*`."
        )
    for each in range(len(treatments)) if is_template else [None]:
        stem = name if each is None else name.replace(EACH, treatments[each])
        for levels in product(*(range(len(labels) or 1) for _, labels in stars)):
            chosen = {at: level for (at, _), level in zip(stars, levels, strict=True)}
            term = Meaning(vocabulary, each, chosen).query(tree)
            query = term if cuts is None else Banded(term, cuts)
            shown = ",".join(labels[chosen[at]] for at, labels in stars)
            yield NamedQuery(f"{stem}[{shown}]" if stars else stem, query)


def parse_assumptions(text: str, vocabulary: Vocabulary) -> list[Assumption]:
    tree = _parse("assumption", text, _ASSUMPTION)
    if any(tree.scan_values(lambda token: _is(token, "EACH") or _is(token, "STAR"))):
        raise InputError(f"an assumption takes no `*` or {EACH}. Write one for each level.")
    return Meaning(vocabulary).assumptions(text, tree)


def _is(token: object, kind: str) -> bool:
    return isinstance(token, Token) and token.type == kind


def _parse(start: str, text: str, example: str) -> ParseTree:
    depths = accumulate((mark == "(") - (mark == ")") for mark in text[:LONGEST])
    if max(depths, default=0) > DEEPEST:
        raise InputError(f"brackets may nest {DEEPEST} deep, and these go deeper.")
    return parse("queries/queries", start, text, longest=LONGEST, example=example)
