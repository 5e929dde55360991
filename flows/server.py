"""Whether a Prefect server is there, and still there."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context

import httpx
from prefect.client.orchestration import get_client
from prefect.events.worker import EventsWorker
from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, get_current_settings, temporary_settings

from poc_core.flows.patience import patience

_NO_POOL = httpx.Limits(max_keepalive_connections=0)


def is_configured() -> bool:
    return bool(get_current_settings().api.url)


def answers(limit: float = 30) -> bool:
    with _probe(limit) as is_heard:
        return is_heard()


@contextmanager
def _probe(limit: float) -> Iterator[Callable[[], bool]]:
    """Asks once at each call, and waits `limit` seconds at most. It takes 0.1 s to make."""
    with (
        temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0}),
        # Never the flow's own client. No connection is kept, which the server may have let go.
        get_client({"timeout": limit, "limits": _NO_POOL}, sync_client=True) as client,
    ):
        yield lambda: client.api_healthcheck() is None


def awaited() -> bool:
    """Whether the server answers within our patience. If not, nobody waits for it any longer."""
    limit, began = patience(), time.monotonic()
    while not answers(limit):
        if time.monotonic() - began > limit:
            _suspend_retries(limit)
            return False
        time.sleep(limit / 10)
    return True


def _suspend_retries(limit: float) -> None:
    """Until the server answers again, this process tries each request and each event once.

    Prefect would spend a minute on every change of a flow's state, and at exit 7 s on every
    event of every task. Events that fail are kept, and go with the first one that gets through.
    """
    events = getattr(EventsWorker.instance(), "_client", None)
    limits = (get_current_settings().client, "max_retries"), (events, "_reconnection_attempts")
    usual = [(owner, name, n) for owner, name in limits if (n := getattr(owner, name, 0))]

    def resume() -> None:
        with _probe(limit) as is_heard:
            while not is_heard():
                time.sleep(limit / 10)
        for owner, name, count in usual:
            setattr(owner, name, count)

    for owner, name, _ in usual:
        setattr(owner, name, 0)
    if usual:  # or an earlier run's thread is on the watch
        threading.Thread(target=copy_context().run, args=[resume], daemon=True).start()


@contextmanager
def monitored(on_silence: Callable[[], None]) -> Iterator[None]:
    """Call `on_silence`, again and again, while the server has been silent for too long.

    Prefect's client would try each of several requests for minutes.
    """
    limit, is_over = patience(), threading.Event()

    def monitor() -> None:
        last_heard = time.monotonic()
        if is_over.wait(limit / 6):  # a short run needs no probe
            return
        with _probe(limit) as is_heard:
            while not is_over.is_set():
                if is_heard():
                    last_heard = time.monotonic()
                elif time.monotonic() - last_heard > limit and not is_over.is_set():
                    on_silence()
                is_over.wait(limit / 6)

    threading.Thread(target=copy_context().run, args=[monitor], daemon=True).start()
    try:
        yield
    finally:
        is_over.set()
