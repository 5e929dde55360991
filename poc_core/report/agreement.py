"""The trial's P(y_x) against the range that the registry allows it, from the table `counts`."""

from dataclasses import dataclass

import polars as pl

from poc_core.report.charts import Axis, Listing, Row
from poc_core.report.formats import NUMBER, SHARE, Format
from poc_core.report.marks import BLUE, PALE, RED, Segment, across, strokes, upright
from poc_core.report.run import Run

MOST_CELLS = 16

_ROUNDING = 1e-12
_ARM = ["stratum_id", "treatment"]


@dataclass(frozen=True)
class Agreement:
    listing: Listing
    is_all: bool


def agreement(run: Run) -> Agreement | None:
    """The cells that come closest to conflict, in the strata that agree least."""
    if run.study.assigned:  # no arm shows P(y_x)
        return None
    if run.study.covariates:  # another mix of them would look like a conflict
        return None
    tested = run.strata.drop_nulls("p_conflict")
    order = [pl.col("status") == "ok", "p_conflict", -pl.col("units"), "stratum_id"]
    if not len(tested) or not len(cells := cells_of(run, tested.bottom_k(MOST_CELLS, by=order))):
        return None
    if run.study.outcome.range:  # the top of the range carries its mean
        cells = cells.filter(outcome="high")
    is_all = len(tested) <= MOST_CELLS and len(cells) <= MOST_CELLS
    shown = cells if is_all else cells.sort("slack", maintain_order=True).head(MOST_CELLS)
    return Agreement(_listing(run, shown), is_all)


def scale_of(run: Run) -> tuple[float, float, Format]:
    """What shares of 0 and of 1 stand for, and how such figures are written."""
    span = run.study.outcome.range
    return (*span, NUMBER.fitted(*span)) if span else (0, 1, SHARE)


def cells_of(run: Run, strata: pl.DataFrame) -> pl.DataFrame:
    """A row for each cell of each arm that has records. `slack` is negative outside the range.

    The registry allows P(x, y) <= P(y_x) <= P(x, y) + 1 - P(x). The trial's blanks could be in a
    cell, but for those that the arm's other cells need to reach their own P(x, y).
    """
    treatment, outcome = map(run.study.variable, run.study.pair)
    shares = _shares(run, strata["stratum_id"])
    arms = pl.DataFrame({"treatment": treatment.labels})
    levels = pl.DataFrame({"outcome": outcome.labels or ("low", "high")})
    trial, registry = pl.col("trial"), pl.col("registry")
    needed = (registry - trial).clip(0)
    spare = 1 - trial.sum().over(_ARM) - (needed.sum().over(_ARM) - needed)
    cells = (
        strata.select("stratum_id")
        .join(arms, how="cross", maintain_order="left_right")
        .join(shares.filter("has_arm"), on=_ARM, how="semi", maintain_order="left")
        .join(levels, how="cross", maintain_order="left_right")
        .join(shares, on=[*_ARM, "outcome"], how="left", maintain_order="left")
        .with_columns(pl.col("trial", "registry").fill_null(0))
        .with_columns(
            floor=registry,
            ceiling=registry + 1 - registry.sum().over(_ARM),
            least=trial,
            most=trial + spare.clip(0),
        )
        .with_columns(
            slack=pl.min_horizontal(pl.col("most") - pl.col("floor"), pl.col("ceiling") - trial)
        )
    )
    return run.with_names(cells)


def _shares(run: Run, ids: pl.Series) -> pl.DataFrame:
    """Each cell's probability in each source. A number is shared between the ends of its range."""
    share, is_trial = pl.col("probability"), pl.col("source") == "trial"
    rows = run.scan("counts").filter(pl.col("stratum_id").is_in(ids.implode()), share.is_not_null())
    if span := run.study.outcome.range:
        top = ((pl.col("outcome").cast(pl.Float64) - span[0]) / (span[1] - span[0])).fill_null(0)
        rows = pl.concat(
            rows.with_columns(share * part * pl.col("outcome").is_not_null(), outcome=pl.lit(end))
            for end, part in (("low", 1 - top), ("high", top))
        )
    return (
        rows.group_by(*_ARM, "outcome")
        .agg(
            trial=share.filter(is_trial).sum(),
            registry=share.filter(~is_trial).sum(),
            has_arm=is_trial.any(),
        )
        .collect()
    )


def _listing(run: Run, cells: pl.DataFrame) -> Listing:
    outcome = run.study.outcome
    low, high, written = scale_of(run)
    ends = ("floor", "ceiling", "least", "most")
    cells = cells.with_columns(pl.col(ends).round(12).clip(0, 1) * (high - low) + low)
    rows, allowed, found = [], [], {False: list[Segment](), True: []}
    for at, cell in enumerate(cells.iter_rows(named=True)):
        floor, ceiling, least, most = (cell[end] for end in ends)
        is_outside = cell["slack"] < -_ROUNDING
        what = f"average {outcome.column}" if outcome.range else cell["outcome"]
        texts = written.span(floor, ceiling), written.span(least, most)
        verdict = "✗ outside" if is_outside else "inside"
        aside = cell["subgroup"] if run.study.strata else ""
        rows.append(Row(f"{what} under {cell['treatment']}", (*texts, verdict), aside))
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
