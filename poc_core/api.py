"""The pipeline, from Python. Nothing here imports Prefect."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path

import polars as pl

from poc_core.analysis import in_memory
from poc_core.model import Role
from poc_core.pipeline import run_pipeline
from poc_core.publishing import Occasion
from poc_core.result import Result
from poc_core.results import folder
from poc_core.runner import Threads
from poc_core.stages.fitting import Models
from poc_core.stages.recount import covariates_of, study_of, tally_of
from poc_core.study.design import compile_study
from poc_core.study.load import StudyLike, load_study
from poc_core.study.spec import Parameter, Source, Trial


def run(
    study: StudyLike,
    out: str | PathLike[str] | None = None,
    *,
    params: Mapping[str, Parameter] | None = None,
    full_refresh: bool = False,
    learner: object = None,
    due: datetime | None = None,
    latest: bool = True,
) -> Result:
    """Run a study and publish its results, as `poc run --direct` does.

    With `due`, it is a scheduled run for that time, which is in UTC unless it has a zone. With
    `latest=False` it never becomes the latest.

    Raises `InputError` for a mistake in the study or the data, and `ConflictError` where the trial
    and the registry cannot describe one population, or a scheduled run is held.
    """
    path = None if out is None else Path(out)
    occasion = Occasion(due and due.replace(tzinfo=due.tzinfo or UTC), latest)
    return run_pipeline(
        load_study(study, params),
        path,
        Threads(),
        refresh=full_refresh,
        learner=learner,
        occasion=occasion,
    )


def load(out: str | PathLike[str], run_id: str | None = None) -> Result:
    """The latest run in an output folder, or the one named. `out` may be a run's own folder."""
    return Result.of(folder.load(out, run_id))


def analyze(
    study: StudyLike,
    trial: object = None,
    registry: object = None,
    population: object = None,
    *,
    params: Mapping[str, Parameter] | None = None,
    learner: object = None,
) -> Result:
    """Answer a study in memory. A Polars, pandas or Arrow frame stands in for a source's files.

    Nothing is written or exported. Too much conflict shows in `manifest["status"]`.
    """
    given: dict[Role, object] = {"trial": trial, "registry": registry, "population": population}
    frames = {role: frame for role, frame in given.items() if frame is not None}
    loaded = load_study(study, params)
    added = {
        str(role): (Trial if role == "trial" else Source)()
        for role in frames
        if role not in loaded.sources
    }
    return Result.of(
        in_memory(
            compile_study(loaded.model_copy(update=added)),
            Threads(),
            frames,
            models=Models.of(learner),
        )
    )


def ask(run: Result | str | PathLike[str], query: str | Mapping[str, str]) -> Result:
    """Answer new queries from a run's counts, under that run's settings. No source is read."""
    result = run if isinstance(run, Result) else load(run)
    if isinstance(query, str):
        query = {"answer_{x}" if "{x}" in query else "answer": query}
    study = study_of(result, query)
    design = compile_study(study, is_stored=True)
    tally = tally_of(result, study)
    covariates = covariates_of(result, study, tally)
    return Result.of(in_memory(design, Threads(), {}, tally, covariates=covariates))


def assign(
    run: Result | str | PathLike[str], units: object, *, id: str | Sequence[str] | None = None
) -> pl.DataFrame:
    """Give new units their actions by a run's rule, at that run's threshold. No record is read.

    Args:
        run: A result, or an output folder.
        units: A Polars, pandas or Arrow frame, or a file. It is read as the run's population was.
        id: The column or columns that name a unit. By default the population's, or else the row.

    Returns:
        A row for each unit, in their order, with the columns of `assignments`.

    Example:
        >>> poc.assign("results/offers", new_customers).filter(reason="selected")
    """
    from poc_core.stages.selecting.new_units import assigned

    result = run if isinstance(run, Result) else load(run)
    columns = [id] if isinstance(id, str) else list(id or ())
    return pl.concat(assigned(result, units, Threads(), columns))
