"""A Prefect server for one run. Run as a module, this file is that server.

Prefect's own temporary server outlives a parent that is killed. This one reads a pipe from its
parent, which the system closes however the parent ends. Its imports are the longest part of a small
run, so it is started before the parent knows that it is needed, and then waits for a word to go on.
"""

import gc
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO

from poc_core.errors import PocError
from poc_core.flows.ending import end_now

_PATIENCE = 300
"""Seconds for a start, of which the first also builds Prefect's database."""

_PORT = b"poc-core listens on "

_RECORDS_ONLY = {
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
    "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "false",
}
"""It registers no blocks and runs no automations, which would take a fifth of its start."""

_ASKED = {
    "admin",
    "artifacts",
    "csrf-token",
    "events",
    "flow_run_states",
    "flow_runs",
    "flows",
    "logs",
}
"""The parts of Prefect's API that a run calls."""

if sys.platform == "win32":
    _OWN_GROUP = subprocess.CREATE_NEW_PROCESS_GROUP
else:
    _OWN_GROUP = 0


@dataclass
class TemporaryServer:
    process: "subprocess.Popen[bytes]"
    log: IO[bytes]
    is_wanted: bool = False

    def go_on(self) -> None:
        """Until now it has touched no database, and may be killed."""
        assert self.process.stdin
        self.is_wanted = True
        with suppress(OSError):  # it has failed, as `address` will say
            self.process.stdin.write(b"\n")

    def address(self) -> str:
        """Waits until it is ready."""
        assert self.process.stdout
        limit = threading.Timer(_PATIENCE, self.process.kill)
        limit.daemon = True
        limit.start()
        try:
            for line in self.process.stdout:
                if line.startswith(_PORT):
                    return f"http://127.0.0.1:{int(line.removeprefix(_PORT))}/api"
        finally:
            limit.cancel()
        raise PocError(self.failure("did not start"))

    def failure(self, what: str) -> str:
        from prefect.settings import get_current_settings

        self.log.seek(0)
        lines = reversed(self.log.read().decode(errors="replace").splitlines())
        reason = next((line for line in lines if "Error" in line), "no answer")
        return (
            f"Prefect's temporary server {what}: {reason}\n"
            f"Its files are in {get_current_settings().home}. Set PREFECT_HOME to use another "
            "folder, or add --direct to run without Prefect."
        )

    def stop(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()
        if self.is_wanted:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(60)
        self.process.kill()
        self.process.wait()


@contextmanager
def temporary_server() -> Iterator[TemporaryServer]:
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,  # after Ctrl-C it must still record how the run ended
            creationflags=_OWN_GROUP,
        )
        assert process.stdout
        server = TemporaryServer(process, log)
        with process.stdout:
            try:
                yield server
            finally:
                server.stop()


def _serve() -> None:
    gc.disable()  # the imports make a million objects that never die
    # Libraries must not see the pipes: one would fill, and on Windows a read of standard input
    # blocks the loading of any library that looks at it.
    from_parent, to_parent = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    for name, value in _RECORDS_ONLY.items():
        os.environ.setdefault(name, value)

    import uvicorn
    from filelock import FileLock
    from prefect.server.api import server as api
    from prefect.settings import get_current_settings

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            # Two first runs would both build the database.
            with FileLock(get_current_settings().home / "poc-startup.lock"):
                await super().startup(sockets)
            gc.freeze()
            gc.enable()
            if self.started:
                with suppress(OSError):  # the parent is gone
                    os.write(to_parent, b"%s%d\n" % (_PORT, listener.getsockname()[1]))

    def follow_parent() -> None:
        os.read(from_parent, 1)
        server.should_exit = True

    if not os.read(from_parent, 1):
        return
    gc.freeze()
    # FastAPI builds a router's routes when a request first passes it, so the unused ones go last.
    if routers := getattr(api, "API_ROUTERS", None):
        vars(api)["API_ROUTERS"] = sorted(routers, key=lambda it: it.prefix[1:] not in _ASKED)
    app = api.create_app(ephemeral=True)
    server = Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=5))
    listener = socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=follow_parent, daemon=True).start()
    server.run([listener])
    end_now(0)  # the database is closed, and the parent waits


if __name__ == "__main__":
    _serve()
