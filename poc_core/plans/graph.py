"""A causal graph with latent variables, and the open paths that explain a refusal."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import Self, TypeAlias

import networkx as nx

from poc_core.errors import InputError

Dag: TypeAlias = "nx.DiGraph[str]"
Edge = tuple[str, str]

_HIDDEN_CAUSE = "\0"
"""Starts the name of the latent parent that a bidirected arrow stands for."""


@dataclass(frozen=True)
class CausalGraph:
    dag: Dag
    observed: frozenset[str]

    @classmethod
    def of(
        cls,
        observed: Collection[str],
        latent: Collection[str],
        arrows: Iterable[Edge],
        bidirected: Iterable[Edge] = (),
    ) -> Self:
        dag: Dag = nx.DiGraph()
        dag.add_nodes_from([*observed, *latent])
        dag.add_edges_from(arrows)
        for index, ends in enumerate(bidirected):
            dag.add_edges_from((f"{_HIDDEN_CAUSE}{index}", end) for end in ends)
        if loop := cycle(dag):
            raise InputError(
                f"the arrows form a cycle: {loop}. Give a variable one node for each time."
            )
        return cls(dag, frozenset(observed))


def cycle(dag: Dag) -> str | None:
    if nx.is_directed_acyclic_graph(dag):
        return None
    nodes = [edge[0] for edge in nx.find_cycle(dag)]
    return " -> ".join([*nodes, nodes[0]])


def descendants(dag: Dag, nodes: Collection[str]) -> set[str]:
    """The nodes, and all that they affect."""
    return {node for layer in nx.bfs_layers(dag, list(nodes)) for node in layer}


def ancestors(dag: Dag, nodes: Collection[str]) -> set[str]:
    """The nodes, and all that affects them."""
    return descendants(dag.reverse(copy=False), nodes)


def without(dag: Dag, *, into: Collection[str] = (), out_of: Collection[str] = ()) -> Dag:
    """A copy with those arrows cut: Pearl's overbar and underbar."""
    cut: Dag = nx.DiGraph()
    cut.add_nodes_from(dag)
    cut.add_edges_from((a, b) for a, b in dag.edges if a not in out_of and b not in into)
    return cut


def unjoined(dag: Dag, nodes: Sequence[str]) -> Iterator[Edge]:
    """The pairs of these nodes with no arrow between them."""
    return (pair for pair in combinations(nodes, 2) if not any(map(dag.has_edge, pair, pair[::-1])))


def open_path(dag: Dag, starts: Iterable[str], ends: Collection[str], given: set[str]) -> list[str]:
    """A shortest path that `given` leaves open between two sets that it does not d-separate."""
    moves = nx.DiGraph(_moves(dag, given))
    sources = [(start, False) for start in starts]
    moves.add_nodes_from(sources)
    paths = nx.multi_source_dijkstra_path(moves, sources)
    shortest = min((path for (node, _), path in paths.items() if node in ends), key=len)
    return [node for node, _ in shortest]


def _moves(dag: Dag, given: set[str]) -> Iterator[tuple[tuple[str, bool], tuple[str, bool]]]:
    """Shachter's Bayes ball. A state is a node, and whether the ball came in by an arrowhead."""
    open_colliders = ancestors(dag, given)
    for parent, child in dag.edges:
        if parent not in given:
            yield (parent, False), (child, True)
            yield (parent, True), (child, True)
        if child not in given:
            yield (child, False), (parent, False)
        if child in open_colliders:
            yield (child, True), (parent, False)


def draw(dag: Dag, path: Sequence[str]) -> str:
    """A path with its arrows, such as `x <- u -> z <-> y`."""
    text = path[0]
    for here, there in pairwise(path):
        if here.startswith(_HIDDEN_CAUSE):
            text += f" <-> {there}"
        elif not there.startswith(_HIDDEN_CAUSE):
            text += f" -> {there}" if dag.has_edge(here, there) else f" <- {there}"
    return text
