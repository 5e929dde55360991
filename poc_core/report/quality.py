"""Data quality: what was read, and where the trial and the registry disagree."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from poc_core.bounds.tables import TOLERANCE
from poc_core.inference.conflict import effect_limits
from poc_core.report.charts import Axis, Listing, Row
from poc_core.report.formats import NUMBER, SHARE, Cell, Format, Table, clipped
from poc_core.report.marks import BLUE, PALE, RED, Segment, across, strokes, upright
from poc_core.report.run import LONGEST_NAME, Run
from poc_core.stages.blocks import tables_of, used
from poc_core.stages.recount import study_of, tally_of

MOST_ROWS = 200
MOST_CELLS = 16

STATUSES = {
    "ok": "The numbers stand as they are.",
    "repaired": (
        "The records disagree with each other or with an assumption, by no more than chance "
        "explains. The nearest tables that agree were used."
    ),
    "refuted": "The data contradict an assumption, so there is no answer.",
    "conflict": "The trial and the registry disagree beyond chance, so there is no answer.",
}


@dataclass(frozen=True)
class Quality:
    run: Run

    def sources(self) -> Table:
        return [
            {
                "Source": role,
                "Rows read": NUMBER.cell(source["rows"]),
                "Rows filtered out": NUMBER.cell(source["filtered"]),
                "Units counted": NUMBER.cell(source["units"]),
                "Units with a blank": ", ".join(
                    f"{column}: {units:,}" for column, units in source["blank"].items()
                )
                or "none",
            }
            for role, source in self.run.manifest["sources"].items()
        ]

    def statuses(self) -> Table:
        rows = self.run.strata.group_by("status").agg(pl.len(), pl.sum("weight"))
        found = {status: (strata, weight) for status, strata, weight in rows.iter_rows()}
        return [
            {
                "Status": status,
                "Subgroups": NUMBER.cell(found[status][0]),
                "Share of units": SHARE.cell(min(found[status][1], 1)),
                "Meaning": meaning,
            }
            for status, meaning in STATUSES.items()
            if status in found
        ]

    @property
    def flagged(self) -> pl.DataFrame:
        """The strata that are not `ok`, the gravest first."""
        order = [pl.col("status") == "repaired", pl.col("p_conflict").fill_null(1), "stratum_id"]
        return (
            self.run.strata.filter(pl.col("status") != "ok")
            .bottom_k(MOST_ROWS, by=order)
            .sort(order)
        )

    def faults(self) -> Table:
        return [
            {
                "Subgroup": row["subgroup"],
                "Units": NUMBER.cell(row["units"]),
                "Status": row["status"],
                "At fault": clipped(row["detail"] or "", 2 * LONGEST_NAME),
                "p-value": Cell("" if (p := row["p_conflict"]) is None else f"{p:.2g}", p),
            }
            for row in self.flagged.iter_rows(named=True)
        ]

    def agreement(self) -> "Agreement | None":
        if not self.run.has_both_sources:
            return None
        tested = self.run.strata.drop_nulls("p_conflict")
        order = [pl.col("status") == "ok", "p_conflict", -pl.col("units"), "stratum_id"]
        cells = _cells(self.run, tested.bottom_k(MOST_CELLS, by=order)) if len(tested) else tested
        if not len(cells):
            return None
        shown = cells.sort("room", maintain_order=True).head(MOST_CELLS)
        is_all = len(tested) <= MOST_CELLS and len(cells) <= MOST_CELLS
        return Agreement(_listing(self.run, cells if is_all else shown), is_all)


@dataclass(frozen=True)
class Agreement:
    """The trial's P(y_x) against the range that the registry allows it."""

    listing: Listing
    is_all: bool


def _cells(run: Run, strata: pl.DataFrame) -> pl.DataFrame:
    """A row for each cell of each arm that has records. `room` is negative outside the range."""
    study = study_of(run.result)
    tally = tally_of(run.result, study, strata["stratum_id"].to_list())
    tables = tables_of(study, used(study, tally.counts))
    limits = effect_limits(tables)
    is_shown = np.broadcast_to(tables.sizes[:-1, None] > 0, limits["joint"].shape).copy()
    is_shown[:, 0] &= not study.outcome.range  # the top of a numeric range carries its mean
    stratum, arm, outcome = np.nonzero(is_shown.transpose(2, 0, 1))
    cells = pl.DataFrame({name: each[arm, outcome, stratum] for name, each in limits.items()})
    floor, ceiling = pl.col("joint"), pl.col("joint") + 1 - pl.col("treated")
    room = pl.min_horizontal(pl.col("effect_most") - floor, ceiling - pl.col("effect_least"))
    cells = cells.with_columns(
        stratum_id=tally.counts.ids[stratum], arm=arm, outcome=outcome, ceiling=ceiling, room=room
    )
    return run.with_names(cells)


def _listing(run: Run, cells: pl.DataFrame) -> Listing:
    study, (low, high) = run.study, run.study.outcome.range or (0, 1)
    treatment, outcome = map(study.variable, study.pair)
    written: Format = NUMBER.fitted(low, high) if outcome.range else SHARE
    ends = ("joint", "ceiling", "effect_least", "effect_most")
    cells = cells.with_columns(pl.col(ends).clip(0, 1) * (high - low) + low)
    rows, allowed, found = [], [], {False: list[Segment](), True: []}
    for at, cell in enumerate(cells.iter_rows(named=True)):
        floor, ceiling, least, most = (cell[end] for end in ends)
        is_outside = cell["room"] < -TOLERANCE
        what = outcome.labels[cell["outcome"]] if outcome.labels else f"average {outcome.name}"
        texts = written.span(floor, ceiling), written.span(least, most)
        name = f"{what} under {treatment.labels[cell['arm']]}"
        aside = cell["subgroup"] if study.strata else ""
        rows.append(Row(name, (*texts, "✗ outside" if is_outside else "inside"), aside))
        allowed.append(across(floor, ceiling, at))
        found[is_outside] += [
            across(least, most, at),
            *(upright(x, at, 0.3) for x in (least, most)),
        ]
    marks = [
        strokes(allowed, PALE, 14),
        strokes(found[False], BLUE, 2.5),
        strokes(found[True], RED, 2.5),
    ]
    headings = ("Registry allows", "Trial found", "Check")
    return Listing.of(headings, rows, Axis.around([low, high], written), marks, "")
