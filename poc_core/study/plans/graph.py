"""The study's graph, with its nodes named as the study names its columns."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import networkx as nx

from poc_core.errors import InputError, suggest
from poc_core.plans.graph import CausalGraph, descendants
from poc_core.study.labels import key_of, keys_of
from poc_core.study.lineage import origins
from poc_core.study.plans.dagitty import Diagram, Node, read_diagram
from poc_core.study.spec import Study


@dataclass(frozen=True)
class StudyGraph:
    study: Study
    diagram: Diagram
    causal: CausalGraph
    names: dict[str, str]
    """Each node, by the key that it is matched by."""
    hidden: tuple[str, ...] = ()

    @classmethod
    def of(cls, study: Study) -> Self:
        diagram = _respelt(read_diagram(study), study)
        latent = [name for name in diagram.nodes if name not in diagram.observed]
        edges = sorted(diagram.arrows), sorted(diagram.bidirected)
        causal = CausalGraph.of(diagram.observed, latent, *edges)
        graph = cls(study, diagram, causal, {key_of(name): name for name in diagram.nodes})
        for column in (study.outcome.column, *graph.strata):
            graph.column(column)
        return graph

    @property
    def strata(self) -> list[str]:
        """The strata columns that are nodes. The graph is taken to hold within the others."""
        return [
            column
            for column in self.study.strata
            if column in self.diagram.nodes and column not in self.hidden
        ]

    def hiding(self, column: str) -> Self:
        """The same graph, in a stratum where that column is blank."""
        causal = replace(self.causal, observed=self.causal.observed - {column})
        return replace(self, causal=causal, hidden=(*self.hidden, column))

    def column(self, name: str) -> str:
        """The recorded node of that name."""
        node = self.names.get(key_of(name))
        if node is None:
            fix = suggest(name, self.diagram.nodes) if self.names else "The graph is empty."
            raise InputError(f"{name!r} is not a node of the graph. {fix}")
        if node not in self.causal.observed:
            raise InputError(f"{node!r} is marked latent, but it is used as a recorded column.")
        return node

    def variable(self, name: str) -> str:
        """A column that a question may set or read."""
        strata = {key_of(column): column for column in self.study.strata}
        column = strata.get(key_of(name)) or self.column(name)
        if column == self.study.outcome.column:
            raise InputError(f"{column!r} is the outcome: it cannot be set, read or a mediator.")
        return column

    def refuse_affected_strata(self, actions: Iterable[str]) -> None:
        """Such a stratum holds different units under different treatments."""
        self.refuse_affected(self.study.strata, actions, "stratum column", "strata")

    def refuse_affected(
        self, columns: Iterable[str], actions: Iterable[str], noun: str, listed_in: str
    ) -> None:
        made_from = [
            (column, self.names[key])
            for column in columns
            for key in origins(self.study, column)
            if key in self.names
        ]
        for action in filter(self.diagram.nodes.__contains__, actions):
            affected = descendants(self.causal.dag, [action])
            for column, node in made_from:
                if node in affected:
                    path = " -> ".join(nx.shortest_path(self.causal.dag, action, node))
                    link = "" if node == column else f" comes from {node!r}, which"
                    raise InputError(
                        f"the {noun} {column!r}{link} is set or affected by the action "
                        f"{action!r} ({path}). Take it out of `{listed_in}`."
                    )

    def describe(self) -> dict[str, Any]:
        diagram = self.diagram
        return {
            "nodes": [
                {
                    "name": name,
                    "latent": node.latent,
                    "position": node.position and [*node.position],
                }
                for name, node in diagram.nodes.items()
            ],
            "edges": [[*ends, "->"] for ends in sorted(diagram.arrows)]
            + [[*ends, "<->"] for ends in sorted(diagram.bidirected)],
        }


def _respelt(diagram: Diagram, study: Study) -> Diagram:
    declared = [part.column for part in (study.treatment, study.outcome, study.arms) if part]
    declared += study.strata
    spelling = dict(zip(keys_of(declared), declared, strict=True))
    written: dict[str, str] = {}
    for name in diagram.nodes:
        if (other := written.setdefault(key_of(name), name)) != name:
            raise InputError(f"{other!r} and {name!r} would name one column. Rename one of them.")
    new = {name: spelling.get(key, name) for key, name in written.items()}
    return Diagram(
        {new[old]: Node(new[old], n.latent, n.position) for old, n in diagram.nodes.items()},
        {(new[a], new[b]) for a, b in diagram.arrows},
        {(new[a], new[b]) for a, b in diagram.bidirected},
    )
