"""The colours and the lines that charts are made of."""

from collections.abc import Sequence

import numpy as np
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path

INK, BLUE, PALE, GREY, GRID, RED = "#1b2430", "#1f5fa8", "#c9dcf2", "#7c8594", "#e2e6ec", "#b3261e"

Point = tuple[float, float]
Segment = tuple[Point, Point]


def strokes(
    segments: Sequence[Segment], colour: str, width: float, *, dashed: bool = False
) -> Patch:
    """Any number of straight lines, as one mark."""
    codes = np.tile([Path.MOVETO, Path.LINETO], len(segments))
    path = Path(np.reshape(segments, (-1, 2)), codes)
    path.should_simplify = False
    style = "--" if dashed else "-"
    return PathPatch(path, fill=False, ec=colour, lw=width, ls=style, capstyle="butt")


def across(start: float, stop: float, height: float) -> Segment:
    return (start, height), (stop, height)


def upright(at: float, middle: float, reach: float) -> Segment:
    return (at, middle - reach), (at, middle + reach)
