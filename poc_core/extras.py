"""Optional dependencies, imported when a study first needs them."""

from importlib import import_module
from types import ModuleType

from poc_core.errors import InputError


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or say how to install the extra that brings it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs the {extra!r} extra: the package {error.name or module!r} is missing. "
            f'In a clone of poc-core, run: pip install ".[{extra}]"'
        ) from None
