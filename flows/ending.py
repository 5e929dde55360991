"""How the `poc` process ends when something that it waits for does not.

Python runs a signal's handler only when the main thread is free, and then waits for every other
thread. A driver's call or a dead server can hold either for ever. Ending at once is safe, since a
run survives being killed.
"""

import atexit
import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from typing import NoReturn

grace = 10
"""Seconds in which to clean up, and to tell Prefect how the run ended."""

is_stuck = threading.Event()
"""Set once some thread is known to wait for a service that is gone."""

_codes: list[int] = []


def end_on_signals() -> None:
    """After SIGTERM or Ctrl-C the process has `grace` seconds left, whatever it is doing."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    ours, theirs = socket.socketpair()
    theirs.setblocking(False)
    signal.set_wakeup_fd(theirs.detach())  # written to at once, by the handler's half in C

    def listen() -> None:
        while (number := ours.recv(1)[0]) not in (signal.SIGTERM, signal.SIGINT):
            pass
        time.sleep(grace)
        os._exit(128 + number)

    threading.Thread(target=listen, daemon=True).start()


def end_with(code: int) -> NoReturn:
    if is_stuck.is_set():
        end_now(code)
    _codes.append(code)
    sys.exit(code)


def skip_teardown() -> None:
    """Call this first. The process then ends as soon as all other exit handlers have run.

    Python's teardown is slow, and aborts if a library's thread is still in compiled code.
    """
    atexit.register(lambda: _codes and end_now(_codes[-1]))


def end_now(code: int) -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(code)
