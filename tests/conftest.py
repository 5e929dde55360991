"""What all tests share, and how two workers divide them."""

import gc
import os
from functools import cache
from pathlib import Path

import pytest

TESTS = Path(__file__).parent

# Each worker has one core, and idle threads would spin on the other's. Commands get all of Polars'.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("POLARS_MAX_THREADS", "1")
gc.set_threshold(200_000, 20, 20)  # as `poc` does

pytest_plugins = ["services.postgres", "services.s3"]


def pytest_collection_finish():
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a server or a finished run stay on one worker.

    The longest group starts first. Beside it go the tests that need few kernels, so that the two
    workers do not both compile the same ones.
    """
    for item in items:
        group = item.path.parent.name
        if "runs" in item.fixturenames or group == "report":
            group = "report"
        elif group != "operations":
            group += f".{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(group))
    first = {"operations": 0, "records": 1, "report": 2}
    items.sort(key=lambda item: first.get(item.path.parent.name, len(first)))


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    """Runs an example, once."""
    import poc_core as poc

    return cache(lambda name: poc.run(TESTS.parent / "data" / name, tmp_path_factory.mktemp(name)))
