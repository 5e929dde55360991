"""A run's answers, as the commands print them."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from poc_core.flows.printing import MOST_ROWS, percent, say, short, show_table
from poc_core.flows.quality import show_design, show_left_out, show_quality
from poc_core.results.formats import stored_study
from poc_core.results.gathering import (
    lacking_an_arm,
    own_mix,
    without_covariates,
)
from poc_core.results.run import FinishedRun
from poc_core.results.text import digits_for, span
from poc_core.schemas.columns import ANSWER


def show_run(result: FinishedRun) -> None:
    manifest = result.manifest
    show_answers(result)
    _show_selection(result)
    show_quality(result)
    if result.folder:
        say(f"Results: {short(result.folder / 'runs' / manifest['run_id'])}")
        if manifest["report"]:
            say(f"Report:  {short(result.folder / manifest['report'])}")


def show_answers(result: FinishedRun) -> None:
    """The population first, then the groups and the strata where they are few."""
    manifest, rollups = result.manifest, result.scan("rollups")
    _answers(result, "Whole population", rollups.filter(pl.col("by") == ""), [])
    _show_without_covariates(result)
    _show_trial_alone(result)
    _show_tipping(result)
    if manifest["study"]["rollups"]:
        _answers(result, "Groups", rollups.filter(pl.col("by") != ""), manifest["strata"])
    for table in ("bounds", "plans", "effects") if manifest["strata"] else ():
        rows = result.height(table)
        if rows <= MOST_ROWS:
            _answers(result, "Strata", result.scan(table), manifest["strata"])
        else:
            where = f"the table `{table}`" if result.folder else "the output of --json"
            say(f"The strata's {rows:,} answers are in {where}.")
    if manifest["assumptions"]:
        say(f"Assuming: {'; '.join(manifest['assumptions'])}")
    show_design(result)
    if share := manifest["quality"]["share_lacking_an_arm"]:
        cost = lacking_an_arm(stored_study(manifest))
        say(f"{percent(share)} of the population is in strata that lack an arm. {cost}")
    _show_widening(result)
    show_left_out(result)


def show_conflicts(result: FinishedRun) -> None:
    strata = result.manifest["strata"]
    rows = result.scan("strata").filter(status="conflict").sort("units", descending=True).head(10)
    found = rows.select(*strata, "p_conflict", "detail").collect().rows()
    shown = [(*labels, f"{p:.2g}", detail) for *labels, p, detail in found]
    show_table("The largest strata in conflict", [*strata, "p", "cell"], shown)
    show_quality(result)


def _show_selection(result: FinishedRun) -> None:
    if not (selection := result.manifest["selection"]):
        return
    header = ["policy", "units", "cost", "bounds", _interval_name(result)]
    policies = result.policies.with_columns(
        pl.col("policy").replace("selection", f"selection ({selection['rule']})")
    )
    digits = digits_for(*policies["ci_lower"].drop_nulls(), *policies["ci_upper"].drop_nulls())
    for against, title in (
        (None, "Total gain, after costs"),
        ("selection", "Each policy minus the selection"),
    ):
        rows = policies.filter(pl.col("against").eq_missing(against)).head(MOST_ROWS)
        shown = [(row["policy"], *_gain(row, digits)) for row in rows.rows(named=True)]
        show_table(title, header, shown)
    leaves = result.subgroups.drop_nulls("units_selected").sort("units_selected", "lower")
    best = leaves.unique("subgroup", keep="last").sort("subgroup").rows(named=True)
    rule = [
        (it["description"], f"{it['units']:,}", *((it["query"], f"{n:,}") if n else ("", "")))
        for it in best
        for n in [it["units_selected"]]
    ]
    show_table("The rule", ["subgroup", "units", "action", "selected"], rule)
    if selection["holdout"]:
        say(f"The selection includes {selection['holdout']:,} random actions, for the holdout.")
    if selection["why"]:
        say(selection["why"])


def as_json(frame: pl.DataFrame) -> str:
    """JSON has no infinity, and null means no answer. So an infinite end is the text that
    JavaScript's `Number` and Python's `float` read as one."""
    texts = {math.inf: "Infinity", -math.inf: "-Infinity"}
    if not any(
        frame[name].is_infinite().any() for name in frame.select(pl.col(pl.Float64)).columns
    ):
        return frame.write_json()
    rows = [{name: texts.get(v, v) for name, v in row.items()} for row in frame.rows(named=True)]
    return json.dumps(rows, ensure_ascii=False, separators=(",", ":"))


def _show_tipping(result: FinishedRun) -> None:
    registry, found = result.manifest["study"]["registry"] or {}, result.manifest.get("tipping", {})
    rows = [
        (
            name,
            "the narrowing is gone"
            if it["null"] is None
            else f"the interval reaches {it['null']:g}",
            f"{it['tolerance']:.2g}",
        )
        for name, it in found.items()
    ]
    declared = registry.get("tolerance", 0)
    title = f"If the registry is further off than its tolerance of {declared:g}"
    show_table(title, ["query", "then", "at a tolerance of"], rows)
    if declared and not rows:
        say(f"The answers allow for the registry's tolerance of {declared:g}.\n")


def _show_without_covariates(result: FinishedRun) -> None:
    if "without_covariates" in result.tables:
        plain = result.scan("without_covariates").filter(by="")
        _answers(result, "Without the covariates", plain, [])
        say(f"{without_covariates(stored_study(result.manifest))}\n")


def _show_trial_alone(result: FinishedRun) -> None:
    """Under equal weights, the answers that the registry changed. Under unequal ones, all."""
    alone, both = (
        result.scan(table).filter(by="").select("query", *(column.name for column in ANSWER))
        for table in ("trial_alone", "rollups")
    )
    alone = alone.join(both.head(MOST_ROWS), on="query", suffix="_both", maintain_order="left")
    if mix := own_mix(result.manifest):
        if "trial_alone" in result.tables:
            distance = percent(result.manifest["quality"]["trial_mix_distance"] or 0).lower()
            _answers(result, f"The trial alone, for its own mix of {mix}", alone, [])
            say(
                f"The registry's mix of {mix}, which weighs the whole population, "
                f"{f'differs by {distance}' if mix == 'strata' else 'may differ'}. "
                "That too can move the answers; a [population] "
                "weighs both alike.\n"
            )
        return
    ends = ("lower", "upper", "ci_lower", "ci_upper")
    differs = (pl.col(end).round(4).ne_missing(pl.col(f"{end}_both").round(4)) for end in ends)
    _answers(result, "The trial alone", alone.filter(pl.any_horizontal(differs)), [])


def _show_widening(result: FinishedRun) -> None:
    """Plans are not tested stratum by stratum, so only queries and actions widen."""
    manifest = result.manifest
    is_plan = pl.col("query").is_in(list(manifest["identification"].get("questions", ())))
    widened = result.scan("rollups").filter(~is_plan, by="").drop_nulls("lower")
    if widened.head(1).collect().is_empty():
        return
    if share := manifest["quality"]["conflict_share"]:
        say(
            f"{percent(share)} of the population is in strata where the sources conflict. They "
            "count with a query's whole range, so roll-ups widen."
        )
    if refuted := manifest["quality"]["refuted_share"]:
        say(
            f"{percent(refuted)} of the population is in strata that refute an assumption. They "
            "count with their bounds without the assumptions, so roll-ups widen."
        )


def _answers(result: FinishedRun, title: str, table: pl.LazyFrame, strata: Sequence[str]) -> None:
    frame = table.head(MOST_ROWS + 1).collect()
    strata = [name for name in strata if frame[name].is_not_null().any()]
    is_exact = not result.manifest["study"]["confidence"]
    rows = [
        (
            *(row[name] for name in strata),
            row["query"],
            span(row["lower"], row["upper"]),
            *([] if is_exact else [span(row["ci_lower"], row["ci_upper"])]),
            row["status"],
        )
        for row in frame.head(MOST_ROWS).rows(named=True)
    ]
    show_table(
        title,
        [*strata, "query", "bounds", *([] if is_exact else [_interval_name(result)]), "status"],
        rows,
    )
    if len(frame) > MOST_ROWS:
        say(f"These are the first {MOST_ROWS} rows; the tables hold them all.\n")


def _interval_name(result: FinishedRun) -> str:
    confidence = result.manifest["study"]["confidence"]
    return f"{confidence * 100:g}% interval" if confidence else "interval"


def _gain(gain: Mapping[str, Any], digits: int) -> tuple[str, ...]:
    spans = (span(gain[f"{ci}lower"], gain[f"{ci}upper"], digits) for ci in ("", "ci_"))
    return f"{gain['units']:,}", f"{gain['cost']:,.2f}".removesuffix(".00"), *spans
