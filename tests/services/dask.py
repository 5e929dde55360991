"""A Dask cluster of two worker processes, each restarted if it dies."""

import logging

import dask
import pytest

from services.forked import warm_parent

_SETTINGS = {
    "distributed.worker.multiprocessing-method": "forkserver",
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "1h",
}


@pytest.fixture(scope="package")
def dask_cluster():
    from distributed import LocalCluster

    warm_parent()
    with (
        dask.config.set(_SETTINGS),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        yield cluster
