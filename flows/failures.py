"""What a failure says: everything to the user, and nothing of a record to Prefect.

Prefect keeps an error's text in states and logs, and pickles the error itself. Those are read by
more people than the records are. So a text that may quote a record is withheld unless it is of a
form known to be safe, and a message that is added later is safe without anyone's care.
"""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from poc_core.errors import InputError, PocError, printable

_FULL = re.compile(
    r"No space left|Disk quota exceeded|Disc quota exceeded|not enough space on the disk"
    r"|disk is full"
)
"""Polars, DuckDB, SQLite and Delta Lake wrap the system's words in errors of their own."""

_SOURCE = r"(?:trial|registry|population): "
_SAFE = re.compile(
    rf"{_SOURCE}(?:there is no file or folder '[^']*'|'[^']*' holds no file of records"
    r"|there are no records|(?:[^:\n]*: )?Cannot connect)"
)
_PLACE = re.compile(rf"{_SOURCE}[^'\"\n]*?, row \d+(?:: in column '[^']*')?|{_SOURCE}")
_WITHHELD = (
    "The details may quote records, so Prefect does not keep them. They are on the standard "
    "error of the process that ran the flow, and `poc run STUDY --direct` shows them again."
)


@dataclass
class _Original:
    """Travels with a stand-in, in this process only."""

    error: Exception | None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Original, (None,)


def explained(error: Exception) -> PocError | None:
    """The error as its one message, if it is the user's or the machine's and no fault of ours."""
    if isinstance(error, PocError):
        return error
    if isinstance(error, MemoryError):
        return PocError(str(error) or "The machine ran out of memory.")
    if full := _FULL.search(str(error)):
        file = f" for {error.filename}" if isinstance(error, OSError) and error.filename else ""
        return PocError(
            f"A disk is full ({full[0]}{file}). Earlier runs are whole. Make room for the output "
            "folder and for temporary files, and run again."
        )
    return PocError(str(error)) if isinstance(error, OSError) else None


@contextmanager
def discreetly(*, has_records: bool) -> Iterator[None]:
    """Let out only errors that Prefect may keep. Until records are read, any text may be kept."""
    try:
        yield
    except Exception as error:
        kept = _stand_in(error) if has_records else explained(error) or error
        try:
            raise kept from None
        finally:
            if has_records:  # the library's error behind ours may quote the record
                kept.__context__ = None


def revealed(error: Exception) -> Exception:
    """The error that a stand-in stands for."""
    original: _Original | None = getattr(error, "_original", None)
    return (original and original.error) or error


def tell_in_full(error: Exception) -> None:
    """Not through `print` or a logger, which Prefect can forward."""
    if (original := revealed(error)) is not error:
        sys.stderr.write(f"{type(original).__name__}: {printable(str(original))}\n")


def report_unraisable(unraisable: "sys.UnraisableHookArgs") -> None:
    """A half-written file meets the full disk again as it is closed. That has been said once."""
    if not _FULL.search(str(unraisable.exc_value)):
        sys.__unraisablehook__(unraisable)


def omit_our_tracebacks() -> None:
    """Prefect logs a traceback for each failure. Ours say in their message all that there is."""
    for name in ("prefect.flow_runs", "prefect.task_runs", "prefect.engine"):
        logging.getLogger(name).addFilter(_without_traceback)


def _without_traceback(record: logging.LogRecord) -> bool:
    error = record.exc_info[1] if isinstance(record.exc_info, tuple) else None
    if isinstance(error, PocError) and explained(revealed(error)):
        record.exc_info = None
    return True


def _stand_in(error: Exception) -> Exception:
    if hasattr(error, "_original"):
        return error
    kept: Exception
    if isinstance(error, InputError):
        kept = type(error)(*dict.fromkeys(map(_outline, error.problems)), _WITHHELD)
    elif known := explained(error):
        return known
    else:
        kept = PocError(f"The run failed with {type(error).__name__}. {_WITHHELD}")
    vars(kept)["_original"] = _Original(error)
    return kept.with_traceback(error.__traceback__)


def _outline(problem: str) -> str:
    if safe := _SAFE.match(problem):
        return f"{safe[0]}."
    place = _PLACE.match(problem)
    return f"{place[0].removesuffix(': ') if place else 'The records'}: refused."
