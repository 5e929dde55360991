"""The same queries and actions without the registry, to show what it adds."""

from dataclasses import replace
from functools import partial

import polars as pl

from poc_core.bounds.planner import BoundedQuery
from poc_core.counts.cells import Counts
from poc_core.results.store import Part, Store
from poc_core.runner import Runner
from poc_core.stages.answer import Job, answer_block
from poc_core.stages.blocks import blocks_of, units_of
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
    counts = replace(counts, sources={role: counts.sources[role] for role in design.study.sources})
    totals, with_rows = Totals(groupings(design, labels)), len(labels) <= MOST_STRATA
    blocks = blocks_of(design, counts, labels, units_of(design.study, counts))
    jobs = [Job(block, totals.groups(block.span), with_rows=with_rows) for block in blocks]
    bounds = []
    work = partial(answer_block, design, replace(store, folder=None))
    for answered in runner.map("trial alone", work, jobs):
        totals.add(answered.groups, answered.sums)
        bounds += [rows for rows in answered.parts.values() if isinstance(rows, pl.DataFrame)]
    frames = {"trial_alone": totals.table(design)}
    if bounds:
        frames["trial_alone_bounds"] = pl.concat(bounds)
    return {table: store.put(table, 0, frame) for table, frame in frames.items()}


def _without_registry(design: Design) -> Design:
    """Nothing is selected here, so an action's net gain is a query like any other."""
    assert design.assumed
    texts = [text for text in design.study.assume if not is_unconfounded(text)]
    study = design.study.model_copy(update={"registry": None, "method": "sharp", "assume": texts})
    assumed, asked = design.assumed.confounded, design.queries + design.actions
    return Design(study, assumed, [BoundedQuery(q.name, q.query, assumed.setting) for q in asked])
