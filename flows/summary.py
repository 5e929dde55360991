"""The Prefect artifact of a run: roll-ups and a tally, and nothing about any one unit."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from string import punctuation

import httpx
import polars as pl
from prefect.artifacts import create_markdown_artifact

from poc_core.errors import ConflictError, PocError
from poc_core.flows import server
from poc_core.results.folder import load
from poc_core.results.run import FinishedRun
from poc_core.results.withholding import withheld

MOST_ROWS = 50

_ESCAPES = str.maketrans({mark: f"\\{mark}" for mark in punctuation})


@contextmanager
def summarised(published: Sequence[FinishedRun]) -> Iterator[None]:
    """Around a run, which adds itself to `published`. It then gets a summary, however it ends."""
    try:
        yield
    except PocError as error:
        kept = error.folder if isinstance(error, ConflictError) else None
        _publish([load(kept)] if kept else published, error)
        raise
    _publish(published, None)


def _publish(results: Sequence[FinishedRun], failure: PocError | None) -> None:
    """`failure` is what went wrong after the run was published."""
    is_there = server.awaited()
    for result in results:
        key = re.sub("[^a-z0-9]+", "-", f"poc-{result.manifest['study']['name'].lower()}")
        text = summary(result) + (f"\n\n**The run failed.** {_text(failure)}" if failure else "")
        with suppress(httpx.HTTPError):  # the answers are safe, and the run's error matters more
            if is_there:
                create_markdown_artifact(text, key=key.strip("-"), description="The main answers")
                continue
        logging.getLogger(__name__).warning(
            "The Prefect server did not take the summary. Run %s is published in %s.",
            result.manifest["run_id"],
            result.folder,
        )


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
