"""One thread inside BLAS and OpenMP, whose sums would otherwise vary with the number of threads."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import OpenBLASController, ThreadpoolController

_lock = threading.Lock()
_limits = ExitStack()
_users = 0


@contextmanager
def one_thread() -> Iterator[None]:
    """BLAS's limit holds for the whole process, so only the last caller to leave lifts it."""
    global _users
    with _turn():
        libraries = ThreadpoolController()
        _limits.enter_context(libraries.select(user_api="blas").limit(limits=1))
        _users += 1
    try:
        with libraries.select(user_api="openmp").limit(limits=1):
            yield
    finally:
        with _turn():
            _users -= 1
            if not _users:
                _limits.close()


@contextmanager
def _turn() -> Iterator[None]:
    """threadpoolctl silently ignores every thread but the one that last set OpenBLAS's limit."""
    with _lock:
        OpenBLASController.clear_controlling_thread(force=True)
        try:
            yield
        finally:
            OpenBLASController.clear_controlling_thread()
