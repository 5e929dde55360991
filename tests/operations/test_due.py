"""A run answers for the time at which it was due, however deep in the user's flows it is."""

from datetime import UTC, datetime, timedelta

from prefect import flow, task
from prefect.client.orchestration import get_client
from prefect.flow_engine import run_flow
from prefect.states import Scheduled

from poc_core.flows import run_study
from poc_core.flows.due import due_time, scheduled_time

LONG_AGO = datetime(2021, 3, 1, 2, 30, tzinfo=UTC)


def as_deployed(function, when):
    """Do what a worker does with a deployment's run that is due at `when`."""
    with get_client(sync_client=True) as client:
        deployment = client.create_deployment(client.create_flow(function), name="late")
        run = client.create_flow_run_from_deployment(
            deployment, state=Scheduled(scheduled_time=when)
        )
    return run_flow(function, flow_run=run)


@flow
def times():
    return due_time(), scheduled_time()


def test_a_late_run_answers_for_its_own_day_inside_the_users_flow(in_prefect, project):
    @flow
    def inner():
        return run_study(project.study, params={"as_of": "@scheduled-1d"}), times()

    @flow
    def nightly():
        return task(lambda: inner(), name="step")()

    result, found = as_deployed(nightly, LONG_AGO)
    assert result.manifest["study"]["params"]["as_of"] == "2021-02-28"
    assert found == (LONG_AGO, LONG_AGO)


def test_only_a_flow_that_is_called_directly_was_never_due(in_prefect):
    now = datetime.now(UTC)
    assert as_deployed(flow(lambda: times(), name="by-hand"), now) == (now, now)
    due, scheduled = times()
    assert due is None
    assert now < scheduled < now + timedelta(minutes=5)
    assert due_time() is None
