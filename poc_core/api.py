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
from poc_core.runner import Runner, Threads
from poc_core.stages.fitting import Models
from poc_core.stages.recount import covariates_of, study_of, tally_of
from poc_core.study.design import compile_study
from poc_core.study.load import StudyLike, load_study
from poc_core.study.spec import Parameter, Registry, Source, Trial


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

    Args:
        study: The study file, its folder, or a dict with its keys.
        out: The output folder. By default, results/NAME beside the study.
        params: Values that replace those in the study's `[params]`.
        full_refresh: Whether to read every file again, and ignore cached counts and models.
        learner: A scikit-learn estimator to fit to the covariates, in place of the default one.
        due: Makes it a scheduled run for that time, which is in UTC unless it has a zone.
        latest: With False, the run is published but never becomes the latest.

    Returns:
        The published run. Its tables are read when first used.

    Raises:
        InputError: The study or the records have mistakes, which `problems` lists.
        ConflictError: The trial and the registry cannot describe one population, or a scheduled
            run is held.
        ServiceError: A database or another service failed in a way that may pass.

    Example:
        >>> result = poc.run("study.toml", out="results")
        >>> whole_population = result.rollups.filter(by="")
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
    """Open a published run.

    Args:
        out: An output folder, or one run's own folder.
        run_id: The run to open. By default, the latest.

    Returns:
        The run. Its tables are read when first used.

    Example:
        >>> helped = poc.load("results").bounds.filter(query="helped")
    """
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
    """Answer a study in memory. Nothing is written or exported.

    Args:
        study: The study file, its folder, or a dict with its keys.
        trial: A Polars, pandas or Arrow frame of randomized records, in place of the trial's files.
        registry: Likewise, the records of units that chose their treatment.
        population: Likewise, the units that the answers are for.
        params: Values that replace those in the study's `[params]`.
        learner: A scikit-learn estimator to fit to the covariates, in place of the default one.

    Returns:
        A result without a folder. Too much conflict is no error: it shows in `manifest["status"]`.

    Example:
        >>> trial = pl.read_csv("trial.csv").filter(sex="female")
        >>> registry = pl.read_csv("registry.csv").filter(sex="female")
        >>> women = poc.analyze("study.toml", trial=trial, registry=registry).rollups
    """
    given: dict[Role, object] = {"trial": trial, "registry": registry, "population": population}
    frames = {role: frame for role, frame in given.items() if frame is not None}
    loaded = load_study(study, params)
    added = {
        str(role): {"trial": Trial, "registry": Registry}.get(role, Source)()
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
    """Answer new queries from a run's counts, under that run's settings. No source is read.

    Args:
        run: A result, or an output folder.
        query: One query, whose name is then "answer", or a dict of queries by their names.

    Returns:
        A result in memory, with `bounds` and `rollups` for these queries alone.

    Example:
        >>> answer = poc.ask("results", "PS(drug, placebo, recovered)").rollups
    """
    return asked(run if isinstance(run, Result) else load(run), query, Threads())


def asked(result: Result, query: str | Mapping[str, str], runner: Runner) -> Result:
    """`ask`, on any runner."""
    if isinstance(query, str):
        query = {"answer_{x}" if "{x}" in query else "answer": query}
    study = study_of(result, query)
    design = compile_study(study, is_stored=True)
    tally = tally_of(result, study)
    covariates = covariates_of(result, study, tally)
    return Result.of(in_memory(design, runner, {}, tally, covariates=covariates))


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
        >>> selected = poc.assign("results", "new_units.csv").filter(reason="selected")
    """
    from poc_core.stages.selecting.new_units import assigned

    result = run if isinstance(run, Result) else load(run)
    columns = [id] if isinstance(id, str) else list(id or ())
    return pl.concat(assigned(result, units, Threads(), columns))
