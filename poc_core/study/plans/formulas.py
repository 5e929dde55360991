"""From a plan to its g-formula, if the graph identifies it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from poc_core.errors import InputError
from poc_core.plans.backdoor import Stage, identify_plan
from poc_core.plans.graph import CausalGraph
from poc_core.study.plans.graph import StudyGraph
from poc_core.study.plans.questions import Covariate, Formula, Intervention
from poc_core.study.plans.syntax import Comparison, Plan

_BAND = "\1"
"""Starts the name of the node that stands for a column's band."""


def formula_of(graph: StudyGraph, plan: Plan) -> tuple[Formula, tuple[Intervention, ...]]:
    """The formula, and the actions that it leaves out as they cannot change the outcome."""
    if fixed := [action for action in plan if action in graph.study.strata]:
        raise InputError(f"{fixed[0]!r} is a stratum column, so it cannot be set.")
    acts = {
        action: Intervention(action, rule, graph.applies.get(action))
        for action, rule in plan.items()
    }
    for act in acts.values():
        _refuse_learning_from_natural(act)
    changed = [act for act in acts.values() if not act.is_left_alone]
    actions = [act.column for act in changed]
    graph.refuse_affected(actions)
    stages = _stages(graph, changed)
    live = [acts.pop(stage.action) for stage in stages]
    bands = {} if graph.study.is_modelled else _bands(graph, live, stages)
    steps: list[Covariate | Intervention] = []
    for stage, act in zip(stages, live, strict=True):
        steps += [*(Covariate(name, bands=bands.get(name, ())) for name in stage.covariates), act]
    return tuple(steps), tuple(acts.values())


def _refuse_learning_from_natural(act: Intervention) -> None:
    if act.rule.learns and act.column in act.rule.inputs:
        raise InputError(
            f"a rule with best() cannot read the natural value of its own action, {act.column!r}. "
            "Write the candidate rules as plans, and compare them."
        )


def _stages(
    graph: StudyGraph, acts: Sequence[Intervention], banded: Sequence[str] = ()
) -> tuple[Stage, ...]:
    """Of each `banded` column, nothing is known but a child of it, which the rules read."""
    child, causal = {name: _BAND + name for name in banded}, graph.causal
    inputs = {
        act.column: [child.get(name, name) for name in act.inputs if name in causal.observed]
        for act in acts
    }
    dag = causal.dag.copy()
    dag.add_edges_from(child.items())
    causal = CausalGraph(dag, causal.observed.difference(child).union(child.values()))
    natural = [act.column for act in acts if act.reads_natural]
    stages = identify_plan(causal, inputs, graph.study.outcome.column, graph.given, natural)
    return tuple(
        replace(stage, covariates=tuple(sorted(n.removeprefix(_BAND) for n in stage.covariates)))
        for stage in stages
    )


def _bands(
    graph: StudyGraph, acts: Sequence[Intervention], stages: tuple[Stage, ...]
) -> dict[str, tuple[Comparison, ...]]:
    """The columns of which the same stages need only the side of each threshold."""
    comparisons = dict.fromkeys(each for act in acts for each in act.comparisons)
    whole = {name for act in acts for best in act.rule.bests for name in best.inputs}
    ordered = {each.column for each in comparisons if each.operator not in ("=", "!=")}
    banded: list[str] = []
    for name in (name for stage in stages for name in stage.covariates if name in ordered - whole):
        with suppress(InputError):
            if _stages(graph, acts, [*banded, name]) == stages:
                banded.append(name)
    return {name: tuple(each for each in comparisons if each.column == name) for name in banded}
