"""The Prefect server that a command talks to: the user's, or else a temporary one.

Prefect's own temporary server outlives a parent that is killed. This one reads a pipe from its
parent, which the kernel closes however the parent ends. Run as a module, this file is that server.
"""

import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import httpx
from prefect.settings import get_current_settings

from poc_core.errors import PocError

_PATIENCE = 300
"""Seconds for a start, of which the first also builds Prefect's database."""


def is_configured() -> bool:
    return bool(get_current_settings().api.url)


def answers() -> bool:
    from prefect.client.orchestration import get_client

    with get_client(sync_client=True) as client:
        return client.api_healthcheck() is None


@contextmanager
def temporary_server(meanwhile: Callable[[], object]) -> Iterator[str]:
    """Yield the server's address. `meanwhile` is work to do while it starts."""
    with tempfile.TemporaryFile("w+") as log:
        # The port is ours before the server starts, so requests simply queue until it is ready.
        with socket.create_server(("127.0.0.1", 0)) as listener:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
            server = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(listener.fileno())],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[listener.fileno()],
                start_new_session=True,  # after Ctrl-C it must still record how the run ended
            )
        try:
            meanwhile()
            try:
                httpx.get(f"{url}/health", timeout=_PATIENCE, trust_env=False)
            except httpx.TransportError:
                log.seek(0)
                raise PocError(_no_start(log.read())) from None
            yield url
        finally:
            _stop(server)


def _no_start(log: str) -> str:
    reason = next((line for line in reversed(log.splitlines()) if "Error" in line), "no answer")
    return (
        f"Prefect's temporary server did not start: {reason}\n"
        f"Its files are in {get_current_settings().home}. Set PREFECT_HOME to use another folder, "
        "or add --direct to run without Prefect."
    )


def _stop(server: "subprocess.Popen[bytes]") -> None:
    try:
        server.communicate(timeout=60)
    except subprocess.TimeoutExpired:
        server.kill()
        server.wait()


def _serve(descriptor: int) -> None:
    import uvicorn
    from filelock import FileLock

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            # Two first runs would both build the database.
            with FileLock(get_current_settings().home / "poc-startup.lock"):
                await super().startup(sockets)

    def app() -> object:
        from prefect.server.api.server import create_app

        return create_app(ephemeral=True, final=True)

    def follow_parent() -> None:
        sys.stdin.read()
        server.should_exit = True

    config = uvicorn.Config(app, factory=True, log_level="error", timeout_graceful_shutdown=5)
    server = Server(config)
    threading.Thread(target=follow_parent, daemon=True).start()
    server.run([socket.socket(fileno=descriptor)])


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
