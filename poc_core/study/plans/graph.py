"""The study's graph, with its nodes named as the study names its columns."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import networkx as nx

from poc_core.errors import InputError, Problems, suggest
from poc_core.model import Variable
from poc_core.plans.graph import CausalGraph, descendants, unjoined
from poc_core.study.labels import key_of, keys_of
from poc_core.study.lineage import columns_in, origins
from poc_core.study.plans.dagitty import Diagram, Node, read_diagram
from poc_core.study.plans.syntax import Condition, parse_condition
from poc_core.study.spec import Study

MOST_SPARE = 12
"""Nodes that are counted only to test the graph. Each multiplies the cells."""


@dataclass(frozen=True)
class StudyGraph:
    study: Study
    diagram: Diagram
    causal: CausalGraph
    names: dict[str, str]
    """Each node, by the key that it is matched by."""
    hidden: tuple[str, ...] = ()
    applies: Mapping[str, Condition] = field(default_factory=dict)
    """Where each of these nodes exists, in causal order."""

    @classmethod
    def of(cls, study: Study) -> Self:
        diagram = _respelt(read_diagram(study), study)
        graph = cls(study, diagram, _causal(diagram), {key_of(n): n for n in diagram.nodes})
        for column in (
            study.outcome.column,
            *graph.strata,
            *filter(diagram.nodes.__contains__, study.covariates),
        ):
            graph.column(column)
        return graph._with_applies()

    def _with_applies(self) -> Self:
        """What decides whether a node exists is a cause of it, drawn or not."""
        assert self.study.graph
        problems, applies, arrows = Problems(), dict[str, Condition](), set(self.diagram.arrows)
        for name, text in self.study.graph.applies.items():
            with problems.at(f"applies.{name}"):
                if (node := self._optional(name)) in applies:
                    raise InputError(f"{node!r} has two conditions. Join them with `and`.")
                applies[node] = condition = parse_condition(text, self.variable)
                read = {each.column for each in condition.comparisons()} & self.causal.observed
                if later := sorted(read & descendants(self.causal.dag, [node])):
                    raise InputError(
                        f"the condition reads {later[0]!r}, which is {node!r} or follows from it. "
                        "It may read only what comes before."
                    )
                arrows |= {(column, node) for column in read}
        problems.raise_any()
        if not applies:
            return self
        diagram = replace(self.diagram, arrows=arrows)
        causal = _causal(diagram)
        ordered = {n: applies[n] for n in nx.topological_sort(causal.dag) if n in applies}
        return replace(self, diagram=diagram, causal=causal, applies=ordered)

    def _optional(self, name: str) -> str:
        """A node that some units may lack."""
        node, study = self.column(name), self.study
        if node in study.strata or study.variable(node) != Variable(node):
            raise InputError(
                f"every unit needs the outcome, the treatment and the strata, so {node!r} cannot "
                "be absent. Give those units a level of their own under [derive]."
            )
        return node

    @property
    def strata(self) -> list[str]:
        """The strata columns that are nodes. The graph is taken to hold within the others."""
        return [
            column
            for column in self.study.strata
            if column in self.diagram.nodes and column not in self.hidden
        ]

    @property
    def given(self) -> list[str]:
        """The nodes that every history starts with."""
        return [*self.strata, *filter(self.causal.observed.__contains__, self.study.covariates)]

    @property
    def effects(self) -> set[str]:
        """What the treatment affects."""
        treatment = [self.study.treatment.column] if self.study.treatment else []
        return descendants(self.causal.dag, self.diagram.nodes.keys() & treatment)

    def with_conditions(self, nodes: Iterable[str]) -> list[str]:
        """The nodes, and the columns besides the strata that say where they exist."""
        needed = dict.fromkeys(nodes)
        for node in reversed(list(self.applies)):
            if node in needed:
                needed |= dict.fromkeys(each.column for each in self.applies[node].comparisons())
        uncounted = *self.study.strata, *self.study.covariates, *self.study.numeric_nodes
        return [name for name in needed if name not in uncounted]

    def spare(self, counted: Sequence[str]) -> list[str]:
        """Other nodes to count, so that the graph can be tested: those nearest to the outcome."""
        study, source = self.study, self.study.sources.get(self.study.graph_source)
        if not (study.graph and study.graph.test and source):
            return []
        design = source.count, source.weight, study.outcome.time, *source.cluster
        taken = keys_of([*counted, *study.strata, *filter(None, design)])
        near = nx.shortest_path_length(self.causal.dag.to_undirected(), study.outcome.column)
        others = [name for name in self.diagram.observed if key_of(name) not in taken]
        others = sorted(others, key=lambda name: near.get(name, math.inf))[:MOST_SPARE]
        if not any(unjoined(self.causal.dag, self.diagram.observed)):
            return []
        return [name for name in self.with_conditions(others) if key_of(name) not in taken]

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
        strata = {key_of(column): column for column in (*self.study.strata, *self.study.covariates)}
        column = strata.get(key_of(name)) or self.column(name)
        if column == self.study.outcome.column:
            raise InputError(f"{column!r} is the outcome: it cannot be set, read or a mediator.")
        return column

    def refuse_affected(self, actions: Collection[str]) -> None:
        """A group that an action affects holds different units under different plans."""
        study, source = self.study, self.study.sources.get(self.study.graph_source)
        tested = columns_in(source.where, for_blanks=False) if source and source.where else ()
        # The records' own check knows the levels of the declared columns, and so which tests harm.
        others = keys_of([*study.declared, *actions])
        uses = [
            ("stratum column", "strata", study.strata),
            ("covariate", "covariates", study.covariates),
            ("tested column", "where", [name for name in tested if key_of(name) not in others]),
        ]
        made_from = [
            (noun, key, column, self.names[origin])
            for noun, key, columns in uses
            for column in columns
            for origin in origins(study, column)
            if origin in self.names and (key != "where" or origin not in others)
        ]
        for action in filter(self.diagram.nodes.__contains__, actions):
            affected = descendants(self.causal.dag, [action])
            for noun, key, column, node in made_from:
                if node in affected:
                    path = " -> ".join(nx.shortest_path(self.causal.dag, action, node))
                    link = "" if node == column else f" comes from {node!r}, which"
                    raise InputError(
                        f"the {noun} {column!r}{link} is set or affected by the action "
                        f"{action!r} ({path}). Take it out of `{key}`."
                    )

    def describe(self) -> dict[str, Any]:
        diagram, given = self.diagram, self.study.graph.applies if self.study.graph else {}
        return {
            "applies": {self.column(name): text for name, text in given.items()},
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


def _causal(diagram: Diagram) -> CausalGraph:
    latent = [name for name in diagram.nodes if name not in diagram.observed]
    edges = sorted(diagram.arrows), sorted(diagram.bidirected)
    return CausalGraph.of(diagram.observed, latent, *edges)


def _respelt(diagram: Diagram, study: Study) -> Diagram:
    declared = [*study.numeric_nodes, *study.covariates, *study.declared, *study.strata]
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
