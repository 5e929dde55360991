"""The errors that users see. Each carries its exit code and prints without a traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from itertools import islice
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathlib import Path


class PocError(Exception):
    """A failure of the machine or of a service."""

    exit_code = 1


class ServiceError(PocError):
    """A fault of a service that may pass, so a scheduled run tries again."""


class InputError(PocError, ValueError):
    """One or more of the user's mistakes, each with its place, its value and its fix."""

    exit_code = 2

    @property
    def problems(self) -> tuple[str, ...]:
        return self.args

    def __str__(self) -> str:
        return "\n".join(self.problems)


class AllocationError(InputError):
    """The trial's records are well formed, but were not allocated as the study says."""


class ConflictError(PocError):
    """The sources cannot describe one population. `folder` holds the run, for inspection."""

    exit_code = 3

    def __init__(self, message: str, folder: "Path | None" = None) -> None:
        super().__init__(message)
        self.folder = folder


class HeldError(ConflictError):
    """A scheduled run found far fewer rows than the one before, and waits to be accepted."""


class Problems:
    """Gathers mistakes, so that users hear of all of them at once."""

    def __init__(self) -> None:
        self.found: list[str] = []

    def add(self, problem: str) -> None:
        self.found.append(problem)

    @contextmanager
    def at(self, place: str = "") -> Iterator[None]:
        """Keep an `InputError` raised in the block, with `place` before each of its problems."""
        try:
            yield
        except InputError as error:
            self.found += [f"{place}: {text}" if place else text for text in error.problems]

    def raise_any(self) -> None:
        if self.found:
            raise InputError(*dict.fromkeys(self.found))


def printable(text: str) -> str:
    """Users' text must not steer a terminal."""
    return "".join(mark if mark.isprintable() or mark == "\n" else "?" for mark in text)


def listed(names: Iterable[str], most: int = 12) -> str:
    shown = list(islice(names, most + 1))
    return ", ".join(map(repr, shown[:most])) + (", ..." if len(shown) > most else "")


def suggest(name: str, known: Iterable[str]) -> str:
    """The fix for an unknown name: the nearest known one, or else the choices."""
    choices = {choice.casefold(): choice for choice in known}
    if nearest := get_close_matches(name.casefold(), choices, n=1):
        return f"Did you mean {choices[nearest[0]]!r}?"
    return f"The choices are {listed(choices.values())}."
