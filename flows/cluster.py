"""Maps stages over a Dask cluster. Tasks carry paths; what they name is on the shared disk."""

import logging
import os
import pickle
import secrets
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from poc_core.errors import InputError, PocError, ServiceError
from poc_core.extras import require
from poc_core.flows.patience import patience
from poc_core.runner import Runner, cores

if TYPE_CHECKING:
    from distributed import Future
    from prefect_dask.task_runners import DaskTaskRunner

T = TypeVar("T")
R = TypeVar("R")

_PATIENCE = 30
"""Seconds to wait for running tasks, when their stage has failed."""

_UNDER_WAY = {"pending", "lost"}

_LOCAL = {
    "n_workers": cores(),
    "threads_per_worker": 1,
    "dashboard_address": "127.0.0.1:0",  # the default is open to the network
    "scheduler_kwargs": {"dashboard": False},
    "silence_logs": logging.CRITICAL,
    # Ctrl-C reaches the whole terminal. It is for us to stop the workers, with no tracebacks.
    "preload": [
        "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)",
        "from poc_core.flows.process import tune; tune()",
    ],
}

_UNWATCHED = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "5s",
}
"""A cluster of our own has no dashboard, for which Dask would sample every thread all the time."""


@contextmanager
def on_dask(address: str, scratch: Path) -> Iterator[Runner]:
    """A runner on the scheduler at `address`, or on a cluster of its own for "local"."""
    options = {"cluster_kwargs": _LOCAL} if address == "local" else {"address": address}
    cluster = partial(require("prefect_dask", "dask").DaskTaskRunner, **options)
    settings = require("dask", "dask").config.set(_UNWATCHED if address == "local" else {})
    with settings, ExitStack() as connection:
        yield (runner := Dask(cluster, connection, scratch))
        runner.leave()


@dataclass
class Dask:
    """Workers run plain functions, so they need no Prefect server and get none of its keys."""

    cluster: Callable[[], "DaskTaskRunner"]
    connection: ExitStack
    scratch: Path
    client: Any = None

    def call(self, stage: str, work: Callable[[], R]) -> R:
        return work()

    def map(self, stage: str, work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        self._connect()
        self.scratch.mkdir(exist_ok=True)
        spool = Path(tempfile.mkdtemp(dir=self.scratch))
        shared = _put(spool / "work", work)
        paths = [_put(spool / str(number), item) for number, item in enumerate(items)]
        ours = version("poc-core")
        futures = self.client.map(_do, paths, key=stage, pure=False, work=shared, wanted=ours)
        try:
            for future in futures:
                self._await(stage, future)
                answer = _answer(stage, future)
                yield _get(answer)
                answer.unlink()
        finally:
            # Dask cannot stop a running task, so wait: none may write after the run has let go.
            shared.unlink()  # those that have not started now end at once
            with suppress(Exception):
                if self._has_workers():
                    self._wait(futures, _PATIENCE)
            for future in futures:  # or a worker that comes later would be sent them
                future.release()
            shutil.rmtree(spool, ignore_errors=True)

    def leave(self) -> None:
        """Workers that outlive the run need not keep its last stage in memory."""
        with suppress(Exception):
            if self.client and self._has_workers():
                self.client.run(_forget, callback_timeout=min(patience(), 5))

    def _await(self, stage: str, future: "Future[Path]") -> None:
        """A task may take any time, but only while there is a worker to do it."""
        limit, last_seen = patience(), time.monotonic()
        while future.status in _UNDER_WAY:
            with suppress(TimeoutError, CancelledError):  # `_answer` tells of the second
                self._wait([future], 1)
            if future.status not in _UNDER_WAY or self._has_workers():
                last_seen = time.monotonic()
            elif time.monotonic() - last_seen > limit:
                raise ServiceError(
                    f"The Dask scheduler has shown no worker for {limit:g} s, in stage {stage!r}.\n"
                    "Start one with `dask worker ADDRESS`, or leave out --dask. If workers are "
                    "started on demand, set POC_PATIENCE to the seconds that they need."
                )

    def _wait(self, futures: Sequence["Future[Path]"], seconds: float) -> None:
        with self.client.as_current():
            require("distributed", "dask").wait(futures, timeout=seconds)

    def _has_workers(self) -> bool:
        """A scheduler that is silent or gone shows none."""
        with suppress(OSError):
            if self.client.status == "running":
                return bool(self.client.nthreads(callback_timeout=min(patience(), 5)))
        return False

    def _connect(self) -> None:
        """Connect within a stage, so that a new try can outlast a scheduler's restart."""
        if self.client and self.client.status == "running":
            return
        self.connection.close()
        cluster = self.connection.enter_context(self.cluster())
        try:
            self.client = cluster.client
        except OSError:
            raise ServiceError(f"No Dask scheduler answers at {cluster.address}.") from None
        except ValueError as error:
            raise InputError(f"--dask takes `local`, or tcp://HOST:PORT: {error}") from None


def _do(item: Path, *, work: Path, wanted: str) -> Path:
    """Runs on a worker; twice, if the first worker dies."""
    if (found := version("poc-core")) != wanted:
        raise InputError(f"A Dask worker has poc-core {found}. Install {wanted} on every worker.")
    if not os.access(work, os.R_OK):
        raise InputError(
            f"A Dask worker cannot read {work.parent}. Workers must see the output folder and "
            "the sources at the same paths as this process, and run as the same user."
        )
    return _put(item.with_suffix(f".{secrets.token_hex(4)}"), _shared(work)(_get(item)))


@lru_cache(maxsize=1)
def _shared(work: Path) -> Any:
    """A worker reads a stage's function once, and so keeps its models and its programs' bases."""
    return _get(work)


def _forget() -> None:
    _shared.cache_clear()


def _answer(stage: str, future: "Future[Path]") -> Path:
    from distributed import KilledWorker
    from distributed.client import FutureCancelledError

    try:
        return future.result()
    except KilledWorker:
        raise PocError(
            f"Several Dask workers died on one part of stage {stage!r}. Their logs say why; "
            "the usual cause is too little memory."
        ) from None
    except FutureCancelledError:
        raise ServiceError(f"The Dask scheduler was lost in stage {stage!r}.") from None


def _put(path: Path, value: object) -> Path:
    with path.open("wb") as file:
        pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
    return path


def _get(path: Path) -> Any:
    with path.open("rb") as file:
        return pickle.load(file)
