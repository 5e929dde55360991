"""The study's graph, with its nodes named as the study names its columns."""

from dataclasses import dataclass
from typing import Any, Self

from poc_core.errors import InputError, suggest
from poc_core.plans.graph import CausalGraph
from poc_core.study.dagitty import Diagram, Node, parse_dagitty
from poc_core.study.labels import key_of, keys_of
from poc_core.study.spec import Graph, Study


@dataclass(frozen=True)
class StudyGraph:
    study: Study
    diagram: Diagram
    causal: CausalGraph
    names: dict[str, str]
    """Each node, by the key that it is matched by."""

    @classmethod
    def of(cls, study: Study, section: Graph) -> Self:
        diagram = _respelt(parse_dagitty(_text(study, section)), study)
        latent = [name for name, node in diagram.nodes.items() if node.latent]
        observed = [name for name in diagram.nodes if name not in latent]
        causal = CausalGraph.of(
            observed, latent, sorted(diagram.arrows), sorted(diagram.bidirected)
        )
        graph = cls(study, diagram, causal, {key_of(name): name for name in diagram.nodes})
        for column in (study.outcome.column, *graph.strata):
            graph.column(column)
        return graph

    @property
    def strata(self) -> list[str]:
        """The strata columns that are nodes. The graph is taken to hold within the others."""
        return [column for column in self.study.strata if column in self.diagram.nodes]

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


def _text(study: Study, section: Graph) -> str:
    if section.file is None:
        return section.dag or ""
    try:
        return (study.folder / section.file).read_text(encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {section.file!r} as UTF-8 text: {error}") from None


def _respelt(diagram: Diagram, study: Study) -> Diagram:
    declared = [part.column for part in (study.treatment, study.outcome) if part] + study.strata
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
