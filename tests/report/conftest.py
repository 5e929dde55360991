from functools import cache

import pytest

import poc_core as poc
from report.studies import DATA


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    """Runs an example, once."""
    return cache(lambda name: poc.run(DATA / name, tmp_path_factory.mktemp(name)))
