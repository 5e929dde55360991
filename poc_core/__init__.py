"""Bounds on probabilities of causation, unit selection and plan evaluation."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from poc_core.errors import ConflictError, InputError, PocError, ServiceError

if TYPE_CHECKING:
    from poc_core.api import analyze, ask, assign, load, run
    from poc_core.arrays import Bounds, bound
    from poc_core.result import Result

__version__ = "0.2.0"
__all__ = [
    "Bounds",
    "ConflictError",
    "InputError",
    "PocError",
    "Result",
    "ServiceError",
    "analyze",
    "ask",
    "assign",
    "bound",
    "load",
    "run",
]

_HOMES = {
    "api": ("analyze", "ask", "assign", "load", "run"),
    "arrays": ("Bounds", "bound"),
    "result": ("Result",),
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `poc --help` waits for no numerical library."""
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
