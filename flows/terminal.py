"""What the commands print. Users' labels are shown as text, never read as markup."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from poc_core.errors import listed, printable
from poc_core.results.change_words import sentences
from poc_core.results.formats import stored_study
from poc_core.results.gathering import (
    blanks_fate,
    censored_fate,
    described,
    lacking_an_arm,
    own_mix,
    without_covariates,
)
from poc_core.results.manifest import Changes
from poc_core.results.run import FinishedRun
from poc_core.schemas.columns import ANSWER

MOST_ROWS = 30


def show_run(result: FinishedRun) -> None:
    manifest = result.manifest
    show_answers(result)
    _show_selection(result)
    _show_quality(result)
    if result.folder:
        _say(f"Results: {_short(result.folder / 'runs' / manifest['run_id'])}")
        if manifest["report"]:
            _say(f"Report:  {_short(result.folder / manifest['report'])}")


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
        rows = result.scan(table).select(pl.len()).collect().item()
        if rows <= MOST_ROWS:
            _answers(result, "Strata", result.scan(table), manifest["strata"])
        else:
            where = f"the table `{table}`" if result.folder else "the output of --json"
            _say(f"The strata's {rows:,} answers are in {where}.")
    if manifest["assumptions"]:
        _say(f"Assuming: {'; '.join(manifest['assumptions'])}")
    _show_design(result)
    if share := manifest["quality"]["share_lacking_an_arm"]:
        cost = lacking_an_arm(stored_study(manifest))
        _say(f"{_percent(share)} of the population is in strata that lack an arm. {cost}")
    _show_widening(result)
    _show_left_out(result)


def show_conflicts(result: FinishedRun) -> None:
    strata = result.manifest["strata"]
    rows = result.scan("strata").filter(status="conflict").sort("units", descending=True).head(10)
    found = rows.select(*strata, "p_conflict", "detail").collect().rows()
    shown = [(*labels, f"{p:.2g}", detail) for *labels, p, detail in found]
    _table("The largest strata in conflict", [*strata, "p", "cell"], shown)
    _show_quality(result)


def show_changes(changes: Changes, run_id: str) -> None:
    _say(f"From run {changes['since']} to run {run_id}:")
    for sentence in sentences(changes):
        _say(sentence)
    _say("")
    for title, changed in (
        ("Answers", changes["answers"]),
        ("Statuses", changes["statuses"]),
        ("Decisions", changes["decisions"]),
    ):
        rows = [
            (row["table"], row["group"] or "everyone", row["name"], row["old"], row["new"])
            for row in changed["rows"]
        ]
        _table(title, ["table", "for", "name", "old", "new"], rows)
        if changed["count"] > len(rows):
            _say(f"These are the first {len(rows)} of {changed['count']:,}; --json has all.\n")


def show_check(result: FinishedRun) -> None:
    manifest = result.manifest
    sources = [
        (
            role,
            f"{s['rows']:,}",
            f"{s['filtered']:,}",
            f"{s['units']:,}",
            (_blanks(s["blank"]) or "0")
            + (f"; {n:,} censored" if (n := s.get("censored")) else ""),
        )
        for role, s in manifest["sources"].items()
    ]
    _table("Sources", ["source", "rows read", "filtered", "units", "blank"], sources)
    keys = result.counts.columns[1 + len(manifest["strata"]) :]
    keys = keys[: keys.index("outcome")]  # the source, any arm that assigns, and the treatment
    arms = result.counts.group_by(keys, maintain_order=True).agg(pl.sum("n"))
    sizes = [(*arm, f"{n:,}") for *arm, n in arms.sort("source", maintain_order=True).rows()]
    _table("Arms", [*keys, "units"], sizes)
    for role, source in manifest["sources"].items():
        for column, merged in source["merged"].items():
            for label, spellings in list(merged.items())[:MOST_ROWS]:
                _say(f"{role}, {column}: read {', '.join(map(repr, spellings))} as {label!r}")
    if {"trial", "registry"} <= set(manifest["sources"]):
        _show_unshared_strata(result)
    if "trial" in manifest["sources"]:
        share = _percent(manifest["quality"]["share_lacking_an_arm"])
        _say(f"{share} of the population is in strata that lack an arm.")
        _show_left_out(result)
    _show_design(result)
    for name, question in manifest["identification"].get("questions", {}).items():
        _say(f"\n{name}: {question['text']}")
        for key in ("order", "sets", "formula"):
            _say(f"  {key}: {_listing(question[key]) or 'none'}")
    _show_independences(result)
    _show_quality(result, is_tested=not manifest["study"]["covariates"])
    if manifest["study"]["covariates"]:
        _say(
            "Only `poc run` screens the covariates and fits the models, so conflict, assumptions "
            "and overlap are not yet tested."
        )
    if not (manifest["conflict"] or _independences(result, "contradicted")):
        _say("No problems found.")


def _independences(result: FinishedRun, status: str) -> list[str]:
    found = result.manifest.get("independences")
    return [each["text"] for each in found["implied"] if each["status"] == status] if found else []


def _show_independences(result: FinishedRun) -> None:
    """The notes name the contradicted ones."""
    if not (found := result.manifest.get("independences")):
        return
    _say(f"\nIndependences that the graph implies: {len(found['implied']):,}")
    for each in found["implied"][:MOST_ROWS]:
        _say(f"  {each['status']}: {each['text']}")
    if found["nodes_left_out"]:
        _say(f"  Nothing was tested of {listed(found['nodes_left_out'])}.")
    if stored_study(result.manifest).is_modelled:
        _say("  Only `poc run` tests those that involve covariates or numeric nodes.")


def show_simulation(summary: pl.DataFrame, title: str, figure: Path) -> None:
    rows = [(method, f"{width:.4f}", f"{inside:.1%}") for method, width, inside in summary.rows()]
    _table(f"Simulated: {title}", ["method", "mean width", "truths inside"], rows)
    _say(f"Figure: {figure}")


def _show_selection(result: FinishedRun) -> None:
    if not (selection := result.manifest["selection"]):
        return
    header = ["policy", "units", "cost", "bounds", _interval_name(result)]
    policies = result.policies.with_columns(
        pl.col("policy").replace("selection", f"selection ({selection['rule']})")
    )
    for against, title in (
        (None, "Total gain, after costs"),
        ("selection", "Less the selection's"),
    ):
        rows = policies.filter(pl.col("against").eq_missing(against)).head(MOST_ROWS)
        _table(title, header, [(row["policy"], *_gain(row)) for row in rows.rows(named=True)])
    leaves = result.subgroups.drop_nulls("units_selected").sort("units_selected", "lower")
    best = leaves.unique("subgroup", keep="last").sort("subgroup").rows(named=True)
    rule = [
        (it["description"], f"{it['units']:,}", *((it["query"], f"{n:,}") if n else ("", "")))
        for it in best
        for n in [it["units_selected"]]
    ]
    _table("The rule", ["subgroup", "units", "action", "selected"], rule)
    if selection["holdout"]:
        _say(f"The selection includes {selection['holdout']:,} random actions, for the holdout.")
    if selection["why"]:
        _say(selection["why"])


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


def _show_design(result: FinishedRun) -> None:
    _say(f"Design: {'; '.join(described(result.manifest).values())}.")
    if names := result.manifest["study"].get("covariates"):
        target = result.manifest["quality"]["weighted_by"]
        _say(f"Covariates: {listed(names)}. The answers are for the {target}'s units.")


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
    _table(title, ["query", "then", "at a tolerance of"], rows)
    if declared and not rows:
        _say(f"The answers allow for the registry's tolerance of {declared:g}.\n")


def _show_without_covariates(result: FinishedRun) -> None:
    if "without_covariates" in result.tables:
        plain = result.scan("without_covariates").filter(by="")
        _answers(result, "Without the covariates", plain, [])
        _say(f"{without_covariates(stored_study(result.manifest))}\n")


def _show_trial_alone(result: FinishedRun) -> None:
    """Under equal weights, the answers that the registry changed. Under unequal ones, all."""
    alone, both = (
        result.scan(table).filter(by="").select("query", *(column.name for column in ANSWER))
        for table in ("trial_alone", "rollups")
    )
    alone = alone.join(both.head(MOST_ROWS), on="query", suffix="_both", maintain_order="left")
    if mix := own_mix(result.manifest):
        if "trial_alone" in result.tables:
            distance = _percent(result.manifest["quality"]["trial_mix_distance"] or 0).lower()
            _answers(result, f"The trial alone, for its own mix of {mix}", alone, [])
            _say(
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
        _say(
            f"{_percent(share)} of the population is in strata where the sources conflict. They "
            "count with a query's whole range, so roll-ups widen."
        )
    if refuted := manifest["quality"]["refuted_share"]:
        _say(
            f"{_percent(refuted)} of the population is in strata that refute an assumption. They "
            "count with their bounds without the assumptions, so roll-ups widen."
        )


def _show_left_out(result: FinishedRun) -> None:
    quality = result.manifest["quality"]
    if share := quality["trial_share_left_out"]:
        _say(
            f"{_percent(share)} of the trial's units are in strata that the "
            f"{quality['weighted_by']} lacks. Those have weight 0, so roll-ups leave them out."
        )


def _show_unshared_strata(result: FinishedRun) -> None:
    for role, other in (("trial", "registry"), ("registry", "trial")):
        unshared = result.strata.filter(pl.col(f"n_{role}") > 0, pl.col(f"n_{other}") == 0)
        first = unshared.select(result.manifest["strata"]).head(5).rows()
        examples = "; ".join(", ".join(label or "(blank)" for label in row) for row in first)
        _say(
            f"Strata only in the {role}: {len(unshared):,}" + (f" ({examples})" if examples else "")
        )


def _show_quality(result: FinishedRun, *, is_tested: bool = True) -> None:
    manifest = result.manifest
    tally = ", ".join(f"{n:,} {status}" for status, n in manifest["quality"]["statuses"].items())
    _say(f"Strata: {tally}" if is_tested else f"Strata: {len(result.strata):,}")
    for role, source in manifest["sources"].items():
        blank = {k: n for k, n in source["blank"].items() if k not in manifest["study"]["strata"]}
        if text := _blanks(blank):
            _say(f"Blanks in the {role}, {blanks_fate(manifest)}: {text}")
        if censored := source.get("censored"):
            _say(f"Censored in the {role}, {censored_fate(manifest)}: {censored:,}")
        if source["filtered"]:
            _say(
                f"`where` left out {source['filtered']:,} of the {role}'s {source['rows']:,} rows."
            )
    for note in manifest["notes"][:MOST_ROWS]:
        _say(f"Note: {note}")


def _answers(result: FinishedRun, title: str, table: pl.LazyFrame, strata: Sequence[str]) -> None:
    frame = table.head(MOST_ROWS + 1).collect()
    strata = [name for name in strata if frame[name].is_not_null().any()]
    is_exact = not result.manifest["study"]["confidence"]
    rows = [
        (
            *(row[name] for name in strata),
            row["query"],
            _span(row["lower"], row["upper"]),
            *([] if is_exact else [_span(row["ci_lower"], row["ci_upper"])]),
            row["status"],
        )
        for row in frame.head(MOST_ROWS).rows(named=True)
    ]
    _table(
        title,
        [*strata, "query", "bounds", *([] if is_exact else [_interval_name(result)]), "status"],
        rows,
    )
    if len(frame) > MOST_ROWS:
        _say(f"These are the first {MOST_ROWS} rows; the tables hold them all.\n")


def _interval_name(result: FinishedRun) -> str:
    confidence = result.manifest["study"]["confidence"]
    return f"{confidence * 100:g}% interval" if confidence else "interval"


def _span(low: float | None, high: float | None) -> str:
    if low is None or high is None:
        return ""
    digits = 0 if any(1000 <= abs(end) < math.inf for end in (low, high)) else 4
    ends = (f"{end:,.{digits}f}".replace("inf", "infinity") for end in dict.fromkeys((low, high)))
    return " to ".join(ends)


def _gain(gain: Mapping[str, Any]) -> tuple[str, ...]:
    spans = _span(gain["lower"], gain["upper"]), _span(gain["ci_lower"], gain["ci_upper"])
    return f"{gain['units']:,}", f"{gain['cost']:,.2f}".removesuffix(".00"), *spans


def _percent(share: float) -> str:
    return "Under 0.1%" if 0 < share < 0.001 else f"{share:.1%}"


def _blanks(blank: Mapping[str, int]) -> str:
    return ", ".join(f"{n:,} in {column}" for column, n in blank.items() if n)


def _listing(value: Any) -> str:
    if not isinstance(value, list):
        return str(value)
    return ", ".join(f"{{{_listing(v)}}}" if isinstance(v, list) else str(v) for v in value)


def _short(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _text(value: object) -> Text:
    return Text("" if value is None else printable(str(value)))


def _console() -> Console:
    console = Console()
    return console if console.is_terminal else Console(width=200)


def _say(line: str) -> None:
    _console().print(_text(line), soft_wrap=True)


def _table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in header:
        table.add_column(_text(name), overflow="fold")
    for row in rows:
        table.add_row(*map(_text, row))
    if table.row_count:
        _console().print(_text(title), table, "", sep="\n", style=None)
