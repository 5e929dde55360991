"""Whether a Prefect server is there, and still there."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context

from prefect.settings import (
    PREFECT_API_REQUEST_TIMEOUT,
    PREFECT_CLIENT_MAX_RETRIES,
    get_current_settings,
    temporary_settings,
)

from poc_core.flows.patience import patience


def is_configured() -> bool:
    return bool(get_current_settings().api.url)


def answers(limit: float = 30) -> bool:
    from prefect.client.orchestration import get_client

    with (
        temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0, PREFECT_API_REQUEST_TIMEOUT: limit}),
        get_client(sync_client=True) as client,
    ):
        return client.api_healthcheck() is None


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
