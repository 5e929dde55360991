"""The causal graph, drawn where the study places its nodes, or else with causes to the left."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.patches import Circle, FancyArrowPatch, Patch, RegularPolygon

from poc_core.model import Floats
from poc_core.report.charts import BLUE, GREY, INK, Axis, Chart

MOST_NODES, MOST_ARROWS = 30, 80
"""A larger graph is listed, since nobody could read its drawing."""

_WIDTH, _MARGIN, _RADIUS = 640, np.array([70, 50]), 7
_BENDS = (0, 0.2, -0.2, 0.35, -0.35)


@dataclass(frozen=True)
class Drawing:
    chart: Chart
    labels: list[tuple[str, float, float]]
    """Each node's name and place."""


def draw_graph(graph: dict[str, Any], actions: Collection[str], outcome: str) -> Drawing | None:
    if len(graph["nodes"]) > MOST_NODES or len(graph["edges"]) > MOST_ARROWS:
        return None
    names = [node["name"] for node in graph["nodes"]]
    given = [node["position"] for node in graph["nodes"]]
    points = np.array(given, dtype=float) if all(given) else _layered(names, graph["edges"])
    height = int(np.clip(70 * len(np.unique(points[:, 1])) + 60, 200, 420))
    extent = np.ptp(points, axis=0)
    shares = np.where(extent > 0, (points - points.min(axis=0)) / np.where(extent, extent, 1), 0.5)
    places = dict(zip(names, _MARGIN + shares * ([_WIDTH, height] - 2 * _MARGIN), strict=True))
    latent = {node["name"] for node in graph["nodes"] if node["latent"]}
    marks = [
        _arrow(places, start, stop, kind, is_hidden=kind == "<->" or start in latent)
        for start, stop, kind in graph["edges"]
    ]
    for name, (x, y) in places.items():
        if name in actions:
            marks.append(RegularPolygon((x, y), 4, radius=1.4 * _RADIUS, color=BLUE))
        else:
            fill = INK if name == outcome else "white"
            style = {"ec": GREY, "ls": ":"} if name in latent else {"ec": INK}
            marks.append(Circle((x, y), _RADIUS, fc=fill, lw=1.5, **style))
    chart = Chart(Axis(0, _WIDTH), Axis(height, 0), marks, (_WIDTH, height))
    return Drawing(chart, [(name, x, y) for name, (x, y) in places.items()])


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


def _arrow(
    places: dict[str, Floats], start: str, stop: str, kind: str, *, is_hidden: bool
) -> Patch:
    """Bent as little as will keep it clear of the other nodes and their labels."""
    first, last = places[start], places[stop]
    others = np.reshape([at for name, at in places.items() if name not in (start, stop)], (-1, 2))
    others = np.vstack([others, others - [0, 20]])
    t, (dx, dy) = np.linspace(0, 1, 30)[:, None], last - first

    def clearance(bend: float) -> float:
        control = (first + last) / 2 + bend * np.array([-dy, dx])  # the page's y runs downwards
        curve = (1 - t) ** 2 * first + 2 * t * (1 - t) * control + t**2 * last
        return float(np.linalg.norm(curve[:, None] - others, axis=-1).min(initial=22))

    bend = max(_BENDS[kind == "<->" :], key=clearance)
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
