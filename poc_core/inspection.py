"""`poc check`: all that is wrong with a study and its sources, or else what is in them."""

from dataclasses import replace

from poc_core.analysis import in_memory
from poc_core.errors import AllocationError, Problems
from poc_core.exports import check_exports
from poc_core.model import Role
from poc_core.records import Tally, count_records
from poc_core.records.allocation.clues import clues
from poc_core.results.run import FinishedRun
from poc_core.runner import Runner
from poc_core.study.design import Design, columns_to_count, compile_study
from poc_core.study.spec import Study


def inspect(study: Study, runner: Runner) -> FinishedRun:
    """The `counts` and `strata` tables, in memory. Sources are read even if a query is wrong."""
    problems, design = Problems(), Design(study)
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
    plans = design.plans and replace(design.plans, questions={}, testable={})
    return in_memory(replace(design, queries=[], actions=[], plans=plans), runner, {}, tally)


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
