"""What `poc check` prints."""

from typing import Any

import polars as pl

from poc_core.errors import listed
from poc_core.flows.printing import MOST_ROWS, percent, say, show_table
from poc_core.flows.progress import duration
from poc_core.flows.quality import blanks, show_design, show_left_out, show_quality
from poc_core.forecast import Forecast
from poc_core.results.formats import stored_study
from poc_core.results.run import FinishedRun


def show_check(result: FinishedRun, forecast: Forecast | None = None) -> None:
    manifest = result.manifest
    sources = [
        (
            role,
            f"{s['rows']:,}",
            f"{s['filtered']:,}",
            f"{s['units']:,}",
            (blanks(s["blank"]) or "0") + (f"; {n:,} censored" if (n := s.get("censored")) else ""),
        )
        for role, s in manifest["sources"].items()
    ]
    show_table("Sources", ["source", "rows read", "filtered", "units", "blank"], sources)
    keys = result.counts.columns[1 + len(manifest["strata"]) :]
    keys = keys[: keys.index("outcome")]  # the source, any arm that assigns, and the treatment
    arms = result.counts.group_by(keys, maintain_order=True).agg(pl.sum("n"))
    sizes = [(*arm, f"{n:,}") for *arm, n in arms.sort("source", maintain_order=True).rows()]
    show_table("Arms", [*keys, "units"], sizes)
    for role, source in manifest["sources"].items():
        for column, merged in source["merged"].items():
            for label, spellings in list(merged.items())[:MOST_ROWS]:
                say(f"{role}, {column}: read {', '.join(map(repr, spellings))} as {label!r}")
    if {"trial", "registry"} <= set(manifest["sources"]):
        _show_unshared_strata(result)
    if "trial" in manifest["sources"]:
        share = percent(manifest["quality"]["share_lacking_an_arm"])
        say(f"{share} of the population is in strata that lack an arm.")
        show_left_out(result)
    show_design(result)
    for name, question in manifest["identification"].get("questions", {}).items():
        say(f"\n{name}: {question['text']}")
        for key in ("order", "sets", "formula"):
            say(f"  {key}: {_listing(question[key]) or 'none'}")
    _show_independences(result)
    show_quality(result, is_tested=not manifest["study"]["covariates"])
    if manifest["study"]["covariates"]:
        say(
            "Only `poc run` screens the covariates and fits the models, so conflict, assumptions "
            "and overlap are not yet tested."
        )
    if forecast:
        _show_forecast(forecast)
    if not (manifest["conflict"] or _independences(result, "contradicted")):
        say("No problems found.")


def _show_forecast(forecast: Forecast) -> None:
    besides = f", besides {' and '.join(forecast.left_out)}" if forecast.left_out else ""
    say(
        f"On this machine, a first run should take about {duration(forecast.seconds)} and "
        f"{forecast.memory / 1e9:.1f} GB of memory{besides}."
    )


def _independences(result: FinishedRun, status: str) -> list[str]:
    found = result.manifest.get("independences")
    return [each["text"] for each in found["implied"] if each["status"] == status] if found else []


def _show_independences(result: FinishedRun) -> None:
    """The notes name the contradicted ones."""
    if not (found := result.manifest.get("independences")):
        return
    say(f"\nIndependences that the graph implies: {len(found['implied']):,}")
    for each in found["implied"][:MOST_ROWS]:
        say(f"  {each['status']}: {each['text']}")
    if found["nodes_left_out"]:
        say(f"  Nothing was tested of {listed(found['nodes_left_out'])}.")
    if stored_study(result.manifest).is_modelled:
        say("  Only `poc run` tests those that involve covariates or numeric nodes.")


def _show_unshared_strata(result: FinishedRun) -> None:
    for role, other in (("trial", "registry"), ("registry", "trial")):
        unshared = result.strata.filter(pl.col(f"n_{role}") > 0, pl.col(f"n_{other}") == 0)
        first = unshared.select(result.manifest["strata"]).head(5).rows()
        examples = "; ".join(", ".join(label or "(blank)" for label in row) for row in first)
        say(
            f"Strata only in the {role}: {len(unshared):,}" + (f" ({examples})" if examples else "")
        )


def _listing(value: Any) -> str:
    if not isinstance(value, list):
        return str(value)
    return ", ".join(f"{{{_listing(v)}}}" if isinstance(v, list) else str(v) for v in value)
