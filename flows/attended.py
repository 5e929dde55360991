"""A flow run that someone attends at a terminal: what they see, and when they stop waiting."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import httpx
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_API_URL, temporary_settings

from poc_core.errors import ServiceError, printable
from poc_core.flows import ending, server
from poc_core.flows.audience import Audience, followed_by
from poc_core.flows.failures import explained, revealed
from poc_core.flows.patience import patience
from poc_core.flows.progress import with_progress
from poc_core.flows.temporary import TemporaryServer
from poc_core.result import Result
from poc_core.runner import Runner

_FIX = "Start it, unset PREFECT_API_URL to use a temporary one, or add --direct."


@dataclass
class _Terminal(Audience):
    own: TemporaryServer | None
    show: Callable[[Result], None]
    is_working: bool = False
    outcome: str = "Nothing was published."
    error: Exception | None = None

    def watch(self, runner: Runner) -> Runner:
        return with_progress(runner)

    def published(self, result: Result) -> None:
        self.outcome = f"Run {result.manifest['run_id']} is published all the same."
        self.show(result)

    @contextmanager
    def working(self) -> Iterator[None]:
        self.is_working = True
        try:
            yield
        except Exception as error:
            self.error = revealed(error)
            raise
        finally:
            self.is_working = False

    def loss(self) -> Exception:
        """What to report when the server has failed. The run's own error matters more."""
        ending.is_stuck.set()
        if self.error:
            return self.error
        if self.own:
            return ServiceError(f"{self.own.failure('was lost')}\n{self.outcome}")
        return ServiceError(f"The Prefect server was lost in mid-run. {self.outcome} {_FIX}")

    def give_up(self) -> None:
        """Runs in another thread, while the main one is somewhere in Prefect's client."""
        if not self.is_working:
            error = self.loss()
            sys.stderr.write(f"Error: {printable(str(explained(error) or error))}\n")
            ending.end_now(getattr(error, "exit_code", 1))


@contextmanager
def attended(own: TemporaryServer | None, show: Callable[[Result], None]) -> Iterator[None]:
    """Run the flow against our own server, or else the user's."""
    _silence()
    if not own and not server.answers():
        raise ServiceError(f"The Prefect server in PREFECT_API_URL does not answer. {_FIX}")
    terminal = _Terminal(own, show)
    with (
        temporary_settings({PREFECT_API_URL: own.address()} if own else {}),
        followed_by(terminal),
        server.monitored(terminal.give_up),
    ):
        try:
            yield
        except Exception as error:
            reported = _reported(error, terminal)
            raise reported from reported.__cause__
        finally:
            _drain()


def _reported(error: Exception, terminal: _Terminal) -> Exception:
    """The client's errors have the address in their text, and so perhaps a password."""
    if not isinstance(error, httpx.HTTPError):
        return terminal.error or error
    if isinstance(error, httpx.HTTPStatusError) and error.response.status_code < 500:
        answer = f"{error.response.status_code} {error.response.reason_phrase}"
        return terminal.error or ServiceError(
            f"The Prefect server in PREFECT_API_URL answers {answer}. Check that address, and "
            "PREFECT_API_KEY or PREFECT_API_AUTH_STRING."
        )
    return terminal.loss()


def _drain() -> None:
    """Both send in the background, and at exit Prefect would wait for them without a limit."""
    for worker in (EventsWorker, APILogWorker):
        if ending.is_stuck.is_set():
            return
        waited = worker.drain_all(timeout=2 * patience())
        if isinstance(waited, tuple) and waited[1]:
            ending.is_stuck.set()
            logging.getLogger(__name__).warning("Prefect's record of this run may be incomplete.")


def _silence() -> None:
    """Only our own logs reach the terminal. The flow's and its tasks' still reach the server."""
    logging.raiseExceptions = False
    for logger in (logging.root, logging.getLogger("prefect._internal")):
        for handler in logger.handlers:
            handler.addFilter(logging.Filter("poc_core"))
            handler.setFormatter(logging.Formatter())
