"""The same queries and actions without the registry, to show what it adds."""

from dataclasses import replace
from functools import partial

import polars as pl

from poc_core.bounds.question import Question
from poc_core.inference.assumptions import linked_sets
from poc_core.model import Counts, Ints
from poc_core.results.store import Part, Store
from poc_core.runner import Runner
from poc_core.stages.answer import Answered, Job, answer_block
from poc_core.stages.blocks import Block, blocks_of, tables_of, units_of, used
from poc_core.stages.check import find
from poc_core.stages.rollups import Totals, groupings
from poc_core.study.design import Design, is_unconfounded

MOST_STRATA = 1000
"""A larger run publishes the roll-ups only."""


def trial_alone(
    design: Design, store: Store, runner: Runner, counts: Counts, labels: pl.DataFrame
) -> dict[str, Part]:
    """The tables `trial_alone` and `trial_alone_bounds`, where the study has both sources."""
    if not (design.study.trial and design.study.registry and design.queries + design.actions):
        return {}
    design = _without_registry(design)
    counts = Counts(counts.ids, {role: counts.sources[role] for role in design.study.sources})
    totals = Totals(groupings(design, labels))
    blocks = blocks_of(design, counts, labels, units_of(design.study, counts))
    jobs = [(block, [by.group[block.span] for by in totals.groupings]) for block in blocks]
    bounds = []
    for answered in runner.map("trial alone", partial(_answer, design, store), jobs):
        totals.add(answered.groups, answered.sums)
        if len(labels) <= MOST_STRATA and isinstance(
            rows := answered.parts["bounds"], pl.DataFrame
        ):
            bounds.append(rows)
    frames = {"trial_alone": totals.table(design)}
    if bounds:
        frames["trial_alone_bounds"] = pl.concat(bounds)
    return {table: store.put(table, 0, frame) for table, frame in frames.items()}


def _without_registry(design: Design) -> Design:
    """Nothing is selected here, so an action's net gain is a query like any other."""
    assert design.setting
    assumed = [text for text in design.study.assume if not is_unconfounded(text)]
    study = design.study.model_copy(update={"registry": None, "method": "sharp", "assume": assumed})
    setting = replace(design.setting, unconfounded=False)
    queries = [Question(each.name, each.query, setting) for each in design.queries + design.actions]
    return Design(study, setting, linked_sets(setting), queries)


def _answer(design: Design, store: Store, job: tuple[Block, list[Ints]]) -> Answered:
    block, groups = job
    findings = find(design, tables_of(design.study, used(design.study, block.counts)))
    return answer_block(design, replace(store, folder=None), Job(block, findings, groups))
