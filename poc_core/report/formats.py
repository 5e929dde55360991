"""How numbers and lists are written."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from markupsafe import Markup


class Cell(NamedTuple):
    """A number in a table: as it is read, and as it is sorted."""

    text: str
    value: float | None
    aside: str = ""
    """A second, smaller line."""


Table = list[dict[str, Cell | str]]
"""Rows, each by heading."""


@dataclass(frozen=True)
class Format:
    scale: int = 1
    suffix: str = ""
    unit: str = ""
    """Said once, after a whole range."""
    signed: bool = False
    decimals: int = 0

    def fitted(self, least: float | None, most: float | None) -> Self:
        """With enough decimals for numbers in this range, and to tell its ends apart."""
        ends = [end for end in (least, most) if end is not None and math.isfinite(end)]
        if not (size := max(map(abs, ends), default=0) * self.scale):
            return self
        least, most = min(ends), max(ends)
        digits = 2 if self.scale == 100 else 3
        decimals = max(self.decimals, digits - 1 + _place(size))
        if most > least:
            decimals = max(decimals, min(_place((most - least) * self.scale), decimals + 3))
        return replace(self, decimals=decimals)

    def __call__(self, value: float) -> str:
        if math.isinf(value):
            return self._written(value, "f").replace("inf", "∞")
        value, decimals = value * self.scale + 0.0, self.decimals
        # Rounding must not turn "rare" into "never", nor "nearly all" into "all".
        gap = min(abs(value), abs(100 - value)) if self.suffix else abs(value)
        if gap > 1e-11 and not round(gap, decimals):
            decimals = _place(round(gap, 11))
        return self._written(value, f".{decimals if gap else 0}f")

    def plain(self, value: float) -> str:
        """Unrounded, for a number that is round already, such as a weight or a count."""
        return self._written(value * self.scale + 0.0, ".13g")

    def short(self, value: float) -> str:
        """For an axis, which has no room for many zeros."""
        for size, letters in ((1e9, "bn"), (1e6, "M")):
            if abs(value) >= size:
                return self.plain(value / size) + letters
        return self.plain(value)

    def span(self, lower: float, upper: float) -> str:
        return " to ".join(dict.fromkeys((self(lower), self(upper))))

    @property
    def brief_unit(self) -> str:
        return self.unit.replace("percentage ", "")

    def cell(self, value: float | None) -> Cell:
        return Cell("" if value is None else self(value) + self.brief_unit, value)

    def _written(self, value: float, precision: str) -> str:
        sign = "+" if self.signed and value else ""
        return f"{value:{sign},{precision}}{self.suffix}".replace("-", "\N{MINUS SIGN}")


def _place(size: float) -> int:
    """The decimal place of the first digit."""
    return -math.floor(math.log10(size))


SHARE = Format(100, "%", decimals=1)
POINTS = Format(100, unit=" percentage points", signed=True, decimals=1)
NUMBER = Format()
RATIO = Format(decimals=2)
CHANGE = Format(signed=True)


def counted(number: float, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def label(text: object) -> Markup:
    """A user's word in one of our sentences, isolated in case it runs right to left."""
    return Markup("<bdi>{}</bdi>").format(text)


def series(items: Sequence[str], word: str = "and") -> Markup:
    """Such as "a, b and c"."""
    head = Markup(", ").join(items[:-1])
    return Markup(f" {word} ").join([head, items[-1]] if head else items)
