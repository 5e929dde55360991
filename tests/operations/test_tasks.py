"""Stages as Prefect tasks: what is tried again, and what Prefect is shown."""

from datetime import UTC, date, datetime

import pytest
from prefect import flow
from prefect.runtime import flow_run, task_run
from services import wait_for

from operations.made import publish
from poc_core.errors import InputError, PocError, ServiceError
from poc_core.flows.scheduled import study_at
from poc_core.flows.summary import MOST_ROWS, summary
from poc_core.flows.tasks import Tasks
from poc_core.runner import Threads

RUNNER = Tasks(Threads(), retry_delays=(0, 0))


@pytest.mark.parametrize(("kind", "tries"), [(ServiceError, 3), (InputError, 1), (PocError, 1)])
def test_only_a_services_fault_is_tried_again(in_prefect, kind, tries):
    error, calls = kind("it failed"), []

    def fail():
        calls.append(1)
        raise error

    with pytest.raises(kind) as caught:
        flow(lambda: RUNNER.call("export", fail), name="test")()
    assert (caught.value, len(calls)) == (error, tries)


def test_a_map_is_one_task_that_goes_on_where_it_failed(in_prefect):
    faults, seen = [ServiceError("a moment's fault")], []

    def square(number):
        seen.append(number)
        if number == 3000 and faults:
            raise faults.pop()
        return number**2

    @flow
    def squares():
        results = RUNNER.map("count", square, range(5000))
        for number in range(5000):  # never asks for one more, as `zip` would not
            assert next(results) == number**2
            assert number or task_run.id is None
        return flow_run.id

    run = {"id": {"any_": [squares()]}}
    assert [seen.count(number) for number in (0, 2999, 3000)] == [1, 1, 2]

    def states():
        return [(t["name"], t["state_name"]) for t in in_prefect.find("task_runs", flow_runs=run)]

    wait_for(lambda: states() == [("count", "Completed")], "one completed task")


def test_the_summary_is_short_and_labels_stay_text(tmp_path):
    text = summary(publish(tmp_path, {"k": ["![a](b) | <i>\n# c", *map(str, range(99))]}))
    assert r"| \!\[a\]\(b\) \| \<i\> \# c |  | pns | -0.1000 | 0.3333 |" in text
    assert text.count("| pns |") == MOST_ROWS
    assert "| ok | 100 |" in text


def scheduled(declared, value, timezone=None):
    study = {"outcome": {"column": "y", "levels": [0, 1]}, "params": {"at": declared}}
    when = datetime(2026, 3, 1, 2, 30, tzinfo=UTC)
    return study_at(study, {"at": value}, when, timezone).params["at"]


def test_a_parameter_follows_the_scheduled_time_in_its_own_type():
    assert scheduled(date.min, "@scheduled") == date(2026, 3, 1)
    assert scheduled(date.min, "@scheduled-1d") == date(2026, 2, 28)
    assert scheduled(date.min, "@scheduled", "America/New_York") == date(2026, 2, 28)
    assert scheduled(datetime.min, "@scheduled+6h", "Asia/Tokyo") == datetime(2026, 3, 1, 17, 30)
    assert scheduled(date.min, "2020-01-01") == date(2020, 1, 1)


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        ((date.min, "@scheduled-1y"), "@scheduled-1d"),
        ((3, "@scheduled"), "Declare it as a date"),
        ((date.min, "@scheduled", "Europe/Pariss"), "Europe/Paris'"),
    ],
)
def test_a_bad_scheduled_parameter_gets_its_fix(arguments, fix):
    with pytest.raises(InputError, match=fix):
        scheduled(*arguments)
