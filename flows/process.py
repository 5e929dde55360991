"""Settings for a process that is wholly ours. A library has no right to make them."""

import ctypes
import gc
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

HIDDEN = {"hypothesis", "pandas", "sklearn"}
"""No command needs these, but Pandera, Arrow and LightGBM spend a second on them if found."""

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
"""Of glibc's `mallopt`."""


class _Finder(PathFinder):
    @classmethod
    def find_spec(
        cls, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return None if fullname in HIDDEN else super().find_spec(fullname, path, target)


def tune() -> None:
    # Our stages already use every core, and BLAS's idle threads would spin beside them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make a million objects that never die. Searching them takes much of a short run.
    gc.set_threshold(200_000, 20, 20)
    sys.meta_path[:] = [_Finder if each is PathFinder else each for each in sys.meta_path]
    # Each block's arrays then take the last block's memory, and no fresh pages from the system.
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_MMAP_THRESHOLD, 1 << 25)
        mallopt(_TRIM_THRESHOLD, 1 << 27)
