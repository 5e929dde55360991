"""The Prefect artifact of a run: roll-ups and a tally, and nothing about any one unit."""

import re
from collections.abc import Iterable
from string import punctuation

import polars as pl
from prefect.artifacts import create_markdown_artifact

from poc_core.results.run import FinishedRun
from poc_core.results.withholding import withheld

MOST_ROWS = 50

_ESCAPES = str.maketrans({mark: f"\\{mark}" for mark in punctuation})


def publish_summary(result: FinishedRun) -> None:
    key = re.sub("[^a-z0-9]+", "-", f"poc-{result.manifest['study']['name'].lower()}")
    create_markdown_artifact(summary(result), key=key.strip("-"), description="The main answers")


def summary(result: FinishedRun) -> str:
    result = withheld(result)
    manifest = result.manifest
    rollups = (
        result.scan("rollups")
        .drop("stratum_id", "unknown_share")
        .sort(pl.col("by") != "", maintain_order=True)
        .head(MOST_ROWS + 1)
        .collect()
    )
    more = [f"The first {MOST_ROWS} rows; the table `rollups` has them all."]
    return "\n\n".join(
        [
            f"# {_text(manifest['study']['name'])}",
            _text(f"Run {manifest['run_id']} ({manifest['status']}) is in {result.folder}."),
            _table(rollups.columns, rollups.head(MOST_ROWS).rows()),
            *(more if len(rollups) > MOST_ROWS else []),
            _table(["status", "strata"], manifest["quality"]["statuses"].items()),
        ]
    )


def _table(header: list[str], rows: Iterable[Iterable[object]]) -> str:
    first, *body = (f"| {' | '.join(map(_text, row))} |" for row in (header, *rows))
    return "\n".join([first, "|" + " --- |" * len(header), *body])


def _text(value: object) -> str:
    """A label must not become a link, an image, a tag or a new cell."""
    if isinstance(value, float):
        return f"{value:,.4f}"
    return "" if value is None else " ".join(str(value).split()).translate(_ESCAPES)
