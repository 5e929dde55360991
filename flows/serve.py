"""`poc serve`: a deployment of the flow, and the process that runs it when it is due."""

import re
from datetime import UTC, datetime
from pathlib import Path

from prefect.schedules import Cron, Schedule
from prefect.types.entrypoint import EntrypointType

from poc_core.errors import InputError
from poc_core.exports import check_exports
from poc_core.flows import ending, server
from poc_core.flows.flow import run_study
from poc_core.flows.scheduled import study_at

_NO_SERVER = """A schedule needs a Prefect server, and {problem}. Start one in another terminal:

    prefect server start

Then name it here, and try again:

    export PREFECT_API_URL=http://127.0.0.1:4200/api"""


def serve_study(
    study: str, out: str | None, *, cron: str, timezone: str | None, params: dict[str, str]
) -> None:
    """Run until stopped. Each run reads the study file anew."""
    loaded = study_at(study, params, datetime.now(UTC), timezone)
    check_exports(loaded)
    schedule = _schedule(cron, timezone)
    if not server.is_configured():
        raise InputError(_NO_SERVER.format(problem="PREFECT_API_URL is not set"))
    if not server.answers():
        raise InputError(_NO_SERVER.format(problem="none answers at PREFECT_API_URL"))
    ending.grace = 60  # Prefect gives the run under way 30 s to stop, and then pauses the schedule
    run_study.serve(
        name=re.sub("[%&<>]", "-", loaded.name),  # Prefect allows none of these
        schedule=schedule,
        parameters={
            "study": str(Path(study).absolute()),
            "out": out and str(Path(out).absolute()),
            "params": params,
            "timezone": timezone,
        },
        paused=False,  # the last `serve` paused it on leaving
        limit=1,
        entrypoint_type=EntrypointType.MODULE_PATH,
    )


def _schedule(cron: str, timezone: str | None) -> Schedule:
    try:
        return Cron(cron, timezone=timezone or "UTC")
    except ValueError:
        raise InputError(
            f"--cron: cannot read {cron!r}. Give the minute, hour, day, month and weekday, "
            'such as "30 2 * * *" for 02:30 every night.'
        ) from None
