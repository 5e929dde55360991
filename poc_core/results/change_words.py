"""What changed between two runs, in plain sentences for the terminal and the report."""

from collections.abc import Iterator

from poc_core.errors import listed
from poc_core.results.manifest import Changes, SourceChange


def sentences(changes: Changes) -> list[str]:
    return list(_sentences(changes))


def _sentences(changes: Changes) -> Iterator[str]:
    if changes["settings"]:
        yield f"The study changed in {listed(changes['settings'])}."
    yield from map(_source, changes["sources"])
    if not changes["sources"]:
        yield "Every source has the same files and the same number of rows."
    added, removed = changes["strata_added"], changes["strata_removed"]
    if added or removed:
        yield f"Strata: {added:,} new, {removed:,} gone."
    moved = changes["answers"]["count"]
    yield f"{_counted(moved, 'answer')} moved by more than {'their' if moved > 1 else 'its'} error."
    yield f"{_counted(changes['statuses']['count'], 'status', 'es')} changed."
    if count := changes["decisions"]["count"]:
        yield f"{_counted(count, 'decision')} changed."
    if (units := changes["units_reassigned"]) is not None:
        yield f"{_counted(units, 'unit')} of both runs got another action."
    if changes["left_out"]:
        yield (
            f"These tables were not compared, being large or of other strata columns: "
            f"{listed(changes['left_out'])}."
        )


def _source(change: SourceChange) -> str:
    (rows_before, rows), (units_before, units) = change["rows"], change["units"]
    text = f"The {change['source']} went from {rows_before:,} rows to {rows:,}"
    if change["units"] != change["rows"]:
        text += f", and from {units_before:,} units to {units:,}"
    files = {"new": change["added"], "gone": change["removed"], "resized": change["resized"]}
    told = ", ".join(f"{count:,} {word}" for word, count in files.items() if count)
    return f"{text} (files: {told})." if told else f"{text}."


def _counted(count: int, noun: str, plural: str = "s") -> str:
    return f"{count:,} {noun}{plural * (count > 1)}" if count else f"No {noun}"
