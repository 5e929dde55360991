"""Graphs in dagitty's text format, or in DOT."""

import math
import re
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from lark import ParseTree, Token

from poc_core.errors import InputError, suggest
from poc_core.study.grammar import parse, unquote
from poc_core.study.spec import Study

LONGEST = 100_000
MOST_NODES = 200
MOST_EDGES = 1000
DEEPEST = 20

_EXAMPLE = (
    "Write a graph as `dag { u [latent]; u -> x -> y; z <-> y }`, with the arrows ->, <- and <->, "
    'and "double quotes" around names with spaces or signs.'
)
_HEADER = re.compile(
    r"(?:\s|(?://|#)[^\n]*|/\*.*?\*/)*+(?:strict\s+)?(?:(?:di)?graph|p?dag|[mp]ag)\b(?!\s*(?:[-<\[]))",
    re.IGNORECASE | re.DOTALL,
)
"""Without one, the statements stand alone."""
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
    def parsed(start: str) -> ParseTree:
        return parse("plans/dagitty", start, text, longest=LONGEST, example=_EXAMPLE)

    is_bare = _HEADER.match(text) is None
    statements: list[Any] = parsed("bare" if is_bare else "start").children
    kind = "dag" if is_bare else _kind(statements.pop(0))
    reader = _Reader(is_dot=kind == "digraph")
    reader.read(statements, _Defaults())
    return reader.diagram


def _kind(header: Any) -> str:
    kind = next(word for name in header.children if (word := _text(name).lower()) != "strict")
    if kind in ("mag", "pag", "graph"):
        raise InputError(
            f"the edges of a `{kind}` do not say what causes what. Write a `dag`. {_EXAMPLE}"
        )
    return kind


def _text(name: Any) -> str:
    """As it is written, for what is not a node's name: it may be empty, or span lines."""
    return "".join(part[1:-1] if part.type == "QUOTED" else part for part in name.children)


def _name(name: Any) -> str:
    is_quoted = name.children[0].type == "QUOTED"
    text = re.sub(r"\\\r?\n", "", _text(name))
    return unquote(Token("QUOTED", f'"{text}"')) if is_quoted else text


Attributes = dict[str, str | None]


@dataclass(frozen=True)
class _Defaults:
    """What `node [...]` and `edge [...]` give to all that follows them in a group of DOT."""

    node: Attributes = field(default_factory=dict)
    edge: Attributes = field(default_factory=dict)
    depth: int = 0


@dataclass
class _Reader:
    """Reads nodes and edges. Settings, and most attributes, only say how to draw."""

    is_dot: bool
    diagram: Diagram = field(default_factory=Diagram)

    def read(self, statements: list[Any], defaults: _Defaults) -> list[str]:
        """Returns the nodes that the statements name."""
        if defaults.depth > DEEPEST:
            raise InputError(f"groups may nest at most {DEEPEST} deep.")
        named: dict[str, None] = {}
        for chain in (each for each in statements if each.data == "chain"):
            parts = [part for part in chain.children if getattr(part, "data", "") != "attributes"]
            attributes: Attributes = {
                _text(key).lower(): _text(value[0]) if value else None
                for listed in chain.children[len(parts) :]
                for key, *value in (each.children for each in listed.children)
            }
            keyword = self._keyword(parts) if len(parts) < len(chain.children) else None
            if keyword == "node":
                defaults = replace(defaults, node=defaults.node | attributes)
            elif keyword == "edge":
                defaults = replace(defaults, edge=defaults.edge | attributes)
            elif keyword is None:
                named |= dict.fromkeys(self._chain(parts, attributes, defaults))
        return list(named)

    def _keyword(self, parts: list[Any]) -> str | None:
        if len(parts) > 1 or parts[0].data != "nodes" or len(parts[0].children) > 1:
            return None
        word = parts[0].children[0].children[0].children[0].lower()
        return word if word in (("graph", "node", "edge") if self.is_dot else ("graph",)) else None

    def _chain(self, parts: list[Any], attributes: Attributes, defaults: _Defaults) -> list[str]:
        ends = [self._end(part, defaults) for part in parts[::2]]
        for name in ends[0] if len(ends) == 1 else ():
            self._mark(self.diagram.nodes[name], attributes)
        for lefts, arrow, rights in zip(ends, parts[1::2], ends[1:], strict=False):
            for left, right in product(lefts, rights):
                drawn = _directed(left, arrow, right, (defaults.edge | attributes).get("dir"))
                self.diagram.join(left, drawn, right)
        return [name for end in ends for name in end]

    def _end(self, part: Any, defaults: _Defaults) -> list[str]:
        if part.data == "group":
            return self.read(part.children, replace(defaults, depth=defaults.depth + 1))
        names = [_name(node.children[0]) for node in part.children]  # a port only places the arrow
        for name in names:
            if name not in self.diagram.nodes:
                self._mark(self.diagram.node(name), defaults.node)
        return names

    def _mark(self, node: Node, attributes: Attributes) -> None:
        for mark, value in attributes.items():
            is_on = value is None or value.lower() not in ("0", "false", "no")
            if mark in _LATENT:
                node.latent = is_on
            elif mark == "observed":
                node.latent = not is_on
            elif mark in _SELECTED and is_on:
                raise InputError(
                    f"{node.name!r} is marked as selected, and selection bias is not corrected "
                    "here. To ask about the selected units alone, remove the mark and add it to "
                    "`strata`."
                )
            elif mark == "pos" and value:
                x, y = _position(node.name, value.removesuffix("!"))
                node.position = x, -y if self.is_dot else y  # Graphviz counts upwards
            elif value is None and mark not in _IGNORED:
                # A misspelt `latent` would pass for a recorded variable.
                fix = suggest(mark, ("latent", "exposure", "outcome", "adjusted"))
                raise InputError(f"{node.name!r} has the unknown mark {mark!r}. {fix}")


def _directed(left: str, arrow: str, right: str, direction: str | None) -> str:
    """The arrow as it is drawn, which DOT's `dir` can change."""
    drawn = {"both": "<->", "back": "<-", "none": "--"}.get((direction or "").lower(), arrow)
    drawn = drawn if arrow == "->" else arrow
    if drawn not in ("->", "<-", "<->"):
        raise InputError(
            f"the edge {left} {drawn} {right} does not say which causes which. Write ->, <-, or "
            "<-> for an unrecorded common cause."
        )
    return str(drawn)


def _position(name: str, text: str) -> tuple[float, float]:
    try:
        x, y = map(float, text.split(","))
    except ValueError:
        x = y = math.nan
    if not math.isfinite(x + y):
        raise InputError(f'the position of {name!r} must be like pos="0.5,-1.2", not {text!r}.')
    return x, y
