"""The commands that read a study's records: run, check and serve."""

import json
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Option

from poc_core.errors import ConflictError, InputError, printable
from poc_core.flows.commands.options import Json, Out, Settings, StudyFile, parameters

if TYPE_CHECKING:
    from poc_core.result import Result


def run(
    study: StudyFile,
    out: Out = None,
    direct: Annotated[bool, Option("--direct", help="Skip Prefect, and its start-up.")] = False,
    as_json: Json = False,
    settings: Settings = None,
    refresh: Annotated[bool, Option("--full-refresh", help="Ignore cached counts.")] = False,
    dask: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on a Dask cluster; `local` starts one.")
    ] = None,
    due: Annotated[
        str | None, Option(metavar="TIME", help="Make it the scheduled run of this time, or `now`.")
    ] = None,
    no_latest: Annotated[
        bool, Option("--no-latest", help="Publish the run, but never as the latest.")
    ] = False,
) -> None:
    """Run a study, and publish its tables and its report."""
    if direct and dask:
        raise InputError("--dask runs through Prefect, so leave out --direct.")
    params = parameters(settings)
    show = partial(_show_run, as_json=as_json)
    try:
        if direct:
            from poc_core.flows.progress import with_progress
            from poc_core.flows.scheduled import study_at, time_of
            from poc_core.pipeline import run_pipeline
            from poc_core.publishing import Occasion
            from poc_core.runner import Threads

            occasion = Occasion(time_of(due) if due else None, not no_latest)
            loaded = study_at(study, params, occasion.due or datetime.now(UTC), None)
            runner = with_progress(Threads())
            result = run_pipeline(
                loaded, out, runner, refresh=refresh, published=show, occasion=occasion
            )
        else:
            from poc_core.flows.run import run_flow

            folder = str(out) if out else None
            result = run_flow(
                str(study),
                folder,
                params=params,
                refresh=refresh,
                dask=dask,
                published=show,
                due=due,
                latest=not no_latest,
            )
    except ConflictError as error:
        from poc_core.flows import terminal
        from poc_core.results.folder import load

        if error.folder and as_json:
            print(json.dumps(json.loads((error.folder / "manifest.json").read_bytes()), indent=2))
        elif error.folder:
            terminal.show_conflicts(load(error.folder))
        raise
    for line in () if as_json else result.exported:
        print(f"Exported {printable(line)}")


def _show_run(result: "Result", *, as_json: bool) -> None:
    from poc_core.flows import terminal

    if as_json:
        print(json.dumps(result.manifest, indent=2), flush=True)
    else:
        terminal.show_run(result)


def check(study: StudyFile, settings: Settings = None) -> None:
    """Report every problem of a study and its sources, and estimate its run. Writes nothing."""
    from poc_core.flows.check import show_check
    from poc_core.flows.progress import with_progress
    from poc_core.inspection import inspect
    from poc_core.runner import Threads
    from poc_core.study.load import load_study

    result, forecast = inspect(load_study(study, parameters(settings)), with_progress(Threads()))
    show_check(result, forecast)
    if conflict := result.manifest["conflict"]:
        raise ConflictError(conflict)


def serve(
    study: StudyFile,
    cron: Annotated[str, Option(metavar="EXPR", help='Such as "0 2 * * *".')],
    out: Out = None,
    timezone: Annotated[str | None, Option(metavar="ZONE", help="[default: UTC]")] = None,
    settings: Settings = None,
) -> None:
    """Run a study on a schedule, as a Prefect deployment."""
    from poc_core.flows.serve import serve_study

    folder = str(out) if out else None
    serve_study(str(study), folder, cron=cron, timezone=timezone, params=parameters(settings))
