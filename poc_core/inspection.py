"""`poc check`: all that is wrong with a study and its sources, or else what is in them."""

from dataclasses import replace
from functools import partial
from time import perf_counter

from poc_core.analysis import in_memory, refuse_what_cannot_finish
from poc_core.errors import AllocationError, Problems
from poc_core.exports import check_exports
from poc_core.forecast import Forecast, forecast, peak_memory
from poc_core.model import Role
from poc_core.records import Tally, count_records
from poc_core.records.allocation.clues import clues
from poc_core.results.run import FinishedRun
from poc_core.runner import Runner
from poc_core.schemas.tables import published_names
from poc_core.stages.rollups import groupings
from poc_core.study.design import Design, columns_to_count, compile_study
from poc_core.study.spec import Study


def inspect(study: Study, runner: Runner) -> tuple[FinishedRun, Forecast]:
    """The `counts` and `strata` tables, in memory, and what a whole run would take.

    Sources are read even if a query is wrong.
    """
    problems, design, start = Problems(), Design(study), perf_counter()
    with problems.at():
        design = compile_study(study)
    with problems.at():
        check_exports(study)
    with problems.at():
        if columns := columns_to_count(study, design.plans):
            tally = _counted(design, columns, runner)
            if design.plans and design.plans.questions:
                from poc_core.stages.plans.preparation import (
                    with_graph,  # networkx is slow to import
                )

                tally = with_graph(design, tally)
    problems.raise_any()
    peak = peak_memory()
    refuse_what_cannot_finish(design, tally)
    names = zip(study.strata, published_names(study.strata), strict=True)
    groupings(design, tally.labels.rename(dict(names)))  # which refuses too many rows
    plans = design.plans and replace(design.plans, questions={}, testable={})
    checked = in_memory(replace(design, queries=[], actions=[], plans=plans), runner, {}, tally)
    return checked, runner.call(
        "estimate", partial(forecast, design, tally, perf_counter() - start, peak)
    )


def _counted(design: Design, columns: dict[Role, list[str]], runner: Runner) -> Tally:
    """With the unused columns that predict the arm, which may also explain a refusal."""
    study, effects = design.study, design.plans.graph.effects if design.plans else ()
    try:
        tally = count_records(
            study,
            columns,
            spare=design.spare,
            means_only=design.means_only,
            runner=runner,
            keep_rows=False,
        )
    except AllocationError as error:
        raise AllocationError(*error.problems, *clues(study, effects)) from None
    return replace(tally, notes=[*clues(study, effects), *tally.notes])
