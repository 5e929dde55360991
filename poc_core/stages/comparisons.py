"""The same queries and actions with less to go on, to show what the rest adds."""

from dataclasses import replace
from functools import partial

import polars as pl

from poc_core.counts.cells import Counts
from poc_core.inference.assumptions import Assumed
from poc_core.results.store import Part, Store
from poc_core.runner import Runner
from poc_core.stages.answer import Job, answer_block
from poc_core.stages.blocks import blocks_of, units_of
from poc_core.stages.covariates import Covariates
from poc_core.stages.rollups import Totals, groupings
from poc_core.study.design import Design
from poc_core.study.queries.compiled import compiled
from poc_core.study.spec import is_unconfounded

MOST_STRATA = 1000
"""A larger run publishes the roll-ups only."""


def comparisons(
    design: Design,
    store: Store,
    runner: Runner,
    counts: Counts,
    labels: pl.DataFrame,
    covariates: Covariates | None,
) -> dict[str, Part]:
    """`trial_alone` and `trial_alone_bounds` if there are two sources, and `without_covariates`."""
    study, frames = design.study, {}
    if not design.summed:
        return {}
    answer = partial(_answered, store=replace(store, folder=None), runner=runner, labels=labels)
    if study.trial and study.registry:
        alone, with_rows = _without_registry(design), len(labels) <= MOST_STRATA
        fewer = replace(
            counts, sources={role: counts.sources[role] for role in alone.study.sources}
        )
        frames["trial_alone"], rows = answer("trial alone", alone, fewer, covariates, with_rows)
        frames |= {"trial_alone_bounds": pl.concat(rows)} if rows else {}
    if covariates:
        plain = Design(
            study.model_copy(update={"covariates": []}),
            design.assumed,
            design.summed,
        )
        frames["without_covariates"], _ = answer("without covariates", plain, counts, None, False)
    return {table: store.put(table, 0, frame) for table, frame in frames.items()}


def _answered(
    stage: str,
    design: Design,
    counts: Counts,
    covariates: Covariates | None,
    with_rows: bool,
    *,
    store: Store,
    runner: Runner,
    labels: pl.DataFrame,
) -> tuple[pl.DataFrame, list[pl.DataFrame]]:
    """The roll-ups, and the strata's rows. Nothing is selected here, so an action's net gain is a
    query like any other."""
    totals, answers, rows = Totals(groupings(design, labels)), None, []
    if covariates:
        from poc_core.stages.adjusted import Adjusted

        answers = Adjusted(design, counts, labels, covariates, runner).answers()
    blocks = blocks_of(design, counts, labels, units_of(design.study, counts))
    jobs = [
        Job(block, totals.groups(block.span), with_rows=with_rows, answers=answers)
        for block in blocks
    ]
    for answered in runner.map(stage, partial(answer_block, design, store), jobs):
        totals.add(answered.groups, answered.sums)
        rows += [frame for frame in answered.parts.values() if isinstance(frame, pl.DataFrame)]
    return totals.table(design), rows


def _without_registry(design: Design) -> Design:
    assert design.assumed
    texts = [text for text in design.study.assume if not is_unconfounded(text)]
    study = design.study.model_copy(update={"registry": None, "method": "sharp", "assume": texts})
    setting = replace(design.assumed.setting, unconfounded=False, tolerance=0.0)
    assumed, asked = Assumed.of(setting), design.summed
    return Design(study, assumed, [compiled(q.name, q.query, assumed.setting) for q in asked])
