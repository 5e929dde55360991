"""Real servers on loopback, started by the tests that need them."""

import os
import shutil
import socket
import time

import pytest


def program(name, *folders):
    """The path of a program. Without it the test is skipped, except in CI, where it fails."""
    search = os.pathsep.join([*map(str, folders), os.environ.get("PATH", "")])
    if not (found := shutil.which(name, path=search)):
        stop = pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip
        stop(f"the program {name!r} is not installed")
    return found


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_for(condition, what, seconds=180):
    """The condition's first true value. The limit is generous, for loaded machines."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.2)
    return value
