"""What the commands print. Users' labels are shown as text, never read as markup."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from poc_core.errors import printable
from poc_core.results.manifest import Gain
from poc_core.results.result import Result

MOST_ROWS = 30


def show_run(result: Result) -> None:
    manifest = result.manifest
    show_answers(result)
    if selection := manifest["selection"]:
        single = selection["best_single_action"]
        rows = [
            (f"selection ({selection['rule']})", *_gain(selection["total"])),
            (f"{single['action']} for everyone", *_gain(single)),
        ]
        _table("Total gain", ["", "units", "cost", "bounds", _interval_name(result)], rows)
    _show_quality(result)
    for line in result.exported:
        _say(f"Exported {line}")
    if result.folder:
        _say(f"Results: {_short(result.folder / 'runs' / manifest['run_id'])}")
        if manifest["report"]:
            _say(f"Report:  {_short(result.folder / manifest['report'])}")


def show_answers(result: Result) -> None:
    """The population first, then the groups and the strata where they are few."""
    manifest, rollups = result.manifest, result.scan("rollups")
    _answers(result, "Whole population", rollups.filter(pl.col("by") == ""), [])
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
    if share := manifest["quality"]["share_lacking_an_arm"]:
        _say(f"{_percent(share)} of the population is in strata that lack an arm, so bounds widen.")


def show_conflicts(result: Result) -> None:
    strata = result.manifest["strata"]
    rows = result.scan("strata").filter(status="conflict").sort("units", descending=True).head(10)
    found = rows.select(*strata, "p_conflict", "detail").collect().rows()
    shown = [(*labels, f"{p:.2g}", detail) for *labels, p, detail in found]
    _table("The largest strata in conflict", [*strata, "p", "cell"], shown)
    _show_quality(result)


def show_check(result: Result) -> None:
    manifest = result.manifest
    sources = [
        (
            role,
            f"{s['rows']:,}",
            f"{s['filtered']:,}",
            f"{s['units']:,}",
            _blanks(s["blank"]) or "0",
        )
        for role, s in manifest["sources"].items()
    ]
    _table("Sources", ["source", "rows read", "filtered", "units", "blank"], sources)
    arms = result.counts.group_by("source", "treatment", maintain_order=True).agg(pl.sum("n"))
    sizes = [(*arm, f"{n:,}") for *arm, n in arms.sort("source", maintain_order=True).rows()]
    _table("Arms", ["source", "treatment", "units"], sizes)
    for role, source in manifest["sources"].items():
        for column, merged in source["merged"].items():
            for label, spellings in list(merged.items())[:MOST_ROWS]:
                _say(f"{role}, {column}: read {', '.join(map(repr, spellings))} as {label!r}")
    if {"trial", "registry"} <= set(manifest["sources"]):
        _show_lone_strata(result)
    if "trial" in manifest["sources"]:
        share = _percent(manifest["quality"]["share_lacking_an_arm"])
        _say(f"{share} of the population is in strata that lack an arm.")
    for name, question in manifest["identification"].get("questions", {}).items():
        _say(f"\n{name}: {question['text']}")
        for key in ("order", "sets", "formula"):
            _say(f"  {key}: {_listing(question[key])}")
    _show_quality(result)
    if not manifest["conflict"]:
        _say("No problems found.")


def show_simulation(summary: pl.DataFrame, title: str, figure: Path) -> None:
    rows = [(method, f"{width:.4f}", f"{inside:.1%}") for method, width, inside in summary.rows()]
    _table(f"Simulated: {title}", ["method", "mean width", "truths inside"], rows)
    _say(f"Figure: {figure}")


def _show_lone_strata(result: Result) -> None:
    for role, other in (("trial", "registry"), ("registry", "trial")):
        lone = result.strata.filter(pl.col(f"n_{role}") > 0, pl.col(f"n_{other}") == 0)
        first = lone.select(result.manifest["strata"]).head(5).rows()
        examples = "; ".join(", ".join(label or "(blank)" for label in row) for row in first)
        _say(f"Strata only in the {role}: {len(lone):,}" + (f" ({examples})" if examples else ""))


def _show_quality(result: Result) -> None:
    manifest = result.manifest
    tally = ", ".join(f"{n:,} {status}" for status, n in manifest["quality"]["statuses"].items())
    _say(f"Strata: {tally}")
    fate = "left out" if manifest["study"]["missing"] == "drop" else "which widen the bounds"
    for role, source in manifest["sources"].items():
        blank = {k: n for k, n in source["blank"].items() if k not in manifest["study"]["strata"]}
        if text := _blanks(blank):
            _say(f"Blanks in the {role}, {fate}: {text}")
        if source["filtered"]:
            _say(
                f"`where` left out {source['filtered']:,} of the {role}'s {source['rows']:,} rows."
            )
    for note in manifest["notes"][:MOST_ROWS]:
        _say(f"Note: {note}")


def _answers(result: Result, title: str, table: pl.LazyFrame, strata: Sequence[str]) -> None:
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


def _interval_name(result: Result) -> str:
    confidence = result.manifest["study"]["confidence"]
    return f"{confidence * 100:g}% interval" if confidence else "interval"


def _span(low: float | None, high: float | None) -> str:
    if low is None or high is None:
        return ""
    digits = 0 if max(abs(low), abs(high)) >= 1000 else 4
    return f"{low:,.{digits}f} to {high:,.{digits}f}"


def _gain(gain: Gain) -> tuple[str, ...]:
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
