"""The pipeline as a Prefect flow."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

from prefect import flow

from poc_core.flows.audience import current_audience
from poc_core.flows.cluster import on_dask
from poc_core.flows.due import due_time, scheduled_time
from poc_core.flows.failures import omit_our_tracebacks
from poc_core.flows.scheduled import study_at, time_of
from poc_core.flows.summary import summarised
from poc_core.flows.tasks import Tasks
from poc_core.pipeline import run_pipeline
from poc_core.publishing import Occasion
from poc_core.result import Result
from poc_core.results.folder import default_folder, scratch_folder
from poc_core.runner import Threads

omit_our_tracebacks()


@flow(name="run-study", persist_result=False)
def run_study(
    study: str | Path | dict[str, Any],
    out: str | Path | None = None,
    params: dict[str, Any] | None = None,
    refresh: bool = False,
    dask: str | None = None,
    timezone: str | None = None,
    retry_delays: tuple[float, ...] = (10, 60, 300),
    due: str | None = None,
    latest: bool = True,
) -> Result:
    """Run a study: count its records, answer its questions, publish the tables and export them.

    Args:
        study: The study file, its folder, or a dict with its keys.
        out: The output folder. By default, results/NAME beside the study.
        params: Overrides of the study's parameters. "@scheduled" is the run's scheduled time.
        refresh: Whether to ignore cached counts.
        dask: The address of a Dask scheduler, or "local" to start a cluster.
        timezone: The zone in which "@scheduled" is read. By default, UTC.
        retry_delays: Seconds to wait before each new try of a stage that a service failed.
        due: Makes it the scheduled run of this time, such as "2026-03-01T02:30", or of "now".
        latest: Whether the run may become the latest.

    Returns:
        The published run. Its tables are read when first used.

    Example:
        >>> result = run_study("study.toml", "results", params={"as_of": "@scheduled-1d"})
    """
    occasion = Occasion(time_of(due, timezone) if due else due_time(), latest)
    loaded = study_at(study, params or {}, occasion.due or scheduled_time(), timezone)
    folder = Path(out or default_folder(loaded)).absolute()
    audience, published = current_audience(), list[Result]()

    def announce(result: Result) -> None:
        published.append(result)
        audience.published(result)

    with on_dask(dask, scratch_folder(folder)) if dask else nullcontext(Threads()) as workers:
        tasks = Tasks(workers, retry_delays)
        with summarised(published), audience.working(), tasks.between_stages():
            runner = audience.watch(tasks)
            return run_pipeline(
                loaded, folder, runner, refresh=refresh, published=announce, occasion=occasion
            )
