"""Matplotlib draws a chart's marks, and the page sets its text.

So labels wrap on a phone, come out in any script, and cost no layout time here.
"""

import io
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from markupsafe import Markup
from matplotlib.backends.backend_svg import RendererSVG
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox, BboxTransform

from poc_core.report.formats import Format
from poc_core.report.marks import GREY, GRID, strokes


@dataclass(frozen=True)
class Axis:
    start: float
    stop: float
    ticks: tuple[tuple[float, str], ...] = ()

    @classmethod
    def around(cls, values: Iterable[float], written: Format) -> Self:
        """From one round number to another. A change is always seen against zero."""
        shown = [*filter(math.isfinite, values), *[0.0] * written.signed] or [0.0, 1.0]
        low, high = min(shown), max(shown)
        if high - low <= 1e-9 * abs(high):
            low, high = min(low, 0), max(high, 0) if low else 1
        ticks = MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]).tick_values(low, high)
        ticks = np.where(np.isclose(np.divide(ticks, high - low), 0), 0, ticks).tolist()
        margin = 0.04 * (ticks[-1] - ticks[0])
        labelled = tuple((tick, written.short(tick)) for tick in ticks)
        return cls(ticks[0] - margin, ticks[-1] + margin, labelled)

    def held(self, value: float) -> float:
        """An infinite end runs to the edge."""
        return min(max(value, self.start), self.stop)

    def percent(self, value: float) -> float:
        return round(100 * (value - self.start) / (self.stop - self.start), 2)


@dataclass(frozen=True)
class Chart:
    x: Axis
    y: Axis
    """From bottom to top."""
    marks: Sequence[Patch]
    size: tuple[int, int] = (640, 400)

    @property
    def layers(self) -> list[Patch]:
        """The marks, over a grid in which zero stands out."""
        x, y = self.x, self.y
        grid = [(at, ((at, y.start), (at, y.stop))) for at, _ in x.ticks]
        grid += [(at, ((x.start, at), (x.stop, at))) for at, _ in y.ticks]
        zero = strokes([line for at, line in grid if not at], GREY, 1)
        return [strokes([line for at, line in grid if at], GRID, 1), zero, *self.marks]

    def svg(self) -> Markup:
        """It stretches to fill its box in the page, and holds no text of users'."""
        data = Bbox([[self.x.start, self.y.start], [self.x.stop, self.y.stop]])
        onto_page = BboxTransform(data, Bbox.from_bounds(0, 0, *self.size))
        text = io.StringIO()
        unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        renderer = RendererSVG(*self.size, text, metadata=unsigned)  # type: ignore[no-untyped-call]
        for mark in self.layers:
            mark.set_transform(onto_page)
            mark.draw(renderer)
        renderer.finalize()  # type: ignore[no-untyped-call]
        paths = re.findall("<path .*?/>", text.getvalue(), re.DOTALL)
        frame = '<svg viewBox="0 0 {} {}" preserveAspectRatio="none" aria-hidden="true">{}</svg>'
        return Markup(frame.format(*self.size, " ".join("".join(paths).split())))


@dataclass(frozen=True)
class Row:
    """A line of a `Listing`. One without cells is a heading."""

    label: str
    cells: tuple[str, ...] = ()
    aside: str = ""
    is_main: bool = False


@dataclass(frozen=True)
class Listing:
    """A chart with a line of text beside each mark. Row `i` is at height `i`, counted downwards."""

    headings: tuple[str, ...]
    rows: Sequence[Row]
    chart: Chart
    unit: str = ""

    @classmethod
    def of(
        cls,
        headings: Sequence[str],
        rows: Sequence[Row],
        x: Axis,
        marks: Sequence[Patch],
        unit: str,
    ) -> Self:
        return cls(
            tuple(headings), rows, Chart(x, Axis(len(rows) - 0.5, -0.5), marks), unit.strip()
        )
