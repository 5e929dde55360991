"""When the mediation formula gives E[Y(x, M(x*))], the quantity behind natural effects.

Cut the arrows out of the treatment and the mediators. If covariates S that the treatment does not
affect then d-separate the treatment, the mediators and the outcome from one another, the three
rest on independent noise given S, in every world at once (Pearl 2001), and

    E[Y(x, M(x*))] = sum over s and m of E[Y | x, m, s] P(m | x*, s) P(s).
"""

from collections.abc import Collection
from dataclasses import dataclass

import networkx as nx

from poc_core.errors import InputError, listed
from poc_core.plans.graph import CausalGraph, ancestors, descendants, draw, open_path, without


@dataclass(frozen=True)
class Mediation:
    covariates: tuple[str, ...]
    mediators: tuple[str, ...]


def identify_mediation(
    graph: CausalGraph,
    treatment: str,
    outcome: str,
    via: Collection[str] | None = None,
    strata: Collection[str] = (),
) -> Mediation:
    """The mediators (by default the outcome's other parents) and a minimal S."""
    affected = descendants(graph.dag, [treatment])
    # What the treatment does not affect is the same in both worlds, so it mediates nothing.
    mediators = affected.intersection(graph.dag.predecessors(outcome) if via is None else via)
    mediators -= {treatment}
    if latent := sorted(mediators - graph.observed):
        raise InputError(
            f"not identified: the mediator {latent[0]!r} is latent. "
            "Name the recorded mediators with `via = {...}`."
        )
    dag = without(graph.dag, out_of={treatment, *mediators})
    pairs = [({treatment, *mediators}, {outcome}), ({treatment}, mediators)]

    def unseparated(given: set[str]) -> list[tuple[set[str], set[str]]]:
        return [(a, b) for a, b in pairs if not nx.is_d_separator(dag, a, b, given)]

    relevant = ancestors(dag, {treatment, outcome, *mediators, *strata})
    given = (relevant & graph.observed) - affected - {outcome}
    if failed := unseparated(given):
        path = open_path(dag, sorted(failed[0][0]), failed[0][1], given)
        witnesses = affected.intersection(path[1:-1]) if path[0] in mediators else set()
        raise InputError(_refusal(draw(dag, path), witnesses & graph.observed, mediators))
    for covariate in sorted(given.difference(strata)):
        if not unseparated(given - {covariate}):
            given.remove(covariate)
    return Mediation(tuple(sorted(given.difference(strata))), tuple(sorted(mediators)))


def _refusal(path: str, witnesses: set[str], mediators: set[str]) -> str:
    if not witnesses:
        return (
            f"not identified by the mediation formula: the path {path} stays open. Record a "
            "variable that blocks it and that the treatment does not affect, or try a CDE."
        )
    joint = ", ".join(sorted(mediators | witnesses))
    return (
        f"not identified: the treatment affects {listed(sorted(witnesses))}, which confounds a "
        f"mediator and the outcome ({path}). Ask for a CDE, or for the joint mediator "
        f"`via = {{{joint}}}`."
    )
