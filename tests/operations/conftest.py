import os
import tempfile

import pytest
from services.dask import dask_cluster  # noqa: F401
from services.prefect import prefect_server  # noqa: F401

import poc_core.flows  # noqa: F401  (it turns Prefect's telemetry off)
from operations.archive import KINDS, Archive
from operations.project import Project

# Prefect reads these when it is imported, and no test may reach a developer's own server.
_HOME = tempfile.TemporaryDirectory(prefix="poc-prefect-")
os.environ["PREFECT_HOME"] = _HOME.name
os.environ.pop("PREFECT_API_URL", None)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(params=KINDS)
def archive(request, tmp_path):
    return Archive(request.param, request, tmp_path / "shared")


@pytest.fixture
def in_prefect(prefect_server):  # noqa: F811
    """Flows that run in this process report to the test server."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker
    from prefect.settings import PREFECT_API_URL, temporary_settings

    with temporary_settings({PREFECT_API_URL: prefect_server.url}):
        yield prefect_server
        EventsWorker.drain_all()
        APILogWorker.drain_all()
