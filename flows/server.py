"""Whether a Prefect server is there, and still there."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context

from prefect.events.worker import EventsWorker
from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, get_current_settings, temporary_settings

from poc_core.flows.patience import patience


def is_configured() -> bool:
    return bool(get_current_settings().api.url)


def answers(limit: float = 30) -> bool:
    from prefect.client.orchestration import get_client

    with (
        temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0}),
        get_client({"timeout": limit}, sync_client=True) as client,  # never the flow's own
    ):
        return client.api_healthcheck() is None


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
        while not answers(limit):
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
        while not is_over.wait(limit / 6):
            if answers(limit):
                last_heard = time.monotonic()
            elif time.monotonic() - last_heard > limit and not is_over.is_set():
                on_silence()

    threading.Thread(target=copy_context().run, args=[monitor], daemon=True).start()
    try:
        yield
    finally:
        is_over.set()
