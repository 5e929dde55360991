"""A Prefect server with a home of its own."""

import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest

from services import free_port, wait_for

_PREFECT = "import gc; gc.set_threshold(200_000, 20, 20); from prefect.cli import app; app()"
_UNUSED = (
    *("CANCELLATION_CLEANUP", "CLEANUP_RECONCILER", "FOREMAN", "LATE_RUNS"),
    *("PAUSE_EXPIRATIONS", "REPOSSESSOR", "TRIGGERS"),
)
"""Services that would poll the database throughout, for things that no test makes."""


@dataclass
class Server:
    home: Path
    url: str

    @property
    def env(self):
        """The environment for a client of this server."""
        return os.environ | {"PREFECT_HOME": str(self.home), "PREFECT_API_URL": self.url}

    def find(self, kind, **filters):
        """Records of one kind, such as `flow_runs`, by the REST API's filters."""
        response = httpx.post(f"{self.url}/{kind}/filter", json=filters, timeout=60)
        return response.raise_for_status().json()

    def is_up(self):
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/health").is_success


@pytest.fixture(scope="package")
def prefect_server(tmp_path_factory):
    home, port = tmp_path_factory.mktemp("prefect"), free_port()
    server = Server(home, f"http://127.0.0.1:{port}/api")
    command = [
        *(sys.executable, "-c", _PREFECT),
        *("server", "start", "--no-ui", "--host=127.0.0.1", f"--port={port}"),
    ]
    quiet = {"DO_NOT_TRACK": "1", "PREFECT_SERVER_ANALYTICS_ENABLED": "false"}
    prompt = {"PREFECT_SERVER_SERVICES_SCHEDULER_RECENT_DEPLOYMENTS_LOOP_SECONDS": "1"}
    idle = {f"PREFECT_SERVER_SERVICES_{name}_ENABLED": "false" for name in _UNUSED}
    with (
        (home / "server.log").open("w") as log,
        subprocess.Popen(
            command, env=server.env | quiet | prompt | idle, stdout=log, stderr=log
        ) as process,
    ):
        try:
            wait_for(lambda: server.is_up() or process.poll() is not None, "Prefect's server")
            assert process.poll() is None, (home / "server.log").read_text()
            yield server
        finally:
            process.terminate()
