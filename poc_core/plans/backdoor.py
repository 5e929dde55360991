"""The sequential back-door criterion (Pearl and Robins 1995).

For rules that read covariates, a later action keeps arrows from its rule's inputs, as in Dawid
and Didelez (2010). Without them the test accepts plans whose g-formula is wrong. A later
action whose rule reads its natural value keeps its own causes too (Richardson and Robins 2013).
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import networkx as nx

from poc_core.errors import InputError, listed
from poc_core.plans.graph import (
    CausalGraph,
    Dag,
    ancestors,
    cycle,
    descendants,
    draw,
    open_path,
    without,
)

MOST_TESTS = 500
"""Steps tried in the search over orders of the actions."""

Inputs = Mapping[str, Collection[str]]
"""Each action, with the variables that its rule reads."""


@dataclass(frozen=True)
class Stage:
    """An action X_k, and the covariates Z_k that join the history just before it."""

    covariates: tuple[str, ...]
    action: str


def identify_plan(
    graph: CausalGraph,
    inputs: Inputs,
    outcome: str,
    strata: Collection[str] = (),
    natural: Collection[str] = (),
) -> tuple[Stage, ...]:
    """An order of the actions with admissible sets. The order as given is tried first.

    The rules of the `natural` actions read or keep the value that the action would have taken.
    Actions that cannot affect the outcome under the plan get no stage.
    """
    if loop := cycle(_with_rules(graph.dag, inputs)):
        raise InputError(
            f"a rule reads a variable that its own action affects ({loop}). "
            "A rule may read only what is known before the action."
        )
    cut = without(graph.dag, into=inputs.keys() - natural)
    causes = ancestors(_with_rules(cut, inputs), [outcome])
    inputs = {action: read for action, read in inputs.items() if action in causes}
    search = _Search(graph, _with_rules(graph.dag, inputs), inputs, outcome, natural)
    stages = search.complete(tuple(inputs), frozenset(strata))
    if stages is None:
        raise InputError(search.refusal())
    return stages


def _with_rules(dag: Dag, inputs: Inputs) -> Dag:
    both = dag.copy()
    both.add_edges_from((read, action) for action in inputs for read in inputs[action])
    return both


@dataclass
class _Search:
    """Depth first over orders. Any minimal Z_k can be continued if some Z_k can (Theorem 2)."""

    graph: CausalGraph
    both: Dag
    """The arrows of the graph and those of the rules."""
    inputs: Inputs
    outcome: str
    natural: Collection[str]
    tests: int = 0
    dead_ends: set[frozenset[str]] = field(default_factory=set)
    obstacle: str = ""

    def complete(self, left: tuple[str, ...], history: frozenset[str]) -> tuple[Stage, ...] | None:
        if not left:
            return ()
        if history in self.dead_ends:
            return None
        later = descendants(self.both, left)
        for action in left:
            if not later.isdisjoint(self.both.predecessors(action)) or self.tests >= MOST_TESTS:
                continue
            others = tuple(other for other in left if other != action)
            known = self._admissible(action, others, history, later)
            rest = None if known is None else self.complete(others, known | {action})
            if known is not None and rest is not None:
                return (Stage(tuple(sorted(known - history)), action), *rest)
        self.dead_ends.add(history)
        return None

    def _admissible(
        self, action: str, others: tuple[str, ...], history: frozenset[str], later: set[str]
    ) -> frozenset[str] | None:
        """The history with W_k, pruned, if that closes every back door from the action."""
        self.tests += 1
        dag = without(self.graph.dag, into=set(others).difference(self.natural), out_of=[action])
        dag.add_edges_from(
            (read, other) for other in others for read in self.inputs[other] if read != action
        )
        needed = {*history, *self.inputs[action]}
        relevant = ancestors(dag, {action, self.outcome, *needed})
        widest = (relevant & self.graph.observed) - later - {self.outcome}
        # Pruning from the outcome's side drops instruments, which only empty the cells.
        known = nx.find_minimal_d_separator(
            dag, self.outcome, action, included=needed, restricted=widest
        )
        if known is None and not self.obstacle:
            self.obstacle = self._describe(dag, action, widest)
        return None if known is None else frozenset(known)

    def _describe(self, dag: Dag, action: str, given: set[str]) -> str:
        path = open_path(dag, [action], [self.outcome], given)
        text = f"the path {draw(dag, path)} stays open"
        if given:
            text += f" given {listed(sorted(given))}"
        if ruled := [node for node in path[1:] if node in self.inputs and node not in given]:
            text += (
                f" (the rule of {ruled[0]!r} depends on its natural value, so its causes count)"
                if ruled[0] in self.natural
                else f" (the arrow into {ruled[0]!r} is its rule's)"
            )
        return text

    def refusal(self) -> str:
        cut_short = f" The search over orders of the actions stopped at {MOST_TESTS} steps."
        return (
            f"not identified by the sequential back-door criterion: {self.obstacle}. "
            "Record a variable that blocks the path, or change the question."
            + (cut_short if self.tests >= MOST_TESTS else "")
        )
