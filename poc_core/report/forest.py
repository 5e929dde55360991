"""Forest plots: bounds thick, intervals thin, and no dot, since no point in between is likelier."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from poc_core.report.answers import STATUSES
from poc_core.report.charts import BLUE, GREY, INK, Axis, Listing, Row, across, strokes, upright
from poc_core.report.formats import Format, counted
from poc_core.report.run import EVERYONE, Ends, Run
from poc_core.report.subgroups import Subgroups
from poc_core.report.topic import Topic
from poc_core.report.trial_alone import TrialAlone, key


@dataclass(frozen=True)
class Line:
    """One answer. Without a status, a heading."""

    label: str
    status: str | None = None
    ends: Ends | None = None
    alone: Ends | None = None
    """The trial's own answer."""
    aside: str = ""


@dataclass(frozen=True)
class Forest:
    topic: Topic
    listing: Listing
    remark: str | None
    """What the registry added."""


def forests(run: Run, topics: Sequence[Topic], subgroups: Subgroups) -> list[Forest]:
    plotted = {topic.name: subgroups.plotted(run, topic.name) for topic in topics}
    wanted = [rows for each in topics if each.query for rows in plotted[each.name].values()]
    alone = TrialAlone.of(run, topics, wanted)
    found = []
    for topic in topics:
        lines = _lines(run, topic, plotted[topic.name], alone)
        listing = draw(run, lines, topic.wording.format, has_total=True)
        found.append(Forest(topic, listing, _added(topic, lines[0], alone)))
    return found


def _lines(
    run: Run, topic: Topic, plotted: Mapping[str, pl.DataFrame], alone: TrialAlone
) -> list[Line]:
    def line(row: dict[str, Any]) -> Line:
        aside = [counted(row["units"], "unit")] if "units" in row else []
        aside += ["repaired"] * (row["status"] == "repaired" and "by" not in row)
        trial = alone.answers.get(key(row))
        return Line(row["subgroup"], row["status"], Ends.of(row), trial, ", ".join(aside))

    everyone = {"subgroup": EVERYONE, "units": int(run.strata["units"].sum())}
    lines = [line(run.everyone[topic.name] | everyone)]
    for heading, rows in plotted.items():
        lines += [Line(heading), *map(line, rows.iter_rows(named=True))]
    return lines


def _added(topic: Topic, everyone: Line, alone: TrialAlone) -> str | None:
    both, trial, written = everyone.ends, everyone.alone, topic.wording.format
    if alone.is_partial and topic.query:
        return "This run is large, so the trial alone is shown for the plotted subgroups only."
    if not (both and trial):
        return None
    before, after = (written.span(ends.lower, ends.upper) + written.unit for ends in (trial, both))
    if before == after:
        return "The registry adds nothing here: the trial alone gives the same range."
    return f"The trial alone gives {before}. With the registry, that becomes {after}."


def draw(run: Run, lines: Sequence[Line], written: Format, *, has_total: bool = False) -> Listing:
    """`has_total` says that the first line stands for all the others."""
    both = [(at, line.ends) for at, line in enumerate(lines) if line.ends]
    alone = [(at + 0.3, line.alone) for at, line in enumerate(lines) if line.alone]
    reach = [end for _, ends in both for end in (ends.ci_lower, ends.ci_upper)]
    reach += [end for _, ends in alone for end in (ends.lower, ends.upper)]
    marks = [strokes([across(e.ci_lower, e.ci_upper, at) for at, e in both], INK, 1.2)]
    for answers, colour, width, cap in ((both, BLUE, 9, 0.19), (alone, GREY, 2, 0.08)):
        bars = [across(ends.lower, ends.upper, at) for at, ends in answers]
        # The caps keep a range of no width in sight.
        caps = [upright(end, at, cap) for at, ends in answers for end in (ends.lower, ends.upper)]
        marks += [strokes(bars, colour, width, dashed=colour == GREY), strokes(caps, colour, 2)]
    headings = [
        "Range",
        *[f"{run.level} interval"] * bool(run.level),
        *["Trial alone"] * bool(alone),
    ]
    rows = [
        Row(line.label, _cells(line, written, headings), line.aside, has_total and not at)
        for at, line in enumerate(lines)
    ]
    return Listing.of(headings, rows, Axis.around(reach, written), marks, written.unit)


def _cells(line: Line, written: Format, headings: Sequence[str]) -> tuple[str, ...]:
    ends, alone = line.ends, line.alone
    if ends is None:
        return (STATUSES[line.status],) if line.status else ()
    known = {
        "Range": written.span(ends.lower, ends.upper),
        "Trial alone": written.span(alone.lower, alone.upper) if alone else "",
    }
    interval = written.span(ends.ci_lower, ends.ci_upper)
    return tuple(known.get(heading, interval) for heading in headings)
