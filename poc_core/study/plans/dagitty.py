"""Graphs in dagitty's text format."""

import math
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from lark import Token
from lark.visitors import Interpreter

from poc_core.errors import InputError, suggest
from poc_core.study.grammar import parse, unquote
from poc_core.study.spec import Study

LONGEST = 100_000
MOST_NODES = 200
MOST_EDGES = 1000

_EXAMPLE = (
    "Write a graph as `dag { u [latent]; u -> x -> y; z <-> y }`, with the arrows ->, <- and <->, "
    'and "double quotes" around names with spaces or signs.'
)
_LATENT = ("latent", "unobserved", "l", "u")
_SELECTED = ("selected", "s")
_IGNORED = ("exposure", "outcome", "adjusted", "source", "target", "e", "o", "a")


@dataclass
class Node:
    name: str
    latent: bool = False
    position: tuple[float, float] | None = None


@dataclass
class Diagram:
    nodes: dict[str, Node] = field(default_factory=dict)
    arrows: set[tuple[str, str]] = field(default_factory=set)
    bidirected: set[tuple[str, str]] = field(default_factory=set)

    @property
    def observed(self) -> tuple[str, ...]:
        return tuple(name for name, node in self.nodes.items() if not node.latent)

    def node(self, name: str) -> Node:
        node = self.nodes.setdefault(name, Node(name))
        if len(self.nodes) > MOST_NODES:
            raise InputError(f"a graph may have at most {MOST_NODES} nodes.")
        return node

    def join(self, left: str, arrow: str, right: str) -> None:
        if left == right:
            raise InputError(f"the arrows form a cycle: {left} {arrow} {right}. Remove that arrow.")
        if arrow == "<->":
            self.bidirected.add((min(left, right), max(left, right)))
        else:
            self.arrows.add((left, right) if arrow == "->" else (right, left))
        if len(self.arrows) + len(self.bidirected) > MOST_EDGES:
            raise InputError(f"a graph may have at most {MOST_EDGES:,} arrows.")


def read_diagram(study: Study) -> Diagram:
    assert study.graph
    if (file := study.graph.file) is None:
        return parse_dagitty(study.graph.dag or "")
    try:
        text = (study.folder / file).read_text(encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {file!r} as UTF-8 text: {error}") from None
    return parse_dagitty(text)


def parse_dagitty(text: str) -> Diagram:
    reader = _DiagramReader()
    reader.visit(parse("plans/dagitty", "start", text, longest=LONGEST, example=_EXAMPLE))
    return reader.diagram


class _DiagramReader(Interpreter[Token, None]):
    """Reads nodes and edges. Settings, and the attributes of edges, only say how to draw."""

    def __init__(self) -> None:
        self.diagram = Diagram()

    def node(self, statement: Any) -> None:
        name, attributes = statement.children
        node = self.diagram.node(unquote(name))
        for attribute in attributes.children if attributes else ():
            _mark(node, *attribute.children)

    def edges(self, statement: Any) -> None:
        *chain, _ = statement.children
        groups = [
            dict.fromkeys(self.diagram.node(unquote(name)).name for name in group.children)
            for group in chain[::2]
        ]
        for lefts, arrow, rights in zip(groups, chain[1::2], groups[1:], strict=False):
            for left, right in product(lefts, rights):
                self.diagram.join(left, arrow, right)


def _mark(node: Node, key: Token, value: Token | None = None) -> None:
    mark = unquote(key).lower()
    if mark in _LATENT:
        node.latent = True
    elif mark in _SELECTED:
        raise InputError(
            f"{node.name!r} is marked as selected, and selection bias is not corrected here. "
            "To ask about the selected units alone, remove the mark and add it to `strata`."
        )
    elif mark == "pos" and value:
        node.position = _position(node.name, unquote(value))
    elif value is None and mark not in _IGNORED:
        # A misspelt `latent` would pass for a recorded variable.
        fix = suggest(mark, ("latent", "exposure", "outcome", "adjusted"))
        raise InputError(f"{node.name!r} has the unknown mark {mark!r}. {fix}")


def _position(name: str, text: str) -> tuple[float, float]:
    try:
        x, y = map(float, text.split(","))
    except ValueError:
        x = y = math.nan
    if not math.isfinite(x + y):
        raise InputError(f'the position of {name!r} must be like pos="0.5,-1.2", not {text!r}.')
    return x, y
