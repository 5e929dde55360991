"""The causal graph as an arc diagram: a line for each node, so that names of any length fit."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path

from poc_core.report.charts import Axis, Chart
from poc_core.report.formats import label, series
from poc_core.report.marks import GREY, INK, strokes

MOST_NODES, MOST_ARROWS = 30, 80
"""A larger graph is only listed, since nobody could follow its arrows."""

_APART = 0.12
"""Of a line's height: arrows leave below its middle, and arrive above."""


@dataclass(frozen=True)
class DrawnNode:
    name: str
    sign: str
    note: Markup


@dataclass(frozen=True)
class Drawing:
    nodes: list[DrawnNode]
    """Causes come before their effects."""
    chart: Chart | None


def draw_graph(graph: dict[str, Any], actions: Collection[str], outcome: str) -> Drawing:
    names, edges = _in_order(graph), graph["edges"]
    latent = {node["name"] for node in graph["nodes"] if node["latent"]}
    roles = dict.fromkeys(latent, ("◌", "Not recorded.")) | {outcome: ("●", "The outcome.")}
    roles |= dict.fromkeys(actions, ("◆", "Set by a plan or an effect."))
    nodes = [
        DrawnNode(name, sign, role + _causes(name, edges))
        for name in names
        for sign, role in [roles.get(name, ("○", ""))]
    ]
    if len(names) > MOST_NODES or len(edges) > MOST_ARROWS:
        return Drawing(nodes, None)
    rows = {name: at for at, name in enumerate(names)}
    longest = max((abs(rows[start] - rows[stop]) for start, stop, _ in edges), default=1)
    marks = [
        mark
        for start, stop, kind in edges
        for mark in _arrow(rows[start], rows[stop], longest, kind, is_hidden=start in latent)
    ]
    return Drawing(nodes, Chart(Axis(1, 0), Axis(len(names) - 0.5, -0.5), marks))


def _in_order(graph: dict[str, Any]) -> list[str]:
    """Where the arrows leave a choice, from left to right as the study places them."""
    import networkx as nx  # slow to import, and only runs with a graph have paid for it

    dag: nx.DiGraph[str] = nx.DiGraph()
    dag.add_nodes_from(node["name"] for node in graph["nodes"])
    dag.add_edges_from((start, stop) for start, stop, kind in graph["edges"] if kind == "->")
    places = {node["name"]: tuple(node["position"] or ()) for node in graph["nodes"]}
    return list(nx.lexicographical_topological_sort(dag, key=places.get))


def _causes(name: str, edges: list[list[str]]) -> Markup:
    parents = [start for start, stop, kind in edges if kind == "->" and stop == name]
    tied = [a if b == name else b for a, b, kind in edges if kind != "->" and name in (a, b)]
    clauses = (" Affected by {}.", parents), (" Shares an unrecorded cause with {}.", tied)
    return Markup().join(Markup(say).format(series([*map(label, of)])) for say, of in clauses if of)


def _arrow(start: int, stop: int, longest: int, kind: str, *, is_hidden: bool) -> list[Patch]:
    """The further it goes, the further out it swings."""
    is_tie, turn = kind != "->", np.linspace(0, np.pi, 25)
    first, last = min(start, stop) + _APART, max(start, stop) - _APART
    reach = 0.2 + 0.7 * abs(stop - start) / max(longest, 3) + 0.08 * is_tie
    curve = np.column_stack([reach * np.sin(turn), first + (last - first) * (1 - np.cos(turn)) / 2])
    colour, style = (GREY, "--") if is_hidden or is_tie else (INK, "-")
    ends = (last, first)[: 1 + is_tie]
    heads = [((0, end), (0.07, end + side)) for end in ends for side in (-0.09, 0.09)]
    return [
        PathPatch(Path(curve), fill=False, ec=colour, ls=style, lw=1.2),
        strokes(heads, colour, 1.5),
    ]
