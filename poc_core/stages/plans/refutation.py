"""Test a graph against the trial: what it makes of the registry must be what the arms show."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add

import numpy as np

from poc_core.inference.assumptions import is_violated
from poc_core.inference.moments import Moments
from poc_core.model import Flags, Floats
from poc_core.runner import Runner
from poc_core.stages.blocks import EVIDENCE, Block, has_blank
from poc_core.stages.plans.counted import Routed
from poc_core.study.design import Design
from poc_core.study.plans.questions import PlanQuestion
from poc_core.tuning import TEST_LEVEL


@dataclass(frozen=True)
class _Tested:
    refutes: Flags
    gaps: list[Moments]
    """Summed over the strata that do not refute the graph by themselves."""


def refutations(
    design: Design, runner: Runner, blocks: Sequence[Block], units: Floats
) -> tuple[Flags, list[str]]:
    """The strata in which the graph is refuted, and a note if there are any."""
    tested = list(runner.map("test the graph", partial(_test, design), blocks))
    refutes = np.concatenate([each.refutes for each in tested])
    gaps = [reduce(add, parts) for parts in zip(*(each.gaps for each in tested), strict=True)]
    where = f"in strata that hold {units[refutes].sum():,.0f} of {units.sum():,.0f} units"
    if len(refutes) > 1 and design.alpha and any(is_violated(gap, len(gaps)) for gap in gaps):
        refutes, where = np.ones_like(refutes), f"over all strata together (p < {TEST_LEVEL:g})"
    note = (
        f"The trial refutes the graph {where}: by the graph, the registry gives the treatment "
        "another effect than the trial does. Plans and effects that set the treatment have no rows "
        "there, and count in roll-ups with bounds that need no graph. Draw the missing confounder, "
        'or use [graph] source = "trial".'
    )
    return refutes, [note] if refutes.any() else []


def _test(design: Design, block: Block) -> _Tested:
    assert design.plans
    first, *others = design.plans.testable.values()
    contrasts = (
        replace(each, formulas=each.formulas + first.formulas, idle=each.idle + first.idle)
        for each in others
    )
    gaps = [gap for each in (first, *others, *contrasts) for gap in _gaps(design, block, each)]
    refutes = np.any([is_violated(gap, len(gaps)) for gap in gaps], axis=0)
    weights = np.minimum(*(block.counts.totals(role) for role in EVIDENCE)) * 1.0 * ~refutes
    return _Tested(refutes, [(gap * weights).total() for gap in gaps])


def _gaps(design: Design, block: Block, question: PlanQuestion) -> Iterator[Moments]:
    """Each source's lower bound less the other's upper bound, where both have the records."""
    assert design.plans
    route = partial(Routed, design.plans, design.study, counts=block.counts, labels=block.labels)
    # Each formula's one action is the treatment. If that is idle, all are.
    actions = tuple((step,) for step in question.interventions)
    randomized = replace(question, formulas=actions, idle=())
    graph, trial = route(question).asked, route(randomized, source="trial").asked
    can_tell = np.maximum(graph.unknown_share, trial.unknown_share) < 0.5
    can_tell &= ~has_blank(design.study, block.labels, question.confounders)
    exact = design.alpha is None
    for ours, theirs in zip(graph.ends, reversed(trial.ends), strict=True):
        yield (ours.summand(exact=exact).moments + theirs.summand(exact=exact).moments) * (
            can_tell.astype(np.float64)
        )
