"""When the flow run that is under way was due. A subflow inherits that from the flows around it."""

from datetime import UTC, datetime, timedelta

from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext

_AT_ONCE = timedelta(minutes=1)
"""A run that is asked for "now" carries the asker's clock, which may differ from the server's."""


def due_time() -> datetime | None:
    """When this run was due, in UTC, or None if someone called the flow directly.

    A run is due when its schedule says, at the start time that a backfill gave it, or else when a
    deployment was asked for it. Nobody need be watching any of these.
    """
    if not (run := _leading_run()):
        return None
    with get_client(sync_client=True) as client:
        names = {state.name for state in client.read_flow_run_states(run.id)}
    return _expected(run) if run.deployment_id or "Scheduled" in names else None


def scheduled_time() -> datetime:
    """What `@scheduled` means: the due time, or else when the outermost flow was started."""
    run = _leading_run()
    return _expected(run) if run else datetime.now(UTC)


def _leading_run() -> FlowRun | None:
    """The nearest run around this one that was scheduled, or else the outermost."""
    if not (context := FlowRunContext.get()) or not (run := context.flow_run):
        return None
    with get_client(sync_client=True) as client:
        while run.parent_task_run_id and not _is_scheduled(run):
            if not (parent := client.read_task_run(run.parent_task_run_id).flow_run_id):
                break
            run = client.read_flow_run(parent)
    return run


def _is_scheduled(run: FlowRun) -> bool:
    is_timed = bool(run.created and abs(_expected(run) - run.created) > _AT_ONCE)
    return run.auto_scheduled or (is_timed and run.deployment_id is not None)


def _expected(run: FlowRun) -> datetime:
    return datetime.fromtimestamp((run.expected_start_time or datetime.now()).timestamp(), UTC)
