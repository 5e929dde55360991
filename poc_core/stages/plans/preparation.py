"""What a graph makes of the counts, before any plan is asked of them."""

from dataclasses import replace

from poc_core.counts.cells import Cells
from poc_core.records import Tally
from poc_core.results.manifest import SourceSummary
from poc_core.stages.blocks import prepared
from poc_core.stages.plans.independences import independence_notes, tested_independences
from poc_core.stages.plans.nodes import banded, settle_nodes
from poc_core.study.design import Design
from poc_core.study.plans.compile import PlanSet


def with_graph(design: Design, tally: Tally) -> Tally:
    """With absences marked, the graph tested, and the nodes that served only that summed out."""
    plans, study, counts = design.plans, design.study, tally.counts
    assert plans
    assert study.graph
    role, needed = plans.source, design.columns[plans.source]
    cells = _usable(plans, counts.sources[role], needed)
    cells, notes = settle_nodes(plans, study, cells, tally.labels)
    found = None
    if study.graph.test:
        weighed = prepared(
            study, replace(counts, sources={**counts.sources, role: cells}), tally.labels
        )
        found = tested_independences(plans.graph, weighed.sources[role], tally.labels)
        notes += independence_notes(found["implied"])
    cells = banded(plans, study, cells).marginal(
        [name for name in cells.variables if name in needed]
    )
    spare = counts.sources[role].variables.keys() - cells.variables.keys()
    return replace(
        tally,
        counts=replace(counts, sources={**counts.sources, role: cells}),
        sources={**tally.sources, role: _summary(plans, tally.sources[role], cells, spare)},
        notes=[*tally.notes, *notes],
        independences=found,
    )


def _usable(plans: PlanSet, cells: Cells, needed: list[str]) -> Cells:
    """Without the spare nodes that were given up, or that apply by one which was."""
    filled = {name for name, variable in cells.variables.items() if variable.labels}
    return cells.marginal(
        [
            name
            for name in cells.variables
            if name in needed or filled.issuperset(plans.graph.with_conditions([name]))
        ]
    )


def _summary(plans: PlanSet, given: SourceSummary, cells: Cells, spare: set[str]) -> SourceSummary:
    """An absence is no blank."""
    optional = filter(cells.codes.__contains__, plans.applies)
    blank = given["blank"] | {name: int(cells.n[cells.is_blank([name])].sum()) for name in optional}
    summary = given.copy()
    summary["blank"] = {name: n for name, n in blank.items() if n and name not in spare}
    summary["merged"] = {name: each for name, each in given["merged"].items() if name not in spare}
    return summary
