"""`poc run`: the flow, with a server to record it and without Prefect's own output."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from importlib import import_module
from pathlib import Path

import httpx
from prefect.settings import PREFECT_API_URL, temporary_settings

from poc_core.errors import ServiceError
from poc_core.flows import server
from poc_core.flows.scheduled import study_at
from poc_core.result import Result
from poc_core.runner import Runner

_RETRY_DELAYS = (1, 3)
"""Short, since someone is watching."""


def run_flow(
    study: str,
    out: str | None,
    *,
    params: dict[str, str],
    refresh: bool,
    dask: str | None,
    watch: Callable[[Runner], Runner],
) -> Result:
    study_at(study, params, datetime.now(UTC), None)  # a typo need not wait for a server
    with _users_server() if server.is_configured() else _own_server():
        from poc_core.flows.flow import run_study
        from poc_core.flows.tasks import watcher

        _silence()
        watcher.set(watch)
        return run_study(
            str(Path(study).absolute()), out, params, refresh, dask, retry_delays=_RETRY_DELAYS
        )


@contextmanager
def _users_server() -> Iterator[None]:
    fix = "Start it, unset PREFECT_API_URL to use a temporary one, or add --direct."
    if not server.answers():
        raise ServiceError(f"The Prefect server in PREFECT_API_URL does not answer. {fix}")
    try:
        yield
    except httpx.HTTPStatusError as error:  # its text has the address, and so perhaps a password
        answer = f"{error.response.status_code} {error.response.reason_phrase}"
        raise ServiceError(
            f"The Prefect server in PREFECT_API_URL answers {answer}. Check that address, and "
            "PREFECT_API_KEY or PREFECT_API_AUTH_STRING."
        ) from None
    except httpx.TransportError:
        lost = "The Prefect server was lost in mid-run; latest.json shows what was published."
        raise ServiceError(f"{lost} {fix}") from None


@contextmanager
def _own_server() -> Iterator[None]:
    imports = partial(import_module, "poc_core.flows.flow")
    with server.temporary_server(imports) as url, temporary_settings({PREFECT_API_URL: url}):
        from prefect.events.worker import EventsWorker
        from prefect.logging.handlers import APILogWorker

        try:
            yield
        finally:  # both send in the background, and would otherwise outlast the server
            EventsWorker.drain_all(timeout=30)
            APILogWorker.drain_all(timeout=30)


def _silence() -> None:
    """Only our own logs reach the terminal. The flow's and its tasks' still reach the server."""
    for logger in (logging.root, logging.getLogger("prefect._internal")):
        for handler in logger.handlers:
            handler.addFilter(logging.Filter("poc_core"))
            handler.setFormatter(logging.Formatter())
