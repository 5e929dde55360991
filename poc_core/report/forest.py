"""Forest plots: bounds thick, intervals thin, and no dot, since no point in between is likelier."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any

import polars as pl

from poc_core.report.answers import STATUSES
from poc_core.report.charts import Axis, Listing, Row
from poc_core.report.formats import Format
from poc_core.report.marks import BLUE, GREY, INK, Segment, across, strokes, upright
from poc_core.report.run import WHOLE_POPULATION, Ends, Run
from poc_core.report.subgroups import Subgroups
from poc_core.report.topic import Topic
from poc_core.results.gathering import own_mix

ANSWER, ALONE = "Answer", "Trial alone"

Key = tuple[str, str | None, int]
"""The query, the `by` of a group or None for a stratum, and the `stratum_id`."""


@dataclass(frozen=True)
class Line:
    """One answer. Without a status, a heading."""

    label: str
    status: str | None = None
    ends: Ends | None = None
    alone: Ends | None = None
    """The trial's own answer."""
    aside: str = ""
    is_main: bool = False


@dataclass(frozen=True)
class ForestPlot:
    topic: Topic
    listing: Listing
    remark: str | None
    """The whole population's answer from the trial alone."""

    @property
    def shows_trial(self) -> bool:
        return ALONE in self.listing.headings


def forests(run: Run, topics: Sequence[Topic], subgroups: Subgroups) -> list[ForestPlot]:
    plotted = {topic.name: subgroups.plotted(run, topic) for topic in topics}
    alone = _trial_alone(run, plotted)
    return [_forest(run, topic, plotted[topic.name], alone) for topic in topics]


def side_by_side(run: Run, topics: Sequence[Topic], asides: Mapping[str, str]) -> Listing:
    """The whole population's answers to questions of one kind, on one scale."""
    lines = [
        Line(it.name, it.answer["status"], Ends.of(it.answer), aside=asides.get(it.name, ""))
        for it in topics
    ]
    finest = max((topic.wording.format for topic in topics), key=lambda each: each.decimals)
    return _listing(run, lines, finest)


def families(run: Run, topics: Sequence[Topic]) -> list[Listing]:
    """For each text that stands for several queries, those queries side by side."""
    found = defaultdict[tuple[str, Format], list[Topic]](list)
    for topic in (topic for topic in topics if topic.table == "bounds"):
        found[topic.text, replace(topic.wording.format, decimals=0)].append(topic)
    return [side_by_side(run, kin, {}) for kin in found.values() if len(kin) > 1]


def _trial_alone(
    run: Run, plotted: Mapping[str, Mapping[str, pl.DataFrame]]
) -> dict[Key, Ends | None]:
    ids = {at for parts in plotted.values() for rows in parts.values() for at in rows["stratum_id"]}
    is_plotted = pl.col("query").is_in(list(plotted)) & pl.col("stratum_id").is_in([0, *ids])
    tables = (run.scan(name).filter(is_plotted) for name in ("trial_alone", "trial_alone_bounds"))
    return {_key(row): Ends.of(row) for rows in tables for row in rows.collect().to_dicts()}


def _key(row: dict[str, Any]) -> Key:
    return row["query"], row.get("by"), row["stratum_id"]


def _forest(
    run: Run, topic: Topic, plotted: Mapping[str, pl.DataFrame], alone: Mapping[Key, Ends | None]
) -> ForestPlot:
    def line(row: dict[str, Any]) -> Line:
        aside = [run.nouns.count(row["units"])] if row.get("units") is not None else []
        aside += ["repaired"] * (row["status"] == "repaired" and "by" not in row)
        trial = alone.get(_key(row))
        return Line(row["subgroup"], row["status"], Ends.of(row), trial, ", ".join(aside))

    everyone, lines, written = Line(WHOLE_POPULATION), [], topic.wording.format
    if topic.name in run.population:
        everyone = line({**topic.answer, "subgroup": WHOLE_POPULATION, "units": run.units})
        lines.append(replace(everyone, is_main=True))
    for heading, rows in plotted.items():
        lines += [Line(heading), *map(line, rows.iter_rows(named=True))]
    return ForestPlot(topic, _listing(run, lines, written), _compared(run, everyone, written))


def _compared(run: Run, everyone: Line, written: Format) -> str | None:
    if not (everyone.ends and everyone.alone):
        return None
    before, after = (_span(ends, written) for ends in (everyone.alone, everyone.ends))
    if mix := own_mix(run.manifest):
        mix = mix.replace("strata", "subgroups")
        return f"The trial alone, for its own mix of {mix}, gives {before}{written.unit}."
    if before == after:
        return "For the whole population, the trial alone gives the same answer."
    return f"The trial alone gives {before}{written.unit}; with the registry, {after}."


def _listing(run: Run, lines: Sequence[Line], written: Format) -> Listing:
    both = [(float(at), line.ends) for at, line in enumerate(lines) if line.ends]
    alone = [(at + 0.32, line.alone) for at, line in enumerate(lines) if line.alone]
    reach = [end for _, ends in both for end in astuple(ends)]
    reach += [end for _, ends in alone for end in (ends.lower, ends.upper)]
    axis = Axis.around(reach, written)
    both, alone = (
        [(at, Ends(*map(axis.held, astuple(ends)))) for at, ends in each] for each in (both, alone)
    )
    marks = [
        strokes([across(ends.ci_lower, ends.ci_upper, at) for at, ends in both], INK, 1.2),
        strokes(_bars(both), BLUE, 9),
        strokes(_caps(both, 0.2, axis), BLUE, 3),
        strokes(_bars(alone), GREY, 2, dashed=True),
        strokes(_caps(alone, 0.08, axis), GREY, 2),
    ]
    headings = [ANSWER] + [f"{run.level} interval"] * bool(run.level) + [ALONE] * bool(alone)
    rows = [
        Row(line.label, _cells(line, written, headings), line.aside, line.is_main) for line in lines
    ]
    return Listing.of(headings, rows, axis, marks, written.unit)


def _bars(answers: Sequence[tuple[float, Ends]]) -> list[Segment]:
    return [across(ends.lower, ends.upper, at) for at, ends in answers]


def _caps(answers: Sequence[tuple[float, Ends]], reach: float, axis: Axis) -> list[Segment]:
    """These keep a range of no width in sight. An infinite end has none."""
    tips = [(end, at) for at, ends in answers for end in (ends.lower, ends.upper)]
    return [upright(end, at, reach) for end, at in tips if axis.start < end < axis.stop]


def _cells(line: Line, written: Format, headings: Sequence[str]) -> tuple[str, ...]:
    if line.ends is None:
        return (STATUSES[line.status],) if line.status else ()
    known = {ANSWER: _span(line.ends, written), ALONE: _span(line.alone, written)}
    interval = written.span(line.ends.ci_lower, line.ends.ci_upper)
    return tuple(known.get(heading, interval) for heading in headings)


def _span(ends: Ends | None, written: Format) -> str:
    return written.span(ends.lower, ends.upper) if ends else ""
