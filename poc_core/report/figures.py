"""Figures that stand alone, with their text set by Matplotlib."""

import io
from collections.abc import Mapping
from pathlib import Path
from textwrap import fill

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from poc_core.errors import InputError, suggest
from poc_core.model import Floats
from poc_core.report.charts import Listing
from poc_core.report.forest import ALONE, ANSWER, forests
from poc_core.report.formats import clipped
from poc_core.report.marks import BLUE, GREY, INK, PALE, RED
from poc_core.report.questions import questions
from poc_core.report.run import Run
from poc_core.report.subgroups import Subgroups
from poc_core.results.run import FinishedRun

POPULATIONS = 100

_METHODS = {"sharp": "Sharp bounds", "li-pearl": "Li and Pearl's theorems"}


class ShownFigure(Figure):
    """Shows itself in a notebook, even one that has not imported pyplot."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def plot(result: FinishedRun, name: str) -> Figure:
    run = Run(result)
    asked = {each.name: each for each in questions(run)}
    if name not in asked:
        fix = suggest(name, asked) if asked else "This run has none."
        raise InputError(f"There is no query, action, plan or effect called {name!r}. {fix}")
    topics = [asked[name]]
    (forest,) = forests(run, topics, Subgroups.of(run, topics))
    return _figure(forest.listing, f"{name}\n{fill(topics[0].wording.title.striptags(), 90)}")


def _figure(listing: Listing, title: str) -> Figure:
    rows, chart = listing.rows, listing.chart
    figure = ShownFigure(figsize=(9, 2 + 0.36 * len(rows)), layout="constrained")
    figure.suptitle(title, fontsize=11, parse_math=False)
    axes = figure.add_subplot(
        xlim=(chart.x.start, chart.x.stop), ylim=(chart.y.start, chart.y.stop)
    )
    for mark in chart.layers:
        axes.add_patch(mark)
    axes.set_xticks(*zip(*chart.x.ticks, strict=True))
    axes.set_yticks(range(len(rows)), [clipped(row.label, 50) for row in rows], parse_math=False)
    for text, row in zip(axes.get_yticklabels(), rows, strict=True):
        text.set(
            weight="bold" if row.is_main else "normal", style="normal" if row.cells else "italic"
        )
    numbers = axes.secondary_yaxis("right")
    numbers.set_yticks(range(len(rows)), [row.cells[0] if row.cells else "" for row in rows])
    for each in (axes, numbers):
        each.tick_params(length=0)
        each.spines[:].set_visible(False)
    axes.set_xlabel(listing.unit)
    keys = {ANSWER: Line2D([], [], c=BLUE, lw=7), ALONE: Line2D([], [], c=GREY, ls="--")}
    handles = [keys.get(heading, Line2D([], [], c=INK, lw=1.2)) for heading in listing.headings]
    figure.legend(handles, listing.headings, loc="outside lower center", ncols=3, frameon=False)
    return figure


def simulation(query: str, truth: Floats, ends: Mapping[str, tuple[Floats, Floats]]) -> Figure:
    figure = Figure(figsize=(9, 1.2 + 3 * len(ends)), layout="constrained")
    shown = np.argsort(truth[:POPULATIONS])
    x, panels = 1 + np.arange(len(shown)), figure.subplots(len(ends), sharey=True, squeeze=False)
    for axes, (method, (lower, upper)) in zip(panels[:, 0], ends.items(), strict=True):
        low, high = lower[shown], upper[shown]
        axes.vlines(x, low, high, color=PALE, lw=3)
        axes.plot(x, high, "v", c=BLUE, ms=4, label="upper bound")
        axes.plot(x, low, "^", c=BLUE, ms=4, label="lower bound")
        axes.plot(x, (low + high) / 2, "_", c=INK, ms=5, label="midpoint")
        axes.plot(x, truth[shown], "o", c=RED, ms=3, label="true value")
        axes.set_title(_METHODS.get(method, method), loc="left", fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("Simulated population, in order of its true value")
    title = f"{query}\nin {len(shown)} of {len(truth):,} simulated populations"
    figure.suptitle(title, parse_math=False)
    keys = axes.get_legend_handles_labels()
    figure.legend(*keys, loc="outside lower center", ncols=4, frameon=False)
    return figure


def save(figure: Figure, path: Path) -> None:
    if path.suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
        raise InputError(f"{path}: name the figure with an ending such as .png, .svg or .pdf.")
    figure.savefig(path, dpi=150)
