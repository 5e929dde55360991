"""The causal graph, drawn where the study places its nodes, or else with causes to the left."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.patches import Circle, FancyArrowPatch, Patch, RegularPolygon

from poc_core.model import Floats
from poc_core.report.charts import Axis, Chart
from poc_core.report.marks import BLUE, GREY, INK

MOST_NODES, MOST_ARROWS = 30, 80
"""A larger graph is listed, since nobody could read its drawing."""

_WIDTH, _MARGIN, _RADIUS = 640, np.array([90, 45]), 7
_BENDS = (0, 0.2, -0.2, 0.35, -0.35)
_SIDES = {"above": (0, -1), "below": (0, 1), "left": (-1, 0), "right": (1, 0)}


@dataclass(frozen=True)
class Drawing:
    chart: Chart
    labels: list[tuple[str, float, float, str]]
    """Each node's name, its place, and the side that its name goes on."""


def draw_graph(graph: dict[str, Any], actions: Collection[str], outcome: str) -> Drawing | None:
    if len(graph["nodes"]) > MOST_NODES or len(graph["edges"]) > MOST_ARROWS:
        return None
    places, height = _places(graph)
    latent = {node["name"] for node in graph["nodes"] if node["latent"]}
    marks, leaving = list[Patch](), {name: list[Floats]() for name in places}
    for start, stop, kind in graph["edges"]:
        first, last, bend = places[start], places[stop], _bend(places, start, stop, kind)
        marks.append(_arrow(first, last, bend, kind, is_hidden=kind == "<->" or start in latent))
        for end in (start, stop):
            leaving[end].append(_control(first, last, bend) - places[end])
    for name, (x, y) in places.items():
        if name in actions:
            marks.append(RegularPolygon((x, y), 4, radius=1.4 * _RADIUS, color=BLUE))
        else:
            edge, style = (GREY, ":") if name in latent else (INK, "-")
            fill = INK if name == outcome else "white"
            marks.append(Circle((x, y), _RADIUS, fc=fill, ec=edge, ls=style, lw=1.5))
    chart = Chart(Axis(0, _WIDTH), Axis(height, 0), marks, (_WIDTH, height))
    return Drawing(chart, [(n, x, y, _free_side(leaving[n])) for n, (x, y) in places.items()])


def _places(graph: dict[str, Any]) -> tuple[dict[str, Floats], int]:
    """Where each node is in the drawing, whose y runs downwards, and the drawing's height."""
    names = [node["name"] for node in graph["nodes"]]
    given = [node["position"] for node in graph["nodes"]]
    points = np.array(given, dtype=float) if all(given) else _layered(names, graph["edges"])
    height = int(np.clip(70 * len(np.unique(points[:, 1])) + 60, 200, 420))
    extent = np.ptp(points, axis=0)
    shares = np.where(extent > 0, (points - points.min(axis=0)) / np.where(extent, extent, 1), 0.5)
    room = np.array([_WIDTH, height]) - 2 * _MARGIN
    return dict(zip(names, _MARGIN + shares * room, strict=True)), height


def _layered(names: list[str], edges: list[list[str]]) -> Floats:
    import networkx as nx  # slow to import, and only runs with a graph have paid for it

    dag: nx.DiGraph[str] = nx.DiGraph()
    dag.add_nodes_from(names)
    dag.add_edges_from((start, stop) for start, stop, kind in edges if kind == "->")
    places = {
        name: (depth, at - (len(layer) - 1) / 2)
        for depth, layer in enumerate(nx.topological_generations(dag))
        for at, name in enumerate(layer)
    }
    return np.array([places[name] for name in names], dtype=float)


def _control(first: Floats, last: Floats, bend: float) -> Floats:
    """The point that a bent arrow leans towards."""
    dx, dy = last - first
    return np.asarray((first + last) / 2 + bend * np.array([-dy, dx]))


def _bend(places: dict[str, Floats], start: str, stop: str, kind: str) -> float:
    """As little as will keep an arrow clear of the other nodes."""
    first, last, t = places[start], places[stop], np.linspace(0, 1, 30)[:, None]
    others = np.reshape([at for name, at in places.items() if name not in (start, stop)], (-1, 2))

    def clearance(bend: float) -> float:
        curve = (1 - t) ** 2 * first + 2 * t * (1 - t) * _control(first, last, bend) + t**2 * last
        return float(np.linalg.norm(curve[:, None] - others, axis=-1).min(initial=30))

    # A two-headed arrow is never straight, since a plain one may join the same nodes.
    return max(_BENDS[kind == "<->" :], key=clearance)


def _free_side(leaving: list[Floats]) -> str:
    """Where a node's label hides no arrow: the first side that none comes near."""
    ways = np.reshape(leaving, (-1, 2))
    ways = ways / np.maximum(np.linalg.norm(ways, axis=1, keepdims=True), 1e-9)
    return min(_SIDES, key=lambda side: (ways @ _SIDES[side]).max(initial=0.3))


def _arrow(first: Floats, last: Floats, bend: float, kind: str, *, is_hidden: bool) -> Patch:
    return FancyArrowPatch(
        tuple(first),
        tuple(last),
        arrowstyle="<|-|>" if kind == "<->" else "-|>",
        connectionstyle=f"arc3,rad={bend}",
        shrinkA=_RADIUS + 4,
        shrinkB=_RADIUS + 4,
        mutation_scale=16,
        color=GREY if is_hidden else INK,
        linestyle="--" if is_hidden else "-",
    )
