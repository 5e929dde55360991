"""The one way that this package compiles a loop."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
import numpy as np

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile on first use, without the GIL, and keep the machine code on disk.

    Numba notices changes only in a kernel's own file, so kernels call no other file's kernels.
    """
    if numba.config.DISABLE_JIT:  # hashes overflow on purpose, and machine code does not warn
        return np.errstate(all="ignore")(function)
    compiled = numba.njit(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    with suppress(RuntimeError):  # no writable folder: every process compiles for itself
        compiled.enable_caching()
    return cast(F, compiled)


def subroutine(function: F) -> F:
    """A loop that only kernels call. It needs no wrapper for Python, which is slow to compile."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(F, numba.njit(function, error_model="numpy", **options))


def inlined(function: F) -> F:
    """A part of other kernels, compiled into them: a call would count references to each array."""
    return cast(F, numba.njit(function, inline="always"))


@kernel
def load_compiler() -> None:
    """Numba takes half a second over the first kernel that it meets, even over this one."""
