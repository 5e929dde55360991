"""What both `poc run` and `poc check` print about the design and the records."""

from collections.abc import Mapping

from poc_core.errors import listed
from poc_core.flows.printing import MOST_ROWS, percent, say
from poc_core.results.gathering import (
    blanks_fate,
    censored_fate,
    described,
)
from poc_core.results.run import FinishedRun


def show_design(result: FinishedRun) -> None:
    say(f"Design: {'; '.join(described(result.manifest).values())}.")
    if names := result.manifest["study"].get("covariates"):
        target = result.manifest["quality"]["weighted_by"]
        say(f"Covariates: {listed(names)}. The answers are for the {target}'s units.")


def show_quality(result: FinishedRun, *, is_tested: bool = True) -> None:
    manifest = result.manifest
    tally = ", ".join(f"{n:,} {status}" for status, n in manifest["quality"]["statuses"].items())
    say(f"Strata: {tally}" if is_tested else f"Strata: {len(result.strata):,}")
    for role, source in manifest["sources"].items():
        blank = {k: n for k, n in source["blank"].items() if k not in manifest["study"]["strata"]}
        if text := blanks(blank):
            say(f"Blanks in the {role}, {blanks_fate(manifest)}: {text}")
        if censored := source.get("censored"):
            say(f"Censored in the {role}, {censored_fate(manifest)}: {censored:,}")
        if source["filtered"]:
            say(f"`where` left out {source['filtered']:,} of the {role}'s {source['rows']:,} rows.")
    for note in manifest["notes"][:MOST_ROWS]:
        say(f"Note: {note}")


def show_left_out(result: FinishedRun) -> None:
    quality = result.manifest["quality"]
    if share := quality["trial_share_left_out"]:
        say(
            f"{percent(share)} of the trial's units are in strata that the "
            f"{quality['weighted_by']} lacks. Those have weight 0, so roll-ups leave them out."
        )


def blanks(blank: Mapping[str, int]) -> str:
    return ", ".join(f"{n:,} in {column}" for column, n in blank.items() if n)
